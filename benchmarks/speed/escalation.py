"""The rate of `riparian run` on examples/support.toml, whose unsure answers escalate to a language model."""

import argparse
from itertools import islice
from pathlib import Path

from harness import datasets, machine, report
from harness.timing import run_rate
from harness.workloads import write_events

_TICKETS = 500


def measure(options: argparse.Namespace, scratch: Path) -> str:
    tickets = islice(datasets.tickets(options.data), _TICKETS)
    events = write_events(scratch / "tickets.jsonl", ({"state": text} for text in tickets))
    rates = [run_rate(machine.ROOT / "examples/support.toml", events) for _ in range(options.rounds)]
    row = ["Tickets that escalate to SmolLM2-135M (`examples/support.toml`)", f"{_TICKETS:,}", report.rate(rates)]
    return report.table(["On MiniLM in int8", "Events", "Events a second"], [row])
