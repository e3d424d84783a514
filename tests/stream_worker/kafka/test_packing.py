"""Record batches, read back by aiokafka's own reader. No broker is needed for that."""

import asyncio
from collections import defaultdict
from types import SimpleNamespace

from aiokafka.partitioner import DefaultPartitioner
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from hypothesis import given
from hypothesis import strategies as st

from riparian.stream_worker.kafka.worker.outgoing import Message
from riparian.stream_worker.kafka.worker.packing import pack

PARTITIONS = {"one": [0], "three": [0, 1, 2]}
MESSAGES = st.builds(
    Message,
    st.sampled_from(list(PARTITIONS)),
    st.sampled_from([1, 100, 900]).map(bytes),
    st.sampled_from([None, b"a", b"b", b"key"]),
    headers=st.sampled_from([(), [("traceparent", b"00")]]),
)


async def partitions_for(topic):
    return PARTITIONS[topic]


@given(st.lists(MESSAGES, max_size=40))
def test_each_partition_gets_its_messages_in_order_and_its_first_batch_before_any_second(messages):
    producer = SimpleNamespace(partitions_for=partitions_for, create_batch=lambda: BatchBuilder(500, 0))
    batches = asyncio.run(pack(producer, messages, input_partition=4))

    expected, found = defaultdict(list), defaultdict(list)
    for message in messages:
        numbers = PARTITIONS[message.topic]
        number = DefaultPartitioner()(message.key, numbers, numbers) if message.key else 4 % len(numbers)
        expected[message.topic, number].append((message.key, message.value, list(message.headers)))
    for batch in batches:
        records = list(MemoryRecords(bytes(batch.builder._build())).next_batch())
        assert batch.builder.record_count() == len(records)
        assert batch.has_keyless == any(record.key is None for record in records)
        found[batch.topic, batch.partition] += [(record.key, record.value, list(record.headers)) for record in records]
    assert found == expected
    assert {(batch.topic, batch.partition) for batch in batches[: len(expected)]} == expected.keys()
