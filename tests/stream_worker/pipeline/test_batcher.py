import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian.stream_worker.pipeline.batcher import MicroBatcher, Queued


def test_a_lone_item_does_not_wait_for_company():
    batcher = MicroBatcher(100)
    batcher.put([Queued("only", "a", 1)])
    assert batcher.take().items == ["only"]


def test_a_streams_items_travel_together():
    batcher = MicroBatcher(20)
    for item in ["a1", "b1", "a2", "b2"]:
        batcher.put([Queued(item, item[0], 10)])
    assert [batcher.take().items, batcher.take().items] == [["a1", "a2"], ["b1", "b2"]]


def test_a_busy_key_does_not_starve_a_quiet_one():
    batcher = MicroBatcher(10)
    for _ in range(30):
        batcher.put([Queued("busy", "busy", 1)])
    batcher.put([Queued("quiet", "quiet", 9)])
    batcher.take()
    assert batcher.take().items[0] == "quiet"


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 30)), max_size=80), st.integers(1, 40))
def test_every_item_comes_once_in_its_streams_order_and_the_queue_is_bounded(items, budget):
    batcher, taken = MicroBatcher(budget), []

    def feed():
        for index, (stream, cost) in enumerate(items):
            batcher.put([Queued(index, stream, cost)])
        batcher.close()

    threading.Thread(target=feed).start()
    for batch, _, _ in iter(batcher.take, None):
        assert len(batch) == 1 or sum(items[index][1] for index in batch) <= budget
        assert batcher.cost() < 4 * budget + 30
        taken += batch
    by_stream = sorted(range(len(items)), key=lambda index: items[index][0])
    assert sorted(taken, key=lambda index: items[index][0]) == by_stream


@pytest.mark.parametrize("budget", [200, 2000])
def test_live_work_overtakes_bulk_work_which_still_gets_a_tenth(budget):
    batcher, turns = MicroBatcher(budget), []
    for lane in ("bulk", "live"):
        for _ in range(2000):
            batcher.put([Queued(lane, "key", 50)], lane, waits=False)
    while len(turns) < 1500:
        turns += batcher.take().items
    assert turns[0] == "live"
    assert 0.08 < turns.count("bulk") / len(turns) < 0.12


def test_bulk_batches_shrink_to_the_size_of_a_live_event_while_there_are_any():
    batcher = MicroBatcher(500)
    for _ in range(100):
        batcher.put([Queued("bulk", "key", 20)], "bulk")
    assert len(batcher.take().items) == 25
    for _ in range(20):
        batcher.put([Queued("live", "key", 61)])
        while batcher.take().lane != "live":
            pass
    assert len(batcher.take().items) == 3


def test_work_that_does_not_wait_for_room_takes_none():
    batcher = MicroBatcher(10)
    for _ in range(100):
        batcher.put([Queued("call", "caller", 10)], waits=False)
    assert not batcher.is_full()
    batcher.put([Queued("record", "partition", 40)])
    assert batcher.is_full()
    assert [batcher.take().items for _ in range(2)] == [["call"], ["record"]]
    assert not batcher.is_full()
