"""Turns the ledger's waiting records into batches of jobs, and puts those in the pipeline."""

import asyncio
from functools import partial

from aiokafka import TopicPartition

from riparian.schemas.decision import Failure
from riparian.schemas.routes import Lane
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.kafka import wire
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.commit_loop import CommitLoop
from riparian.stream_worker.kafka.worker.session.ledger import Fetched, Ledger
from riparian.stream_worker.kafka.worker.session.receiver import Receiver
from riparian.stream_worker.kafka.worker.session.restore import Restored
from riparian.stream_worker.kafka.worker.session.wakeup import Wakeup

_POISON_RECORD = Failure("engine_failure", "workers have died again and again on this event")


class Admission:
    """`_admit_batch` and `_records_of` run on the lane's intake thread, and the rest on the event loop."""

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
        self._batch_size = resources.runner.pipeline.batch_size()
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
                await self._admit(self._batch_size.records)

    def _has_work(self) -> bool:
        return self._resources.is_admitting and (bool(self._commits.orphan_keys) or self._ledger.can_admit())

    async def _admit(self, max_records: int) -> None:
        async with self.lock:
            if self._resources.is_admitting and self._crash_count.must_count_this_process:
                await self._commits.count_this_process()
            lane = self._resources.lane_of(self._partition.topic)
            await self._resources.runner.intake(lane, partial(self._admit_batch, max_records, lane))
        self._receiver.apply_backpressure()
        self._wakeup.notify()  # A job that needs no model is decided by now, and has told nobody.

    def _admit_batch(self, max_records: int, lane: Lane) -> None:
        """Admits one batch, so that the partitions of a lane take turns, and no decided batch waits for a later one."""
        fetched = self._ledger.next_to_admit(max_records)
        if fetched is None or not self._resources.is_admitting:
            return
        pipeline = self._resources.runner.pipeline
        routed = self._resources.reloader.routing.admit(pipeline, self._records_of(fetched), self._state)
        jobs = [one.job for one in routed.jobs]
        for job in jobs:
            job.on_done = self._wakeup.notify
            if self._crash_count.skips_model:
                for row in range(len(job.batch)):
                    job.batch.unjudged.setdefault(row, _POISON_RECORD)
        self._ledger.admit(routed)
        for job in jobs:
            pipeline.put(job, lane, self._partition)
        self._batch_size.observe(len(routed.routes), sum(job.tokens for job in jobs))

    def _records_of(self, fetched: Fetched) -> list[Record]:
        is_partitioned = self._resources.lookups.partition_counts[self._partition.topic] > 1
        records = wire.records_from(fetched.messages, fetched.received, is_partitioned)
        if (backfill_range := self._receiver.backfill_range) is not None:
            for record, message in zip(records, fetched.messages, strict=True):
                record.is_context |= message.offset < backfill_range.start
                record.created_ms = None  # Deadlines and latencies are for live events.
        if self._crash_count.skips_decoding:
            for record in records:
                record.value = b""
                record.failure = _POISON_RECORD
        return records
