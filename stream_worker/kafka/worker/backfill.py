"""A backfill decides a range of its inputs and ends. It is an ordinary worker, in a consumer group of its own."""

import hashlib
import logging
from collections.abc import Iterable

from aiokafka import TopicPartition

from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.group_offsets import committed_offsets
from riparian.stream_worker.kafka.ranges import Bounds

log = logging.getLogger(__name__)


def backfill_group(group: str, bounds: Bounds) -> str:
    """Returns the group for a range. The live group is left alone, and the same command goes on where it stopped."""
    ends = [(bound.time_ms, sorted(bound.offsets.items(), key=str)) for bound in bounds]
    return f"{group}.backfill-{hashlib.sha256(repr(ends).encode()).hexdigest()[:8]}"


async def find_ranges(
    cluster: Cluster, input_topics: Iterable[str], bounds: Bounds, looks_back: bool
) -> dict[TopicPartition, range]:
    """Returns the offsets to decide, for each partition that has some."""
    partitions = []
    async with clients.admin(cluster) as admin:
        for topic in input_topics:
            of_topic = await topics.partitions_of(admin, topic)
            bounds.check_partitions(topic, len(of_topic))
            partitions += of_topic
    ranges = {}
    async with clients.consumer(cluster) as reader:
        for partition, whole in (await clients.whole_ranges(reader, partitions)).items():
            if offsets := await bounds.offsets(reader, partition, whole):
                ranges[partition] = offsets
                log.info("%s, partition %d: the range is offsets %d to %d", *partition, offsets[0], offsets[-1])
                if looks_back and whole.start > 0:
                    log.warning(
                        "%s, partition %d, has lost its events before offset %d, so windows and histories may "
                        "differ from the live ones, and the answers with them",
                        *partition,
                        whole.start,
                    )
    return ranges


async def is_complete(cluster: Cluster, group: str, ranges: dict[TopicPartition, range]) -> bool:
    """Returns whether the group, whichever of its workers did it, has committed the end of every range."""
    async with clients.admin(cluster) as admin:
        committed = await committed_offsets(admin, group, ranges)
    return all(committed[part].offset >= offsets.stop for part, offsets in ranges.items())
