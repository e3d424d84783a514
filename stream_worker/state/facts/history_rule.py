"""Says what one task keeps in a key's history, for how long, and which events are duplicates."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

import msgspec
import numpy as np
from msgspec.structs import replace

from riparian.kernels.tabular._native import CellTable
from riparian.schemas.facts import History
from riparian.schemas.limits import MAX_HISTORY, MAX_OLDER_NAMES, RECENT_EVENTS
from riparian.schemas.task import Task
from riparian.stream_worker.events.elapsed import Elapsed, exact_elapsed
from riparian.stream_worker.state.digests import first_history_digest, history_digest
from riparian.stream_worker.state.facts.fact_rule import FactRule, Facts, column_of
from riparian.stream_worker.state.facts.history import (
    CELL_BYTES,
    EVENTS,
    IDS,
    TIMES,
    Cells,
    Histories,
    HistoryChange,
    KeyHistory,
    OlderNames,
    missing_cell,
    name_cell,
    table_of,
)
from riparian.stream_worker.state.facts.identity import Identity
from riparian.stream_worker.state.losses import Loss

_LEAST_ROOM_BYTES = 32 << 10  # so that a small history has room for columns that an edit has left spare
_NO_NAMES = CellTable([b""])


class HistoryPosition(msgspec.Struct, frozen=True, gc=False):
    """Where an event stands in its key's history."""

    earlier_events: int  # how many the history had taken
    needed_events: int  # how many of those its facts may depend on
    was_counted: bool  # The event was among them, and isn't taken again.

    def __iter__(self) -> Iterator[int]:
        return iter(msgspec.structs.astuple(self))


class HistoryUpdate(msgspec.Struct, frozen=True, gc=False):
    """What an event gets from its key's history, and the history to store if the event is accepted."""

    facts: Facts | None  # None for a duplicate, or if the task has no facts
    position: HistoryPosition
    is_duplicate: bool
    history: KeyHistory | None  # None if the history has the event already
    warning: str | None  # of a number that has two readings
    starts_over: bool = False  # The stored history is lost, because the task now reads another key.


class HistoryRule:
    """Takes the events of one task through their keys' histories: call `prepare` for each, and then `store`."""

    def __init__(self, task: Task) -> None:
        history = task.history or History()
        facts = [fact for fact in (task.facts or {}).values() if fact.op != "value"]
        self.max_keys = task.max_keys
        self._dedupe = history.dedupe
        self._fact_rule = FactRule(task)
        self._has_facts = bool(task.facts)
        self._has_window = task.window is not None

        # A history has between `_least` and `_most` events. Between those, `_within_ms` decides.
        self._most = history.size or MAX_HISTORY
        self._within_ms = max((fact.within_ms for fact in facts if fact.within_ms is not None), default=None)
        self._least = RECENT_EVENTS
        if history.size is not None or any(fact.covers_all_events for fact in facts):
            self._least = self._most
        elif self._within_ms is None:
            self._most = self._least
        self._is_sized = history.size is not None

        columns = [TIMES, EVENTS, *map(column_of, facts), *([IDS] if history.dedupe else [])]
        self._remembered = [] if self._is_sized else [column_of(fact) for fact in facts if fact.op == "is_new"]
        older_names = dict.fromkeys(self._remembered, OlderNames(_NO_NAMES, is_whole=True))
        positions, table = table_of(dict.fromkeys(columns, b""))
        self._empty = KeyHistory(history_digest(task), 0, None, positions, table, older_names, {})
        self._row_of = itemgetter(*positions)
        self._digests = (self._empty.history_digest, first_history_digest(task))

    @property
    def most_bytes(self) -> int:
        """The most that a history's cells may take."""
        cells = self._most * len(self._empty.columns) + MAX_OLDER_NAMES * len(self._empty.older_names)
        return max(_LEAST_ROOM_BYTES, CELL_BYTES * cells)

    def prepare(
        self,
        histories: Histories,
        key: str | None,
        values: Sequence[object],
        time_ms: int | None,
        identity: Identity,
        is_resent: bool = False,
        elapsed: Elapsed = exact_elapsed,
    ) -> HistoryUpdate:
        """Works out an event's facts and its key's next history, and changes nothing.

        `values` are as for `FactRule.read`, which may raise EventError. Store the update, or drop it, before preparing
        the key's next event.
        """
        cells, warning = self._fact_rule.read(values, time_ms)
        stored = histories.get(key)
        starts_over = stored is not None and stored.history_digest not in self._digests
        earlier = self._empty if stored is None or starts_over else self._with_needed_columns(stored)
        if elapsed is not exact_elapsed:
            earlier = earlier.next_to(time_ms, elapsed)

        if not is_resent and self._is_duplicate(earlier, identity):
            position = HistoryPosition(earlier.taken, self._needed_events(earlier, None), True)
            return HistoryUpdate(None, position, True, None, warning)
        # A dead letter that failed after intake is in its history already. It gets the facts that it had there.
        own_row = earlier.table.find(earlier.columns[EVENTS], identity.digest) if is_resent else None
        was_counted = own_row is not None
        history = self._with_event(earlier, cells, identity) if own_row is None else earlier.up_to(own_row)
        facts = self._fact_rule.facts(cells, history) if self._has_facts else None
        position = HistoryPosition(earlier.taken, self._needed_events(earlier, facts), was_counted)
        return HistoryUpdate(facts, position, False, None if was_counted else history, warning, starts_over)

    def store(self, histories: Histories, key: str | None, update: HistoryUpdate) -> HistoryChange | None:
        """Makes an update's history that of its key. Returns None if the update has none."""
        if update.history is None:
            return None
        forgotten_keys = histories.put(key, update.history, self.max_keys)
        losses = (Loss("history", "max_keys"),) * len(forgotten_keys) if forgotten_keys else ()
        if update.starts_over:
            losses += (Loss("history", "edit"),)
        return HistoryChange(update.history, forgotten_keys, losses)

    def _with_needed_columns(self, stored: KeyHistory) -> KeyHistory:
        """Returns a history with every column that this task needs. An edit of the task may have added some.

        A column that the task doesn't need stays while it has a value, since the edit that dropped it may be undone.
        """
        needed = self._empty
        has_older_names = not self._remembered or stored.older_names.keys() >= needed.older_names.keys()
        if has_older_names and (stored.columns is needed.columns or stored.columns == needed.columns):
            return stored
        return self._after_edit(stored)

    def _after_edit(self, stored: KeyHistory) -> KeyHistory:
        kept = [*self._empty.columns, *self._spare_columns(stored)]
        added = [column for column in kept if column not in stored.columns]
        none_yet = OlderNames(_NO_NAMES, is_whole=stored.taken == len(stored.table))
        older_names = dict.fromkeys(self._remembered, none_yet)
        older_names |= {column: names for column, names in stored.older_names.items() if column in kept}
        unread_until = {column: taken for column, taken in stored.unread_until.items() if column in kept}
        unread_until |= {column: stored.taken for column in added if column != EVENTS}
        history = replace(stored, older_names=older_names, unread_until=unread_until)
        if stored.columns.keys() == set(kept):
            return history
        cells = {column: stored.column_bytes(column) for column in kept if column in stored.columns}
        cells |= {column: _missing_cells(column, len(stored.table)) for column in added}
        columns, table = table_of(cells)
        return replace(history, columns=columns, table=table)

    def _spare_columns(self, stored: KeyHistory) -> list[str]:
        """Returns the columns that this task doesn't need and that have a value, unless there is no room for them."""
        rows = len(stored.table)
        others = [column for column in stored.columns if column not in self._empty.columns]
        spare = [column for column in others if stored.column_bytes(column) != _missing_cells(column, rows)]
        cells = min(rows + 1, self._most) * (len(self._empty.columns) + len(spare))
        cells += sum(len(names.table) for names in stored.older_names.values())
        return spare if CELL_BYTES * cells <= self.most_bytes else []

    def _is_duplicate(self, history: KeyHistory, identity: Identity) -> bool:
        if self._dedupe and identity.own_id is not None:
            return history.table.find(history.columns[IDS], name_cell(identity.own_id)) is not None
        compares_contents = identity.is_named if self._dedupe is None else self._dedupe
        return compares_contents and history.table.find(history.columns[EVENTS], identity.digest) is not None

    def _needed_events(self, earlier: KeyHistory, facts: Facts | None) -> int:
        """Returns how many of the earlier events an event's facts may depend on."""
        if facts is not None and facts.reads_older_names:
            return earlier.taken
        if self._is_sized:
            return self._most
        if self._has_window:  # The window's events have their facts too.
            return earlier.taken if self._remembered else self._most + 1
        return len(earlier.table) + 1  # The one that was forgotten last tells whether a fact is cut short.

    def _with_event(self, earlier: KeyHistory, cells: Cells, identity: Identity) -> KeyHistory:
        """Returns a history with one more event, and without the old ones that no fact needs any more."""
        cells[EVENTS] = identity.digest
        if self._dedupe:
            cells[IDS] = name_cell(identity.own_id)
        columns, needed = earlier.columns, self._empty.columns
        taken, unread_until = earlier.taken + 1, earlier.unread_until
        if columns is needed or columns == needed:
            table = earlier.table.appended(self._row_of(cells))
        else:
            table = earlier.table.appended(self._row_after_edit(columns, cells))
            unread_until = {**unread_until, **dict.fromkeys(columns.keys() - needed.keys(), taken)}

        forgotten_ms, older_names = earlier.forgotten_ms, earlier.older_names
        rows = len(table)
        if rows > self._least and (count := self._unneeded_rows(table, columns[TIMES])):
            forgotten_ms = _latest_forgotten_ms(forgotten_ms, table, columns[TIMES], count, cells[TIMES])
            if older_names:
                older_names = _with_forgotten_names(older_names, table, columns, count)
            table = table.between(count, rows)
        return KeyHistory(self._empty.history_digest, taken, forgotten_ms, columns, table, older_names, unread_until)

    def _row_after_edit(self, columns: Mapping[str, int], cells: Cells) -> tuple[float | int, ...]:
        """Returns the row for a history that has spare columns, or has its columns in another order."""
        return tuple(cells[column] if column in self._empty.columns else missing_cell(column) for column in columns)

    def _unneeded_rows(self, table: CellTable, time_column: int) -> int:
        """Returns how many of the oldest rows to forget, of a table that has more than the least."""
        rows = len(table)
        if self._within_ms is None or self._least == self._most:
            return rows - self._least
        # A row stays if any of the recent events needs it. So a late event still finds the events before it, and one
        # time from the future doesn't empty the history.
        first_needed = table.first_within(time_column, rows - self._least, self._within_ms)
        return first_needed if rows - first_needed <= self._most else rows - self._most


def _missing_cells(column: str, rows: int) -> bytes:
    cell = missing_cell(column)
    return np.full(rows, cell, np.float64 if isinstance(cell, float) else np.int64).tobytes()


def _latest_forgotten_ms(
    forgotten_ms: float | None, table: CellTable, time_column: int, count: int, now_ms: float
) -> float | None:
    """Returns a history's `forgotten_ms` once it has forgotten the first `count` rows too."""
    latest_ms = table.largest(time_column, count)
    if latest_ms is None or (forgotten_ms is not None and forgotten_ms > latest_ms):
        latest_ms = forgotten_ms
    if latest_ms is not None and latest_ms > now_ms:  # A time from the future mustn't stay for ever.
        return now_ms
    return latest_ms


def _with_forgotten_names(
    older_names: Mapping[str, OlderNames], table: CellTable, columns: Mapping[str, int], count: int
) -> dict[str, OlderNames]:
    """Returns the older names with those of a table's first `count` rows."""
    updated = {}
    for column, older in older_names.items():
        names = older.table
        for row in range(count):
            cell = table.cell(row, columns[column])
            if cell and names.find(0, cell) is None:
                names = names.appended((cell,))
        excess = max(0, len(names) - MAX_OLDER_NAMES)
        updated[column] = OlderNames(names.between(excess, len(names)), older.is_whole and not excess)
    return updated
