"""A local broker, the real worker on it, and a client that times the worker's decisions."""

import asyncio
import contextlib
import socket
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import tomlkit
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from harness.machine import ROOT
from harness.timing import RIPARIAN, running
from harness.workloads import made_up_tickets
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster

_POLL_SECONDS = 0.01
_STALL_SECONDS = 60


@contextlib.contextmanager
def local_kafka(scratch: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [ROOT / "deploy/local-kafka", "--port", port, "--data", scratch / "kafka"]
    with running(command, scratch / "kafka.log", " is at "):
        yield f"127.0.0.1:{port}"


class Client:
    """Sends events to a worker whose group is named as its input topic, and reads the decisions.

    It shares the worker's cores, so it decodes and checks decisions only after the clock has stopped. It uses plain
    aiokafka, so that a change to Riparian's own clients doesn't change the measurement.
    """

    def __init__(self, brokers: str, producer: AIOKafkaProducer, consumer: AIOKafkaConsumer, topic: str) -> None:
        self._brokers = brokers
        self._consumer = consumer
        self.producer = producer
        self.topic = topic
        self.states = made_up_tickets()

    def _events(self, count: int) -> list[bytes]:
        return [msgspec.json.encode({"id": n, "state": state}) for n, state in enumerate(islice(self.states, count))]

    async def _arrivals(self, count: int) -> np.ndarray:
        """Reads a decision for each of `count` events, and returns when each event's decision arrived."""
        values, times = [], []
        while len(values) < count:
            fetched = await self._consumer.getmany(timeout_ms=1000 * _STALL_SECONDS)
            if not fetched:
                raise SystemExit("The worker has stopped.")
            for messages in fetched.values():
                times += [time.perf_counter()] * len(messages)
                values += [message.value for message in messages]

        numbers = []
        for decision in map(msgspec.json.decode, values):
            if decision.get("status", "ok") != "ok":  # A copied event has no status.
                raise SystemExit(f"An event failed: {decision}")
            numbers.append(int(decision["id"]))
        if sorted(numbers) != list(range(count)):
            raise SystemExit("The events did not get exactly one decision each.")
        return np.array(times)[np.argsort(numbers)]

    async def exchange(self, delays: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Sends an event after each delay. Returns when each was due, and when its decision arrived."""
        events = self._events(len(delays))
        due = np.cumsum(delays) + time.perf_counter()

        async def send() -> None:
            for event, moment in zip(events, due.tolist(), strict=True):
                if (wait := moment - time.perf_counter()) > 0:
                    await asyncio.sleep(wait)
                await self.producer.send(self.topic, event)

        _, arrived = await asyncio.gather(send(), self._arrivals(len(events)))
        return due, arrived

    async def capacity(self, count: int) -> float:
        """Returns events a second, from the first one sent to the last decision read."""
        await self.exchange([0] * (count // 10))
        due, arrived = await self.exchange([0] * count)
        return float(count / (arrived.max() - due[0]))

    async def backlog_rate(self, count: int) -> float:
        """Returns events a second through a topic that was filled beforehand.

        The events are written in one transaction, so the worker sees them all at once when that commits. The clock
        stops when the worker has committed the last one's offset, which it does together with the decisions.
        """
        async with (
            AIOKafkaProducer(bootstrap_servers=self._brokers, transactional_id=f"fill-{self.topic}") as filler,
            AIOKafkaConsumer(bootstrap_servers=self._brokers, group_id=self.topic, enable_auto_commit=False) as group,
        ):
            partition = TopicPartition(self.topic, 0)
            await group.committed(partition)  # This finds the group's coordinator before the clock starts.
            async with filler.transaction():
                sent = await asyncio.gather(*[await filler.send(self.topic, event) for event in self._events(count)])
                began = time.perf_counter()
            async with asyncio.timeout(10 * _STALL_SECONDS):
                while (await group.committed(partition) or 0) <= sent[-1].offset:  # noqa: ASYNC110  (Kafka can't notify)
                    await asyncio.sleep(_POLL_SECONDS)
            seconds = time.perf_counter() - began
        await self._arrivals(count)
        return count / seconds


@contextlib.asynccontextmanager
async def connect(brokers: str, input_topic: str, output_topic: str) -> AsyncIterator[Client]:
    reading = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    async with (
        AIOKafkaProducer(bootstrap_servers=brokers, enable_idempotence=True) as producer,
        AIOKafkaConsumer(output_topic, bootstrap_servers=brokers, **reading) as consumer,
    ):
        yield Client(brokers, producer, consumer, input_topic)


@contextlib.asynccontextmanager
async def worker(
    brokers: str, task: Path, *flags: object, has_bulk_lane: bool = False, riparian: Sequence[str] = RIPARIAN
) -> AsyncIterator[Client]:
    """Starts a worker, and yields a client of its live lane. The bulk topic is the live one with `.bulk` added."""
    async with (
        bare_worker(brokers, task, *flags, has_bulk_lane=has_bulk_lane, riparian=riparian) as both_topics,
        connect(brokers, *both_topics) as client,
    ):
        yield client


@contextlib.asynccontextmanager
async def bare_worker(
    brokers: str, task: Path, *flags: object, has_bulk_lane: bool = False, riparian: Sequence[str] = RIPARIAN
) -> AsyncIterator[tuple[str, str]]:
    """Starts a worker, and yields its input and its output topic. Its log is beside the task."""
    events, decisions = (f"{name}-{uuid.uuid4().hex}" for name in ("events", "decisions"))
    routes = [{"input": events, "output": decisions, "task": task.name}]
    if has_bulk_lane:
        routes.append({"input": f"{events}.bulk", "output": f"{decisions}.bulk", "task": task.name, "lane": "bulk"})
    async with clients.admin(Cluster(brokers)) as admin:
        for route in routes:
            await topics.ensure_topic(admin, route["input"], 1)
    (config := task.with_name("worker.toml")).write_text(tomlkit.dumps({"group": events, "routes": routes}))
    command = [*riparian, "worker", "--config", config, "--brokers", brokers, "--metrics-port", 0, *flags]
    with running(command, task.with_suffix(".log"), "ready"):
        yield events, decisions
