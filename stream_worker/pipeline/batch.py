"""A batch of events as intake leaves it: one row for each event, in the order of their stream."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from riparian.engine.cascade.answered import Answered
from riparian.schemas.decision import Failure
from riparian.schemas.errors import EventError
from riparian.schemas.event import Event
from riparian.stream_worker.events.elapsed import Elapsed, exact_elapsed
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import EventTime
from riparian.stream_worker.state.facts.fact_rule import Facts
from riparian.stream_worker.state.facts.history import HistoryChange
from riparian.stream_worker.state.facts.history_rule import HistoryPosition
from riparian.stream_worker.state.losses import Loss
from riparian.stream_worker.state.windows import Departed, WindowSnapshot


class Skipped(NamedTuple):
    reason: str


class Miss(NamedTuple):
    """A window that the answer cache lacks, and the rows that have it."""

    key: Hashable  # None if the cache is off
    window: WindowSnapshot
    rows: list[int]


@dataclass(slots=True, eq=False)
class EventBatch:
    """The lists have an item for each row. What only some events or some tasks have is in a dict, by row.

    Each row is in `unjudged`, or has its `answers` from the cache, or is among the rows of one of the `misses`.
    """

    records: list[Record]
    events: list[Event]
    times: list[EventTime | None]  # the event's own, or else its record's
    answers: list[Answered | None]
    unjudged: dict[int, Failure | Skipped] = field(default_factory=dict)
    misses: list[Miss] = field(default_factory=list)

    kinds: Sequence[str | None] = ()  # of each row, if the task has a mask
    carried: dict[int, dict[str, Any]] = field(default_factory=dict)  # the fields that go into its decision
    facts: dict[int, Facts] = field(default_factory=dict)
    windows: dict[int, WindowSnapshot] = field(default_factory=dict)  # of each event that had to be tokenised
    history_positions: dict[int, HistoryPosition] = field(default_factory=dict)
    history_changes: dict[int, HistoryChange] = field(default_factory=dict)
    dropped_windows: Departed = ()  # that no event of the batch went on from
    losses: list[Loss] = field(default_factory=list)  # the state that had to go for these events

    def __len__(self) -> int:
        return len(self.records)

    def fail(self, row: int, error: Exception) -> None:
        """Gives one event an error. Even an unexpected one is the event's, or it would stall the stream at each try."""
        if isinstance(error, EventError):
            self.unjudged[row] = Failure(error.code, error.message)
        else:
            self.unjudged[row] = Failure("engine_failure", f"reading the event failed with {type(error).__name__}")

    def keep_first(self, rows: int) -> None:
        """Drops the later rows, which must have been read and not admitted."""
        if rows < len(self.records):
            self.records, self.events = self.records[:rows], self.events[:rows]
            self.times, self.answers = self.times[:rows], self.answers[:rows]
            self.kinds = self.kinds[:rows]
            self.unjudged = {row: outcome for row, outcome in self.unjudged.items() if row < rows}
            self.carried = {row: fields for row, fields in self.carried.items() if row < rows}

    def time_of(self, row: int) -> tuple[int | None, Elapsed]:
        """Returns an event's time in milliseconds, and how its distance from an earlier time is measured."""
        time = self.times[row]
        return (None, exact_elapsed) if time is None else (time.ms, time.elapsed)

    def frame_digest(self, row: int) -> str | None:
        window = self.windows.get(row)
        return None if window is None else window.frame_digest

    def judged_rows(self) -> Sequence[int]:
        """Returns the rows that haven't failed or been skipped so far."""
        rows = range(len(self.records))
        return [row for row in rows if row not in self.unjudged] if self.unjudged else rows
