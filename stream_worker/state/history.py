"""Keeps what facts need of each key's last events: a row of eight-byte cells for each event, and nothing else."""

import hashlib
import math
import struct
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riparian.stream_worker.events.elapsed import Elapsed, shift_ms

TIMES = "times"  # the column of the events' times, in milliseconds
EVENTS = "events"  # the column of the digests of their ids and contents
IDS = "ids"
NUMBERS_OF = "numbers of "  # These two begin the name of a field's column.
NAMES_OF = "names of "
CELL_BYTES = 8

_NUMBER = struct.Struct("=d")
_CELL = struct.Struct("=q")


def number_cell(number: float | None) -> int:
    """Returns a number's bits. A missing one is NaN."""
    cell: int = _CELL.unpack(_NUMBER.pack(math.nan if number is None else number))[0]
    return cell


def name_cell(name: str | None) -> int:
    """Returns a digest that stands for a name, which facts only ever compare with others. A missing one is 0."""
    return 0 if name is None else digest_cell(name.encode(errors="surrogatepass"))


def digest_cell(data: bytes) -> int:
    cell: int = _CELL.unpack(hashlib.blake2b(data, digest_size=CELL_BYTES).digest())[0]
    return cell


_NO_NUMBER = number_cell(None)


def missing_cell(column: str) -> int:
    return _NO_NUMBER if column == TIMES or column.startswith(NUMBERS_OF) else 0


class Rows(NamedTuple):
    """A stretch of a table's rows. Its cells never change, so any thread may read it.

    Every event on its way to a commit holds its key's history as it was then. Those share one buffer, in which a new
    row goes after all that they see. So only a key's newest rows may be `appended` to.
    """

    buffer: NDArray[np.int64]
    start: int
    end: int

    @classmethod
    def of(cls, cells: NDArray[np.int64]) -> "Rows":
        return cls(cells, 0, len(cells))

    @property
    def length(self) -> int:
        return self.end - self.start

    def column(self, index: int) -> NDArray[np.int64]:
        return self.buffer[self.start : self.end, index]

    def appended(self, row: Sequence[int]) -> "Rows":
        buffer, start, end = self
        if end == len(buffer):
            start, end = 0, self.length
            buffer = np.empty((end + end // 4 + 2, len(row)), np.int64)
            buffer[:end] = self.buffer[self.start : self.end]
        buffer[end] = row
        return Rows(buffer, start, end + 1)

    def without_first(self, count: int) -> "Rows":
        return Rows(self.buffer, self.start + count, self.end)


class OlderNames(NamedTuple):
    """The different names that one column had in the events that a history has forgotten, which `is_new` needs."""

    rows: Rows  # of one cell each, oldest first
    is_whole: bool  # None has been forgotten in turn.


class KeyHistory(NamedTuple):
    """The last events of one key, in the order in which they came."""

    history_digest: str  # of the key by which the events were read
    taken: int  # how many events it has had, the forgotten ones too
    forgotten_ms: float | None  # the latest time of those that were forgotten
    columns: Mapping[str, int]  # each one's place in a row
    rows: Rows
    older_names: Mapping[str, OlderNames]  # by column
    unread_until: Mapping[str, int]  # by column, `taken` after the last event of which no task read that field

    def cells(self, column: str) -> NDArray[np.int64]:
        buffer, start, end = self.rows
        return buffer[start:end, self.columns[column]]

    def numbers(self, column: str) -> NDArray[np.float64]:
        return self.cells(column).view(np.float64)

    def find(self, column: str, cell: int) -> int | None:
        """Returns the first row that has this cell, if one does."""
        (found,) = (self.cells(column) == cell).nonzero()
        return found.item(0) if len(found) else None

    def unread_rows(self, column: str) -> int:
        """Returns how many of the oldest rows may lack a column's field because the task didn't read it then."""
        return max(0, self.unread_until.get(column, 0) - (self.taken - self.rows.length))

    def next_to(self, time_ms: int | None, elapsed: Elapsed) -> "KeyHistory":
        """Returns the history with its times moved, all alike, so that its last lies at its right gap from this one."""
        times = self.numbers(TIMES)
        last_ms = next((int(time) for time in reversed(times) if not math.isnan(time)), None)
        if not (shift := shift_ms(elapsed, last_ms, time_ms)):
            return self
        cells = {column: self.cells(column) for column in self.columns} | {TIMES: (times + shift).view(np.int64)}
        columns, rows = table_of(cells)
        forgotten_ms = None if self.forgotten_ms is None else self.forgotten_ms + shift
        return self._replace(forgotten_ms=forgotten_ms, columns=columns, rows=rows)

    def up_to(self, row: int) -> "KeyHistory":
        """Returns the history without the events after this row. It is only for reading."""
        later = self.rows.length - row - 1
        return self._replace(taken=self.taken - later, rows=self.rows._replace(end=self.rows.end - later))


def table_of(columns: Mapping[str, NDArray[np.int64]]) -> tuple[dict[str, int], Rows]:
    """Returns the `columns` and the `rows` of a history with these cells."""
    places = {column: place for place, column in enumerate(columns)}
    return places, Rows.of(np.column_stack(list(columns.values())))


class HistoryChange(NamedTuple):
    """What one event did to the histories of its stream."""

    history: KeyHistory  # of its key
    forgotten_keys: tuple[str | None, ...] = ()  # to make room


class Histories:
    """The histories of one stream, by key."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[str | None, KeyHistory] = OrderedDict()  # the key seen longest ago comes first
        self._restored_at: dict[str | None, tuple[int, int]] = {}

    def get(self, key: str | None) -> KeyHistory | None:
        return self._by_key.get(key)

    def put(self, key: str | None, history: KeyHistory, max_keys: int) -> HistoryChange:
        self._by_key[key] = history
        self._by_key.move_to_end(key)
        forgotten_keys = []
        while len(self._by_key) > max_keys:
            forgotten_keys.append(self._by_key.popitem(last=False)[0])
        return HistoryChange(history, tuple(forgotten_keys))

    def drop(self, key: str | None) -> None:
        self._by_key.pop(key, None)

    def restore(self, key: str | None, history: KeyHistory, place: tuple[int, int] | None) -> None:
        """Takes a stored history. Keys come in the order last seen. Events up to `place` may come a second time."""
        self._by_key[key] = history
        if place is not None:
            self._restored_at[key] = place

    def has_counted(self, key: str | None, place: tuple[int, int]) -> bool:
        """Returns whether a stored history includes the event at this offset and item."""
        return place <= self._restored_at.get(key, (-1, -1))

    def clear(self) -> list[str | None]:
        """Forgets every key, and returns them."""
        keys = list(self._by_key)
        self._by_key.clear()
        self._restored_at.clear()
        return keys
