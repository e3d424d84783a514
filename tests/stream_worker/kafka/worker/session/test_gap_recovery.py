import pytest

from riparian.stream_worker.kafka.worker.session import gap_recovery
from support.sessions import FakedSession, idle


async def find_out_of_range(session, held):
    session.consumer.held = held
    session.receiver.mark_out_of_range()
    await idle()


def causes(session):
    return [call.args[0] for call in session.metrics.gaps.labels.call_args_list]


@pytest.mark.parametrize(
    ("held", "reported", "offset"), [(range(8, 9), ["retention"], 8), (range(2), ["truncated"], 0), (range(9), [], 5)]
)
async def test_a_gap_is_reported_and_the_log_is_read_from_its_start(monkeypatch, held, reported, offset):
    monkeypatch.setattr(gap_recovery, "_CONFIRM_SECONDS", 0)
    async with FakedSession(offset=5).running() as session:
        await find_out_of_range(session, held)
        assert causes(session) == reported
        assert (session.consumer.next_offset, session.consumer.is_paused) == (offset, False)
        assert session.ledger.committed_offset == offset


async def test_a_new_group_has_missed_nothing():
    async with FakedSession(has_offset=False).running() as session:
        await find_out_of_range(session, range(8, 9))
        assert (causes(session), session.consumer.next_offset) == ([], 8)


async def test_the_records_before_a_gap_are_committed_first():
    async with FakedSession().running() as session:
        await session.fetch(0)
        await find_out_of_range(session, range(8, 9))
        assert (causes(session), session.consumer.is_paused) == ([], True)
        await session.decide(0)
        assert session.committer.commits[1:] == [("decisions", 1, [0]), ("crashes", 8, 0)]
