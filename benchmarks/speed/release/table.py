"""Measures the chosen rows, and makes the table of them."""

import argparse
import sys
from pathlib import Path

from harness import datasets, report
from harness.timing import RIPARIAN
from speed.release import from_files, through_kafka
from speed.release.comparison import PRESENT, RELEASE, Comparison
from speed.release.install import command_of

ROWS = {
    "logs": from_files.known_lines,
    "kafka-logs": through_kafka.known_lines,
    "payments": from_files.payments,
    "latency": through_kafka.latency,
    "minilm": from_files.minilm,
    "smollm": from_files.smollm,
    "memory": from_files.memory,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about_release = "a git revision, or a source folder with compiled kernels (default: %(default)s)"
    parser.add_argument("--release", default="2ab6674", help=about_release)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="default: all")
    parser.add_argument("--scale", type=float, default=1, help="a factor on every workload's size, for a quick trial")
    parser.add_argument("--no-drain3", action="store_true", help="leave out the peer of the row `logs`")


def measure(options: argparse.Namespace, scratch: Path) -> str:
    commands = {RELEASE: command_of(options.release), PRESENT: RIPARIAN}
    names = [name for name in ROWS if name in options.rows]
    rows = []
    for name in names:
        (scratch / name).mkdir()
        comparison = Comparison(
            commands, options.data, options.rounds, options.scale, not options.no_drain3, scratch / name
        )
        for row in ROWS[name](comparison):
            print(report.row(row), file=sys.stderr, flush=True)
            rows.append(row)

    release = "The release" if Path(options.release).is_dir() else f"Release {options.release}"
    table = report.table(["In int8", release, "Now", "Ratio", "Target"], rows)
    data = f"Loghub's samples, {datasets.CARDS} and {datasets.BANKING}" if options.data else "made up"
    return f"{table}\n\nRounds: {options.rounds}. Data: {data}."
