"""Finds the first decisions of events that no link remembers, but that their keys' histories do."""

import contextlib

import msgspec
from aiokafka import TopicPartition

from riparian.schemas.decision import Decision
from riparian.stream_worker.kafka import clients
from riparian.stream_worker.kafka.cluster import Cluster

_FIRST_LOOK_BACK = 1000  # offsets


async def with_first_decisions(
    cluster: Cluster, outputs: list[TopicPartition], decisions: list[Decision]
) -> list[Decision]:
    """Looks ever further back for each that is skipped as a duplicate. It stays if the first has been deleted."""
    wanted = {_event_of(one): one.source.offset or 0 for one in decisions if one.reason == "duplicate"}
    if not wanted:
        return decisions
    keys = {(key or "").encode() for key, *_ in wanted}
    found: dict[object, Decision] = {}
    async with clients.consumer(cluster) as reader:
        unread, size = await clients.whole_ranges(reader, outputs), _FIRST_LOOK_BACK
        while len(found) < len(wanted) and any(unread.values()):
            older: dict[object, Decision] = {}
            async for message in clients.read_ranges(reader, {part: own[-size:] for part, own in unread.items()}):
                if (message.key or b"") in keys:
                    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                        one = msgspec.json.decode(message.value or b"", type=Decision)
                        if one.reason != "duplicate" and (one.source.offset or 0) <= wanted.get(_event_of(one), -1):
                            older[_event_of(one)] = one
            found = older | found
            unread, size = {part: own[:-size] for part, own in unread.items()}, 4 * size
    return [found.get(_event_of(one), one) if one.reason == "duplicate" else one for one in decisions]


def _event_of(decision: Decision) -> tuple[str | None, str, str, str | None]:
    return decision.key, decision.id, decision.task, decision.source.topic
