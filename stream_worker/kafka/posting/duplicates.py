"""Finds the first decision of an event that no link remembers, but that its key's history does."""

import contextlib

import msgspec
from aiokafka import TopicPartition

from riparian.schemas.decision import Decision
from riparian.stream_worker.kafka import clients
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.wire import KafkaMessage

_FIRST_LOOK_BACK = 1000  # offsets


async def first_decision(cluster: Cluster, outputs: list[TopicPartition], duplicate: Decision) -> Decision:
    """Looks ever further back. Returns the duplicate's own decision if the topic no longer has the first."""
    async with clients.consumer(cluster) as reader:
        unread = await clients.whole_ranges(reader, outputs)
        size = _FIRST_LOOK_BACK
        while any(unread.values()):
            newest = {partition: offsets[-size:] for partition, offsets in unread.items()}
            found = [
                one async for message in clients.read_ranges(reader, newest) if (one := _earlier(duplicate, message))
            ]
            if found:
                return found[-1]
            unread = {partition: offsets[:-size] for partition, offsets in unread.items()}
            size *= 4
    return duplicate


def _earlier(duplicate: Decision, message: KafkaMessage) -> Decision | None:
    """Returns a message's decision if it is of the event that was repeated."""
    if (message.key or b"") != (duplicate.key or "").encode():
        return None
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
        one = msgspec.json.decode(message.value or b"", type=Decision)
        is_same = (one.id, one.task, one.source.topic) == (duplicate.id, duplicate.task, duplicate.source.topic)
        if is_same and one.reason != "duplicate" and (one.source.offset or 0) <= (duplicate.source.offset or 0):
            return one
    return None
