"""What all the partitions of one worker have in common."""

import asyncio
from dataclasses import dataclass, field

from aiokafka import AIOKafkaConsumer, TopicPartition

from riparian.schemas.routes import Lane
from riparian.stream_worker.kafka.worker.lookups import Lookups
from riparian.stream_worker.service.metrics import Metrics
from riparian.stream_worker.service.reloading import Reloader
from riparian.stream_worker.service.runner import Runner


@dataclass
class WorkerResources:
    runner: Runner
    metrics: Metrics
    reloader: Reloader
    consumer: AIOKafkaConsumer
    lookups: Lookups
    window_digests: dict[str, str] = field(default_factory=dict)  # by fingerprint, of each task known to have run
    ranges: dict[TopicPartition, range] | None = None  # the offsets to decide, in a backfill
    input_ids: dict[TopicPartition, str] = field(default_factory=dict)  # that each partition's last session read
    # Each restore has connections of its own, so only a few go on at once.
    restores: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(8))
    is_admitting: bool = False  # false during a rebalance, and while stopping
    # One isolated record at a time holds this, so that a poison record's crash is blamed on no other.
    isolation_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def backfill_range(self, partition: TopicPartition) -> range | None:
        """Returns the offsets that a backfill decides, or None if this worker is no backfill."""
        return None if self.ranges is None else self.ranges.get(partition, range(0))

    def lane_of(self, topic: str) -> Lane:
        return self.reloader.routing.by_input[topic][0].lane
