"""Follows a topic of decisions without joining a group."""

import logging
from collections.abc import AsyncGenerator

import msgspec
from aiokafka import TopicPartition

from riparian.schemas.decision import Decision
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster

log = logging.getLogger(__name__)

_RECENT_OFFSETS = 20  # of each partition to show from before the start; a transaction's marker takes one too


async def follow_decisions(cluster: Cluster, topic: str, from_beginning: bool) -> AsyncGenerator[Decision]:
    """Yields a topic's decisions for ever, starting with the first or with a few recent ones."""
    async with clients.admin(cluster) as admin:
        partitions = [TopicPartition(topic, index) for index in range(await topics.wait_for_topic(admin, topic))]
    async with clients.consumer(cluster) as consumer:
        consumer.assign(partitions)
        if not from_beginning:
            firsts = await consumer.beginning_offsets(partitions)
            ends = await consumer.end_offsets(partitions)
            for partition in partitions:
                consumer.seek(partition, max(firsts[partition], ends[partition] - _RECENT_OFFSETS))
        async for message in consumer:
            try:
                yield msgspec.json.decode(message.value or b"", type=Decision)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                log.warning("partition %d, offset %d is no decision: %s", message.partition, message.offset, error)
