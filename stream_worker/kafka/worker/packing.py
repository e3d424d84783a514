"""Packs a commit's messages into Kafka's record batches. The producer's own `send` costs a future for each message."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder

from riparian.stream_worker.kafka.worker.outgoing import Message


@dataclass
class Packed:
    """One record batch, and where it goes."""

    topic: str
    partition: int
    builder: BatchBuilder
    first: Message
    has_keyless: bool


async def pack(producer: AIOKafkaProducer, messages: Sequence[Message], input_partition: int) -> list[Packed]:
    """Returns the batches that hold these messages. Those of one partition are in the messages' order.

    Every partition's first batch comes before any second one, so that one request can carry them all.
    """
    by_topic: defaultdict[str, list[Message]] = defaultdict(list)
    for message in messages:
        by_topic[message.topic].append(message)
    now_ms = int(time.time() * 1000)
    queues = []
    for topic, of_topic in by_topic.items():
        partition_count = len(await producer.partitions_for(topic))
        for partition, own in _by_partition(of_topic, partition_count, input_partition).items():
            queues.append(_batches_of(producer, own, partition, now_ms))
    return [batch for turn in zip_longest(*queues) for batch in turn if batch is not None]


def _by_partition(messages: list[Message], partition_count: int, input_partition: int) -> dict[int, list[Message]]:
    by_partition: defaultdict[int, list[Message]] = defaultdict(list)
    for message in messages:
        partition = message.partition
        if partition is None:
            # Without a key, messages stay in order by staying on one partition.
            is_hashed = message.key and partition_count > 1
            partition = (_hash_of(message.key) if is_hashed else input_partition) % partition_count
        by_partition[partition].append(message)
    return by_partition


def _batches_of(producer: AIOKafkaProducer, messages: list[Message], partition: int, now_ms: int) -> list[Packed]:
    batches = []
    start = 0
    while start < len(messages):
        builder = producer.create_batch()
        append = builder._builder.append  # This one is compiled, and the wrapper around it would double its cost.
        count = 0
        for index in range(start, len(messages)):
            message = messages[index]
            # An empty batch takes a message of any size.
            if append(count, now_ms, message.key, message.value, [*message.headers]) is None:
                break
            count += 1
        builder._relative_offset = count
        builder.close()
        has_keyless = any(message.key is None for message in messages[start : start + count])
        batches.append(Packed(messages[start].topic, partition, builder, messages[start], has_keyless))
        start += count
    return batches


@lru_cache(4096)
def _hash_of(key: bytes) -> int:
    """Returns the hash by which Kafka's own producer chooses a partition."""
    return int(murmur2(key)) & 0x7FFFFFFF
