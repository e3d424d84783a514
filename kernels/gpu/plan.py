"""A step as the kernels read it: arrays laid end to end, so that they go to the device in one copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from riparian.kernels.protocol import NO_STATE, Floats, Ints, Step

Array = TypeVar("Array")

_ALIGNMENT = 4  # words. Triton compiles other code for a pointer that is no multiple of 16 bytes.


class Tiling(NamedTuple):
    tokens: int  # in a tile of queries
    keys: int  # positions in a tile of keys


@dataclass(slots=True)
class Visit:
    """The queries from `low` to `high` all meet the tiles of keys from `first` to `end` in the same slots."""

    first: int
    end: int
    start: int  # of one of their paths, among the step's slots
    length: int  # of that path
    low: int
    high: int


class Plan(NamedTuple, Generic[Array]):
    """In a bucket every size but the last is fixed, so every array has a fixed place."""

    x: Array
    rotary: Array
    limits: Array
    own_slots: Array
    loads: Array
    saves: Array
    rows: Array
    row_offsets: Array
    row_visits: Array
    reads: Array
    read_offsets: Array
    read_visits: Array
    slots: Array


def _tile_visits(slots: Ints, runs: list[tuple[int, int, int, int]], keys: int) -> list[Visit]:
    """`runs` are the (start, length, low, high) of one tile of queries. What neighbours share is visited once."""
    done: list[Visit] = []
    path: list[Visit] = []  # the visits of the run before
    before = slots[:0]
    for start, length, low, high in runs:
        own = slots[start : start + length]
        common = min(len(own), len(before))
        differences = np.flatnonzero(own[:common] != before[:common])
        shared = (int(differences[0]) if len(differences) else common) // keys
        while path and path[-1].first >= shared:
            done.append(path.pop())
        if path and (last := path[-1]).end > shared:
            done.append(Visit(shared, last.end, last.start, last.length, last.low, last.high))
            last.end = shared
        for visit in path:
            visit.high = high
        if shared * keys < length:
            path.append(Visit(shared, -(-length // keys), start, length, low, high))
        before = own
    return sorted(done + path, key=lambda visit: visit.first)


def visits_of(starts: Ints, limits: Ints, slots: Ints, tiling: Tiling) -> list[list[Visit]]:
    """For each tile of queries. There are at most two for each query."""
    is_first = np.arange(len(starts)) % tiling.tokens == 0
    is_first[1:] |= starts[1:] != starts[:-1]
    lows = np.flatnonzero(is_first)
    lengths = np.maximum.reduceat(limits, lows) + 1
    tiles: list[list[tuple[int, int, int, int]]] = [[] for _ in range(0, len(starts), tiling.tokens)]
    for (low, high), length in zip(pairwise([*lows.tolist(), len(starts)]), lengths.tolist(), strict=True):
        tiles[low // tiling.tokens].append((int(starts[low]), length, low, high))
    return [_tile_visits(slots, runs, tiling.keys) for runs in tiles]


def _filled(values: Sequence[int] | Ints, size: int, filler: int = 0) -> Ints:
    array = np.full(size, filler, np.int32)
    array[: len(values)] = values
    return array


def make_plan(
    step: Step, rotary: Floats, x: Floats, tiling: Tiling, bucket: int | None = None, is_causal: bool = True
) -> Plan[Ints]:
    """`rotary` and `x` have a row for each of the step's. A bucket's further rows store nothing and see nothing."""
    count = len(step.positions)
    rows = bucket or count
    limits = step.positions if is_causal else np.full(count, count - 1, np.int32)

    def walk(picks: Ints, size: int) -> tuple[Ints, Ints, Ints]:
        tiles = visits_of(step.starts[picks], limits[picks], step.slots, tiling)
        offsets = [0, *accumulate(map(len, tiles))]
        flat = [n for tile in tiles for v in tile for n in (v.first, v.end, v.start, v.length, v.low, v.high)]
        return (
            _filled(picks, size),
            _filled(offsets, -(-size // tiling.tokens) + 1, offsets[-1]),
            _filled(flat, 12 * size if bucket else len(flat)),
        )

    def words(values: Floats) -> Ints:
        flat = values.reshape(-1).view(np.int32)
        return _filled(flat, rows * values.shape[1]) if bucket else flat

    return Plan(
        words(x),
        words(rotary),
        _filled(limits, rows, -1),
        _filled(step.slots[step.starts + step.positions], rows, -1),
        _filled(step.loads, rows, NO_STATE),
        _filled(step.saves, rows, NO_STATE),
        *walk(np.arange(count, dtype=np.int32), rows),
        *walk(step.reads, bucket or len(step.reads)),
        step.slots,
    )


def layout(plan: Plan[Ints]) -> Plan[slice]:
    """Where each array lies."""
    starts = accumulate((-(-len(array) // _ALIGNMENT) * _ALIGNMENT for array in plan), initial=0)
    return Plan(*(slice(start, start + len(array)) for start, array in zip(starts, plan, strict=False)))
