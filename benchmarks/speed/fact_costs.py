"""What facts cost: time for each event, and a worker's memory and restore time with many full histories."""

import argparse
import asyncio
import re
import time
from pathlib import Path
from statistics import median
from typing import Any

import msgspec
import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition

from harness import report
from harness.kafka import local_kafka
from harness.timing import RIPARIAN, running
from harness.workloads import CARDS, FRAUD, MINILM, write_task
from riparian import Task
from riparian.schemas.limits import RECENT_EVENTS
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.worker import history_state, state_topic
from riparian.stream_worker.service.routing import WindowOwner
from riparian.stream_worker.state.facts.history import Histories, KeyHistory, digest_cell
from riparian.stream_worker.state.facts.history_rule import HistoryRule
from riparian.stream_worker.state.facts.identity import Identity

_KEYS = 100_000
_HOURS_APART = 8
_START_MS = 1_767_603_600_000
_TIMED_EVENTS = 20_000


def _history_of(task: Task, events: int) -> KeyHistory:
    """Takes that many payments of one key through the check for duplicates, the history and the facts."""
    rule, histories = HistoryRule(task), Histories()
    for number in range(events):
        amount = f"{number * 37 % 10_000 / 100:.2f}"
        time_ms = _START_MS + number * _HOURS_APART * 3_600_000
        identity = Identity(digest_cell(msgspec.json.encode([number, amount])), is_named=True)
        rule.store(histories, "key", rule.prepare(histories, "key", [amount], time_ms, identity))
    history = histories.get("key")
    assert history is not None
    return history


def _microseconds_an_event(task: Task) -> float:
    began = time.perf_counter()
    _history_of(task, _TIMED_EVENTS)
    return 1e6 * (time.perf_counter() - began) / _TIMED_EVENTS


async def _take_over(brokers: str, task_file: Path, full: KeyHistory, keys: int) -> tuple[float, float]:
    """Stores that many histories, and returns a new worker's seconds to its first decision, and its peak MB."""
    cluster = Cluster(brokers)
    events = f"events-{keys}"
    stored = state_topic.name_for(events, events)
    owner = WindowOwner(Task.load(task_file).name, False)
    async with clients.admin(cluster) as admin:
        for topic in (events, f"{events}.out"):
            await topics.ensure_topic(admin, topic, 1)
        await topics.ensure_topic(admin, stored, 1, state_topic.TOPIC_CONFIGS)
    payment: dict[str, Any] = {"txn": 0, "customer": 0, "time": _START_MS + 10**10, "terminal": 0, "amount": 1}
    async with clients.producer(cluster) as producer:
        value = history_state.value_of((0, 0), full)
        await asyncio.gather(
            *[await producer.send(stored, value, history_state.key_of(owner, str(key))) for key in range(keys)]
        )
        for _ in range(2):
            await producer.send_and_wait(events, msgspec.json.encode(payment))
    async with AIOKafkaConsumer(bootstrap_servers=brokers, group_id=events, enable_auto_commit=False) as member:
        member.assign([TopicPartition(events, 0)])
        await member.commit({TopicPartition(events, 0): 1})

    route = ["--brokers", brokers, "--input", events, "--output", f"{events}.out", "--group", events]
    command = [*RIPARIAN, "worker", task_file, *route, "--metrics-port", 0]
    async with clients.consumer(cluster) as consumer:
        consumer.subscribe([f"{events}.out"])
        began = time.perf_counter()
        with running(command, task_file.with_suffix(".log"), "ready") as worker:
            decision = msgspec.json.decode((await consumer.getone()).value)
            seconds = time.perf_counter() - began
            assert decision["facts"]["gap"] is not None, "the history was not restored"
            return seconds, _peak_megabytes(worker.pid)


def _peak_megabytes(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def measure(options: argparse.Namespace, scratch: Path) -> str:
    described = FRAUD["q"] | {"criteria": {"true": "fraud", "false": "an ordinary payment"}}
    task_file = write_task(scratch, MINILM, "int8", CARDS | {"questions": {"q": described}})
    task = Task.load(task_file)
    full = _history_of(task, RECENT_EVENTS)
    microseconds = median(_microseconds_an_event(task) for _ in range(5))

    rows = []
    with local_kafka(task_file.parent) as brokers:
        for keys in (1, _KEYS):
            seconds, megabytes = uvloop.run(_take_over(brokers, task_file, full, keys))
            rows.append([f"{keys:,}", f"{seconds:.1f}", f"{megabytes:,.0f}"])
    headings = ["Keys with a full history", "Seconds from a worker's start to its first decision", "Peak memory, MB"]
    cost = f"With a full history, the facts take {microseconds:.0f} microseconds an event."
    return f"{report.table(headings, rows)}\n\n{cost}"
