"""Whole jobs through `riparian run`, with the answer cache on: tickets that escalate, masked logs, and payments."""

import argparse
import random
from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any

from harness import datasets, machine, report
from harness.timing import run_rate, take_turns
from harness.workloads import LOG_QUESTIONS, MINILM, made_up_log_lines, write_events, write_task

_PAYMENT_KEYS = {
    "input": {"key": "account", "state": ["merchant"]},
    "facts": {
        "amount": {"op": "value", "field": "amount"},
        "recent": {"op": "count", "within": "1d"},
        "spent": {"op": "sum", "field": "amount", "within": "1d"},
        "gap": {"op": "since_last"},
        "unusual": {"op": "ratio_to_median", "field": "amount"},
    },
    "questions": {
        "fraud": {"type": "noul", "instructions": "Is it fraud?", "criteria": {"true": "fraud", "false": "shopping"}}
    },
}


def _made_up_payments() -> Iterator[dict[str, Any]]:
    pick = random.Random(0)
    for second in count(1_767_603_600, 60):
        amount = round(pick.lognormvariate(3, 1), 2)
        yield {
            "account": pick.randrange(500),
            "time": second,
            "merchant": f"shop {pick.randrange(2000)}",
            "amount": amount,
        }


def measure(options: argparse.Namespace, scratch: Path) -> str:
    tickets, log = datasets.tickets(options.data), made_up_log_lines()
    log_keys = {"input": {"mask": "log"}, "overflow": "truncate", "questions": {"part": LOG_QUESTIONS["part"]}}
    jobs = {
        "Tickets that escalate to SmolLM2-135M (`examples/support.toml`)": (
            machine.ROOT / "examples/support.toml",
            [{"state": text} for text in islice(tickets, 500)],
        ),
        "Masked log lines": (
            write_task(scratch / "logs", MINILM, "int8", log_keys),
            [{"state": line} for line in islice(log, 50_000)],
        ),
        "Payments with five facts, 500 accounts and 2,000 merchants": (
            write_task(scratch / "payments", MINILM, "int8", _PAYMENT_KEYS),
            list(islice(_made_up_payments(), 20_000)),
        ),
    }
    contestants = {
        name: partial(run_rate, path, write_events(scratch / f"{number}.jsonl", events))
        for number, (name, (path, events)) in enumerate(jobs.items())
    }
    rates = take_turns(contestants, options.rounds)
    rows = [[name, f"{len(jobs[name][1]):,}", report.rate(own)] for name, own in rates.items()]
    return report.table(["On MiniLM in int8", "Events", "Events a second"], rows)
