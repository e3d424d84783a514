"""Says how a new student did on the events that it wasn't taught."""

from collections.abc import Iterator

from riparian.learning.distil.distiller import Report
from riparian.learning.distil.threshold import CONFIDENCE
from riparian.reports.tables import ReportTable, number
from riparian.schemas.counts import counted

_LEAST_USEFUL_SHARE = 0.3


def table(report: Report, agreement: float) -> ReportTable:
    teacher_rate = report.teacher_rate
    rows = [
        ["the teacher", "0%", "1.000", number(teacher_rate, ",.0f")],
        ["the student alone", "100%", number(report.agreement_alone), f"{report.student_rate:,.0f}"],
    ]
    if agreement:
        both = None if teacher_rate is None else 1 / (1 / report.student_rate + (1 - report.answered) / teacher_rate)
        rows.append(["the student first", f"{report.answered:.0%}", number(report.agreement), number(both, ",.0f")])
    title = f"taught on {report.taught:,} different events, and tested on {report.tested:,} others"
    return ReportTable(title, ["", "the student answers", "agreement", "events a second in the models"], rows)


def remarks(report: Report, agreement: float) -> Iterator[str]:
    if agreement:
        promise = f"at least {agreement:g} of different events like these get the teacher's answer"
        yield f"with {CONFIDENCE:.0%} confidence, {promise}"
        if report.answered < _LEAST_USEFUL_SHARE:
            yield "the student hands most events on, so it saves little. Give more events, or a lower --agreement."
    else:
        yield "the student answers every event, however unlike these it is, and no agreement is promised"
    if (weakest := report.weakest) is not None and weakest.kept < report.agreement:
        yield (
            f'{weakest.question}: the least kept answer is "{weakest.option}", '
            f"in {weakest.kept:.0%} of its {weakest.events:,} tested events"
        )
    if report.refused:
        yield f"{counted(report.refused, 'event')} that could not be read did not count"
