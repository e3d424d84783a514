"""Goes on from the start of a partition's log once the log no longer holds the next offset. gaps.py has the causes."""

import asyncio

from aiokafka import TopicPartition

from riparian.stream_worker.kafka.worker import gaps, state_topic
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.commit_loop import CommitLoop
from riparian.stream_worker.kafka.worker.session.committer import Committer
from riparian.stream_worker.kafka.worker.session.ledger import Ledger
from riparian.stream_worker.kafka.worker.session.receiver import Receiver
from riparian.stream_worker.kafka.worker.session.wakeup import Wakeup
from riparian.stream_worker.service.routing import PartitionState

_CONFIRM_SECONDS = 2


class GapRecovery:
    def __init__(
        self,
        resources: WorkerResources,
        partition: TopicPartition,
        ledger: Ledger,
        wakeup: Wakeup,
        state: PartitionState,
        receiver: Receiver,
        commits: CommitLoop,
        committer: Committer,
    ) -> None:
        self._resources = resources
        self._partition = partition
        self._ledger = ledger
        self._wakeup = wakeup
        self._state = state
        self._receiver = receiver
        self._commits = commits
        self._committer = committer

    async def run(self) -> None:
        while True:
            await self._wakeup.until(lambda: self._receiver.is_out_of_range and self._ledger.oldest_offset() is None)
            offset = self._ledger.fetched_offset
            held = await self._held_offsets()
            if offset > held.stop:  # A broker that wakes from a freeze may take itself for the leader for a moment.
                await asyncio.sleep(_CONFIRM_SECONDS)
                held = await self._held_offsets()
            await self._committer.check_topics(max_age=0)
            if not held.start <= offset <= held.stop:
                async with self._commits.lock:
                    self._cross_gap(offset, held)
            self._receiver.is_out_of_range = False
            self._receiver.resume()

    async def _held_offsets(self) -> range:
        firsts = await self._resources.consumer.beginning_offsets([self._partition])
        ends = await self._resources.consumer.end_offsets([self._partition])
        return range(firsts[self._partition], ends[self._partition])

    def _cross_gap(self, offset: int, held: range) -> None:
        if self._commits.has_offset or self._receiver.has_received:  # Otherwise the group is new, and misses nothing.
            gap = gaps.removed(range(offset, held.start)) if offset < held.start else gaps.truncated(offset, held)
            gap.report(self._partition, self._resources.metrics)
        self._commits.orphan_keys += state_topic.forget(self._state)
        self._ledger.jump_to(held.start)
