"""An offset whose transaction hasn't reached the group's coordinator is waited for.

A transaction that the test keeps open stands in for one whose commit marker is still on its way.
"""

import asyncio
import json

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition

from riparian.schemas.routes import Route
from riparian.stream_worker.kafka import clients
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.worker import backfill, start
from support.commands import wait_until
from support.kafka import events
from support.tiny import write_task


@pytest.fixture
def partition(topics):
    topics.create(topics.input)
    topics.produce(*({"value": json.dumps(event).encode()} for event in events(6)))
    return TopicPartition(topics.input, 0)


def with_pending_offset(topics, partition, offset, action, seconds=1):
    """Returns the result of `action`, which begins while the offset is pending. It commits within `seconds`."""

    async def scenario():
        async with AIOKafkaProducer(bootstrap_servers=topics.brokers, transactional_id=topics.group) as producer:
            async with producer.transaction():
                await producer.send_offsets_to_transaction({partition: offset}, topics.group)
                acting = asyncio.create_task(action())
                await asyncio.wait([acting], timeout=seconds)
            return await acting

    return asyncio.run(scenario())


def test_a_worker_does_not_go_on_from_the_offset_before(topics, partition, tmp_path, model):
    topics.set_offset(1)

    def start_until_it_waits_or_decides():
        worker = topics.start_worker(write_task(tmp_path / "task.toml", model))
        wait_until(lambda: "not known yet" in worker.log.read_text() or worker.decided())
        return worker

    worker = with_pending_offset(topics, partition, 4, lambda: asyncio.to_thread(start_until_it_waits_or_decides), 50)
    assert [decision["id"] for decision in topics.finish(worker, 2)] == ["4", "5"]


def test_start_latest_does_not_move_a_group_whose_first_offset_is_pending(topics, partition):
    async def settle():
        cluster = Cluster(topics.brokers)
        async with clients.admin(cluster) as admin:
            route = Route(input=topics.input, output=topics.output, task="task.toml")
            await start.settle_start(cluster, admin, topics.group, [route], "latest")

    with_pending_offset(topics, partition, 4, settle)
    assert wait_until(topics.committed) == {0: 4}


def test_a_backfill_whose_last_offset_is_pending_is_complete(topics, partition):
    topics.set_offset(1)
    ranges = {partition: range(6)}
    assert with_pending_offset(
        topics, partition, 6, lambda: backfill.is_complete(Cluster(topics.brokers), topics.group, ranges)
    )
