"""`resend` sends each letter once, whatever becomes of a group's offsets or of the letters' topic."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.protocol.admin import DeleteGroupsRequest

from riparian import RiparianError
from riparian.stream_worker.apps.tools.resend import resend
from riparian.stream_worker.kafka.cluster import Cluster
from support import release
from support.brokers import ask
from support.commands import wait_until

LETTER = release.message_of(release.pinned("kafka.json")["dead_letters"][0])


@pytest.fixture
def letters(topics):
    """Its input has three dead letters, and its group is the one in which the release kept their progress."""
    topics.group = f"riparian.resend.{topics.input}"
    topics.create(topics.input)
    topics.produce(*[LETTER] * 3)
    return topics


async def sent(letters):
    count, failed = await resend(Cluster(letters.brokers), letters.input, letters.output, [])
    assert failed == 0
    return count


def expire_offsets(letters):
    ask(letters.brokers, DeleteGroupsRequest([letters.group]))
    assert letters.committed() == {}


def test_progress_outlasts_the_groups_offsets(letters):
    assert asyncio.run(sent(letters)) == 3
    expire_offsets(letters)
    letters.produce(LETTER)
    assert asyncio.run(sent(letters)) == 1
    wait_until(lambda: len(letters.messages(letters.output)) == 4)


@pytest.mark.parametrize("offset", [2, 3])
def test_it_goes_on_from_the_offsets_that_the_release_committed(letters, offset):
    letters.set_offset(offset)
    assert asyncio.run(sent(letters)) == 3 - offset
    expire_offsets(letters)
    assert asyncio.run(sent(letters)) == 0


def test_a_topic_that_was_made_anew_is_read_from_its_start(letters):
    assert asyncio.run(sent(letters)) == 3
    letters.delete(letters.input)
    wait_until(lambda: letters.input not in letters.administer("list_topics"))
    letters.create(letters.input)
    letters.produce(*[LETTER] * 4)
    assert asyncio.run(sent(letters)) == 4


def test_an_open_transaction_of_another_choice_of_codes_hides_no_progress(letters):
    progress = f"{letters.input}.riparian-resent"
    letters.create(progress, **{"cleanup.policy": "compact"})

    async def scenario():
        async with AIOKafkaProducer(bootstrap_servers=letters.brokers, transactional_id=progress) as other:
            await other.begin_transaction()
            await other.send_and_wait(progress, b"{}", b"other")
            behind_it = {"topic": progress, "key": f"{letters.group}/0".encode()}
            await asyncio.to_thread(letters.produce, behind_it | {"value": b'{"schema":1,"topic_id":"","offset":2}'})
            sending = asyncio.create_task(sent(letters))
            await asyncio.wait([sending], timeout=1)
            await other.abort_transaction()
            return await sending

    assert asyncio.run(scenario()) == 1


def test_a_progress_topic_that_would_expire_is_refused(letters):
    letters.create(f"{letters.input}.riparian-resent")
    with pytest.raises(RiparianError, match=r"cleanup\.policy to compact"):
        asyncio.run(sent(letters))
