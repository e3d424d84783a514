"""Turns the ledger's waiting records into jobs, and puts those in the pipeline."""

import asyncio
from functools import partial

from aiokafka import TopicPartition

from riparian.schemas.decision import Failure
from riparian.schemas.routes import Lane
from riparian.stream_worker.kafka import wire
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.commit_loop import CommitLoop
from riparian.stream_worker.kafka.worker.session.ledger import Fetched, Ledger
from riparian.stream_worker.kafka.worker.session.receiver import Receiver
from riparian.stream_worker.kafka.worker.session.restore import Restored
from riparian.stream_worker.kafka.worker.session.wakeup import Wakeup

_RECORDS_PER_TURN = 256  # of the intake thread
_POISON_RECORD = Failure("engine_failure", "workers have died again and again on this event")


class Admission:
    """`_admit_batch` and `_admit_record` run on the lane's intake thread, and the rest on the event loop."""

    def __init__(
        self,
        resources: WorkerResources,
        partition: TopicPartition,
        ledger: Ledger,
        wakeup: Wakeup,
        restored: Restored,
        receiver: Receiver,
        commits: CommitLoop,
    ) -> None:
        self._resources = resources
        self._partition = partition
        self._ledger = ledger
        self._wakeup = wakeup
        self._state = restored.state
        self._crash_count = restored.crash_count
        self._receiver = receiver
        self._commits = commits
        self.lock = asyncio.Lock()  # It is held while the intake thread works for this partition.

    async def run(self) -> None:
        while True:
            await self._wakeup.until(self._has_work)
            if self._commits.orphan_keys:  # They go first, because a new record may store state under the same key.
                await self._commits.remove_orphans()
            elif self._crash_count.is_isolating:
                async with self._resources.isolation_lock:
                    await self._admit(max_records=1)
                    await self._commits.until_all_committed()
            else:
                await self._admit(_RECORDS_PER_TURN)

    def _has_work(self) -> bool:
        return self._resources.is_admitting and (bool(self._commits.orphan_keys) or self._ledger.can_admit())

    async def _admit(self, max_records: int) -> None:
        async with self.lock:
            if self._resources.is_admitting and self._crash_count.must_count_this_process:
                await self._commits.count_this_process()
            lane = self._resources.lane_of(self._partition.topic)
            await self._resources.runner.intake(lane, partial(self._admit_batch, max_records))
        self._receiver.apply_backpressure()

    def _admit_batch(self, max_records: int) -> None:
        lane = self._resources.lane_of(self._partition.topic)
        for count in range(max_records):
            fetched = self._ledger.next_to_admit()
            if fetched is None or not self._resources.is_admitting:
                return
            # Only the first record waits for room, so that the partitions of a lane take turns.
            if count > 0 and (self._resources.runner.pipeline.batcher.is_full(lane) or not self._ledger.can_admit()):
                return
            self._admit_record(fetched, lane)

    def _admit_record(self, fetched: Fetched, lane: Lane) -> None:
        record = wire.record_from(fetched.message, fetched.received)
        record.is_partitioned = self._resources.lookups.partition_counts[self._partition.topic] > 1
        if self._receiver.backfill_range is not None:
            record.is_context |= fetched.message.offset < self._receiver.backfill_range.start
            record.created_ms = None  # Deadlines and latencies are for live events.
        if self._crash_count.skips_decoding:
            record.value = b""
            record.failure = _POISON_RECORD
        events = self._resources.reloader.routing.admit(record, self._state)
        jobs = [job for routed in events for job in routed.jobs()]
        for job in jobs:
            job.on_done = self._wakeup.notify
            if job.failure is None and self._crash_count.skips_model:
                job.failure = _POISON_RECORD
        self._ledger.admit(events)
        for job in jobs:
            self._resources.runner.pipeline.put(job, lane, self._partition)
