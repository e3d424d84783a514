"""A partition's session with fakes of the consumer, the committer and the pipeline, so that it needs no broker."""

import asyncio
import contextlib
import time
from types import SimpleNamespace
from unittest.mock import Mock

from aiokafka import TopicPartition

from riparian.stream_worker.kafka.wire import KafkaMessage
from riparian.stream_worker.kafka.worker.gaps import TopicIds
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.crash_count import CrashCount
from riparian.stream_worker.kafka.worker.session.restore import Restored
from riparian.stream_worker.kafka.worker.session.session import Session
from riparian.stream_worker.pipeline.batch import EventBatch
from riparian.stream_worker.service.routing import RoutedBatch, RoutedJob, WindowOwner

PARTITION = TopicPartition("in", 0)


class FakeConsumer:
    def __init__(self):
        self.assigned = {PARTITION}
        self.is_paused = True
        self.next_offset = 0
        self.held = range(1000)
        self.fetched_ms = None
        self.open_records = 0  # at the log's end, in a transaction that is still open

    def answer_a_fetch(self):
        self.fetched_ms = time.time() * 1000 + 1

    def assignment(self):
        return self.assigned

    def pause(self, _):
        self.is_paused = True

    def resume(self, _):
        self.is_paused = False

    def seek(self, _, offset):
        self.next_offset = offset

    def last_poll_timestamp(self, _):
        return self.fetched_ms

    def highwater(self, _):
        return self.held.stop

    def last_stable_offset(self, _):
        return self.held.stop - self.open_records

    async def position(self, _):
        return self.next_offset

    async def beginning_offsets(self, _):
        return {PARTITION: self.held.start}

    async def end_offsets(self, _):
        return {PARTITION: self.held.stop}


class FakeCommitter:
    """Lists its commits, each as its kind, its offset, and what it carried."""

    def __init__(self):
        self.commits = []
        self.error = None
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def prepare(self):
        await self.may_answer.wait()

    async def publish(self, batches, offset, crashes):
        await self._commit("decisions", offset, [message.offset for batch in batches for message in batch.messages])

    async def commit_offset(self, offset, crashes):
        await self._commit("crashes", offset, crashes.total)

    async def remove_state(self, keys, offset):
        await self._commit("tombstones", offset, list(keys))

    async def check_topics(self, max_age):
        if self.error is not None:
            raise self.error

    async def _commit(self, *commit):
        await self.may_answer.wait()
        if self.error is not None:
            raise self.error
        self.commits.append(commit)


class FakeJob:
    def __init__(self, records):
        self.batch = EventBatch(records, [], [], [])
        self.decisions = [record.source for record in records]
        self.tokens = 1
        self.is_done = False
        self.is_dropped = False

    def decide(self):
        self.is_done = True
        self.on_done()

    def move_triggers(self):
        pass


def one_job(pipeline, records, state):
    routed_job = RoutedJob(FakeJob(records), WindowOwner("task", False), range(len(records)))
    return RoutedBatch([None] * len(records), [routed_job])


class FakeRunner:
    """Lists the jobs that reach the pipeline, where they wait until a test decides them, and the shown decisions.

    A batch has one record, unless a test sets `batch_size.records`.
    """

    def __init__(self):
        self.jobs = []
        self.shown = []
        self.watchers = {self.show}
        self.batch_size = Mock(records=1)
        self.knows_answers = False
        self.pipeline = SimpleNamespace(put=self._put, batch_size=lambda: self.batch_size)
        self.turns = []  # how many records each turn of the intake thread admitted

    def _put(self, job, lane, stream):
        self.jobs.append(job)
        job.is_done = self.knows_answers

    async def intake(self, lane, admit):
        before = len(self.jobs)
        await asyncio.sleep(0)
        admit()
        self.turns.append(sum(len(job.batch) for job in self.jobs[before:]))

    def show(self, decisions):
        self.shown += [decision.offset for decision in decisions]


class FakedSession(Session):
    def __init__(self, offset=0, has_offset=True, crashes=None, backfill=None, looks_back=False, **restored):
        self.consumer, self.committer, self.runner, self.metrics = FakeConsumer(), FakeCommitter(), FakeRunner(), Mock()
        routing = SimpleNamespace(
            looks_back=looks_back,
            by_input={PARTITION.topic: [SimpleNamespace(lane="live")]},
            admit=one_job,
        )
        self.resources = WorkerResources(
            self.runner,
            self.metrics,
            SimpleNamespace(routing=routing),
            self.consumer,
            SimpleNamespace(partition_counts={PARTITION.topic: 1}),
            ranges=None if backfill is None else {PARTITION: backfill},
            is_admitting=True,
        )
        restored = Restored(offset, has_offset, CrashCount(crashes), TopicIds(), **restored)
        super().__init__(self.resources, PARTITION, self.committer, restored)

    async def fetch(self, *offsets, size=1):
        self.receiver.receive([KafkaMessage("in", 0, offset, 0, None, b"x" * size, ()) for offset in offsets])
        await idle()

    async def decide(self, *indices):
        for index in indices:
            self.runner.jobs[index].decide()
        await idle()

    @contextlib.asynccontextmanager
    async def running(self):
        self.task = asyncio.create_task(self.run())
        await idle()
        try:
            yield self
        finally:
            self.task.cancel()
            await asyncio.wait([self.task])


async def idle():
    """Lets every task run until it waits. No fake needs a timer or a thread, so turns of the event loop are enough."""
    for _ in range(50):
        await asyncio.sleep(0)
