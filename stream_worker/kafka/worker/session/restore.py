"""Reads what a session starts from: the group's committed offset, its commit metadata, and the stored state."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from riparian.schemas.errors import RiparianError, Unreachable
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.group_offsets import committed_offsets
from riparian.stream_worker.kafka.worker import commit_metadata, gaps, state_topic, window_state
from riparian.stream_worker.kafka.worker.gaps import Gap, TopicIds
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.crash_count import CrashCount
from riparian.stream_worker.service.routing import PartitionState
from riparian.stream_worker.state.losses import Loss
from riparian.stream_worker.state.stream_state import StreamState

log = logging.getLogger(__name__)


@dataclass
class Restored:
    offset: int
    has_offset: bool  # If not, the partition is read from wherever it starts.
    crash_count: CrashCount
    topic_ids: TopicIds
    gap: Gap | None = None
    state: PartitionState = field(default_factory=lambda: defaultdict(StreamState))
    orphan_keys: list[bytes] = field(default_factory=list)  # of stored records that belong to no live state


async def restore(resources: WorkerResources, cluster: Cluster, group: str, partition: TopicPartition) -> Restored:
    """Reads a partition's offset and state. The last owner's transaction must have ended."""
    admin = resources.lookups.admin
    ids = await resources.lookups.topic_ids(partition.topic)
    committed = (await committed_offsets(admin, group, [partition]))[partition]
    crashes, committed_ids = commit_metadata.decode(committed.metadata)
    restored = Restored(max(0, committed.offset), committed.offset >= 0, CrashCount(crashes), ids)

    topic = state_topic.name_for(group, partition.topic)
    records, headers = await _read_state(resources, cluster, TopicPartition(topic, partition.partition))
    stored_input = gaps.input_id_in(headers) if records else ""
    # Kafka forgets the offsets of a deleted topic, so its id may be known only from the state or from memory.
    if gaps.differ(committed_ids.input, ids.input):
        return Restored(0, False, CrashCount(None), ids, gaps.INPUT_REPLACED, orphan_keys=list(records))
    if gaps.differ(committed_ids.input or stored_input or resources.input_ids.get(partition, ""), ids.input):
        restored.gap = gaps.INPUT_REPLACED
    elif committed_ids.state and committed_ids.state != ids.state and resources.reloader.routing.keeps_state:
        restored.gap = gaps.STATE_LOST
    if gaps.differ(stored_input, ids.input):
        restored.orphan_keys = list(records)
    elif records and not restored.has_offset:
        raise RiparianError(
            f"the group {group} has windows or triggers but no offsets, which have expired or were deleted. If it "
            f"has none for any partition of {partition.topic}, give --start. Otherwise set that of partition "
            f"{partition.partition} with Kafka's own tools."
        )
    elif records:
        # There may be millions of records, and the event loop must go on sending heartbeats.
        await asyncio.to_thread(_rebuild, restored, partition, records, topic, resources.window_digests)
        _drop_retired_windows(restored, resources, partition)
    return restored


def _drop_retired_windows(restored: Restored, resources: WorkerResources, partition: TopicPartition) -> None:
    """Removes the windows of the tasks that no route has any more, whose events would otherwise be kept for ever."""
    for owner in restored.state.keys() - resources.reloader.routing.owners_of(partition.topic):
        departed = restored.state[owner].windows.clear()
        restored.orphan_keys += window_state.keys_of(owner, departed)
        resources.metrics.count_losses(owner.task, Loss("window", "edit"), len(departed))
        log.warning(
            "%s, partition %d, has the state of the task %s, which no route has now. A task of another name doesn't "
            "take it over, and its %d windows are removed.",
            *partition,
            owner.task,
            len(departed),
        )


async def _read_state(
    resources: WorkerResources, cluster: Cluster, state_partition: TopicPartition
) -> clients.Compacted:
    count = 0
    try:
        count = await topics.partition_count(resources.lookups.admin, state_partition.topic)
    except topics.Forbidden:
        if resources.reloader.routing.keeps_state:
            raise
    if count <= state_partition.partition:
        if resources.reloader.routing.keeps_state:  # It was there a moment ago, so this broker is behind.
            raise Unreachable(f"the topic {state_partition.topic} is not known yet")
        return clients.Compacted({}, {})
    async with resources.restores:
        return await clients.read_compacted(cluster, [state_partition])


def _rebuild(
    restored: Restored,
    partition: TopicPartition,
    records: dict[bytes, bytes],
    topic: str,
    window_digests: Mapping[str, str],
) -> None:
    """Fills in the state, or else the orphans' keys. `window_digests` has the digest of each known fingerprint."""
    stored = state_topic.StoredState(records, f"the topic {topic}")
    offset = restored.offset
    if stored.end > offset and not restored.crash_count.was_committed:
        log.warning("%s, partition %d, was set back to offset %d, so its windows begin again", *partition, offset)
        restored.orphan_keys = list(records)
    elif stored.windows.end > offset and stored.windows.ends_with_items():
        log.warning("%s, partition %d, may have stored a part of a record, so its windows begin again", *partition)
        restored.orphan_keys = list(records)
    else:
        # Without transactions the state may be ahead of the offset. Its events' decisions were published before it.
        restored.offset = max(offset, stored.windows.end)
        restored.state, restored.orphan_keys = stored.state(window_digests, restored.offset)
