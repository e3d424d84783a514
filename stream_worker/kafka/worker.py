"""The pipeline between two topics, at least once: an offset is committed only after its decision is acknowledged.

The event loop does nothing but talk to Kafka, so heartbeats never wait for the tokenizer or the model.
"""

import asyncio
import contextlib
import logging
import threading
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Any

import msgspec
from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError, KafkaTimeoutError

from riparian.schemas.decision import Decision
from riparian.stream_worker.kafka import clients
from riparian.stream_worker.kafka.offsets import Offsets
from riparian.stream_worker.kafka.wire import record_from
from riparian.stream_worker.metrics import Metrics
from riparian.stream_worker.pipeline import Pipeline
from riparian.stream_worker.record import Record

log = logging.getLogger(__name__)

_COMMIT_EVERY_SECONDS = 0.5
_COMMIT_SECONDS = 10  # aiokafka's commit() never returns while the broker is down
_DRAIN_SECONDS = 120
_UNPUBLISHED_BATCHES = 64


@dataclass(frozen=True)
class Route:
    brokers: str
    input: str
    output: str
    group: str


class WorkerFailed(Exception):
    """The worker had started and can't go on. What it hasn't committed will be read again."""


async def prepare_topics(route: Route) -> None:
    async with clients.admin(route.brokers) as admin:
        await clients.ensure_topic(admin, route.output, await clients.wait_for_topic(admin, route.input))


async def serve(pipeline: Pipeline, route: Route, metrics: Metrics, stop: asyncio.Event) -> None:
    """Runs until `stop` is set, then finishes and commits what it has begun."""
    consumer_options = {
        "group_id": route.group,
        "rebalance_timeout_ms": _DRAIN_SECONDS * 1000,
        "max_poll_interval_ms": 2**31 - 1,  # a slow model is not a dead worker
        "max_partition_fetch_bytes": 64 << 10,  # small, so that one partition's backlog can't hold up the others
        "metadata_max_age_ms": 10_000,
    }
    async with (
        clients.producer(route.brokers) as producer,
        clients.consumer(route.brokers, **consumer_options) as consumer,
    ):
        try:
            await _Worker(pipeline, route, metrics, producer, consumer).run(stop)
        except KafkaError as error:
            raise WorkerFailed(f"Kafka: {error}") from None


class _Worker(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, pipeline: Pipeline, route: Route, metrics: Metrics, producer: Any, consumer: Any) -> None:
        self._pipeline = pipeline
        self._route = route
        self._metrics = metrics
        self._producer = producer
        self._consumer = consumer
        self._offsets: defaultdict[TopicPartition, Offsets] = defaultdict(Offsets)
        self._admitting = asyncio.Lock()
        self._turn = 0  # raised to drop records that were fetched but not yet admitted; they will be fetched again
        self._stopping = False
        self._outbox: asyncio.Queue[list[Decision]] = asyncio.Queue()
        self._outbox_room = threading.Semaphore(_UNPUBLISHED_BATCHES)
        self._published = asyncio.Event()
        self._ended = False

    async def run(self, stop: asyncio.Event) -> None:
        self._consumer.subscribe([self._route.input], listener=self)
        jobs = (
            self._fetch(),
            asyncio.to_thread(self._decide, asyncio.get_running_loop()),
            self._publish(),
            self._keep_committing(),
        )
        tasks = [asyncio.ensure_future(job) for job in (*jobs, self._finish(stop))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            self._ended = True
            self._pipeline.close()
            self._outbox_room.release()
            self._published.set()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _finish(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self._stopping = True
        try:
            committed = await asyncio.wait_for(self._drain(), _DRAIN_SECONDS)
        except TimeoutError:
            committed = False
        if not committed:
            raise WorkerFailed("stopped before the last offsets were committed; those events will be read again")

    async def _fetch(self) -> None:
        while True:
            fetched = await self._consumer.getmany(timeout_ms=1000)
            turn = self._turn
            records = [record_from(message) for message in chain(*zip_longest(*fetched.values())) if message]
            async with self._admitting:
                if self._stopping:
                    self._consumer.pause(*self._consumer.assignment())
                elif records and turn == self._turn:
                    for part, messages in fetched.items():
                        if messages[0].offset < self._offsets[part].admitted:
                            log.warning("partition %d went back to offset %d", part.partition, messages[0].offset)
                            await self._settle()
                            self._forget(part)
                    await asyncio.to_thread(self._admit, records, {part: self._offsets[part] for part in fetched}, turn)

    def _admit(self, records: Sequence[Record], offsets: dict[Any, Offsets], turn: int) -> None:
        for record in records:
            if turn != self._turn or self._ended:
                return
            offsets[record.partition].admit(record.source.offset or 0)
            self._pipeline.put(record)

    def _forget(self, part: TopicPartition) -> None:
        del self._offsets[part]
        self._pipeline.intake.forget(tuple(part))

    def _decide(self, loop: asyncio.AbstractEventLoop) -> None:
        while self._outbox_room.acquire() and not self._ended and (outcomes := self._pipeline.step()):
            loop.call_soon_threadsafe(self._outbox.put_nowait, [outcome.decision for outcome in outcomes])

    async def _publish(self) -> None:
        partitions = sorted(await self._producer.partitions_for(self._route.output))
        while True:
            batches = [await self._outbox.get()]
            batches += [self._outbox.get_nowait() for _ in range(self._outbox.qsize())]
            sends = []
            for decision in chain(*batches):
                # Decisions without a key stay in order by staying on one partition.
                key = None if decision.key is None else decision.key.encode()
                partition = None if key else partitions[(decision.source.partition or 0) % len(partitions)]
                sends.append(await self._send(msgspec.json.encode(decision), key, partition))
            await asyncio.gather(*sends)
            for batch in batches:
                for decision in batch:
                    source = decision.source
                    self._offsets[TopicPartition(source.topic, source.partition)].acknowledge(source.offset or 0)
                self._metrics.observe(batch)
            self._outbox_room.release(len(batches))
            self._published.set()

    async def _send(self, value: bytes, key: bytes | None, partition: int | None) -> Any:
        while True:
            try:
                return await self._producer.send(self._route.output, value, key, partition)
            except KafkaTimeoutError:  # the producer's buffer stayed full, and hasn't taken this one
                log.warning("waiting for the broker to take decisions")

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_EVERY_SECONDS)
            await self._commit()

    async def _commit(self) -> bool:
        assigned = self._consumer.assignment()
        due = {
            part: offsets
            for part, offsets in self._offsets.items()
            if part in assigned and offsets.safe != offsets.committed
        }
        safe = {part: offsets.safe for part, offsets in due.items()}
        try:
            if safe:
                await asyncio.wait_for(self._consumer.commit(safe), _COMMIT_SECONDS)
        except (KafkaError, TimeoutError) as error:
            log.warning("offsets are not committed yet: %s", type(error).__name__)
            return False
        for part, offsets in due.items():
            offsets.committed = safe[part]
        return True

    async def _settle(self) -> None:
        while not self._ended and not all(offsets.is_settled for offsets in self._offsets.values()):
            self._published.clear()
            await self._published.wait()

    async def _drain(self) -> bool:
        """Decides, publishes and commits all that was admitted. Returns whether the commit went through."""
        self._turn += 1
        async with self._admitting:
            await self._settle()
            return not self._ended and await self._commit()

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        await self._drain()

    async def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        """A partition that comes back keeps its windows, if reading goes on exactly where this worker left off."""
        async with self._admitting:
            for part, offsets in list(self._offsets.items()):
                kept = False
                if part in assigned:
                    with contextlib.suppress(KafkaError):
                        kept = await self._consumer.committed(part) == offsets.admitted
                if not kept:
                    self._forget(part)
        log.info("ready: %s, partitions %s", self._route.input, sorted(part.partition for part in assigned))
