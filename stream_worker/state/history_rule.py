"""Says what one task keeps in a key's history, for how long, and which events are duplicates."""

from collections.abc import Mapping
from math import isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riparian.schemas.facts import History
from riparian.schemas.limits import MAX_HISTORY, MAX_OLDER_NAMES, RECENT_EVENTS
from riparian.schemas.task import Task
from riparian.stream_worker.events.numbers import read_number
from riparian.stream_worker.state.digests import first_history_digest, history_digest
from riparian.stream_worker.state.facts import column_of, read_name
from riparian.stream_worker.state.history import (
    CELL_BYTES,
    EVENTS,
    IDS,
    NAMES_OF,
    NUMBERS_OF,
    TIMES,
    KeyHistory,
    OlderNames,
    Rows,
    missing_cell,
    name_cell,
    number_cell,
    table_of,
)
from riparian.stream_worker.state.identity import Identity

_LEAST_ROOM_BYTES = 32 << 10  # so that a small history has room for columns that an edit has left spare
_NO_CELLS = np.empty(0, np.int64)
_NO_NAMES = Rows.of(np.empty((0, 1), np.int64))


class HistoryRule:
    def __init__(self, task: Task) -> None:
        history = task.history or History()
        facts = [fact for fact in (task.facts or {}).values() if fact.op != "value"]
        self.max_keys = task.max_keys
        self._dedupe = history.dedupe
        self._decimal = task.input.decimal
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
        places, rows = table_of(dict.fromkeys(columns, _NO_CELLS))
        self._empty = KeyHistory(history_digest(task), 0, None, places, rows, older_names, {})
        self._digests = (self._empty.history_digest, first_history_digest(task))

    @property
    def most_bytes(self) -> int:
        """The most that a history's cells may take."""
        cells = self._most * len(self._empty.columns) + MAX_OLDER_NAMES * len(self._empty.older_names)
        return max(_LEAST_ROOM_BYTES, CELL_BYTES * cells)

    def can_continue(self, stored: KeyHistory) -> bool:
        return stored.history_digest in self._digests

    def continued(self, stored: KeyHistory | None) -> KeyHistory:
        """Returns a key's history with every column that this task needs, or an empty one if it can't go on.

        A column that the task doesn't need stays while it has a value, since the edit that dropped it may be undone.
        """
        if stored is None or not self.can_continue(stored):
            return self._empty
        needed = self._empty
        if stored.columns == needed.columns and stored.older_names.keys() >= needed.older_names.keys():
            return stored
        kept = [*needed.columns, *self._spare_columns(stored)]
        added = [column for column in kept if column not in stored.columns]
        none_yet = OlderNames(_NO_NAMES, is_whole=stored.taken == stored.rows.length)
        older_names = dict.fromkeys(self._remembered, none_yet)
        older_names |= {column: names for column, names in stored.older_names.items() if column in kept}
        unread_until = {column: taken for column, taken in stored.unread_until.items() if column in kept}
        unread_until |= {column: stored.taken for column in added if column != EVENTS}
        history = stored._replace(older_names=older_names, unread_until=unread_until)
        if stored.columns.keys() == set(kept):
            return history
        cells = {column: stored.cells(column) for column in kept if column in stored.columns}
        cells |= {column: np.full(stored.rows.length, missing_cell(column), np.int64) for column in added}
        columns, rows = table_of(cells)
        return history._replace(columns=columns, rows=rows)

    def _spare_columns(self, stored: KeyHistory) -> list[str]:
        """Returns the columns that this task doesn't need and that have a value, unless there is no room for them."""
        others = stored.columns.keys() - self._empty.columns.keys()
        spare = [name for name in stored.columns if name in others and (stored.cells(name) != missing_cell(name)).any()]
        cells = min(stored.rows.length + 1, self._most) * (len(self._empty.columns) + len(spare))
        cells += sum(names.rows.length for names in stored.older_names.values())
        return spare if CELL_BYTES * cells <= self.most_bytes else []

    def is_duplicate(self, history: KeyHistory, identity: Identity) -> bool:
        if self._dedupe and identity.own_id is not None:
            return history.find(IDS, name_cell(identity.own_id)) is not None
        compares_contents = identity.is_named if self._dedupe is None else self._dedupe
        return compares_contents and history.find(EVENTS, identity.digest) is not None

    def needed_events(self, earlier: KeyHistory) -> int:
        """Returns on how many earlier events the next one's facts depend, unless they read the older names."""
        if self._is_sized:
            return self._most
        if self._has_window:  # Its events have their facts too.
            return earlier.taken if self._remembered else self._most + 1
        return earlier.rows.length + 1  # The one that was forgotten last tells whether a fact is cut short.

    def add(
        self, earlier: KeyHistory, fields: Mapping[str, Any], time_ms: int | None, identity: Identity
    ) -> KeyHistory:
        """Returns a history that `continued` has given, with one more event and without those that nothing needs."""
        cells = {TIMES: number_cell(time_ms), EVENTS: identity.digest}
        for column in self._empty.columns:
            if column == IDS:
                cells[column] = name_cell(identity.own_id)
            elif column.startswith(NUMBERS_OF):
                cells[column] = number_cell(read_number(fields.get(column.removeprefix(NUMBERS_OF)), self._decimal))
            elif column.startswith(NAMES_OF):
                cells[column] = name_cell(read_name(fields.get(column.removeprefix(NAMES_OF))))
        rows = earlier.rows.appended([cells[name] if name in cells else missing_cell(name) for name in earlier.columns])
        _, taken, forgotten_ms, columns, _, older_names, unread_until = earlier
        if len(cells) < len(columns):
            unread_until = {**unread_until, **dict.fromkeys(columns.keys() - cells.keys(), taken + 1)}
        history = KeyHistory(
            self._empty.history_digest, taken + 1, forgotten_ms, columns, rows, older_names, unread_until
        )
        count = self._unneeded_events(history)
        return _without_oldest(history, count) if count else history

    def _unneeded_events(self, history: KeyHistory) -> int:
        """Returns how many of a history's oldest events are to be forgotten."""
        spare = history.rows.length - self._least
        if spare <= 0:
            return 0
        if self._within_ms is None or self._least == self._most:
            return spare
        # It keeps what any of its recent events needs. So a late event finds its own, and a wrong time flushes nothing.
        times = history.numbers(TIMES)
        is_needed = times[:spare] >= np.fmin.reduce(times[spare:]) - self._within_ms
        first_needed = int(is_needed.argmax())
        return max(history.rows.length - self._most, first_needed if is_needed[first_needed] else spare)


def _without_oldest(history: KeyHistory, count: int) -> KeyHistory:
    times = history.numbers(TIMES)
    known_ms = [time for time in times[:count].tolist() if not isnan(time)]
    forgotten_ms = max(known_ms if history.forgotten_ms is None else [history.forgotten_ms, *known_ms], default=None)
    if forgotten_ms is not None and forgotten_ms > times[-1]:  # A time from the future mustn't stay for ever.
        forgotten_ms = float(times[-1])
    older_names = {
        column: _with_names(names, history.cells(column)[:count]) for column, names in history.older_names.items()
    }
    return history._replace(forgotten_ms=forgotten_ms, rows=history.rows.without_first(count), older_names=older_names)


def _with_names(names: OlderNames, cells: NDArray[np.int64]) -> OlderNames:
    rows = names.rows
    for cell in dict.fromkeys(cells.tolist()):
        if cell and cell not in rows.column(0):
            rows = rows.appended([cell])
    excess = max(0, rows.length - MAX_OLDER_NAMES)
    return OlderNames(rows.without_first(excess), names.is_whole and not excess)
