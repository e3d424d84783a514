"""Matches two sets of decisions by key and id. They are joined in a scratch database, so memory stays flat."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from riparian.replay.compare.disagreements import Disagreement, Disagreements
from riparian.replay.compare.gate import Gate
from riparian.replay.compare.origins import described, differences
from riparian.replay.compare.report import (
    AccuracyReport,
    ChangeReport,
    ComparisonReport,
    Origin,
    QuestionReport,
    SideReport,
)
from riparian.replay.compare.sides import SideEntry
from riparian.replay.recording.entries import RanTask
from riparian.schemas.decision import Answer, ChoiceAnswer, Decision, likeliest, own_probabilities, probabilities_of
from riparian.schemas.questions import NONE
from riparian.stream_worker.events.excerpts import excerpt_of

_EXAMPLES = 5
_DECISIONS = msgspec.json.Decoder(Decision)
_TABLES = """
    CREATE TABLE a (name PRIMARY KEY, id, key, ms, json, text, image, labels);
    CREATE TABLE b (name PRIMARY KEY, id, key, ms, json, text, image, labels);
"""


class Comparison:
    def __init__(self, names: tuple[str, str], keeps_events: bool) -> None:
        self._names, self._keeps_events = dict(zip("ab", names, strict=True)), keeps_events
        self._db = sqlite3.connect("")  # on disk, and gone when it is closed
        self._db.executescript(_TABLES)
        self._given: Counter[str] = Counter()
        self._origins: dict[str, Counter[Origin]] = {"a": Counter(), "b": Counter()}
        self.ran_tasks: dict[str, list[RanTask]] = {"a": [], "b": []}  # A file of decisions has none.
        self.has_labels = False  # whether a recorded event has some of its own
        self.disagreements = Disagreements()
        self.drifts: defaultdict[str, Counter[float]] = defaultdict(Counter)  # by question, and drift to two digits

    def add(self, side: str, entry: SideEntry) -> None:
        """Adds a decision to the side "a" or "b". If an event has several decisions, the first one counts."""
        if entry.decision.reason == "duplicate":  # The producer repeated the event, and `dedupe` skipped it.
            return
        decision, event = entry.decision, entry.event if self._keeps_events else None
        shown = (excerpt_of(event.state), event.image) if event else (None, None)
        labels = msgspec.json.encode(entry.event.labels) if entry.event and entry.event.labels else None
        self.has_labels |= labels is not None
        name = msgspec.json.encode((decision.key, decision.id))
        row = (
            name,
            decision.id,
            decision.key,
            decision.latency.total_ms,
            msgspec.json.encode(decision),
            *shown,
            labels,
        )
        self._db.execute(f"INSERT OR IGNORE INTO {side} VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        self._given[side] += 1
        self._origins[side][Origin(decision.task, decision.task_version, decision.fingerprint)] += 1

    def pairs(self) -> Iterator[tuple[int, Decision, Decision]]:
        for row, a, b in self._db.execute("SELECT a.rowid, a.json, b.json FROM a JOIN b USING (name) ORDER BY a.rowid"):
            yield row, _DECISIONS.decode(a), _DECISIONS.decode(b)

    def event(self, row: int) -> tuple[str | None, bytes | None]:
        query = "SELECT ifnull(a.text, b.text), ifnull(a.image, b.image) FROM a JOIN b USING (name) WHERE a.rowid = ?"
        text, image = self._db.execute(query, [row]).fetchone()
        return text, image

    def busiest_keys(self, count: int) -> dict[str | None, int]:
        query = "SELECT a.key, count(*) FROM a JOIN b USING (name) GROUP BY a.key ORDER BY 2 DESC, 1 LIMIT ?"
        return dict(self._db.execute(query, [count]))

    def latencies(self, side: str, shares: list[float]) -> list[float]:
        count = self._one(f"SELECT count(*) FROM {side}")
        ranks = [min(count - 1, int(share * count)) for share in shares]
        ordered = enumerate(self._db.execute(f"SELECT ms FROM {side} ORDER BY ms"))
        found = {rank: ms for rank, (ms,) in ordered if rank in ranks}
        return [found[rank] for rank in ranks if count]

    def _one(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]

    def _side(self, side: str, other: str) -> SideReport:
        lacking = f"FROM {other} WHERE name NOT IN (SELECT name FROM {side})"
        examples = [name for (name,) in self._db.execute(f"SELECT id {lacking} ORDER BY rowid LIMIT {_EXAMPLES}")]
        repeated = self._given[side] - self._one(f"SELECT count(*) FROM {side}")
        p50, p99 = self.latencies(side, [0.5, 0.99]) or (None, None)
        missing = self._one(f"SELECT count(*) {lacking}")
        origins = [described(origin, self.ran_tasks[side] + self.ran_tasks[other]) for origin in self._origins[side]]
        return SideReport(self._names[side], self._given[side], repeated, missing, examples, p50, p99, origins)

    def labels_of(self, row: int) -> dict[str, Any]:
        """Returns the labels that a pair's recorded event has itself."""
        query = "SELECT coalesce(a.labels, b.labels) FROM a JOIN b USING (name) WHERE a.rowid = ?"
        (labels,) = self._db.execute(query, [row]).fetchone()
        return {} if labels is None else dict(msgspec.json.decode(labels))

    def report(self, gate: Gate, accuracy: dict[str, AccuracyReport], has_label_files: bool) -> ComparisonReport:
        ours, theirs = self._side("a", "b"), self._side("b", "a")
        report = ComparisonReport(a=ours, b=theirs, matched=0, skipped=0, other_status=0, questions={})
        report.differences = differences(ours.origins, theirs.origins, self.ran_tasks["a"], self.ran_tasks["b"])
        dropped, added = set[str](), set[str]()
        for row, a, b in self.pairs():
            report.matched += 1
            if a.status != "skipped":
                _tally_triggers(report, a, b)
                if (a.triggers or {}) != (b.triggers or {}):
                    self.disagreements.add(Disagreement("trigger", row, a, b))
            if a.status == "skipped":
                report.skipped += 1
            elif a.answers is None or b.answers is None:
                self._tally_status(report, row, a, b)
            else:
                dropped |= a.answers.keys() - b.answers.keys()
                added |= b.answers.keys() - a.answers.keys()
                for question in (name for name in a.answers if name in b.answers):
                    self._tally(report.questions.setdefault(question, QuestionReport()), row, question, a, b)
        report.dropped_questions, report.added_questions = sorted(dropped), sorted(added)
        report.accuracy = accuracy
        report.failures = list(gate.failures(report, has_label_files))
        return report

    def _tally_status(self, report: ComparisonReport, row: int, a: Decision, b: Decision) -> None:
        codes = {None if decision.error is None else decision.error.code for decision in (a, b)}
        if a.status != b.status or len(codes) > 1:
            report.other_status += 1
            report.other_status_ids = [*report.other_status_ids, a.id][:_EXAMPLES]
            self.disagreements.add(Disagreement("status", row, a, b))

    def _tally(self, report: QuestionReport, row: int, question: str, a: Decision, b: Decision) -> None:
        assert a.answers is not None and b.answers is not None
        answers = a.answers[question], b.answers[question]
        (ours, theirs), (first, second) = map(probabilities_of, answers), (likeliest(one)[0] for one in answers)
        if isinstance(answers[0], ChoiceAnswer) and not all(map(own_probabilities, answers)):
            ours, theirs = map(_what_is_left, answers)
        drift = max(abs(ours.get(option, 0) - theirs.get(option, 0)) for option in ours | theirs)
        report.compared += 1
        report.flipped += first != second
        report.mean_drift += (drift - report.mean_drift) / report.compared
        report.max_drift = max(report.max_drift, drift)
        counts = report.confusion.setdefault(first, {})
        counts[second] = counts.get(second, 0) + 1
        self.drifts[question][float(f"{drift:.2g}")] += 1
        if first != second:
            self.disagreements.add(Disagreement("flipped", row, a, b, question, drift))
        elif drift:
            self.disagreements.add(Disagreement("drifted", row, a, b, question, drift))


def _what_is_left(answer: Answer) -> dict[str, float]:
    """Returns the figures that a choice has even if its decision leaves the probabilities out."""
    if not isinstance(answer, ChoiceAnswer):
        return {}
    return {answer.choice: answer.confidence, NONE: answer.none_probability or 0}


def _tally_triggers(report: ComparisonReport, a: Decision, b: Decision) -> None:
    in_a = (a.triggers or {}).items()
    in_b = (b.triggers or {}).items()
    for name, change in sorted(in_a | in_b):
        counts = report.triggers.setdefault(name, {}).setdefault(change, ChangeReport())
        counts.a += (name, change) in in_a
        counts.b += (name, change) in in_b
        if (name, change) not in in_a:
            counts.gained += 1
            counts.gained_ids = [*counts.gained_ids, a.id][:_EXAMPLES]
        elif (name, change) not in in_b:
            counts.lost += 1
            counts.lost_ids = [*counts.lost_ids, a.id][:_EXAMPLES]
