"""What a comparison finds. Its JSON form is the output of `riparian compare --json`."""

from typing import Literal

import msgspec


class QuestionReport(msgspec.Struct):
    compared: int = 0
    flipped: int = 0
    mean_drift: float = 0  # An answer's drift is the largest change in any of its probabilities.
    max_drift: float = 0
    confusion: dict[str, dict[str, int]] = {}  # by A's likeliest option, then B's


class AccuracyReport(msgspec.Struct):
    """Compares both sides' answers to one question with the labels."""

    labelled: int = 0
    picked: int = 0  # the labels that are left out, since they are no fair sample
    right_in_a: int = 0
    right_in_b: int = 0
    fixed: int = 0  # right in B alone
    broken: int = 0  # right in A alone
    fixed_ids: list[str] = []  # the first few
    broken_ids: list[str] = []
    gain: float = 0  # B's accuracy less A's
    gain_interval: tuple[float, float] = (0, 0)  # with 95% confidence
    p_value: float = 1
    better: Literal["A", "B"] | None = None  # None if the labels can't tell


class ChangeReport(msgspec.Struct):
    """Counts the events on which one trigger fired, or those on which it cleared."""

    a: int = 0
    b: int = 0
    gained: int = 0  # in B alone
    lost: int = 0  # in A alone
    gained_ids: list[str] = []  # the first few
    lost_ids: list[str] = []


class Origin(msgspec.Struct, frozen=True):
    """A task that made some of a side's decisions. A decision names no model or precision, but a recording does."""

    task: str
    version: int
    fingerprint: str
    model: str | None = None
    precision: str | None = None


class SideReport(msgspec.Struct):
    name: str
    decisions: int
    repeated: int
    missing: int  # the events that only the other side has
    missing_ids: list[str]  # the first few
    p50_ms: float | None
    p99_ms: float | None
    origins: list[Origin]


class ComparisonReport(msgspec.Struct, kw_only=True):
    schema: int = 1
    a: SideReport
    b: SideReport
    matched: int
    skipped: int  # the events that A skipped, for which B's decisions aren't compared
    other_status: int  # such as answered in A, and an error or skipped in B
    other_status_ids: list[str] = []  # the first few
    differences: list[str] = []  # how the sides' tasks and models differ, such as "outage.above: 0.8 to 0.9"
    questions: dict[str, QuestionReport]
    accuracy: dict[str, AccuracyReport] = {}  # by each question that has labels
    triggers: dict[str, dict[str, ChangeReport]] = {}  # by trigger, and then by "fired" or "cleared"
    dropped_questions: list[str] = []  # the questions that only A asks
    added_questions: list[str] = []
    failures: list[str] = []
