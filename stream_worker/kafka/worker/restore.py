"""Reads what a session starts from: the group's committed offset, its note, and the stored windows and triggers."""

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
from riparian.stream_worker.kafka.worker import gaps, state
from riparian.stream_worker.kafka.worker.attempts import Attempts
from riparian.stream_worker.kafka.worker.gaps import Gap, TopicIds
from riparian.stream_worker.kafka.worker.shared import Shared
from riparian.stream_worker.service.routing import PartitionState
from riparian.stream_worker.state.losses import Loss
from riparian.stream_worker.state.stream_state import StreamState

log = logging.getLogger(__name__)


@dataclass
class Restored:
    offset: int
    has_offset: bool  # If not, the partition is read from wherever it starts.
    attempts: Attempts
    topic_ids: TopicIds
    gap: Gap | None = None
    state: PartitionState = field(default_factory=lambda: defaultdict(StreamState))
    stray_keys: list[bytes] = field(default_factory=list)  # of stored records that must be removed


async def restore(shared: Shared, cluster: Cluster, group: str, partition: TopicPartition) -> Restored:
    """Reads a partition's offset and state. The last owner's transaction must have ended."""
    admin = shared.lookups.admin
    ids = await shared.lookups.topic_ids(partition.topic)
    committed = (await committed_offsets(admin, group, [partition]))[partition]
    note, noted = gaps.split_note(committed.metadata)
    restored = Restored(max(0, committed.offset), committed.offset >= 0, Attempts(note), ids)

    state_topic = state.state_topic(group, partition.topic)
    records, headers = await _read_state(shared, cluster, TopicPartition(state_topic, partition.partition))
    stored_input = gaps.input_id_in(headers) if records else ""
    # Kafka forgets the offsets of a deleted topic, so its id may be known only from the state or from memory.
    if gaps.differ(noted.input, ids.input):
        return Restored(0, False, Attempts(""), ids, gaps.INPUT_REPLACED, stray_keys=list(records))
    if gaps.differ(noted.input or stored_input or shared.input_ids.get(partition, ""), ids.input):
        restored.gap = gaps.INPUT_REPLACED
    elif noted.state and noted.state != ids.state and shared.reloader.routing.keeps_state:
        restored.gap = gaps.STATE_LOST
    if gaps.differ(stored_input, ids.input):
        restored.stray_keys = list(records)
    elif records and not restored.has_offset:
        raise RiparianError(
            f"the group {group} has windows or triggers but no offsets, which have expired or were deleted. If it "
            f"has none for any partition of {partition.topic}, give --start. Otherwise set that of partition "
            f"{partition.partition} with Kafka's own tools."
        )
    elif records:
        # There may be millions of records, and the event loop must go on sending heartbeats.
        await asyncio.to_thread(_rebuild, restored, partition, records, state_topic, shared.window_digests)
        _drop_retired_windows(restored, shared, partition)
    return restored


def _drop_retired_windows(restored: Restored, shared: Shared, partition: TopicPartition) -> None:
    """Removes the windows of the tasks that no route has any more, whose events would otherwise be kept for ever."""
    for owner in restored.state.keys() - shared.reloader.routing.owners_of(partition.topic):
        departed = restored.state[owner].windows.clear()
        restored.stray_keys += state.keys_of(owner, departed)
        shared.metrics.count_losses(owner.task, Loss("window", "edit"), len(departed))
        log.warning(
            "%s, partition %d, has the state of the task %s, which no route has now. A task of another name doesn't "
            "take it over, and its %d windows are removed.",
            *partition,
            owner.task,
            len(departed),
        )


async def _read_state(shared: Shared, cluster: Cluster, state_partition: TopicPartition) -> clients.Compacted:
    count = 0
    try:
        count = await topics.partition_count(shared.lookups.admin, state_partition.topic)
    except topics.Forbidden:
        if shared.reloader.routing.keeps_state:
            raise
    if count <= state_partition.partition:
        if shared.reloader.routing.keeps_state:  # It was there a moment ago, so this broker is behind.
            raise Unreachable(f"the topic {state_partition.topic} is not known yet")
        return clients.Compacted({}, {})
    async with shared.restores:
        return await clients.read_compacted(cluster, [state_partition])


def _rebuild(
    restored: Restored, partition: TopicPartition, records: dict[bytes, bytes], topic: str, bases: Mapping[str, str]
) -> None:
    """Fills in the state, or else the stray keys. `bases` has the basis of the windows of each known fingerprint."""
    stored = state.Stored(records, f"the topic {topic}")
    offset = restored.offset
    if stored.known_end > offset and not restored.attempts.is_ours:
        log.warning("%s, partition %d, was set back to offset %d, so its windows begin again", *partition, offset)
        restored.stray_keys = list(records)
    elif stored.end > offset and stored.ends_with_items:
        log.warning("%s, partition %d, may have stored a part of a record, so its windows begin again", *partition)
        restored.stray_keys = list(records)
    else:
        # Without transactions the state may be ahead of the offset. Its events' decisions were published before it.
        restored.offset = max(offset, stored.end)
        restored.state, restored.stray_keys = stored.state(bases, restored.offset)
