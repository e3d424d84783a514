import pytest

from riparian.stream_worker.kafka.worker.commit_metadata import Crashes
from support.sessions import FakedSession, idle


async def test_no_record_reaches_the_pipeline_before_this_process_is_in_the_crash_count():
    async with FakedSession(offset=3).running() as session:
        session.committer.may_answer.clear()
        await session.fetch(3, 4)
        assert session.runner.jobs == []
        session.committer.may_answer.set()
        await idle()
        assert (session.committer.commits, session.runner.turns) == ([("crashes", 3, 1)], [1, 1])


async def test_nothing_is_admitted_during_a_rebalance():
    async with FakedSession().running() as session:
        session.resources.is_admitting = False
        await session.fetch(0)
        assert session.runner.turns == session.committer.commits == []


async def test_a_turn_admits_one_batch_and_its_work_sizes_the_next():
    async with FakedSession().running() as session:
        session.runner.batch_size.records = 2
        await session.fetch(0, 1, 2)
        assert session.runner.turns == [2, 1]
        assert [call.args for call in session.runner.batch_size.observe.call_args_list] == [(2, 1), (1, 1)]


async def test_a_batch_that_needs_no_model_is_committed_although_it_tells_nobody():
    async with FakedSession().running() as session:
        session.runner.knows_answers = True
        await session.fetch(0)
        assert session.committer.commits[1:] == [("decisions", 1, [0])]


async def test_after_two_crashes_each_record_is_counted_and_committed_alone():
    async with FakedSession(crashes=Crashes(2)).running() as session:
        session.runner.batch_size.records = 2
        await session.fetch(0, 1)
        assert len(session.runner.jobs) == 1
        await session.decide(0)
        assert session.committer.commits == [("crashes", 0, 3), ("decisions", 1, [0]), ("crashes", 1, 3)]


@pytest.mark.parametrize(("crashes", "fails", "value"), [(4, False, b"x"), (5, True, b"x"), (6, True, b"")])
async def test_a_poison_record_skips_the_model_and_then_decoding_and_its_neighbour_neither(crashes, fails, value):
    async with FakedSession(crashes=Crashes(crashes)).running() as session:
        await session.fetch(0, 1)
        await session.decide(0)
        admitted = [
            (bool(job.batch.unjudged or job.batch.records[0].failure), job.batch.records[0].value)
            for job in session.runner.jobs
        ]
        assert admitted == [(fails, value), (False, b"x")]


async def test_a_backfill_that_looks_back_reads_earlier_records_as_context():
    async with FakedSession(backfill=range(1, 5), looks_back=True).running() as session:
        await session.fetch(0, 1)
        assert [job.batch.records[0].is_context for job in session.runner.jobs] == [True, False]
