"""Follows a topic of decisions without joining a group."""

import logging
from collections.abc import AsyncGenerator

import msgspec
from aiokafka import TopicPartition

from riparian.schemas.decision import Decision
from riparian.stream_worker.kafka import clients

log = logging.getLogger(__name__)

_RECENT = 20  # offsets of each partition to show from before the start


async def follow_decisions(brokers: str, topic: str, from_beginning: bool) -> AsyncGenerator[Decision]:
    async with clients.admin(brokers) as admin:
        partitions = [TopicPartition(topic, index) for index in range(await clients.wait_for_topic(admin, topic))]
    async with clients.consumer(brokers) as consumer:
        consumer.assign(partitions)
        if not from_beginning:
            firsts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
            for partition in partitions:
                consumer.seek(partition, max(firsts[partition], ends[partition] - _RECENT))
        async for message in consumer:
            try:
                yield msgspec.json.decode(message.value or b"", type=Decision)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                log.warning("partition %d, offset %d is no decision: %s", message.partition, message.offset, error)
