"""Serves one partition for as long as the group assigns it here: restore, run, and after any failure restore again."""

import asyncio
import itertools
import logging
import time
import uuid
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from riparian.schemas.errors import RiparianError, Unreachable
from riparian.stream_worker.kafka import clients, failures
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.ranges import Bounds
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session import committer
from riparian.stream_worker.kafka.worker.session.restore import restore
from riparian.stream_worker.kafka.worker.session.session import Session
from riparian.stream_worker.kafka.worker.start import Start

log = logging.getLogger(__name__)

_MOST_BATCH_BYTES = 1 << 20
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0
_CONNECTION_GROUPS = itertools.cycle(range(16))  # The producers of one group share their connections.


@dataclass(frozen=True)
class Member:
    """Says which consumer group this worker joins, and how."""

    cluster: Cluster
    group: str
    is_exactly_once: bool = True
    timeout_seconds: float = 10
    backfill: Bounds | None = None  # If there are bounds, it decides what is within them, and ends.
    start: Start | None = None  # where the group begins if it has no offsets
    writes_triggers: bool = True  # to their topics
    client_id: str = field(default_factory=lambda: f"riparian-{uuid.uuid4().hex[:12]}")


class Stall(NamedTuple):
    seconds: float
    cause: str


class PartitionOwner:
    """Runs one session after another for a partition, until the partition is revoked."""

    def __init__(self, resources: WorkerResources, member: Member, partition: TopicPartition) -> None:
        self._resources = resources
        self._member = member
        self._partition = partition
        self._connection_group = next(_CONNECTION_GROUPS)
        self.session: Session | None = None
        self.committed_offset: int | None = None  # when the last session ended
        self.is_revoked = False
        self._waiting_for = ""  # while there is no session
        self._failure: str | None = None  # the last one since any progress
        self._progress_offset: int | None = None
        self._progress_time = time.monotonic()

    async def run(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while not self.is_revoked:
            try:
                await self._run_session()
            except failures.DENIED:
                raise
            except Exception as error:  # aiokafka fails with assertions too, once it is fenced
                if isinstance(error, RiparianError) and not isinstance(error, Unreachable):
                    raise
                self._resources.metrics.restarts.inc()
                self._failure = _cause_of(error)
                log.warning(
                    "%s, partition %d, will be read again from its last commit: %s", *self._partition, self._failure
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def stall(self) -> Stall:
        """Returns for how long the partition has had work, or may have had, and has committed none. Call it often."""
        waiting_for = self._waiting_for if self.session is None else self.session.waiting_for()
        offset = self.committed_offset if self.session is None else self.session.ledger.committed_offset
        if waiting_for is None or (offset != self._progress_offset and self._progress_offset is not None):
            self._progress_time = time.monotonic()
            self._failure = None
        self._progress_offset = offset
        cause = f"it waits for {waiting_for}"
        if self._failure is not None:
            cause += f", and last failed with: {self._failure}"
        return Stall(time.monotonic() - self._progress_time, cause)

    async def _run_session(self) -> None:
        member = self._member
        resources = self._resources
        lookups = resources.lookups
        partition = self._partition
        self._waiting_for = "its topics"
        await lookups.prepare_again(partition.topic)
        # A new producer fences the last one. A worker that wakes from a freeze mustn't do that to the true owner.
        self._waiting_for = "its group to settle"
        while not await lookups.is_assigned(partition):  # noqa: ASYNC110  (Kafka has no event for it)
            await asyncio.sleep(0.2)

        self._waiting_for = "a producer"
        options: dict[str, object] = {"transaction_timeout_ms": committer.TIMEOUT_SECONDS * 1000}
        # A topic's limit applies to a whole batch. One request is under way at a time, so small batches cap the rate.
        options["max_batch_size"] = min(_MOST_BATCH_BYTES, *(one.batch_bytes for one in lookups.limits.values()))
        if member.is_exactly_once:
            # aiokafka can't fence by the group's generation, so each partition has a transactional id of its own.
            options["transactional_id"] = f"{member.group}/{partition.topic}/{partition.partition}"
        async with clients.shared_producer(lookups.admin, self._connection_group, **options) as producer:
            # Only now has the last owner's transaction ended, one way or the other.
            self._waiting_for = "its offset and its state to be read"
            restored = await restore(resources, member.cluster, member.group, partition)
            if restored.gap is not None:
                restored.gap.report(partition, resources.metrics)
            resources.input_ids[partition] = restored.topic_ids.input
            session_committer = committer.Committer(
                partition,
                member.group,
                lookups.limits,
                producer,
                None if member.is_exactly_once else resources.consumer,
                restored.topic_ids,
                partial(lookups.topic_ids, partition.topic),
                member.writes_triggers,
            )
            self.session = Session(resources, partition, session_committer, restored)
            try:
                await self.session.run()
            finally:
                self.committed_offset = self.session.ledger.committed_offset
                self.session = None


def _cause_of(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "Kafka gave no answer in time"
    return str(error) if isinstance(error, RiparianError | KafkaError) else type(error).__name__
