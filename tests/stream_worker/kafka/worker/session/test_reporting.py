from support.sessions import FakedSession, idle


async def test_a_decision_is_shown_and_counted_only_after_its_commit():
    async with FakedSession().running() as session:
        await session.fetch(0)
        session.committer.may_answer.clear()
        await session.decide(0)
        assert (session.runner.shown, session.metrics.observe.call_count) == ([], 0)
        session.committer.may_answer.set()
        await idle()
        assert (session.runner.shown, session.metrics.observe.call_count) == ([0], 1)


async def test_a_context_event_is_observed_and_not_shown():
    async with FakedSession(backfill=range(1, 5), looks_back=True).running() as session:
        await session.fetch(0, 1)
        await session.decide(0, 1)
        assert (session.runner.shown, session.metrics.observe.call_count) == ([1], 2)
