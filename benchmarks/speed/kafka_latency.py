"""The worker's capacity on a real broker, and its latency at half of that, beside a worker that only copies."""

import argparse
import contextlib
import random
import sys
import uuid
from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np
import uvloop

from harness import report
from harness.kafka import Client, connect, local_kafka, worker
from harness.machine import ROOT
from harness.timing import running, without_answer_cache
from harness.workloads import SMOLLM, TICKET_QUESTIONS, write_task
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster

_EVENTS = 200  # that measure the capacity
_SECONDS = 30  # at each load


@contextlib.asynccontextmanager
async def _copy_worker(brokers: str, scratch: Path) -> AsyncIterator[Client]:
    events, copies = (f"{name}-{uuid.uuid4().hex}" for name in ("events", "copies"))
    async with clients.admin(Cluster(brokers)) as admin:
        for topic in (events, copies):
            await topics.ensure_topic(admin, topic, 1)
    command = [sys.executable, "-P", ROOT / "benchmarks/peers/copy_worker.py", brokers, events, copies]
    with running(command, scratch / "copy.log", "ready"):
        async with connect(brokers, events, copies) as client:
            yield client


async def _latency_cells(client: Client, rate: float) -> list[str]:
    pick = random.Random(0)
    due, arrived = await client.exchange([pick.expovariate(rate) for _ in range(int(rate * _SECONDS))])
    return [f"{1000 * seconds:,.0f}" for seconds in np.percentile(arrived - due, [50, 99])]


@without_answer_cache
def measure(options: argparse.Namespace, scratch: Path) -> str:
    task = write_task(scratch, SMOLLM, "int8", {"questions": TICKET_QUESTIONS})

    async def measure_row(brokers: str) -> list[str]:
        async with worker(brokers, task) as client:
            capacity = await client.capacity(_EVENTS)
            half = await _latency_cells(client, capacity / 2)
        async with _copy_worker(brokers, scratch) as client:
            await client.capacity(_EVENTS)
            copied = await _latency_cells(client, capacity / 2)
        return [report.model_name(SMOLLM), report.rate([capacity]), *half, *copied]

    with local_kafka(scratch) as brokers:
        row = uvloop.run(measure_row(brokers))
    headings = ["Model", "Capacity, events a second", "p50 ms", "p99 ms", "Copying, p50 ms", "Copying, p99 ms"]
    return report.table(headings, [row])
