from riparian.stream_worker.kafka.worker.session.ledger import MAX_WAITING_BYTES
from support.sessions import FakedSession


async def test_backpressure_pauses_the_partition_until_its_records_are_admitted():
    session = FakedSession()
    await session.fetch(0)
    assert not session.consumer.is_paused
    await session.fetch(1, size=MAX_WAITING_BYTES)
    assert session.consumer.is_paused
    async with session.running():
        assert not session.consumer.is_paused


async def test_after_a_rebalance_fetching_goes_on_behind_the_last_received_record():
    session = FakedSession(offset=5)
    await session.fetch(5, 8)
    assigned, session.consumer.assigned = session.consumer.assigned, set()
    session.receiver.resume()
    assert session.consumer.next_offset == 0
    session.consumer.assigned = assigned
    session.receiver.resume()
    assert session.consumer.next_offset == 9


async def test_markers_are_not_passed_while_a_record_is_uncommitted():
    session = FakedSession()
    await session.fetch(0)
    session.consumer.next_offset = 2
    await session.receiver.pass_markers()
    assert session.ledger.fetched_offset == 1


async def test_a_backfill_takes_nothing_past_its_range_and_stops_fetching():
    session = FakedSession(backfill=range(2, 5))
    assert session.ledger.fetched_offset == 2
    await session.fetch(2, 3, 5)
    session.consumer.next_offset = 6
    await session.receiver.check_end_of_range()
    assert (session.ledger.fetched_offset, session.consumer.is_paused) == (4, True)
