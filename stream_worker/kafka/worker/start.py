"""Says where a group without offsets begins, so that a new name or a long pause doesn't decide everything again."""

import logging
from collections.abc import Sequence
from typing import Literal

import msgspec
from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, TopicAuthorizationFailedError

from riparian.schemas.decision import Source
from riparian.schemas.errors import RiparianError, Unreachable
from riparian.schemas.routes import Route
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.clients import Admin
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.group_offsets import committed_offsets
from riparian.stream_worker.kafka.topic_ids import topic_ids
from riparian.stream_worker.kafka.worker import gaps, state_topic

log = logging.getLogger(__name__)

Start = Literal["earliest", "latest"]


class _Decision(msgspec.Struct):
    """The fields that identify a message as a decision."""

    fingerprint: str
    source: Source


_DECISIONS = msgspec.json.Decoder(_Decision)


async def settle_start(
    cluster: Cluster, admin: Admin, group: str, routes: Sequence[Route], start: Start | None
) -> None:
    """Commits the first offsets of the input of these routes, if the group has none and `start` says where.

    Without `start` it begins at the earliest, so this raises RiparianError if that may decide events a second time.
    """
    topic = routes[0].input
    partitions = await topics.partitions_of(admin, topic)
    if await _has_offsets(admin, group, partitions):
        return
    async with clients.consumer(cluster) as reader:
        held = await clients.whole_ranges(reader, partitions)
    if start is not None:
        await _commit_first_offsets(cluster, group, held, start)
        return
    if not any(held.values()):
        return
    for output in dict.fromkeys(route.output for route in routes):
        sign = await _sign_of_decisions(cluster, admin, output, topic)
        # A worker of this group that has started meanwhile committed an offset before its first decision.
        if (
            sign
            and not await _has_offsets(admin, group, partitions)
            and not await _was_replaced(cluster, admin, group, topic)
        ):
            raise RiparianError(
                f"the group {group} has no offsets for {topic}, and {sign}. If the task was renamed, go on where it "
                "stopped by giving the old group as --group. Or give --start latest to decide only new events, or "
                "--start earliest to decide all retained ones, whose triggers then fire again."
            )


async def _has_offsets(admin: Admin, group: str, partitions: list[TopicPartition]) -> bool:
    # Even a stale offset answers this. Waiting for stable ones first would wait for a dead worker's transaction.
    for require_stable in (False, True):
        committed = await committed_offsets(admin, group, partitions, require_stable)
        if any(entry.offset >= 0 for entry in committed.values()):
            return True
    return False


async def _commit_first_offsets(cluster: Cluster, group: str, held: dict[TopicPartition, range], start: Start) -> None:
    """Commits them all at once, so that a partition without an offset is from now on a new one, and is read whole."""
    offsets = {partition: whole.stop if start == "latest" else whole.start for partition, whole in held.items()}
    topic = next(iter(held)).topic
    try:
        async with clients.consumer(cluster, group_id=group) as committer:
            committer.assign(list(offsets))
            await committer.commit(offsets)
    except CommitFailedError:
        if start == "latest":
            raise Unreachable(f"the group {group} can get its first offsets only while it has no workers") from None
    log.info("the group %s has no offsets for %s, and begins at the %s", group, topic, start)


async def _sign_of_decisions(cluster: Cluster, admin: Admin, output: str, input_topic: str) -> str | None:
    """Returns why the output may have decisions for this input, or None if it has none."""
    name = msgspec.json.encode(input_topic)
    partitions = await topics.partitions_of(admin, output)
    try:
        async with clients.consumer(cluster) as reader:
            async for message in clients.read_ranges(reader, await clients.whole_ranges(reader, partitions)):
                if name in (message.value or b"") and _input_of(message.value) == input_topic:
                    return f"{output} already has decisions for it"
    except TopicAuthorizationFailedError:
        return f"this user may not read whether the messages in {output} are decisions for it"
    return None


def _input_of(value: bytes) -> str | None:
    try:
        return _DECISIONS.decode(value).source.topic
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None  # It is someone else's message.


async def _was_replaced(cluster: Cluster, admin: Admin, group: str, input_topic: str) -> bool:
    """Returns whether the group's state shows that its offsets went with an earlier topic of the input's name."""
    topic = state_topic.name_for(group, input_topic)
    try:
        count = await topics.partition_count(admin, topic)
    except topics.Forbidden:
        return False
    if not count:
        return False
    stored = await clients.read_compacted(cluster, [TopicPartition(topic, index) for index in range(count)])
    (present_id,) = await topic_ids(admin, [input_topic])
    return gaps.differ(gaps.input_id_in(stored.headers), present_id)
