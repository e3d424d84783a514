"""What every row of the table is given, and what it returns."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import report

RELEASE, PRESENT = "release", "present"

Figures = dict[str, list[float]]  # each round's figure, by side


@dataclass(frozen=True)
class Comparison:
    commands: dict[str, list[str]]  # the `riparian` command, by side
    data: Path | None
    rounds: int
    scale: float
    has_drain3: bool
    scratch: Path

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


class Row(NamedTuple):
    work: str
    release: str
    present: str
    ratio: str
    target: str


def row(work: str, figures: Figures, target: str) -> Row:
    ratio = median(figures[PRESENT]) / median(figures[RELEASE])
    return Row(work, report.rate(figures[RELEASE]), report.rate(figures[PRESENT]), f"{ratio:.2f}", target)
