"""A student's rate beside its teacher's, and what distilling costs."""

import argparse
import contextlib
import subprocess
from collections.abc import Iterator
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median

import uvloop

from harness import datasets, report
from harness.kafka import local_kafka, worker
from harness.timing import RIPARIAN, run_file, seconds_and_megabytes, take_turns
from harness.workloads import INTENT, MINILM, write_events, write_task

_EVENTS = {"teacher": 4000, "student": 150_000}  # Each takes a few seconds.
_TAUGHT = 10_000


def _different(options: argparse.Namespace, first_number: int) -> Iterator[str]:
    """Yields real messages without end. Each gets a number, so that no two are equal."""
    return map("{} ({})".format, cycle(datasets.shuffled_tickets(options.data)), count(first_number))


def _events(path: Path, texts: Iterator[str], events: int) -> Path:
    return write_events(path, ({"state": text} for text in islice(texts, events)))


def _fitted(options: argparse.Namespace, folder: Path) -> Path:
    train, _ = datasets.draw(datasets.intents(options.data, datasets.SIX_INTENTS), 16, seed=0)
    task = write_task(folder, MINILM, "int8", {"questions": {"q": INTENT}})
    labels = write_events(folder / "train.jsonl", ({"state": text, "labels": {"q": label}} for text, label in train))
    subprocess.run(
        [*RIPARIAN, "fit", task, labels, "-o", folder / "fitted.toml"], check=True, stdout=subprocess.DEVNULL
    )
    return folder / "fitted.toml"


async def _through_kafka(options: argparse.Namespace, scratch: Path, sides: dict[str, Path]) -> dict[str, list[float]]:
    rates: dict[str, list[float]] = {side: [] for side in sides}
    async with contextlib.AsyncExitStack() as stack:
        brokers = stack.enter_context(local_kafka(scratch))
        clients = {}
        for side, task in sides.items():
            clients[side] = await stack.enter_async_context(worker(brokers, task))
            clients[side].states = _different(options, 1_000_000)
            await clients[side].backlog_rate(_EVENTS[side] // 4)  # The worker and the broker warm up.
        for _ in range(options.rounds):
            for side, client in clients.items():
                rates[side].append(await client.backlog_rate(_EVENTS[side] // 2))
    return rates


def measure(options: argparse.Namespace, scratch: Path) -> str:
    teacher, student = _fitted(options, scratch / "student"), scratch / "student/fast.toml"
    costs = []
    for events in (10 * _TAUGHT, _TAUGHT):
        taught = _events(scratch / "taught.jsonl", _different(options, 0), events)
        command = [*RIPARIAN, "distil", teacher, taught, "-o", student, "--agreement", "0", "--force"]
        costs.insert(0, "{:.0f} s and {:,.0f} MB".format(*seconds_and_megabytes(command)) + f" for {events:,} messages")

    sides = {"teacher": teacher, "student": student}

    def file_rate(side: str) -> float:
        events = _events(scratch / "events.jsonl", _different(options, 1_000_000), _EVENTS[side])
        return run_file(sides[side], events).rate

    rows = []
    for way, rates in (
        ("From a file", take_turns({side: partial(file_rate, side) for side in sides}, options.rounds)),
        ("Through Kafka, exactly once", uvloop.run(_through_kafka(options, scratch, sides))),
    ):
        ratio = median(rates["student"]) / median(rates["teacher"])
        rows.append([way, report.rate(rates["teacher"]), report.rate(rates["student"]), f"{ratio:.0f}"])
    table = report.table(["Events a second", "MiniLM", "Its student alone", "Ratio"], rows)
    return f"{table}\n\n`distil` took {', and '.join(costs)}."
