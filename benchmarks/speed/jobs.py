"""The rates of `riparian run` on whole jobs, with the answer cache on."""

import argparse
from itertools import islice
from pathlib import Path

from harness import datasets, machine, report
from harness.timing import RIPARIAN, run_rate
from harness.workloads import write_events
from speed.release.comparison import Comparison
from speed.release.from_files import known_line_rates

_TICKETS = 500


def measure(options: argparse.Namespace, scratch: Path) -> str:
    logs = Comparison({"Riparian": RIPARIAN}, options.data, options.rounds, scale=1, has_drain3=True, scratch=scratch)
    rows = [[f"Known log lines, {name}", report.rate(rates)] for name, rates in known_line_rates(logs).items()]

    tickets = islice(datasets.tickets(options.data), _TICKETS)
    events = write_events(scratch / "tickets.jsonl", ({"state": text} for text in tickets))
    rates = [run_rate(machine.ROOT / "examples/support.toml", events) for _ in range(options.rounds)]
    rows.append([f"{_TICKETS} tickets with `examples/support.toml`, which escalates", report.rate(rates)])
    return report.table(["On MiniLM in int8", "Events a second"], rows)
