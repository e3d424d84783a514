"""What the pipeline itself costs, and how that grows: the real commands, around a model that costs almost nothing."""

import argparse
from itertools import islice
from pathlib import Path
from statistics import median

import uvloop

from harness import report
from harness.kafka import local_kafka, worker
from harness.timing import run_file, without_answer_cache
from harness.tiny_model import write_tiny_model
from harness.workloads import (
    LOG_QUESTIONS,
    TICKET_QUESTIONS,
    UPSET,
    WINDOW,
    made_up_log_lines,
    made_up_tickets,
    write_events,
    write_task,
)

_EVENTS = 12_000
_ROUNDS = 3


def _log_file(path: Path, count: int, keys: int) -> Path:
    lines = enumerate(islice(made_up_log_lines(), count))
    return write_events(path, ({"state": line, "key": number % keys} for number, line in lines))


def _rates(model: Path, scratch: Path) -> str:
    async def through_kafka(brokers: str, task: Path) -> float:
        async with worker(brokers, task) as client:
            return median([await client.capacity(_EVENTS) for _ in range(_ROUNDS)])

    events = write_events(scratch / "tickets.jsonl", ({"state": text} for text in islice(made_up_tickets(), _EVENTS)))
    questions = {"One question": {"upset": UPSET}, "Three questions": TICKET_QUESTIONS}
    rows = []
    for title, some in questions.items():
        task = write_task(scratch, str(model), "int8", {"questions": some, "layout": "questions-first"})
        from_file = median(run_file(task, events).rate for _ in range(_ROUNDS))
        with local_kafka(scratch) as brokers:
            rows.append([title, f"{from_file:,.0f}", f"{uvloop.run(through_kafka(brokers, task)):,.0f}"])
    return report.table(["Tickets, questions-first", "Events a second from a file", "Through Kafka"], rows)


def _scaling(model: Path, scratch: Path) -> str:
    task = write_task(scratch, str(model), "int8", {"questions": LOG_QUESTIONS, "window": {"size": WINDOW}})
    sizes = [(1_600, 5), (16_000, 5), (16_000, 50)]
    files = [_log_file(scratch / f"{count}-{keys}.jsonl", count, keys) for count, keys in sizes]
    rounds = [[run_file(task, events) for events in files] for _ in range(_ROUNDS)]
    rows = [
        [
            f"{count:,}",
            f"{keys:,}",
            f"{1e6 / median(r.rate for r in runs):,.0f}",
            f"{max(r.megabytes for r in runs):,.0f}",
        ]
        for (count, keys), runs in zip(sizes, zip(*rounds, strict=True), strict=True)
    ]
    return report.table(["Log lines, windows of 8", "Keys", "Microseconds an event", "Peak memory, MB"], rows)


@without_answer_cache
def measure(options: argparse.Namespace, scratch: Path) -> str:
    model = write_tiny_model(scratch / "tiny")
    return f"{_rates(model, scratch)}\n\n{_scaling(model, scratch)}"
