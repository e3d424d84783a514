import asyncio

from support.sessions import FakedSession, idle


async def test_a_failed_commit_ends_the_session_and_drops_its_jobs():
    async with FakedSession().running() as session:
        await session.fetch(0, 1)
        session.committer.error = TimeoutError()
        await session.decide(0)
        assert session.task.exception() is session.committer.error
        assert (session.ledger.committed_offset, session.runner.shown) == (0, [])
        assert session.runner.jobs[1].is_dropped


async def test_finishing_waits_for_every_admitted_record():
    async with FakedSession().running() as session:
        await session.fetch(0, 1)
        session.resources.is_admitting = False
        finishing = asyncio.create_task(session.finish())
        await session.decide(0)
        assert not finishing.done()
        await session.decide(1)
        assert (finishing.done(), session.ledger.committed_offset) == (True, 2)


async def test_a_session_says_what_it_waits_for():
    async with FakedSession().running() as session:
        assert session.waiting_for() == "its leader to answer a fetch"
        await session.fetch(0)
        assert session.waiting_for() == "the model"
        session.committer.may_answer.clear()
        await session.decide(0)
        assert session.waiting_for() == "Kafka to take a commit"
        session.committer.may_answer.set()
        await idle()
        session.consumer.answer_a_fetch()
        assert session.waiting_for() is None
        session.consumer.open_records = 1
        assert session.waiting_for() == "an open transaction on its input to end"
        session.resources.is_admitting = False
        assert session.waiting_for() == "a rebalance to end"
