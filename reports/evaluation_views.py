"""An evaluation as tables, which a terminal and a page both show."""

import json
from collections.abc import Iterator

from msgspec.structs import astuple

from riparian.learning.evaluate.evaluation import Evaluation
from riparian.learning.evaluate.metrics import GroupMetrics, Mistake, QuestionMetrics, ratio
from riparian.reports import drift_views
from riparian.reports.tables import ReportTable, confusion_table, number
from riparian.schemas.counts import counted
from riparian.schemas.questions import NONE

_MOST_OPTIONS = 12


def warnings(evaluation: Evaluation) -> list[str]:
    of_questions = [f"{name}: {text}" for name, one in evaluation.questions.items() for text in one.warnings]
    of_drift = [drift_views.warning(name, drift) for name, drift in evaluation.drift.items() if drift.findings]
    return evaluation.warnings + of_questions + of_drift


def drift(evaluation: Evaluation) -> Iterator[ReportTable]:
    """Yields the comparison with the fit, where it has found something or is all that can be said of a question."""
    for name, one in evaluation.drift.items():
        if one.findings or name not in evaluation.questions:
            yield from drift_views.tables(name, one)


def overview(evaluation: Evaluation) -> ReportTable:
    rows = [
        [
            name,
            f"{one.events:,}",
            "{:.3f} ({:.2f} to {:.2f})".format(one.accuracy, *one.accuracy_interval),
            *map(number, (one.majority_baseline, one.macro_f1, one.auroc, one.brier, one.calibration_error)),
        ]
        for name, one in evaluation.questions.items()
    ]
    headings = ["question", "events", "accuracy (95%)", "majority", "macro F1", "AUROC", "Brier", "calibration error"]
    kind = "model-labelled" if evaluation.model_labelled else "labelled"
    title = f"{evaluation.task}: {evaluation.labelled:,} {kind} events"
    if evaluation.duplicates:
        title += f", not counting {counted(evaluation.duplicates, 'duplicate')}"
    return ReportTable(title, headings, rows)


def escalation(evaluation: Evaluation) -> Iterator[ReportTable]:
    """Yields, for a task with a student or an escalation, what each stage adds, and what each model costs."""
    rows = []
    for name, one in evaluation.questions.items():
        if one.student is not None:
            share, accuracy, handed_on_accuracy = astuple(one.student)
            rows.append([name, "the student", f"{share:.0%}", number(accuracy)])
            rows.append([name, "handed on", f"{1 - share:.0%}", number(handed_on_accuracy)])
    if rows:
        yield ReportTable("each stage's answers", ["question", "stage", "share", "accuracy"], rows)
    events = evaluation.escalation
    if events is None:
        return
    rows = []
    for name, one in evaluation.questions.items():
        if (parts := one.escalation) is None:
            continue
        figures = (parts.first_accuracy, parts.sure_accuracy, parts.unsure_accuracy, parts.escalated_accuracy)
        rows.append([name, f"{parts.share:.0%}", *map(number, figures)])
    headings = ["question", "escalated", "first model alone", "where sure", "where unsure", "there, escalated"]
    yield ReportTable("each model's accuracy", headings, rows)
    rows = [
        ["first", f"{events.first_share:.0%}", f"{events.first_seconds:.2f}"],
        ["second", f"{events.share:.0%}", f"{events.later_seconds:.2f}"],
    ]
    yield ReportTable("each model's time", ["model", "events", "seconds"], rows)


def options_table(name: str, shares: dict[str, GroupMetrics]) -> ReportTable:
    """Returns each option's figures, beside its share of the labels, which is what guessing would score."""
    options = list(shares.items())
    title = f"{name}: options"
    if len(options) > _MOST_OPTIONS:
        options = sorted(options, key=lambda item: (not item[1].events, item[1].recall or 0))[:_MOST_OPTIONS]
        title = f"{name}: the weakest options"
    total = sum(share.events for share in shares.values())
    rows = []
    for option, share in options:
        figures = (share.precision, share.recall, share.average_precision, share.events / total)
        rows.append([option, f"{share.events:,}", *map(number, figures)])
    return ReportTable(title, ["option", "labels", "precision", "recall", "average precision", "by chance"], rows)


def details(name: str, one: QuestionMetrics) -> Iterator[ReportTable]:
    yield options_table(name, one.options)
    if (none := one.none) is not None:
        rows = [
            [events, f"{count:,}", f"{away:,}", number(ratio(away, count)), number(accuracy)]
            for events, count, away, accuracy in (
                ("with an option", none.real, none.turned_away, none.choice_accuracy),
                (f"labelled {NONE}", none.off_topic, none.caught, None),
            )
        ]
        headings = ["events", "labels", "turned away", "share", "accuracy of choice alone"]
        yield ReportTable(f"{name}: the none check{'' if none.is_on else ', which is off'}", headings, rows)
    if one.triggers:
        rows = [
            [trigger, number(share.above, "g"), f"{share.events:,}", number(share.precision), number(share.recall)]
            for trigger, share in one.triggers.items()
        ]
        yield ReportTable(f"{name}: triggers", ["trigger", "threshold", "events above it", "precision", "recall"], rows)
    if one.actions:
        rows = [[action, f"{s.events / one.events:.0%}", number(s.precision)] for action, s in one.actions.items()]
        yield ReportTable(f"{name}: actions", ["action", "coverage", "precision"], rows)
    if one.mistakes:
        yield confusion_table(f"{name}: confusion", ("label", "answer"), one.confusion)
        rows = [[m.id, m.label, f"{m.probability:.2f} {m.answer}", _shown(m)] for m in one.mistakes]
        yield ReportTable(f"{name}: the worst mistakes", ["id", "label", "answer", "event"], rows, lists_events=True)


def _shown(mistake: Mistake) -> str:
    if not mistake.facts:
        return mistake.event
    facts = [f"{name} {_fact(value)}" for name, value in mistake.facts.items()]
    return f"{mistake.event}\n{', '.join(facts)}"


def _fact(value: float | bool | None) -> str:
    return f"{value:g}" if isinstance(value, float) else json.dumps(value)
