"""What the pipeline itself costs, and how that grows: the real commands, around a model that costs almost nothing."""

import os
import re
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

import msgspec
import report
import uvloop
from through_kafka import RIPARIAN, local_kafka, worker
from workloads import LOG_QUESTIONS, TICKET_QUESTIONS, UPSET, WINDOW, made_up_log_lines, made_up_tickets, write_task

_EVENTS = 20_000
_ROUNDS = 3


def _write_events(path: Path, states: Iterator[str], count: int, keys: int = 0) -> Path:
    with path.open("wb") as file:
        for number, state in enumerate(islice(states, count)):
            file.write(msgspec.json.encode({"state": state, "key": number % keys if keys else None}) + b"\n")
    return path


def _run(task: Path, events: Path) -> tuple[float, float]:
    """Events a second once the model is loaded, and the process's peak memory in MB."""
    process = subprocess.Popen([*RIPARIAN, "run", task, events, "-o", os.devnull], stderr=subprocess.PIPE, text=True)
    summary = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, summary
    return float(re.search(r"([\d,.]+) a second", summary)[1].replace(",", "")), usage.ru_maxrss / 1024


def _rates(model: Path, scratch: Path) -> str:
    async def through_kafka(brokers: str, task: Path) -> float:
        async with worker(brokers, task) as client:
            return median([await client.capacity(_EVENTS) for _ in range(_ROUNDS)])

    events = _write_events(scratch / "tickets.jsonl", made_up_tickets(), _EVENTS)
    questions = {"One question": {"upset": UPSET}, "Three questions": TICKET_QUESTIONS}
    rows = []
    for title, some in questions.items():
        task = write_task(scratch, str(model), "int8", {"questions": some, "layout": "questions-first"})
        from_file = median(_run(task, events)[0] for _ in range(_ROUNDS))
        with local_kafka(scratch) as brokers:
            rows.append([title, f"{from_file:,.0f}", f"{uvloop.run(through_kafka(brokers, task)):,.0f}"])
    return report.table(["Tickets, questions-first", "Events a second from a file", "Through Kafka"], rows)


def _scaling(model: Path, scratch: Path) -> str:
    task = write_task(scratch, str(model), "int8", {"questions": LOG_QUESTIONS, "window": {"size": WINDOW}})
    sizes = [(6_400, 20), (64_000, 20), (64_000, 200), (64_000, 2_000)]
    files = [
        _write_events(scratch / f"{count}-{keys}.jsonl", made_up_log_lines(), count, keys) for count, keys in sizes
    ]
    rounds = [[_run(task, events) for events in files] for _ in range(_ROUNDS)]
    rows = [
        [f"{count:,}", f"{keys:,}", f"{1e6 / median(rate for rate, _ in runs):,.0f}", f"{max(m for _, m in runs):,.0f}"]
        for (count, keys), runs in zip(sizes, zip(*rounds, strict=True), strict=True)
    ]
    return report.table(["Log lines, windows of 8", "Keys", "Microseconds an event", "Peak memory, MB"], rows)


def tables(model: Path, scratch: Path) -> str:
    return f"{_rates(model, scratch)}\n\n{_scaling(model, scratch)}"
