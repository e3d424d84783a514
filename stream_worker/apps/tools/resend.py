"""Sends dead letters again, each once: a position record, in the same transaction, says which have gone."""

import asyncio
import logging
from typing import NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from msgspec.structs import astuple

from riparian.stream_worker.apps.tools.resend_positions import ResendPositions, positions_name
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.wire import KafkaMessage
from riparian.stream_worker.kafka.worker import outgoing

log = logging.getLogger(__name__)

_BATCH_BYTES = 2048  # The letters may go to any topic, and its max.message.bytes applies to a whole batch.
_OFFSETS_PER_TRANSACTION = 100


class _Resent(NamedTuple):
    message: outgoing.Message
    time_ms: int | None  # the original's timestamp


async def resend(cluster: Cluster, topic: str, to: str | None, codes: list[str]) -> tuple[int, int]:
    """Returns how many letters were sent, and how many couldn't be. Each choice of `codes` has its own positions."""
    name = positions_name(topic, codes)
    sent = 0
    failed = 0
    async with (
        clients.admin(cluster) as admin,
        clients.producer(cluster, transactional_id=name, max_batch_size=_BATCH_BYTES) as producer,
        clients.consumer(cluster) as reader,
    ):
        partitions = await topics.partitions_of(admin, topic)
        if to is not None:
            await topics.ensure_topic(admin, to, len(partitions))
        positions = await ResendPositions.read(cluster, admin, topic, name)
        for partition, whole in (await clients.whole_ranges(reader, partitions)).items():
            first = await positions.start(admin, partition, whole)
            if first == whole.stop:  # The position is stored all the same, since it may be one that would expire.
                await _commit(producer, [], positions.record(partition, first))
            for start in range(first, whole.stop, _OFFSETS_PER_TRANSACTION):
                offsets = range(start, min(whole.stop, start + _OFFSETS_PER_TRANSACTION))
                batch = []
                async for letter in clients.read_ranges(reader, {partition: offsets}):
                    facts = outgoing.dead_letter_header(letter)
                    if facts is not None and codes and facts.error.code not in codes:
                        continue
                    resent = await _readdress(cluster, letter, facts, to)
                    if resent is None:
                        failed += 1
                    else:
                        batch.append(resent)
                await _commit(producer, batch, positions.record(partition, offsets.stop))
                sent += len(batch)
    return sent, failed


async def _readdress(
    cluster: Cluster, letter: KafkaMessage, facts: outgoing.DeadLetterHeader | None, to: str | None
) -> _Resent | None:
    """Returns the message that sends a letter's record again. If there can be none, it logs why."""
    if facts is None:
        log.warning("partition %d, offset %d is no dead letter", letter.partition, letter.offset)
        return None
    if facts.is_pointer and facts.source.item is not None:
        log.warning("%s was too large to copy, and its whole record would repeat the other items", facts.source)
        return None
    original = await _read_original(cluster, facts) if facts.is_pointer else letter
    if original is None:
        log.warning("partition %d, offset %d points to a record that is gone", letter.partition, letter.offset)
        return None
    return _Resent(outgoing.resent(original, facts, to), facts.time_ms)


async def _read_original(cluster: Cluster, facts: outgoing.DeadLetterHeader) -> KafkaMessage | None:
    """Returns the record that a letter points to, unless retention or compaction has removed it."""
    partition = TopicPartition(facts.source.topic, facts.source.partition)
    offset = facts.source.offset or 0
    original: KafkaMessage | None = None
    async with clients.consumer(cluster) as reader:
        held = await clients.whole_ranges(reader, [partition])
        if offset in held[partition]:
            async for message in clients.read_ranges(reader, {partition: range(offset, offset + 1)}):
                original = message
    return original


async def _commit(producer: AIOKafkaProducer, batch: list[_Resent], position: outgoing.Message) -> None:
    async with producer.transaction():
        sends = []
        for message, time_ms in [*batch, _Resent(position, None)]:
            topic, value, key, partition, headers = astuple(message)
            sends.append(await producer.send(topic, value, key, partition, time_ms, list(headers)))
        # A transaction would commit even after one of its sends had failed, so each is awaited.
        await asyncio.gather(*sends)
