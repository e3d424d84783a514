"""The path of a Kafka record through a worker, for one partition.

1. `receive` puts fetched messages in the ledger.
2. `_admit_record` has routing.py make the record's jobs, and puts them in the pipeline, which decides them.
3. `_commit_decided` takes the decided records from the ledger in their order, which moves the triggers, and
   committer.py publishes them.

A session lasts from a restore to the first failure, and nothing of it outlives that. Everything here runs on the event
loop, except `_admit_batch` and `_admit_record`, which run on the lane's intake thread.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from riparian.schemas.decision import Failure
from riparian.schemas.routes import Lane
from riparian.stream_worker.kafka import batches, wire
from riparian.stream_worker.kafka.worker import gaps, state
from riparian.stream_worker.kafka.worker.committer import Committer
from riparian.stream_worker.kafka.worker.ledger import Admitted, Fetched, Ledger
from riparian.stream_worker.kafka.worker.restore import Restored
from riparian.stream_worker.kafka.worker.shared import Shared

_RECORDS_PER_TURN = 256  # of the intake thread
_STRAYS_PER_COMMIT = 5000
_TOPIC_CHECK_SECONDS = 2
_CONFIRM_SECONDS = 2
_FETCH_SILENCE_MS = 5000
_FATAL = Failure("engine_failure", "workers have died again and again on this event")


class Session:
    """Receives, admits and commits the records of one partition."""

    def __init__(self, shared: Shared, partition: TopicPartition, committer: Committer, restored: Restored) -> None:
        self._range = None if shared.ranges is None else shared.ranges.get(partition, range(0))  # of a backfill
        offset = restored.offset
        if self._range is not None and not shared.reloader.routing.looks_back:
            offset = max(offset, self._range.start)  # The earlier events have no window or history to fill.
        self.ledger = Ledger(offset)
        self._has_fetched_range = self._range is not None and offset >= self._range.stop
        self._has_offset = restored.has_offset
        # Without a first commit, a later owner would miss a gap, or report this one again.
        self._owes_commit = not restored.has_offset or restored.gap is not None
        self._is_out_of_range = False  # Its log doesn't hold the next offset.
        self._began_ms = time.time() * 1000
        self._shared = shared
        self._partition = partition
        self._committer = committer
        self._attempts = restored.attempts
        self._state = restored.state
        self._stray_keys = restored.stray_keys
        self._announced_offset: int | None = None  # its committed note says that this process has started there
        self._changed = asyncio.Event()
        self._commit_lock = asyncio.Lock()  # a producer has one transaction at a time
        self._admission_lock = asyncio.Lock()  # lets `finish` wait for the intake thread

    async def run(self) -> None:
        """Admits, commits and watches for gaps side by side, until it is cancelled or one of those fails."""
        self.resume()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_admitting())
                tasks.create_task(self._keep_committing())
                tasks.create_task(self._keep_in_range())
                tasks.create_task(self._keep_checking_topics())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self.ledger.close()

    # 1. Receive

    def receive(self, messages: Sequence[wire.KafkaMessage]) -> None:
        if self._range is not None:
            messages = list(batches.before(self._range.stop, messages))
        self._has_offset = True
        self.ledger.add_fetched(messages, time.perf_counter())
        self._pause_or_resume()
        self._wake()

    async def check_end_of_range(self) -> None:
        """Stops fetching once a backfill has its whole range. All that the consumer has returned must be received."""
        if self._range is None or self._has_fetched_range or not self._may_fetch():
            return
        # Markers and compaction leave gaps, so the range's last offset may never come.
        if await self._shared.consumer.position(self._partition) >= self._range.stop:
            self._has_fetched_range = True
            self._pause_or_resume()
            self._wake()

    async def pass_markers(self) -> None:
        """Follows the consumer past transaction markers, which retention could otherwise seem to have removed unread.

        All that the consumer has returned must be received.
        """
        if self._range is None and self._may_fetch() and self.ledger.oldest_offset() is None:
            position = await self._shared.consumer.position(self._partition)
            if position > self.ledger.fetched_offset and self.ledger.oldest_offset() is None:
                self.ledger.jump_to(position)
            self._wake()

    # 2. Admit

    async def _keep_admitting(self) -> None:
        while True:
            await self._until(lambda: self._shared.is_admitting and (bool(self._stray_keys) or self.ledger.can_admit()))
            if self._stray_keys:
                await self._remove_strays()
            elif self._attempts.is_careful:
                await self._admit_suspect()
            else:
                await self._admit(_RECORDS_PER_TURN)

    async def _admit(self, max_records: int) -> None:
        async with self._admission_lock:
            if self._shared.is_admitting and self._attempts.must_announce:
                await self._announce()
            await self._shared.runner.intake(self._lane, partial(self._admit_batch, max_records))
        self._pause_or_resume()

    def _admit_batch(self, max_records: int) -> None:
        lane = self._lane
        for count in range(max_records):
            fetched = self.ledger.next_to_admit()
            if fetched is None or not self._shared.is_admitting:
                return
            # Only the first record waits for room, so that the partitions of a lane take turns.
            if count > 0 and (self._shared.runner.pipeline.batcher.is_full(lane) or not self.ledger.can_admit()):
                return
            self._admit_record(fetched, lane)

    def _admit_record(self, fetched: Fetched, lane: Lane) -> None:
        record = wire.record_from(fetched.message, fetched.received)
        record.is_partitioned = self._shared.lookups.partition_counts[self._partition.topic] > 1
        if self._range is not None:
            record.is_context |= fetched.message.offset < self._range.start
            record.created_ms = None  # Deadlines and latencies are for live events.
        if self._attempts.leaves_it_unread:
            record.value = b""
            record.failure = _FATAL
        events = self._shared.reloader.routing.admit(record, self._state)
        jobs = [job for routed in events for job in routed.jobs()]
        for job in jobs:
            job.on_done = self._wake
            if job.failure is None and self._attempts.spares_the_model:
                job.failure = _FATAL
        self.ledger.admit(events)
        for job in jobs:
            self._shared.runner.pipeline.put(job, lane, self._partition)

    # 3. Commit

    async def _keep_committing(self) -> None:
        while True:
            await self._until(lambda: self.ledger.has_decided() or self._bare_offset() is not None)
            await self._commit_decided()
            async with self._commit_lock:
                if (offset := self._bare_offset()) is not None:
                    await self._commit_note(offset, self._attempts.abandoned())

    def _bare_offset(self) -> int | None:
        """Returns an offset that is to be committed with no record: past markers or a gap, a first or a last."""
        if self.ledger.oldest_offset() is not None or self._stray_keys:
            return None
        if self._range is not None:
            is_due = self._has_fetched_range and self.ledger.committed_offset < self._range.stop
            return self._range.stop if is_due else None
        has_moved = self.ledger.admitted_offset != self.ledger.committed_offset
        # Only an answered fetch shows that the log holds the offset.
        is_first = self._owes_commit and self._may_fetch() and self._is_answered()
        return self.ledger.admitted_offset if self._shared.is_admitting and (has_moved or is_first) else None

    async def _commit_decided(self) -> None:
        async with self._commit_lock:
            records = self.ledger.decided()
            if not records:
                return
            offset = records[-1].message.offset + 1
            await self._committer.publish(records, offset, self._attempts.completed())
            self.ledger.mark_committed(records, offset)
            self._report(records)
            self._announced_offset = None
            self._wake()

    async def _commit_note(self, offset: int, note: str) -> None:
        """Commits the offset with a note, and publishes nothing. The caller holds the commit lock."""
        await self._committer.commit_note(offset, note)
        self._has_offset = True
        self._owes_commit = False
        self.ledger.mark_committed([], offset)

    def _report(self, records: Sequence[Admitted]) -> None:
        """Counts committed decisions in the metrics, and shows them to the watchers."""
        now = time.perf_counter()
        decisions = []
        shadow_decisions = []
        publish_seconds = []
        for routed in (routed for _, events in records for routed in events):
            if routed.job.record.is_context:
                self._shared.metrics.context_events.inc()
                continue
            decision = routed.job.decided()
            decisions.append(decision)
            self._shared.metrics.observe_state(routed.job)
            publish_seconds.append(now - routed.job.record.received - decision.latency.total_ms / 1000)
            if routed.shadow is not None:
                shadow_decisions.append(routed.shadow.decided())
        self._shared.metrics.observe(decisions, self._lane, publish_seconds)
        self._shared.metrics.observe_answers(decisions + shadow_decisions)
        self._shared.runner.show(decisions + shadow_decisions)

    # Rebalances and stopping

    def resume(self) -> None:
        """Tells the consumer where to go on. Each assignment forgets the position, and whether it was paused."""
        if self._may_fetch():
            self._shared.consumer.seek(self._partition, self.ledger.fetched_offset)
            self._pause_or_resume()
            self._wake()

    async def settle(self) -> None:
        """Commits what is decided, and takes back an announcement, because this process has not died."""
        await self._commit_decided()
        async with self._commit_lock:
            if self._announced_offset is not None:
                await self._commit_note(self._announced_offset, self._attempts.abandoned())
                self._announced_offset = None

    async def finish(self) -> None:
        """Waits until all that was admitted is committed. Admission must have stopped."""
        async with self._admission_lock:
            await self._until_all_committed()
            await self.settle()

    # Records that may kill the process, as attempts.py describes

    async def _announce(self) -> None:
        """Commits a note that this process starts here. If it dies, the next owner finds the note."""
        async with self._commit_lock:
            self._announced_offset = self.ledger.first_waiting_offset()
            await self._commit_note(self._announced_offset, self._attempts.started())

    async def _admit_suspect(self) -> None:
        async with self._shared.suspect_lock:
            await self._admit(max_records=1)
            await self._until_all_committed()

    # Gaps, as gaps.py describes

    def note_out_of_range(self) -> None:
        self._is_out_of_range = True
        self._pause_or_resume()
        self._wake()

    async def _keep_in_range(self) -> None:
        while True:
            await self._until(lambda: self._is_out_of_range and self.ledger.oldest_offset() is None)
            offset = self.ledger.fetched_offset
            held = await self._held_offsets()
            if offset > held.stop:  # A broker that wakes from a freeze may take itself for the leader for a moment.
                await asyncio.sleep(_CONFIRM_SECONDS)
                held = await self._held_offsets()
            await self._committer.check_topics(max_age=0)
            if not held.start <= offset <= held.stop:
                async with self._commit_lock:
                    self._cross_gap(offset, held)
            self._is_out_of_range = False
            self.resume()

    async def _held_offsets(self) -> range:
        firsts = await self._shared.consumer.beginning_offsets([self._partition])
        ends = await self._shared.consumer.end_offsets([self._partition])
        return range(firsts[self._partition], ends[self._partition])

    def _cross_gap(self, offset: int, held: range) -> None:
        if self._has_offset:
            gap = gaps.removed(range(offset, held.start)) if offset < held.start else gaps.truncated(offset, held)
            gap.report(self._partition, self._shared.metrics)
        self._stray_keys += state.forget(self._state)
        self.ledger.jump_to(held.start)

    async def _keep_checking_topics(self) -> None:
        """Notices a deleted topic even while there is nothing to commit."""
        while True:
            await asyncio.sleep(_TOPIC_CHECK_SECONDS)
            with contextlib.suppress(KafkaError):
                await self._committer.check_topics(max_age=_TOPIC_CHECK_SECONDS)

    async def _remove_strays(self) -> None:
        """Removes some of the stored state that belongs to no window. There may be millions of keys."""
        async with self._commit_lock:
            # Until the last is gone, the committed offset stays one at which a restore would remove them too.
            offset = min(self.ledger.admitted_offset, self.ledger.committed_offset)
            keys = self._stray_keys[-_STRAYS_PER_COMMIT:]
            await self._committer.remove_state(keys, offset)
            self.ledger.mark_committed([], offset)
            del self._stray_keys[-len(keys) :]
            if not self._stray_keys:
                await self._commit_note(self.ledger.admitted_offset, self._attempts.abandoned())

    # Pacing and waiting

    def waiting_for(self) -> str | None:
        """Returns what the partition needs in order to go on, or None if it is known to have no work."""
        if self._commit_lock.locked():
            return "Kafka to take a commit"
        if self.ledger.has_in_flight():
            return "the model"
        if not self._may_fetch():
            return "a rebalance to end"
        if self.ledger.oldest_offset() is not None:
            return "room in the model's queue"
        if self._has_fetched_range:
            return None
        if not self._is_answered():
            return "its leader to answer a fetch"
        consumer = self._shared.consumer
        if consumer.highwater(self._partition) > consumer.last_stable_offset(self._partition):
            return "an open transaction on its input to end"
        return None

    def _is_answered(self) -> bool:
        """Returns whether the partition's leader has lately answered one of this session's fetches."""
        fetched_ms: float = self._shared.consumer.last_poll_timestamp(self._partition) or 0
        return fetched_ms > max(self._began_ms, time.time() * 1000 - _FETCH_SILENCE_MS)

    @property
    def _lane(self) -> Lane:
        return self._shared.lane_of(self._partition.topic)

    def _may_fetch(self) -> bool:
        return self._shared.is_admitting and self._partition in self._shared.consumer.assignment()

    def _pause_or_resume(self) -> None:
        if not self._may_fetch():
            return
        if self.ledger.should_pause() or self._has_fetched_range or self._is_out_of_range:
            self._shared.consumer.pause(self._partition)
        else:
            self._shared.consumer.resume(self._partition)

    def _wake(self) -> None:
        self._changed.set()

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _until_all_committed(self) -> None:
        await self._until(lambda: not self.ledger.has_in_flight())
