"""Computes one question's metrics from its probabilities and its labels. It runs no model."""

import msgspec
import numpy as np
from sklearn import metrics

from riparian.engine.scoring.answers import action_for
from riparian.learning import statistics
from riparian.learning.arrays import Flags, Indexes, Reals
from riparian.learning.labels.examples import Example
from riparian.learning.statistics import ReliabilityBin
from riparian.schemas.facts import FactValues
from riparian.schemas.questions import label_names
from riparian.schemas.task import Question

_MISTAKES = 10
_CURVE_POINTS = 100


class GroupMetrics(msgspec.Struct):
    """Holds the figures of one option, of one action, or of the events above a trigger's threshold."""

    events: int
    precision: float | None
    recall: float | None = None
    average_precision: float | None = None
    above: float | None = None  # a trigger's threshold


class Mistake(msgspec.Struct):
    id: str
    label: str
    answer: str
    probability: float
    event: str
    facts: FactValues | None = None


class EscalatedAnswers(msgspec.Struct):
    """Holds what each model adds to one question of a task that escalates."""

    share: float  # the share of answers that escalated
    first_accuracy: float  # of the first model alone, on all events
    sure_accuracy: float | None  # of the first model, on the answers that didn't escalate
    unsure_accuracy: float | None  # of the first model, on the answers that escalated
    escalated_accuracy: float | None  # of both models together, on the answers that escalated


class NoneMetrics(msgspec.Struct):
    """Holds what the none check did to the events that fit an option, and to those that are labelled (none)."""

    is_on: bool
    real: int
    turned_away: int
    off_topic: int
    caught: int
    choice_accuracy: float | None  # of `choice` alone, on the real events


class StudentAnswers(msgspec.Struct):
    share: float  # of the events, which the student answered
    accuracy: float | None  # of those
    handed_on_accuracy: float | None  # of the others, which the task's models answered


class QuestionMetrics(msgspec.Struct, kw_only=True):
    """Holds the figures of one question."""

    events: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    majority_baseline: float
    macro_f1: float
    macro_precision: float
    macro_recall: float
    auroc: float | None
    brier: float
    calibration_error: float
    order_flips: float | None = None  # the share of answers that change when the options are reversed
    options: dict[str, GroupMetrics]
    actions: dict[str, GroupMetrics]
    triggers: dict[str, GroupMetrics] = {}
    confusion: dict[str, dict[str, int]]  # by label, then answer
    mistakes: list[Mistake]
    reliability: list[ReliabilityBin]
    coverage: list[tuple[float, float]]  # pairs of a coverage and the precision at it
    none: NoneMetrics | None = None
    student: StudentAnswers | None = None
    escalation: EscalatedAnswers | None = None  # among the events that no student answered
    warnings: list[str] = []


def quality(question: Question, examples: list[Example], probabilities: Reals, truth: Indexes) -> QuestionMetrics:
    """Measures one question. `probabilities` has a row for each example, and `truth` its right option's index.

    A column after the options' is that of (none), which then counts as one more option.
    """
    names = label_names(question)[: probabilities.shape[1]]
    answers = probabilities.argmax(1)
    is_right = answers == truth
    confusion = np.zeros((len(names), len(names)), np.intp)
    np.add.at(confusion, (truth, answers), 1)
    averaged = np.union1d(truth, answers[answers < len(question.options)])  # (none) only if some label is
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, answers, labels=averaged, average="macro", zero_division=0
    )
    return QuestionMetrics(
        events=len(truth),
        accuracy=float(is_right.mean()),
        accuracy_interval=statistics.interval(int(is_right.sum()), len(truth)),
        majority_baseline=float(confusion.sum(1).max() / len(truth)),
        macro_f1=float(f1),
        macro_precision=float(precision),
        macro_recall=float(recall),
        auroc=_macro_auroc(probabilities, truth),
        brier=_brier_score(probabilities, truth),
        calibration_error=statistics.calibration_error(probabilities, truth),
        options=option_metrics(names, probabilities, truth),
        actions=action_metrics(question, probabilities, truth),
        confusion=_named_counts(names, confusion),
        mistakes=_worst_mistakes(names, examples, probabilities, truth),
        reliability=statistics.reliability(probabilities, truth),
        coverage=_coverage_curve(probabilities, truth),
        none=none_metrics(probabilities, truth) if len(names) > len(question.options) else None,
    )


def none_metrics(probabilities: Reals, truth: Indexes) -> NoneMetrics:
    """The last column of `probabilities` is that of (none)."""
    none = probabilities.shape[1] - 1
    is_real, is_turned_away = truth != none, probabilities.argmax(1) == none
    return NoneMetrics(
        is_on=bool(probabilities[:, none].any()),
        real=int(is_real.sum()),
        turned_away=int(is_turned_away[is_real].sum()),
        off_topic=int((~is_real).sum()),
        caught=int(is_turned_away[~is_real].sum()),
        choice_accuracy=ratio((probabilities[:, :none].argmax(1) == truth).sum(), int(is_real.sum())),
    )


def student_answers(is_students: Flags, is_right: Flags) -> StudentAnswers:
    own, others = is_right[is_students], is_right[~is_students]
    return StudentAnswers(len(own) / len(is_right), ratio(own.sum(), len(own)), ratio(others.sum(), len(others)))


def _macro_auroc(probabilities: Reals, truth: Indexes) -> float | None:
    options = np.unique(truth)
    if len(options) < 2:
        return None
    return float(np.mean([metrics.roc_auc_score(truth == option, probabilities[:, option]) for option in options]))


def _brier_score(probabilities: Reals, truth: Indexes) -> float:
    options = probabilities.shape[1]
    brier = float(np.square(probabilities - np.eye(options)[truth]).sum(1).mean())
    return brier / 2 if options == 2 else brier  # the usual binary score counts only one of the two options


def option_metrics(names: list[str], probabilities: Reals, truth: Indexes) -> dict[str, GroupMetrics]:
    """Returns each option's figures, by its name."""
    answers = probabilities.argmax(1)
    shares = {}
    for option, name in enumerate(names):
        is_labelled = truth == option
        labelled = int(is_labelled.sum())
        right = int((answers[is_labelled] == option).sum())
        shares[name] = GroupMetrics(
            labelled,
            precision=ratio(right, int((answers == option).sum())),
            recall=ratio(right, labelled),
            average_precision=statistics.average_precision(probabilities[:, option], is_labelled),
        )
    return shares


def threshold_metrics(threshold: float, scores: Reals, is_option: Flags) -> GroupMetrics:
    """Returns the figures of the events whose probability of an option is above a threshold."""
    flagged = int((scores > threshold).sum())
    right = int(is_option[scores > threshold].sum())
    return GroupMetrics(
        flagged, precision=ratio(right, flagged), recall=ratio(right, int(is_option.sum())), above=threshold
    )


def ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def action_metrics(question: Question, probabilities: Reals, truth: Indexes) -> dict[str, GroupMetrics]:
    if question.actions is None:
        return {}
    options, none = np.split(probabilities, [len(question.options)], axis=1)
    actions = np.array([action_for(question.actions, *pair) for pair in zip(options.max(1), none.sum(1), strict=True)])
    is_right = probabilities.argmax(1) == truth
    shares = {}
    for action in np.unique(actions):
        taken = actions == action
        shares[str(action)] = GroupMetrics(int(taken.sum()), precision=float(is_right[taken].mean()))
    return shares


def _named_counts(names: list[str], confusion: Indexes) -> dict[str, dict[str, int]]:
    """Returns the cells of a confusion matrix that aren't zero, by label and then by answer."""
    counts: dict[str, dict[str, int]] = {}
    for label, answer in np.argwhere(confusion):
        counts.setdefault(names[label], {})[names[answer]] = int(confusion[label, answer])
    return counts


def _worst_mistakes(names: list[str], examples: list[Example], probabilities: Reals, truth: Indexes) -> list[Mistake]:
    """Returns the wrong answers that gave the label the least probability."""
    answers = probabilities.argmax(1)
    wrong = sorted(np.flatnonzero(answers != truth), key=lambda row: probabilities[row, truth[row]])
    return [
        Mistake(
            id=examples[row].id,
            label=names[truth[row]],
            answer=names[answers[row]],
            probability=float(probabilities[row].max()),
            event=examples[row].text,
            facts=examples[row].facts,
        )
        for row in wrong[:_MISTAKES]
    ]


def _coverage_curve(probabilities: Reals, truth: Indexes) -> list[tuple[float, float]]:
    _, covered, right = statistics.cuts(probabilities.max(1), probabilities.argmax(1) == truth)
    sampled = np.unique(np.linspace(0, len(covered) - 1, _CURVE_POINTS).astype(int))
    return [(float(covered[cut] / len(truth)), float(right[cut] / covered[cut])) for cut in sampled]
