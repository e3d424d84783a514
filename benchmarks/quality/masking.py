"""How many lines the `log` preset leaves distinct, and whether the lines that become equal are of one kind."""

import argparse
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from harness import datasets, report
from riparian.schemas.input import Mask
from riparian.stream_worker.events.masking import Masker

MAX_DISTINCT_SHARE = 0.06
MIN_PURITY = 0.97
REPEATS = 5


@dataclass(frozen=True)
class Figures:
    """Holds the totals of one log, or of several. A line is pure if it has its masked text's commonest template."""

    lines: int
    distinct: int
    pure: int
    seconds: float

    def cells(self) -> list[str]:
        return [
            f"{self.distinct:,} ({self.distinct / self.lines:.1%})",
            f"{self.pure / self.lines:.1%}",
            f"{1e6 * self.seconds / self.lines:.1f}",
        ]


def _figures(log: list[tuple[str, str]]) -> Figures:
    masker = Masker(Mask(preset="log"))
    templates: defaultdict[str, Counter[str]] = defaultdict(Counter)
    lines = [line for line, _ in log]
    for masked, (_, template) in zip(masker.states(lines), log, strict=True):
        templates[masked][template] += 1
    seconds = []
    for _ in range(REPEATS):
        start = time.process_time()
        masker.states(lines)
        seconds.append(time.process_time() - start)
    return Figures(
        lines=len(log),
        distinct=len(templates),
        pure=sum(max(counts.values()) for counts in templates.values()),
        seconds=min(seconds),
    )


def measure(options: argparse.Namespace, scratch: Path) -> str:
    # Two logs may use one name for different templates.
    logs = {
        name: [(row["line"], f"{name} {row['template']}") for row in rows]
        for name, rows in datasets.logs(options.data).items()
    }
    figures = {name: _figures(log) for name, log in logs.items()}
    total = _figures([row for log in logs.values() for row in log])
    table = report.table(
        ["Log", "Distinct after the mask", "With the commonest template", "µs a line"],
        [[name, *each.cells()] for name, each in (*figures.items(), ("All", total))],
    )
    if total.distinct > MAX_DISTINCT_SHARE * total.lines:
        raise SystemExit(f"{table}\n\nMore than {MAX_DISTINCT_SHARE:.0%} of the lines are distinct.")
    if mixed := [name for name, each in figures.items() if each.pure < MIN_PURITY * each.lines]:
        raise SystemExit(
            f"{table}\n\nUnder {MIN_PURITY:.0%} of the lines have the commonest template in {', '.join(mixed)}."
        )
    return table
