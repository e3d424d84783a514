"""A local broker, the real worker on it, and a client that times the worker's decisions."""

import asyncio
import contextlib
import socket
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tomlkit

from harness.machine import ROOT
from harness.timing import RIPARIAN, running
from harness.workloads import made_up_tickets
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster


@contextlib.contextmanager
def local_kafka(scratch: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [ROOT / "deploy/local-kafka", "--port", port, "--data", scratch / "kafka"]
    with running(command, scratch / "kafka.log", " is at "):
        yield f"127.0.0.1:{port}"


class Client:
    def __init__(self, producer: Any, consumer: Any, topic: str) -> None:
        self.producer, self._consumer, self.topic = producer, consumer, topic
        self.states = made_up_tickets()

    async def exchange(self, delays: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Sends a ticket after each delay. Returns when each was due, and when its decision arrived."""
        due, arrived = np.array(list(accumulate(delays))) + time.perf_counter(), np.zeros(len(delays))

        async def send() -> None:
            for number, state in enumerate(islice(self.states, len(due))):
                if (wait := due[number] - time.perf_counter()) > 0:
                    await asyncio.sleep(wait)
                await self.producer.send(self.topic, msgspec.json.encode({"id": number, "state": state}))

        sending = asyncio.ensure_future(send())
        while not arrived.all():
            fetched = await self._consumer.getmany(timeout_ms=60_000)
            assert fetched, "the worker has stopped"
            for decision in (msgspec.json.decode(one.value) for some in fetched.values() for one in some):
                assert decision.get("status", "ok") == "ok", decision  # A copied event has no status.
                arrived[int(decision["id"])] = time.perf_counter()
        await sending
        return due, arrived

    async def capacity(self, count: int) -> float:
        """Returns events a second, from the first one sent to the last decision read."""
        await self.exchange([0] * (count // 10))
        due, arrived = await self.exchange([0] * count)
        return float(count / (arrived.max() - due[0]))


@contextlib.asynccontextmanager
async def connect(brokers: str, input_topic: str, output_topic: str) -> AsyncIterator[Client]:
    async with clients.producer(Cluster(brokers)) as producer, clients.consumer(Cluster(brokers)) as consumer:
        consumer.subscribe([output_topic])
        yield Client(producer, consumer, input_topic)


@contextlib.asynccontextmanager
async def worker(brokers: str, task: Path, *flags: object, has_bulk_lane: bool = False) -> AsyncIterator[Client]:
    """Starts a worker, and yields a client of its live lane. The bulk topic is the live one with `.bulk` added."""
    events, decisions = (f"{name}-{uuid.uuid4().hex}" for name in ("events", "decisions"))
    routes = [{"input": events, "output": decisions, "task": task.name}]
    if has_bulk_lane:
        routes.append({"input": f"{events}.bulk", "output": f"{decisions}.bulk", "task": task.name, "lane": "bulk"})
    async with clients.admin(Cluster(brokers)) as admin:
        for route in routes:
            await topics.ensure_topic(admin, route["input"], 1)
    (config := task.with_name("worker.toml")).write_text(tomlkit.dumps({"group": events, "routes": routes}))
    command = [*RIPARIAN, "worker", "--config", config, "--brokers", brokers, "--metrics-port", 0, *flags]
    with running(command, task.with_suffix(".log"), "ready"):
        async with connect(brokers, events, decisions) as client:
            yield client
