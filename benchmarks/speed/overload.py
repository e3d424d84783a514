"""A worker with too much to do: the live lane's latency beside a full bulk lane, and memory under a backlog."""

import argparse
import asyncio
import random
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
import uvloop

from harness import report
from harness.kafka import Client, local_kafka, worker
from harness.timing import metric, without_answer_cache
from harness.tiny_model import write_tiny_model
from harness.workloads import (
    LOG_QUESTIONS,
    SMOLLM,
    TICKET_QUESTIONS,
    UPSET,
    WINDOW,
    made_up_log_lines,
    made_up_tickets,
    write_task,
)

_LIVE_EVENTS = 150
_BACKLOG = 1_000_000


async def _fill(client: Client, topic: str, events: list[dict[str, str]]) -> None:
    for event in events:
        await client.producer.send(topic, msgspec.json.encode(event), event.get("key", "").encode() or None)
    await client.producer.flush()


def _lanes(model: str, scratch: Path) -> str:
    task = write_task(scratch, model, "int8", {"questions": TICKET_QUESTIONS})
    tickets, pick = made_up_tickets(seed=1), random.Random(0)

    async def measure_rows(brokers: str) -> list[list[str]]:
        async with worker(brokers, task, has_bulk_lane=True) as client:
            rate, rows = await client.capacity(40) / 4, []
            for title in ("Idle", "Full"):
                if title == "Full":  # every fiftieth is a long document
                    bulk = [" ".join(islice(tickets, 1 if n % 50 else 40)) for n in range(5000)]
                    await _fill(client, f"{client.topic}.bulk", [{"state": state} for state in bulk])
                before = metric(task.with_suffix(".log"), "riparian_events_total")
                due, arrived = await client.exchange([pick.expovariate(rate) for _ in range(_LIVE_EVENTS)])
                bulk_events = metric(task.with_suffix(".log"), "riparian_events_total") - before - _LIVE_EVENTS
                latencies = (f"{1000 * seconds:,.0f}" for seconds in np.percentile(arrived - due, [50, 99]))
                rows.append([title, f"{rate:.1f}", *latencies, f"{max(0, bulk_events) / (arrived.max() - due[0]):.1f}"])
            return rows

    with local_kafka(scratch) as brokers:
        rows = uvloop.run(measure_rows(brokers))
    return report.table(["Bulk lane", "Live events a second", "p50 ms", "p99 ms", "Bulk events a second"], rows)


def _backlog(tiny_model: Path, scratch: Path) -> str:
    questions = {"upset": UPSET, "alert": LOG_QUESTIONS["alert"]}
    keys = {"questions": questions, "layout": "questions-first", "window": {"size": WINDOW}}
    task = write_task(scratch, str(tiny_model), "int8", keys)
    lines, log = made_up_log_lines(), task.with_suffix(".log")

    async def measure_rows(brokers: str) -> list[list[str]]:
        async with worker(brokers, task, "--cache-mb", 16, has_bulk_lane=True) as client:
            for _ in range(_BACKLOG // 10_000):
                part = [{"key": str(n % 100), "state": line} for n, line in enumerate(islice(lines, 10_000))]
                await _fill(client, f"{client.topic}.bulk", part)
            rows = []
            for _ in range(4):
                await asyncio.sleep(10)
                done, memory = metric(log, "riparian_events_total"), metric(log, "process_resident_memory_bytes")
                rows.append([f"{done:,.0f}", f"{_BACKLOG - done:,.0f}", f"{memory / 2**20:,.0f}"])
            return rows

    with local_kafka(scratch) as brokers:
        return report.table(["Events decided", "Still waiting", "Memory, MB"], uvloop.run(measure_rows(brokers)))


@without_answer_cache
def measure(options: argparse.Namespace, scratch: Path) -> str:
    lanes = _lanes(SMOLLM, scratch)
    backlog = _backlog(write_tiny_model(scratch / "tiny"), scratch)
    return f"{lanes}\n\n{backlog}"
