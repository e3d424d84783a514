"""The page of an evaluation."""

from riparian.learning.evaluate.evaluation import Evaluation
from riparian.learning.evaluate.metrics import QuestionMetrics
from riparian.reports import evaluation_views as views
from riparian.reports.page import COLOURS, ChartLine, Page
from riparian.reports.tables import ReportTable, Verdict

_GREY = "#5c636a"
_MEASURES = {
    "Accuracy": "The share of answers whose likeliest option is the label, with its 95% interval.",
    "Majority": "The accuracy of always giving the commonest label.",
    "Macro F1": "The harmonic mean of precision and recall, averaged over the options. 1 is best.",
    "AUROC": "How often an event of an option is ranked above one of another. 0.5 is chance, and 1 is best.",
    "Brier": "The mean squared error of the probabilities. 0 is best.",
    "Calibration error": "The mean gap between the probability given and the share that was right. 0 is best.",
    "Precision": "Of the events that got an option, or were above a threshold, the share that had that label.",
    "Recall": "Of the events with a label, the share whose likeliest option it was, or that a trigger found.",
    "Average precision": "The mean precision at which an option's events are found, surest first.",
    "By chance": "The average precision of guessing, which is the option's share of the labels.",
    "Turned away": "The likeliest answer was (none). For an event that has an option, that counts as a mistake.",
    "Sureness": "The mean probability of the likeliest option.",
    "Reliability": "For each probability given, the share that was right. On the dashed line, they are equal.",
    "Coverage": "The share that is right if only the surest answers are taken. For an action, its share of the events.",
}
_ESCALATION_MEASURES = {
    "Escalated": "The share of answers for which the second model was asked.",
    "Where sure, where unsure": "The first model's accuracy on the answers that it kept, and on those that escalated.",
    "There, escalated": "The task's accuracy on those that escalated. Escalating pays if it is above the one before.",
}


def evaluation_page(evaluation: Evaluation) -> Page:
    page = Page("Riparian: an evaluation")
    if evaluation.refused:
        faults = ["They are listed below, and are in none of the figures."]
        page.verdict(Verdict(f"{evaluation.refused:,} of the events could not be judged", faults))
    for warning in views.warnings(evaluation):
        page.text(warning, kind="bad")
    page.terms(_subject(evaluation))
    if evaluation.questions:
        page.table(views.overview(evaluation))
    for table in (*views.escalation(evaluation), *views.drift(evaluation)):
        page.table(table)
    if evaluation.refusals:
        page.table(_refusals(evaluation))
    for name, quality in evaluation.questions.items():
        _add_question(page, name, quality)
    page.text("What the measures mean", "h2")
    page.terms(_MEASURES if evaluation.escalation is None else _MEASURES | _ESCALATION_MEASURES)
    return page


def _subject(evaluation: Evaluation) -> dict[str, str]:
    kind = "model-labelled" if evaluation.model_labelled else "labelled"
    counts = f"{evaluation.labelled:,} {kind}, {evaluation.unlabelled:,} unlabelled and {evaluation.refused:,} refused"
    models = ", escalating to ".join(evaluation.models)
    if evaluation.has_student:
        models = f"A student, handing on to {models}" if models else "A student alone"
    subject = {
        "Task": f"{evaluation.task}, version {evaluation.task_version}, with the fingerprint {evaluation.fingerprint}",
        "Model": models,
        "Input": evaluation.input,
        "Events": counts,
    }
    if evaluation.unlabelled_questions:
        subject["Not measured, for want of labels"] = ", ".join(evaluation.unlabelled_questions)
    return subject


def _refusals(evaluation: Evaluation) -> ReportTable:
    title = "Refused events"
    if len(evaluation.refusals) < evaluation.refused:
        title += f": the first {len(evaluation.refusals)}"
    rows = [[refusal.location, refusal.cause] for refusal in evaluation.refusals]
    return ReportTable(title, ["place", "cause"], rows, lists_events=True)


def _add_question(page: Page, name: str, quality: QuestionMetrics) -> None:
    page.text(name, "h2")
    measured = ChartLine(
        "measured", [(given, right) for given, right, _ in quality.reliability], COLOURS[0], has_dots=True
    )
    calibrated = ChartLine("calibrated", [(0, 0), (1, 1)], _GREY, is_dashed=True)
    page.chart("Reliability", ("probability given", "share right"), [measured, calibrated])
    coverage = ChartLine("", quality.coverage, COLOURS[0], has_dots=True)
    page.chart("Coverage", ("share of events, surest first", "share right"), [coverage])
    for table in views.details(name, quality):
        page.table(table)
