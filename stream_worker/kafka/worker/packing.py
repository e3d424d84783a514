"""Packs a commit's messages into Kafka's record batches. The producer's own `send` costs a future for each message."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder
from msgspec.structs import astuple

from riparian.stream_worker.kafka.worker.outgoing import Message


@dataclass
class Packed:
    """One record batch, and where it goes."""

    topic: str
    partition: int
    builder: BatchBuilder
    first: Message
    has_keyless: bool = False


async def pack(producer: AIOKafkaProducer, messages: Sequence[Message], input_partition: int) -> list[Packed]:
    """Returns the batches that hold these messages. Those of one partition are in the messages' order."""
    topics = {message.topic for message in messages}
    partition_counts = {topic: len(await producer.partitions_for(topic)) for topic in topics}
    batches: list[Packed] = []
    last_batches: dict[tuple[str, int], Packed] = {}
    for message in messages:
        topic, value, key, partition, headers = astuple(message)
        if partition is None:
            # Without a key, messages stay in order by staying on one partition.
            partition = (_hash_of(key) if key else input_partition) % partition_counts[topic]
        batch = last_batches.get((topic, partition))
        # An empty batch takes a message of any size.
        while batch is None or batch.builder.append(timestamp=None, key=key, value=value, headers=[*headers]) is None:
            batch = last_batches[topic, partition] = Packed(topic, partition, producer.create_batch(), message)
            batches.append(batch)
        if key is None:
            batch.has_keyless = True
    return batches


@lru_cache(4096)
def _hash_of(key: bytes) -> int:
    """Returns the hash by which Kafka's own producer chooses a partition."""
    return int(murmur2(key)) & 0x7FFFFFFF
