"""A worker that only copies records from one topic to another, exactly once. Its latency is Kafka's own.

It has the real worker's clients and their settings. Usage: copy_worker.py BROKERS INPUT OUTPUT
"""

import asyncio
import sys

import uvloop
from aiokafka import TopicPartition

from riparian.stream_worker.kafka import clients
from riparian.stream_worker.kafka.cluster import Cluster


async def copy(brokers: str, input_topic: str, output_topic: str) -> None:
    cluster = Cluster(brokers)
    partition = TopicPartition(input_topic, 0)
    async with (
        clients.consumer(cluster) as consumer,
        clients.producer(cluster, transactional_id=input_topic) as producer,
    ):
        consumer.assign([partition])
        print("ready", file=sys.stderr, flush=True)
        while True:
            if messages := (await consumer.getmany(timeout_ms=1000)).get(partition):
                async with producer.transaction():
                    sent = [await producer.send(output_topic, message.value) for message in messages]
                    offsets = {partition: messages[-1].offset + 1}
                    await asyncio.gather(*sent)
                    await producer.send_offsets_to_transaction(offsets, input_topic)


if __name__ == "__main__":
    uvloop.run(copy(*sys.argv[1:]))
