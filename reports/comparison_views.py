"""A comparison as tables, which a terminal and a page both show."""

from collections.abc import Iterator

from riparian.replay.compare.report import ComparisonReport
from riparian.reports.tables import ReportTable, Verdict, confusion_table, number

_SHOWN_FINGERPRINT = 8


def verdict(report: ComparisonReport) -> Verdict:
    summary = "the comparison is outside its limits" if report.failures else "the comparison is within its limits"
    if report.skipped:
        summary += f". Events that A skipped are left out: {report.skipped:,}"
    return Verdict(summary, report.failures)


def tables(report: ComparisonReport) -> list[ReportTable]:
    sides = [
        [
            f"{letter}: {side.name}",
            f"{side.decisions:,}",
            _with_examples(side.missing, side.missing_ids),
            f"{side.repeated:,}",
            *(number(ms, ",.1f") for ms in (side.p50_ms, side.p99_ms)),
        ]
        for letter, side in (("A", report.a), ("B", report.b))
    ]
    questions = [
        [
            name,
            f"{one.compared:,}",
            f"{one.flipped:,} ({one.flipped / one.compared:.1%})",
            *(number(drift, ".3g") for drift in (one.mean_drift, one.max_drift)),
        ]
        for name, one in report.questions.items()
    ]
    questions += [[name, "on one side only", "", "", ""] for name in report.dropped_questions + report.added_questions]
    title = f"{report.matched:,} on both sides; {report.skipped:,} skipped in A, "
    title += f"{report.other_status:,} of another status{_examples(report.other_status, report.other_status_ids)}"
    return [
        _origins_table(report),
        *(
            [ReportTable("From A to B", ["what changed"], [[line] for line in report.differences])]
            if report.differences
            else []
        ),
        ReportTable(title, ["", "decisions", "missing", "repeated", "p50 ms", "p99 ms"], sides),
        ReportTable("Answers", ["question", "compared", "flipped", "mean drift", "largest drift"], questions),
        *([_trigger_table(report)] if report.triggers else []),
        *(confusion_table(name, ("A", "B"), one.confusion) for name, one in report.questions.items() if one.flipped),
        *([_accuracy_table(report)] if report.accuracy else []),
    ]


def conclusions(report: ComparisonReport) -> Iterator[str]:
    """Yields, for each question that has labels, which side is better."""
    for name, one in report.accuracy.items():
        finding = f"{one.better} is better" if one.better else "the labels can't tell which is better"
        left_out = f"; left out, as not drawn at random: {one.picked:,}" if one.picked else ""
        yield f"{name}: {finding}. B fixed {one.fixed:,} and broke {one.broken:,} (p = {one.p_value:.2g}){left_out}"


def _accuracy_table(report: ComparisonReport) -> ReportTable:
    rows = [
        [
            name,
            f"{one.labelled:,}",
            *(number(right / one.labelled) for right in (one.right_in_a, one.right_in_b)),
            "{:+.3f} ({:+.3f} to {:+.3f})".format(one.gain, *one.gain_interval),
            _with_examples(one.fixed, one.fixed_ids),
            _with_examples(one.broken, one.broken_ids),
        ]
        for name, one in report.accuracy.items()
    ]
    return ReportTable("Accuracy", ["question", "labels", "A", "B", "B less A (95%)", "fixed", "broken"], rows)


def _origins_table(report: ComparisonReport) -> ReportTable:
    sides = [(letter, origin) for letter, side in (("A", report.a), ("B", report.b)) for origin in side.origins]
    rows = [[letter, one.task, str(one.version), one.fingerprint[:_SHOWN_FINGERPRINT]] for letter, one in sides]
    headings = ["", "task", "version", "fingerprint"]
    if any(origin.model for _, origin in sides):  # A file of decisions names no model.
        headings += ["model", "precision"]
        rows = [[*row, one.model or "-", one.precision or "-"] for row, (_, one) in zip(rows, sides, strict=True)]
    if not report.a.origins or not report.b.origins:
        title = "A side has no decisions"
    else:
        title = "The sides differ" if report.differences else "Both sides have the same fingerprint"
    return ReportTable(title, headings, rows)


def _examples(count: int, ids: list[str]) -> str:
    if count == 0:
        return ""
    more = ", ..." if count > len(ids) else ""
    return f" ({', '.join(ids)}{more})"


def _with_examples(count: int, ids: list[str]) -> str:
    return f"{count:,}{_examples(count, ids)}"


def _trigger_table(report: ComparisonReport) -> ReportTable:
    rows = []
    for name, changes in report.triggers.items():
        for change, counts in changes.items():
            gained = _with_examples(counts.gained, counts.gained_ids)
            lost = _with_examples(counts.lost, counts.lost_ids)
            rows.append([f"{name} {change}", f"{counts.a:,}", f"{counts.b:,}", gained, lost])
    return ReportTable("Triggers", ["trigger", "in A", "in B", "gained", "lost"], rows)
