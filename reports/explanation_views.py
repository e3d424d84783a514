"""Shows an explanation as a table."""

from riparian.learning.evaluate.explanation import Explanation, Omission
from riparian.reports.tables import ReportTable, number
from riparian.schemas.decision import likeliest


def omissions(explanation: Explanation) -> ReportTable:
    """Returns a table with a row for each part that was left out, the most influential first."""
    if explanation.answers is None:
        assert explanation.error is not None
        return ReportTable(f"{explanation.id}: {explanation.error.message}", [""], [])
    answers = []
    for question, answer in explanation.answers.items():
        option, probability = likeliest(answer)
        answers.append(f"{question}: {option} {probability:.2f}")
    rows = []
    for omission in sorted(explanation.without, key=_largest_change, reverse=True):
        changes = [number(omission.changes.get(question), "+.2f") for question in explanation.answers]
        rows.append([f"{omission.kind} {omission.name}", *changes, omission.shown])
    title = explanation.id
    if not rows:
        title += " (it has no fields and no earlier events to leave out)"
    return ReportTable(title, ["without", *answers, "which was"], rows)


def _largest_change(omission: Omission) -> float:
    return max(map(abs, omission.changes.values()), default=0)
