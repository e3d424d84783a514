"""The path of a Kafka record through a worker, for one partition.

1. `Receiver` puts fetched messages in the ledger.
2. `Admission` has routing.py make the jobs of a batch of them, and puts them in the pipeline, which decides them.
3. `CommitLoop` takes the decided batches from the ledger in their order, which moves the triggers, and has
   committer.py publish them.
4. `report_committed` counts them.

A session lasts from a restore to the first failure, and nothing of it outlives that.
"""

import asyncio
import contextlib
from functools import partial

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.admission import Admission
from riparian.stream_worker.kafka.worker.session.commit_loop import CommitLoop
from riparian.stream_worker.kafka.worker.session.committer import Committer
from riparian.stream_worker.kafka.worker.session.gap_recovery import GapRecovery
from riparian.stream_worker.kafka.worker.session.ledger import Ledger
from riparian.stream_worker.kafka.worker.session.receiver import Receiver
from riparian.stream_worker.kafka.worker.session.reporting import report_committed
from riparian.stream_worker.kafka.worker.session.restore import Restored
from riparian.stream_worker.kafka.worker.session.wakeup import Wakeup

_TOPIC_CHECK_SECONDS = 2


class Session:
    """Joins the parts that receive, admit and commit the records of one partition."""

    def __init__(
        self, resources: WorkerResources, partition: TopicPartition, committer: Committer, restored: Restored
    ) -> None:
        offset = restored.offset
        backfill_range = resources.backfill_range(partition)
        if backfill_range is not None and not resources.reloader.routing.looks_back:
            offset = max(offset, backfill_range.start)  # The earlier events have no window or history to fill.
        wakeup = Wakeup()
        report = partial(report_committed, resources, partition.topic)
        self._committer = committer
        self.ledger = Ledger(offset)
        self.receiver = Receiver(resources, partition, self.ledger, wakeup)
        self.commits = CommitLoop(resources, self.ledger, wakeup, restored, self.receiver, committer, report)
        self.admission = Admission(resources, partition, self.ledger, wakeup, restored, self.receiver, self.commits)
        self.gap_recovery = GapRecovery(
            resources, partition, self.ledger, wakeup, restored.state, self.receiver, self.commits, committer
        )

    async def run(self) -> None:
        """Runs the parts side by side, until it is cancelled or one of them fails."""
        self.receiver.resume()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.admission.run())
                tasks.create_task(self.commits.run())
                tasks.create_task(self.gap_recovery.run())
                tasks.create_task(self._keep_checking_topics())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self.ledger.close()

    async def finish(self) -> None:
        """Waits until all that was admitted is committed. Admission must have stopped."""
        async with self.admission.lock:
            await self.commits.until_all_committed()
            await self.commits.settle()

    def waiting_for(self) -> str | None:
        """Returns what the partition needs in order to go on, or None if it is known to have no work."""
        if self.commits.lock.locked():
            return "Kafka to take a commit"
        if self.ledger.has_in_flight():
            return "the model"
        if not self.receiver.may_fetch():
            return "a rebalance to end"
        if self.ledger.oldest_offset() is not None:
            return "room in the model's queue"
        if self.receiver.has_fetched_range:
            return None
        if not self.receiver.is_leader_answering():
            return "its leader to answer a fetch"
        if self.receiver.is_behind_open_transaction():
            return "an open transaction on its input to end"
        return None

    async def _keep_checking_topics(self) -> None:
        """Notices a deleted topic even while there is nothing to commit."""
        while True:
            await asyncio.sleep(_TOPIC_CHECK_SECONDS)
            with contextlib.suppress(KafkaError):
                await self._committer.check_topics(max_age=_TOPIC_CHECK_SECONDS)
