"""Keeps what facts need of each key's last events: a row of eight-byte cells for each event, and nothing else."""

import hashlib
import math
import struct
from collections import OrderedDict
from collections.abc import Mapping
from typing import TypeAlias

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from riparian.kernels.tabular._native import CellTable
from riparian.stream_worker.events.elapsed import Elapsed, shift_ms
from riparian.stream_worker.state.losses import Loss

TIMES = "times"  # the column of the events' times, in milliseconds
EVENTS = "events"  # the column of the digests of their ids and contents
IDS = "ids"
NUMBERS_OF = "numbers of "  # These two begin the name of a field's column.
NAMES_OF = "names of "
KINDS = "kinds"  # the column of the digests of their masked states
CELL_BYTES = 8

# An event's cells, by column. A number is a float, or NaN if missing. A digest is an int, or 0 if missing.
Cells: TypeAlias = dict[str, float | int]

_DIGEST = struct.Struct("=q")
_EMPTY_HASH = hashlib.blake2b(digest_size=CELL_BYTES)  # Copying this is faster than making a new one.


def name_cell(name: str | None) -> int:
    """Returns a digest that stands for a name, which facts only ever compare with others. A missing one is 0."""
    return 0 if name is None else digest_cell(name.encode(errors="surrogatepass"))


def digest_cell(data: bytes) -> int:
    hashed = _EMPTY_HASH.copy()
    hashed.update(data)
    cell: int = _DIGEST.unpack(hashed.digest())[0]
    return cell


def missing_cell(column: str) -> float | int:
    return math.nan if column == TIMES or column.startswith(NUMBERS_OF) else 0


class OlderNames(msgspec.Struct, frozen=True, gc=False):
    """The different names that one column had in the events that a history has forgotten. `is_new` needs them."""

    table: CellTable  # has one column, with the oldest name first
    is_whole: bool  # false once there were too many names, and the oldest were dropped


class KeyHistory(msgspec.Struct, frozen=True, gc=False):
    """The last events of one key, in the order in which they came. It never changes, so any thread may read it."""

    history_digest: str  # of the task's [input] key
    taken: int  # how many events the key has had, including the forgotten ones
    forgotten_ms: float | None  # the latest time of a forgotten event
    columns: Mapping[str, int]  # each column's position in a row
    table: CellTable  # has a row for each event
    older_names: Mapping[str, OlderNames]  # by column
    unread_until: Mapping[str, int]  # by column, `taken` after the last event whose task didn't read that field

    def column_bytes(self, column: str) -> bytes:
        return self.table.column(self.columns[column])

    def numbers(self, column: str) -> NDArray[np.float64]:
        return np.frombuffer(self.column_bytes(column), np.float64)

    def unread_rows(self, column: str) -> int:
        """Returns how many of the oldest rows may lack a column's field because the task didn't read it then."""
        return max(0, self.unread_until.get(column, 0) - (self.taken - len(self.table)))

    def next_to(self, time_ms: int | None, elapsed: Elapsed) -> "KeyHistory":
        """Shifts all the times alike, so that the last one is as far from `time_ms` as `elapsed` says.

        Times without a year need this at New Year, for example.
        """
        times = self.numbers(TIMES)
        last_ms = next((int(time) for time in reversed(times) if not math.isnan(time)), None)
        if not (shift := shift_ms(elapsed, last_ms, time_ms)):
            return self
        cells = {column: self.column_bytes(column) for column in self.columns} | {TIMES: (times + shift).tobytes()}
        columns, table = table_of(cells)
        forgotten_ms = None if self.forgotten_ms is None else self.forgotten_ms + shift
        return replace(self, forgotten_ms=forgotten_ms, columns=columns, table=table)

    def up_to(self, row: int) -> "KeyHistory":
        """Returns the history without the events after this row."""
        later = len(self.table) - row - 1
        return replace(self, taken=self.taken - later, table=self.table.between(0, row + 1))


def table_of(cells: Mapping[str, bytes]) -> tuple[dict[str, int], CellTable]:
    """Returns the `columns` and the `table` of a history that has these cells in each column."""
    return {column: position for position, column in enumerate(cells)}, CellTable(list(cells.values()))


class HistoryChange(msgspec.Struct, frozen=True, gc=False):
    """What one event did to the histories of its stream."""

    history: KeyHistory  # of its key
    forgotten_keys: tuple[str | None, ...] = ()  # the keys that were dropped to make room
    losses: tuple[Loss, ...] = ()


class Histories:
    """The histories of one stream, by key."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[str | None, KeyHistory] = OrderedDict()  # the key seen longest ago comes first
        self._restored_at: dict[str | None, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self._by_key)

    def get(self, key: str | None) -> KeyHistory | None:
        return self._by_key.get(key)

    def put(self, key: str | None, history: KeyHistory, max_keys: int) -> tuple[str | None, ...]:
        """Sets a key's history, and returns the keys that were dropped to make room for it."""
        by_key = self._by_key
        by_key[key] = history
        by_key.move_to_end(key)
        if len(by_key) <= max_keys:
            return ()
        return tuple(by_key.popitem(last=False)[0] for _ in range(len(by_key) - max_keys))

    def drop(self, key: str | None) -> None:
        self._by_key.pop(key, None)

    def restore(self, key: str | None, history: KeyHistory, position: tuple[int, int] | None) -> None:
        """Adds a stored history. Call it for the key that was seen longest ago first.

        `position` is the offset and item of the history's last event, if the stream will deliver that event again.
        """
        self._by_key[key] = history
        if position is not None:
            self._restored_at[key] = position

    def has_counted(self, key: str | None, position: tuple[int, int]) -> bool:
        """Returns whether a stored history includes the event at this offset and item."""
        return position <= self._restored_at.get(key, (-1, -1))

    def clear(self) -> list[str | None]:
        """Forgets every key, and returns them."""
        keys = list(self._by_key)
        self._by_key.clear()
        self._restored_at.clear()
        return keys
