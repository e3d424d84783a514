from support.sessions import FakedSession, idle


async def test_no_offset_is_committed_past_an_undecided_record():
    async with FakedSession().running() as session:
        await session.fetch(0, 1, 4)
        await session.decide(0, 2)
        await session.decide(1)
        assert session.committer.commits[1:] == [("decisions", 1, [0]), ("decisions", 5, [1, 4])]


async def test_what_is_decided_while_a_transaction_opens_joins_it():
    async with FakedSession().running() as session:
        await session.fetch(0, 1)
        session.committer.may_answer.clear()
        await session.decide(0)
        await session.decide(1)
        session.committer.may_answer.set()
        await idle()
        assert session.committer.commits[1:] == [("decisions", 2, [0, 1])]


async def test_a_new_group_commits_its_first_offset_once_a_fetch_is_answered():
    async with FakedSession(has_offset=False).running() as session:
        assert session.committer.commits == []
        session.consumer.answer_a_fetch()
        await session.receiver.pass_markers()
        await idle()
        assert session.committer.commits == [("crashes", 0, 0)]


async def test_the_offset_follows_the_consumer_past_markers():
    async with FakedSession(offset=3).running() as session:
        session.consumer.next_offset = 4
        await session.receiver.pass_markers()
        await idle()
        assert session.committer.commits == [("crashes", 4, 0)]


async def test_a_backfill_commits_the_end_of_its_range_although_no_record_is_there():
    async with FakedSession(backfill=range(5)).running() as session:
        await session.fetch(0)
        session.consumer.next_offset = 5
        await session.receiver.check_end_of_range()
        await session.decide(0)
        assert session.committer.commits[1:] == [("decisions", 1, [0]), ("crashes", 5, 0)]


async def test_a_rebalance_is_not_counted_as_a_crash():
    async with FakedSession().running() as session:
        await session.fetch(0)
        await session.commits.settle()
        assert session.committer.commits == [("crashes", 0, 1), ("crashes", 0, 0)]


async def test_orphans_are_removed_in_bounded_commits_before_any_record_is_admitted():
    keys = [b"%d" % number for number in range(5001)]
    session = FakedSession(offset=7, orphan_keys=list(keys))
    await session.fetch(7)
    async with session.running():
        removals = [("tombstones", 7, keys[1:]), ("tombstones", 7, keys[:1])]
        assert session.committer.commits == [*removals, ("crashes", 7, 0), ("crashes", 7, 1)]
