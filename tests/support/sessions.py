"""A partition's session with fakes of the consumer, the committer and the pipeline, so that it needs no broker."""

import asyncio
import contextlib
import time
from types import SimpleNamespace
from unittest.mock import Mock

from aiokafka import TopicPartition

from riparian.stream_worker.kafka.worker.gaps import TopicIds
from riparian.stream_worker.kafka.worker.resources import WorkerResources
from riparian.stream_worker.kafka.worker.session.crash_count import CrashCount
from riparian.stream_worker.kafka.worker.session.restore import Restored
from riparian.stream_worker.kafka.worker.session.session import Session
from riparian.stream_worker.service.routing import Routed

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

    async def publish(self, records, offset, crashes):
        await self._commit("decisions", offset, [record.message.offset for record in records])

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
    def __init__(self, record):
        self.record = record
        self.failure = record.failure
        self.decision = None
        self.is_dropped = False

    def decide(self):
        self.decision = SimpleNamespace(offset=self.record.source.offset, latency=SimpleNamespace(total_ms=0))
        self.on_done()

    def decided(self):
        return self.decision

    def move_triggers(self):
        pass


class FakeRunner:
    """Lists the jobs that reach the pipeline, where they wait until a test decides them, and the shown decisions."""

    def __init__(self):
        self.jobs = []
        self.shown = []
        self.pipeline = Mock(put=lambda job, *_: self.jobs.append(job))
        self.pipeline.batcher.is_full.return_value = False
        self.turns = []  # how many records each turn of the intake thread admitted

    async def intake(self, lane, admit):
        before = len(self.jobs)
        admit()
        self.turns.append(len(self.jobs) - before)
        await asyncio.sleep(0)

    def show(self, decisions):
        self.shown += [decision.offset for decision in decisions]


class FakedSession(Session):
    def __init__(self, offset=0, has_offset=True, crashes=None, backfill=None, looks_back=False, **restored):
        self.consumer, self.committer, self.runner, self.metrics = FakeConsumer(), FakeCommitter(), FakeRunner(), Mock()
        routing = SimpleNamespace(
            looks_back=looks_back,
            by_input={PARTITION.topic: [SimpleNamespace(lane="live")]},
            admit=lambda record, _: [Routed(None, FakeJob(record), None)],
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
        fields = {"topic": "in", "partition": 0, "timestamp": 0, "key": None, "headers": (), "value": b"x"}
        self.receiver.receive([SimpleNamespace(offset=one, serialized_value_size=size, **fields) for one in offsets])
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
