"""The limits that decide whether a comparison passes."""

from collections.abc import Iterator
from dataclasses import dataclass

from riparian.replay.compare.report import ComparisonReport
from riparian.schemas.errors import RiparianError


@dataclass(frozen=True)
class Gate:
    """Holds a comparison's limits. Without a limit on the answers, or labels, answers and triggers must be the same."""

    max_flips: float | None = None
    max_drift: float | None = None
    max_loss: float | None = None
    max_missing: float = 0
    max_slowdown: float | None = None

    def __post_init__(self) -> None:
        for name in ("max_flips", "max_drift", "max_loss", "max_missing"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise RiparianError(f"--{name.replace('_', '-')} is a share from 0 to 1, such as 0.02")

    def failures(self, report: ComparisonReport, has_label_files: bool) -> Iterator[str]:
        a, b = report.a, report.b
        if not report.questions:
            yield "no answer is on both sides, so nothing was compared"
        is_exact = self.max_flips is None and self.max_drift is None and self.max_loss is None and not has_label_files
        if self.max_loss is not None and not report.accuracy:
            yield "--max-loss needs labels: give --labels"
        for name, accuracy in report.accuracy.items():
            if self.max_loss is not None and -accuracy.gain > self.max_loss:
                yield f"{name}: B's accuracy is {-accuracy.gain:.4f} lower, over --max-loss {self.max_loss}"
            elif self.max_loss is None and has_label_files and accuracy.better == "A":
                yield f"{name}: A is better"
        if report.dropped_questions:
            yield f"B doesn't ask {', '.join(report.dropped_questions)}"
        if is_exact and report.added_questions:
            yield f"A doesn't ask {', '.join(report.added_questions)}"
        for name, one in report.questions.items():
            if is_exact and (one.max_drift or one.flipped):
                yield f"{name}: the answers differ"
            if self.max_flips is not None and one.flipped > self.max_flips * one.compared:
                yield f"{name}: {one.flipped / one.compared:.2%} flipped, over --max-flips {self.max_flips}"
            if self.max_drift is not None and one.mean_drift > self.max_drift:
                yield f"{name}: a mean drift of {one.mean_drift:.4g}, over --max-drift {self.max_drift}"
        for name, changes in report.triggers.items():
            if is_exact and any(change.gained or change.lost for change in changes.values()):
                yield f"the trigger {name} fires or clears on other events"
        unmatched = a.missing + b.missing + a.repeated + b.repeated + report.other_status
        if unmatched > self.max_missing * (report.matched + a.missing + b.missing):
            yield f"events missing, repeated or of another status: {unmatched:,}"
        if self.max_slowdown is not None and (b.p99_ms or 0) > self.max_slowdown * (a.p99_ms or 0):
            yield f"B's p99 is {b.p99_ms} ms to A's {a.p99_ms}, over --max-slowdown {self.max_slowdown}"
