"""The two lanes of escalated work share the engine. Any object stands in for a request."""

from riparian.stream_worker.pipeline.escalation_queue import EscalationQueue

BUDGET = 2048
COST = 32


def fill(queue, lane, tokens):
    for _ in range(tokens // COST):
        queue.put(object(), lane, COST)


def batches_before_new_requests(queue):
    """Runs the queue until it lets new requests go, and returns the tokens of each batch that went first."""
    sizes = []
    while (batch := queue.next_batch(new_requests_wait=True)) is not None:
        queue.remove(batch)
        sizes.append(COST * len(batch.items))
    return sizes


def test_a_backfill_holds_new_requests_up_for_slices_and_never_for_whole_batches():
    queue = EscalationQueue(BUDGET)
    fill(queue, "bulk", 4 * BUDGET - COST)
    for _ in range(200):
        fill(queue, "bulk", 2 * COST)  # as much as a bulk slice adds, beside live events
        assert sum(batches_before_new_requests(queue)) <= 128
        assert queue.cost < 4 * BUDGET


def test_a_backfill_on_its_own_gets_whole_batches():
    queue = EscalationQueue(BUDGET)
    fill(queue, "bulk", 7 * BUDGET)
    assert batches_before_new_requests(queue)[:3] == [BUDGET] * 3


def test_live_escalations_do_not_starve_a_bulk_one():
    queue = EscalationQueue(BUDGET)
    fill(queue, "bulk", COST)
    lanes = []
    for _ in range(17):
        fill(queue, "live", BUDGET)
        batch = queue.next_batch(new_requests_wait=False)
        queue.remove(batch)
        lanes.append(batch.lane)
    assert lanes == ["live"] * 16 + ["bulk"]


def test_a_backfill_does_not_starve_a_live_escalation():
    queue = EscalationQueue(BUDGET)
    fill(queue, "bulk", 40 * BUDGET)
    fill(queue, "live", COST)
    assert "live" in [queue.next_batch(new_requests_wait=True).lane for _ in range(17)]
