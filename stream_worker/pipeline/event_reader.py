"""The part of intake that needs no state: it decodes a batch of records, checks the events, and masks them."""

from typing import Any, NamedTuple

from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.carrying import within_limit
from riparian.stream_worker.events.decoding import Decoded, EventDecoder
from riparian.stream_worker.events.fields import shown_name
from riparian.stream_worker.events.kinds import kind_of
from riparian.stream_worker.events.masking import Masker
from riparian.stream_worker.events.plugins import decoder_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch import EventBatch
from riparian.stream_worker.pipeline.input_warnings import InputWarnings
from riparian.stream_worker.pipeline.refusals import Refusals, UnfitTable

_PLAIN_FIELDS = frozenset(["id", "key", "time", "state"])


class ReadEvents(NamedTuple):
    batch: EventBatch
    decoded: Decoded
    masked: list[Any]  # each row's state, as the model sees it


class EventReader:
    def __init__(self, task: Task, mapping: Input, sees_frames: bool, warnings: InputWarnings) -> None:
        decoder_of(mapping)  # A missing plugin stops the command, and is no event's fault.
        self.mapping = mapping
        self._carry = [] if task.output is None else task.output.carry or []
        self._decoder = EventDecoder(mapping, sees_frames, list(dict.fromkeys([*self._carry, *task.fact_fields])))
        self._refusals = Refusals(task)
        self._warnings = warnings
        self._keeps_state = task.keeps_state
        self._needs_time = task.window is not None and task.window.expire is not None
        mask = task.input.masking
        self._masker = None if mask is None else Masker(mask, task.input.state)

    def read(self, records: list[Record]) -> ReadEvents:
        """Raises UnfitTable if every row of a table would be refused."""
        decoded = self._decoder.decode(records)
        batch = EventBatch(records, decoded.events, decoded.times, answers=[None] * len(records))
        # A time that the task doesn't use may have any format.
        failures = decoded.time_failures | decoded.failures if self._needs_time else decoded.failures
        for row, error in failures.items():
            batch.fail(row, error)
        if self._carry:
            self._carry_fields(batch, decoded)
        self._check(batch, decoded)
        masked = self._masked_states(batch)
        if self._masker is not None:
            batch.kinds = list(map(kind_of, masked))
        return ReadEvents(batch, decoded, masked)

    def masked(self, state: Any) -> Any:
        """Returns a state as the model sees it."""
        return state if self._masker is None else self._masker.state(state)

    def _carry_fields(self, batch: EventBatch, decoded: Decoded) -> None:
        for row, (record, named) in enumerate(zip(batch.records, decoded.named, strict=True)):
            found = {path: named[path] for path in self._carry if path in named}
            try:
                carried = within_limit(found, record)
                self._warnings.check_carried(record, found, carried)
                if carried:
                    content = decoded.contents[row]
                    batch.carried[row] = {shown_name(path, content): value for path, value in carried.items()}
            except Exception as error:
                batch.fail(row, error)

    def _check(self, batch: EventBatch, decoded: Decoded) -> None:
        """Refuses the events that could be judged only by guessing, and warns of those that look like a mistake."""
        mapping = self.mapping
        rows = batch.judged_rows()
        if not self._keeps_state:  # Then only the default mapping of an object's fields can go wrong.
            rows = [row for row in rows if _has_other_fields(decoded.contents[row])] if mapping.state is None else []
        checks_fields = mapping.state is None and not mapping.reads_text
        for row in rows:
            record, event, content, time = (
                batch.records[row],
                batch.events[row],
                decoded.contents[row],
                batch.times[row],
            )
            try:
                self._refusals.check(record, event, content, mapping)
                if checks_fields:
                    self._warnings.check_fields(record, content, mapping)
                if self._keeps_state:
                    self._warnings.check_key_and_time(record, event, None if time is None else time.ms)
            except UnfitTable:
                raise
            except Exception as error:
                batch.fail(row, error)

    def _masked_states(self, batch: EventBatch) -> list[Any]:
        states = [event.state for event in batch.events]
        if self._masker is None:
            return states
        for row in batch.unjudged:
            states[row] = None
        try:
            return self._masker.states(states)
        except Exception:
            # One event is to blame, and it must fail alone.
            for row, state in enumerate(states):
                try:
                    states[row] = self._masker.state(state)
                except Exception as error:
                    batch.fail(row, error)
                    states[row] = None
            return states


def _has_other_fields(content: Any) -> bool:
    return isinstance(content, dict) and not content.keys() <= _PLAIN_FIELDS
