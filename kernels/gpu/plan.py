"""A plan is a step as the kernels read it. Its arrays lie end to end, so that they go to the device in one copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from riparian.kernels.gpu.recurrence import plan_recurrence
from riparian.kernels.protocol import CONV_WIDTH, Floats, Ints, Step

Array = TypeVar("Array")

_ALIGNMENT = 4  # This is in words. Triton compiles other code for a pointer that is not a multiple of 16 bytes.
_VISIT_WORDS = 6
_MAX_VISITS_PER_QUERY = 2


class Tiling(NamedTuple):
    tokens: int  # tokens in a tile of queries
    keys: int  # positions in a tile of keys


@dataclass(slots=True)
class Visit:
    """In a visit, the queries from `low` to `high` all read the key tiles from `first` to `end` in the same slots."""

    first: int
    end: int
    start: int  # where the sequence of one of those queries begins among the step's slots
    length: int  # the length of that sequence
    low: int
    high: int


class _Run(NamedTuple):
    """The queries from `low` to `high` are in one tile and belong to one sequence."""

    start: int  # where the sequence begins among the step's slots
    length: int  # how many of its positions they attend to
    low: int
    high: int


class Plan(NamedTuple, Generic[Array]):
    """A step's arrays. In a bucket all but the last have a fixed size, so each has a fixed offset."""

    x: Array  # the embeddings
    rotary: Array
    limits: Array  # the last position that each row attends to
    own_slots: Array  # where each row's key and value are stored
    runs: Array  # `Recurrence` describes this and the next three.
    sources: Array
    history_indices: Array
    saved_states: Array
    rows: Array  # the index of every row
    row_offsets: Array  # where each query tile's visits begin
    row_visits: Array
    reads: Array  # This and the next two are the same for the step's `reads` alone.
    read_offsets: Array
    read_visits: Array
    slots: Array


def _tile_visits(slots: Ints, runs: list[_Run], tile_keys: int) -> list[Visit]:
    """Returns the visits of one tile of queries. A prefix that neighbouring runs share is visited once."""
    closed: list[Visit] = []
    open_visits: list[Visit] = []  # They cover the previous run's sequence, and the next run may join them.
    previous_slots = slots[:0]
    for start, length, low, high in runs:
        run_slots = slots[start : start + length]
        shared_tiles = _common_prefix_length(run_slots, previous_slots) // tile_keys
        while open_visits and open_visits[-1].first >= shared_tiles:
            closed.append(open_visits.pop())
        if open_visits and open_visits[-1].end > shared_tiles:
            # The sequences part inside this visit, so it is cut in two.
            last = open_visits[-1]
            closed.append(Visit(shared_tiles, last.end, last.start, last.length, last.low, last.high))
            last.end = shared_tiles
        for visit in open_visits:
            visit.high = high
        if shared_tiles * tile_keys < length:
            open_visits.append(Visit(shared_tiles, -(-length // tile_keys), start, length, low, high))
        previous_slots = run_slots
    return sorted(closed + open_visits, key=lambda visit: visit.first)


def _common_prefix_length(left: Ints, right: Ints) -> int:
    length = min(len(left), len(right))
    differences = np.flatnonzero(left[:length] != right[:length])
    return int(differences[0]) if len(differences) else length


def visits_of(starts: Ints, limits: Ints, slots: Ints, tiling: Tiling) -> list[list[Visit]]:
    """Returns the visits of each tile of queries. There are at most two for each query."""
    begins_run = np.arange(len(starts)) % tiling.tokens == 0
    begins_run[1:] |= starts[1:] != starts[:-1]
    lows = np.flatnonzero(begins_run)
    lengths = np.maximum.reduceat(limits, lows) + 1
    tiles: list[list[_Run]] = [[] for _ in range(0, len(starts), tiling.tokens)]
    for (low, high), length in zip(pairwise([*lows.tolist(), len(starts)]), lengths.tolist(), strict=True):
        tiles[low // tiling.tokens].append(_Run(int(starts[low]), length, low, high))
    return [_tile_visits(slots, runs, tiling.keys) for runs in tiles]


def _filled(values: Sequence[int] | Ints, size: int, filler: int = 0) -> Ints:
    """Returns the values as int32, followed by `filler` up to `size`."""
    array = np.full(size, filler, np.int32)
    array[: len(values)] = values
    return array


def make_plan(
    step: Step, rotary: Floats, x: Floats, tiling: Tiling, bucket: int | None = None, is_causal: bool = True
) -> Plan[Ints]:
    """Returns a step's plan on the host. `rotary` and `x` have a row for each row of the step.

    With a bucket, it is padded to that many rows. A row of padding stores nothing, attends to nothing and is in no run.
    """
    count = len(step.positions)
    rows = bucket or count
    limits = step.positions if is_causal else np.full(count, count - 1, np.int32)
    recurrence = plan_recurrence(step.loads, step.saves)

    def attention_arrays(row_indices: Ints, size: int) -> tuple[Ints, Ints, Ints]:
        """Returns the rows that attend, the offset of each query tile's visits, and the visits."""
        tiles = visits_of(step.starts[row_indices], limits[row_indices], step.slots, tiling)
        offsets = [0, *accumulate(map(len, tiles))]
        flat: list[int] = []
        for visit in chain.from_iterable(tiles):
            flat += (visit.first, visit.end, visit.start, visit.length, visit.low, visit.high)
        return (
            _filled(row_indices, size),
            _filled(offsets, -(-size // tiling.tokens) + 1, offsets[-1]),
            _filled(flat, _VISIT_WORDS * _MAX_VISITS_PER_QUERY * size if bucket else len(flat)),
        )

    def as_words(values: Floats) -> Ints:
        flat = values.reshape(-1).view(np.int32)
        return _filled(flat, rows * values.shape[1]) if bucket else flat

    return Plan(
        as_words(x),
        as_words(rotary),
        _filled(limits, rows, -1),
        _filled(step.slots[step.starts + step.positions], rows, -1),
        _filled(recurrence.runs, 1 + 3 * rows) if bucket else recurrence.runs,
        _filled(recurrence.sources, (CONV_WIDTH - 1) * rows),
        _filled(recurrence.history_indices, rows, -1),
        _filled(recurrence.saved_states, 1 + rows) if bucket else recurrence.saved_states,
        *attention_arrays(np.arange(count, dtype=np.int32), rows),
        *attention_arrays(step.reads, bucket or len(step.reads)),
        step.slots,
    )


def packed_query_tiles(lengths: Ints, tile_queries: int) -> Ints:
    """Returns a row for each tile of queries, when sequences lie end to end and no tile spans two of them.

    A row holds where the tile's sequence starts, that sequence's length, and the position of the tile's first query.
    """
    starts = np.cumsum(lengths) - lengths
    tile_counts = -(-lengths // tile_queries)
    first_tiles = np.cumsum(tile_counts) - tile_counts
    sequences = np.repeat(np.arange(len(lengths)), tile_counts)
    first_queries = (np.arange(len(sequences)) - first_tiles[sequences]) * tile_queries
    return np.stack([starts[sequences], lengths[sequences], first_queries], axis=1).astype(np.int32)


def layout(plan: Plan[Ints]) -> Plan[slice]:
    """Returns where each array lies in a buffer that holds them all."""
    starts = accumulate((-(-len(array) // _ALIGNMENT) * _ALIGNMENT for array in plan), initial=0)
    return Plan(*(slice(start, start + len(array)) for start, array in zip(starts, plan, strict=False)))
