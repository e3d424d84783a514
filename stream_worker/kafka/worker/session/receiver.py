"""Puts a partition's fetched messages in the ledger, and tells the consumer where to fetch and when to pause."""

import time
from collections.abc import Sequence

from aiokafka import TopicPartition

from riparian.stream_worker.kafka import batches
from riparian.stream_worker.kafka.wire import KafkaMessage
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.ledger import Ledger
from riparian.stream_worker.kafka.worker.session.wakeup import Wakeup

_FETCH_SILENCE_MS = 5000


class Receiver:
    def __init__(self, resources: WorkerResources, partition: TopicPartition, ledger: Ledger, wakeup: Wakeup) -> None:
        self._resources = resources
        self._consumer = resources.consumer
        self._partition = partition
        self._ledger = ledger
        self._wakeup = wakeup
        self._began_ms = time.time() * 1000
        self.backfill_range = resources.backfill_range(partition)
        self.has_fetched_range = self.backfill_range is not None and ledger.fetched_offset >= self.backfill_range.stop
        self.has_received = False
        self.is_out_of_range = False  # The partition's log doesn't hold the next offset.

    def receive(self, messages: Sequence[KafkaMessage]) -> None:
        if self.backfill_range is not None:
            messages = list(batches.before(self.backfill_range.stop, messages))
        self.has_received = True
        self._ledger.add_fetched(messages, time.perf_counter())
        self.apply_backpressure()
        self._wakeup.notify()

    async def check_end_of_range(self) -> None:
        """Stops fetching once a backfill has its whole range. All that the consumer has returned must be received."""
        if self.backfill_range is None or self.has_fetched_range or not self.may_fetch():
            return
        # Markers and compaction leave gaps, so the range's last offset may never come.
        if await self._consumer.position(self._partition) >= self.backfill_range.stop:
            self.has_fetched_range = True
            self.apply_backpressure()
            self._wakeup.notify()

    async def pass_markers(self) -> None:
        """Follows the consumer past transaction markers, so that their removal by retention isn't reported as a gap.

        All that the consumer has returned must be received.
        """
        if self.backfill_range is None and self.may_fetch() and self._ledger.oldest_offset() is None:
            position = await self._consumer.position(self._partition)
            if position > self._ledger.fetched_offset and self._ledger.oldest_offset() is None:
                self._ledger.jump_to(position)
            self._wakeup.notify()

    def resume(self) -> None:
        """Tells the consumer where to go on. Each assignment forgets the position, and whether it was paused."""
        if self.may_fetch():
            self._consumer.seek(self._partition, self._ledger.fetched_offset)
            self.apply_backpressure()
            self._wakeup.notify()

    def mark_out_of_range(self) -> None:
        self.is_out_of_range = True
        self.apply_backpressure()
        self._wakeup.notify()

    def apply_backpressure(self) -> None:
        """Pauses the partition while the ledger is full or there is nothing to fetch, and resumes it otherwise."""
        if not self.may_fetch():
            return
        if self._ledger.should_pause() or self.has_fetched_range or self.is_out_of_range:
            self._consumer.pause(self._partition)
        else:
            self._consumer.resume(self._partition)

    def may_fetch(self) -> bool:
        return self._resources.is_admitting and self._partition in self._consumer.assignment()

    def is_leader_answering(self) -> bool:
        """Returns whether the partition's leader has lately answered one of this session's fetches."""
        fetched_ms: float = self._consumer.last_poll_timestamp(self._partition) or 0
        return fetched_ms > max(self._began_ms, time.time() * 1000 - _FETCH_SILENCE_MS)

    def is_behind_open_transaction(self) -> bool:
        return bool(self._consumer.highwater(self._partition) > self._consumer.last_stable_offset(self._partition))
