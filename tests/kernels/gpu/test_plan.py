"""The bookkeeping that a GPU's kernels and graphs rely on."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from riparian.kernels.gpu.plan import Tiling, layout, make_plan, packed_query_tiles, visits_of
from riparian.kernels.gpu.recurrence import plan_recurrence
from riparian.kernels.protocol import NO_STATE, Step

forests = st.lists(st.tuples(st.integers(0, 99), st.integers(0, 40), st.integers(1, 12)), min_size=1, max_size=10)
tilings = st.builds(Tiling, st.integers(1, 20), st.sampled_from([1, 4, 16]))


def step_of(forks):
    """Each run goes on from somewhere along an earlier one, or along a trunk in the cache."""
    paths, slots, rows = [list(range(1000, 1040))], [], []
    for parent, shared, length in forks:
        before = paths[parent % len(paths)][:shared]
        paths.append(before + list(range(len(rows), len(rows) + length)))
        rows += [(len(before) + index, len(slots)) for index in range(length)]
        slots += paths[-1]
    positions, starts = np.int32(rows).T
    return Step(positions, positions, starts, np.int32(slots), np.arange(0, len(rows), 3, dtype=np.int32))


@given(forests, tilings)
def test_each_query_meets_its_own_keys_once_and_in_order(forks, tiling):
    step = step_of(forks)
    tiles = visits_of(step.starts, step.positions, step.slots, tiling)
    assert sum(map(len, tiles)) <= 2 * len(step.positions)
    for row, (start, position) in enumerate(zip(step.starts, step.positions, strict=True)):
        met = [
            step.slots[visit.start + min(at, visit.length - 1)]
            for visit in tiles[row // tiling.tokens]
            if visit.low <= row < visit.high
            for at in range(visit.first * tiling.keys, min(position + 1, visit.end * tiling.keys))
        ]
        assert met == step.slots[start : start + position + 1].tolist()


def test_branches_in_one_tile_of_queries_visit_their_trunk_once():
    step = step_of([(0, 40, 3)] * 4)
    (visits,) = visits_of(step.starts, step.positions, step.slots, Tiling(16, 8))
    assert [(v.first, v.end, v.low, v.high) for v in visits] == [
        (0, 5, 0, 12),
        *((5, 6, n, n + 3) for n in (0, 3, 6, 9)),
    ]


@given(forests, forests, tilings)
def test_in_a_bucket_every_array_has_a_fixed_and_aligned_place(some, others, tiling):
    def places(step):
        x = np.ones((len(step.positions), 6), np.float32)
        plan = make_plan(step, x, x, tiling, bucket=128)
        assert (plan.own_slots[len(x) :] == -1).all()
        return [(part.start, part.stop) for part in layout(plan)[:-1]], layout(plan).slots.start

    arrays, slots = places(step_of(some))
    assert (arrays, slots) == places(step_of(others))
    assert all(start % 4 == 0 for start in [slots, *(start for start, _ in arrays)])


@given(st.lists(st.integers(0, 100), max_size=10), st.sampled_from([1, 4, 32]))
def test_packed_tiles_cover_each_sequence_from_its_first_row(lengths, tile_queries):
    expected = []
    start = 0
    for length in lengths:
        expected += [[start, length, first_query] for first_query in range(0, length, tile_queries)]
        start += length
    assert packed_query_tiles(np.int32(lengths), tile_queries).tolist() == expected


states = st.sampled_from([NO_STATE, NO_STATE, NO_STATE, 1, 2])


@given(st.integers(0, 2), st.lists(st.tuples(states, states), min_size=1, max_size=20))
def test_each_row_is_given_the_three_before_it_that_taking_rows_in_order_would_give(first_load, marks):
    loads, saves = np.int32(marks).T.copy()
    loads[0] = first_load
    histories = {state: [~(3 * state + index) for index in range(3)] for state in range(3)}
    expected = []
    for row, (load, save) in enumerate(zip(loads, saves, strict=True)):
        if load != NO_STATE:
            history = histories[load]
        expected.append(history)
        history = [*history[1:], row]
        if save != NO_STATE:
            histories[save] = history

    plan = plan_recurrence(loads, saves)
    sources = plan.sources.reshape(-1, 3).tolist()
    assert sources == expected
    places = plan.history_indices
    kept = {plan.saved_states[1 + places[row]]: [*sources[row][1:], row] for row in np.flatnonzero(places >= 0)}
    assert kept == {state: histories[state] for state in set(saves) - {NO_STATE}}
    assert plan.saved_states[0] == len(kept)


def test_the_rows_that_pad_a_bucket_are_in_no_run_and_in_no_visit():
    rows = np.arange(150, dtype=np.int32)
    loads = np.where(rows % 50 == 0, 1, NO_STATE).astype(np.int32)
    x = np.ones((150, 4), np.float32)
    plan = make_plan(Step(rows, rows, 0 * rows, rows, rows[-1:], loads, np.roll(loads, -1)), x, x, Tiling(10, 16), 160)
    assert plan.runs[:11].tolist() == [3, *[50, 1, 1] * 3, 0]
    assert plan.row_offsets[-2] == plan.row_offsets[-1]
