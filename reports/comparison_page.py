"""The page of a comparison, or of a replay."""

import math
from collections import Counter, defaultdict

from riparian.replay.compare.comparison import Comparison
from riparian.replay.compare.disagreements import Disagreement, DisagreementKind
from riparian.replay.compare.report import ComparisonReport
from riparian.reports.comparison_views import conclusions, tables
from riparian.reports.page import COLOURS, ChartLine, Highlight, Page, Picture
from riparian.reports.tables import ReportTable, Verdict
from riparian.schemas.decision import Decision, likeliest, probabilities_of
from riparian.stream_worker.events.excerpts import excerpt_of
from riparian.stream_worker.events.images import thumbnail

_KEYS = 6
_QUESTIONS = 6
_OPTIONS = 3
_POINTS = 200

_TITLES: dict[DisagreementKind, str] = {
    "status": "Failed or skipped on one side",
    "trigger": "Triggers gained or lost",
    "flipped": "Flipped answers",
    "drifted": "Answers that drifted and didn't flip",
}
_MEASURES = {
    "Flipped": "The likeliest option is another.",
    "Drift": "The largest change in any of an answer's probabilities.",
    "Missing, repeated": "Events that only the other side decided, and decisions past an event's first.",
    "p50, p99": "Half, or 99%, of the decisions took at most this long.",
}


def comparison_page(title: str, verdict: Verdict, comparison: Comparison, report: ComparisonReport) -> Page:
    page = Page(f"Riparian: {title}")
    page.verdict(verdict)
    for conclusion in conclusions(report):
        page.text(conclusion)
    for table in tables(report):
        page.table(table)
    if any(origin.model is None for origin in report.a.origins + report.b.origins):
        page.text("A file of decisions names neither its model nor its precision, and has no events. A recording does.")
    page.terms(_MEASURES)
    _add_disagreements(page, comparison)
    page.text("Drift and latency", "h2")
    _add_drift(page, comparison, report)
    _add_latency(page, comparison)
    if report.questions:
        page.text("Probabilities over time", "h2")
        page.text("The busiest keys, the first questions and their commonest options. A is solid and B is dashed.")
        _add_timelines(page, comparison, report)
    return page


def _add_disagreements(page: Page, comparison: Comparison) -> None:
    disagreements = comparison.disagreements
    if disagreements.counts:
        page.text("Events that differ", "h2")
    for kind, title in _TITLES.items():
        rows = [_row(comparison, disagreement) for disagreement in disagreements.kept(kind)]
        if not rows:
            continue
        count = f"{disagreements.counts[kind]:,}"
        if len(rows) < disagreements.counts[kind]:
            count = f"the {'largest' if kind in ('flipped', 'drifted') else 'first'} {len(rows)} of {count}"
        headings = ["", "id", "key", "question", "A", "B", "drift", "event"]
        if kind in ("status", "trigger"):
            headings = ["", "id", "key", "A", "B", "event"]
        page.table(ReportTable(f"{title}: {count}", headings, rows, lists_events=True))


def _row(comparison: Comparison, disagreement: Disagreement) -> list[str]:
    kind, row, a, b, question, drift = disagreement
    if kind == "status":
        mark = "failed" if "error" in (a.status, b.status) else "skipped"
        return [Highlight(mark), a.id, a.key or "", _status(a), _status(b), _event(comparison, row, a)]
    if kind == "trigger":
        is_gained = (b.triggers or {}).items() - (a.triggers or {}).items()
        mark = "gained" if is_gained else "lost"
        return [
            Highlight(mark),
            a.id,
            a.key or "",
            _triggers_and_answers(a, b),
            _triggers_and_answers(b, a),
            _event(comparison, row, a),
        ]
    mark = Highlight("flipped") if kind == "flipped" else ""
    answers = _answer(a, b, question), _answer(b, a, question)
    return [mark, a.id, a.key or "", question, *answers, f"{drift:.3g}", _event(comparison, row, a)]


def _status(decision: Decision) -> str:
    if decision.error is not None:
        return f"{decision.error.code}: {decision.error.message}"
    if decision.reason is not None:
        return f"{decision.status}: {decision.reason}"
    return decision.status


def _answer(decision: Decision, other: Decision, question: str) -> str:
    """Returns the likeliest option, with as many digits as it takes to tell it from the other side's answer."""
    answer = (decision.answers or {})[question]
    own, others = probabilities_of(answer), probabilities_of((other.answers or {}).get(question, answer))
    option, probability = likeliest(answer)
    if likeliest((other.answers or {}).get(question, answer))[0] != option or own == others:
        return f"{probability:.2f} {option}"
    if own.get(option) == others.get(option):  # Only less likely options have moved.
        option = max(sorted(own.keys() & others.keys()), key=lambda name: abs(own[name] - others[name]), default=option)
    probability, others_own = own.get(option, probability), others.get(option, probability)
    digits = next((count for count in range(2, 17) if f"{probability:.{count}f}" != f"{others_own:.{count}f}"), 2)
    return f"{probability:.{digits}f} {option}"


def _triggers_and_answers(decision: Decision, other: Decision) -> str:
    """Returns a decision's changes of triggers, and then its answers."""
    changes = [f"[{name} {change}]" for name, change in (decision.triggers or {}).items()]
    answers = [_answer(decision, other, question) for question in decision.answers or {}]
    return " ".join([*changes, ", ".join(answers) or _status(decision)])


def _event(comparison: Comparison, row: int, decision: Decision) -> str:
    """Returns an event's frame, or else its text and the fields that its decision carries."""
    text, image = comparison.event(row)
    if image is not None and (picture := thumbnail(image)):
        return Picture(picture)
    return "\n".join(part for part in (text, excerpt_of(decision.fields)) if part)


def _add_drift(page: Page, comparison: Comparison, report: ComparisonReport) -> None:
    if not any(question.max_drift for question in report.questions.values()):
        page.text("No probability moved." if report.questions else "No answer is on both sides.")
        return
    largest = max(max(counts) for counts in comparison.drifts.values())
    questions = sorted(report.questions, key=lambda name: report.questions[name].max_drift, reverse=True)
    lines = []
    for colour, question in zip(COLOURS, questions, strict=False):
        lines.append(ChartLine(question, [*_staircase(comparison.drifts[question]), (largest, 1)], colour))
    title = "Drift" if len(lines) == len(questions) else f"Drift, of the {len(lines)} questions with the most"
    page.chart(title, ("largest change in a probability", "share within it"), lines)


def _staircase(counts: Counter[float]) -> list[tuple[float, float]]:
    """Returns the corners of a cumulative distribution, which is level from one value to the next."""
    corners = [(0.0, 0.0)]
    total = counts.total()
    within = 0
    for value in sorted(counts):
        corners.append((value, within / total))
        within += counts[value]
        corners.append((value, within / total))
    return corners


def _add_latency(page: Page, comparison: Comparison) -> None:
    percentiles = range(100)
    lines = []
    for side, colour in zip("ab", COLOURS, strict=False):
        latencies = comparison.latencies(side, [percentile / 100 for percentile in percentiles])
        lines.append(ChartLine(side.upper(), list(zip(percentiles, latencies, strict=False)), colour))
    page.chart("Latency", ("percentile", "ms"), lines, top=None, counts=True)


def _add_timelines(page: Page, comparison: Comparison, report: ComparisonReport) -> None:
    events_by_key = comparison.busiest_keys(_KEYS)
    options = {}
    for question, figures in list(report.questions.items())[:_QUESTIONS]:
        counts = Counter({option: sum(row.values()) for option, row in figures.confusion.items()})
        options[question] = [option for option, _ in counts.most_common(_OPTIONS)]

    seen = Counter[str | None]()
    points = defaultdict(list)
    for _, a, b in comparison.pairs():
        if a.key not in events_by_key:
            continue
        seen[a.key] += 1
        number = seen[a.key]
        if (number - 1) % math.ceil(events_by_key[a.key] / _POINTS):
            continue
        for side, answers in (("a", a.answers or {}), ("b", b.answers or {})):
            for question in options.keys() & answers.keys():
                probabilities = probabilities_of(answers[question])
                for option in options[question]:
                    points[a.key, question, option, side].append((number, probabilities.get(option, 0)))

    for key in events_by_key:
        for question, shown_options in options.items():
            lines = []
            for option, colour in zip(shown_options, COLOURS, strict=False):
                lines.append(ChartLine(option, points[key, question, option, "a"], colour, has_dots=True))
                lines.append(ChartLine("", points[key, question, option, "b"], colour, is_dashed=True))
            page.chart(
                question if key is None else f"{key}: {question}",
                ("event of the key", "probability"),
                lines,
                counts=True,
            )
