"""Measures how good a task's answers are on labelled events."""

import math

import msgspec
import numpy as np
from msgspec.structs import replace
from sklearn import metrics

from riparian.engine.scoring.answers import action_for
from riparian.learning import statistics
from riparian.learning.evaluate.judging import Judged, Judgement, judge
from riparian.learning.labels.examples import Example, Examples, Refusal
from riparian.learning.statistics import Flags, Indexes, Reals, ReliabilityBin
from riparian.schemas.errors import RiparianError
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Choice, Question
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

_MISTAKES = 10
_REFUSALS = 100
_REORDERED_EVENTS = 100
_NOTABLE_FLIPS = 0.1
_CURVE_POINTS = 100


class Share(msgspec.Struct):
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

    share: float  # of the answers, those that were escalated
    first_accuracy: float  # of the first model alone, on all events
    sure_accuracy: float | None  # on the answers that it kept
    unsure_accuracy: float | None  # on those that it gave up
    escalated_accuracy: float | None  # of the task on the same


class EscalatedEvents(msgspec.Struct):
    """Holds the cost of each model of a task that escalates."""

    share: float  # of the events, those with an escalated answer
    first_seconds: float
    second_seconds: float


class Quality(msgspec.Struct, kw_only=True):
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
    options: dict[str, Share]
    actions: dict[str, Share]
    triggers: dict[str, Share] = {}
    confusion: dict[str, dict[str, int]]  # by label, then answer
    mistakes: list[Mistake]
    reliability: list[ReliabilityBin]
    coverage: list[tuple[float, float]]  # pairs of a coverage and the precision at it
    escalation: EscalatedAnswers | None = None
    warnings: list[str] = []


class Evaluation(msgspec.Struct, kw_only=True):
    """Holds all that `riparian eval` reports. Its JSON form is the output of `--json`."""

    schema: int = 1
    task: str
    task_version: int
    fingerprint: str
    models: list[str]  # Each has its precision.
    input: str
    labelled: int
    unlabelled: int
    duplicates: int = 0  # the records that repeat another event, and so count as none
    refused: int
    refusals: list[Refusal]  # the first of those
    model_labelled: bool = False  # the labels are another task's answers
    questions: dict[str, Quality]
    unlabelled_questions: list[str]
    escalation: EscalatedEvents | None = None
    warnings: list[str]


def evaluate(loaded_task: LoadedTask, examples: Examples) -> Evaluation:
    """Judges the labelled examples, and measures each question that has a label."""
    loaded_task.warm_up()  # the models are timed
    judged = judge(loaded_task, examples.labelled)
    labelled = [judgement.example for judgement in judged.judgements]
    if not labelled:
        raise RiparianError("the second model could read none of the labelled events")
    flips = _order_flips(loaded_task, judged.judgements)
    qualities = {}
    for name, question in loaded_task.task.questions.items():
        judgements = [judgement for judgement in judged.judgements if name in judgement.example.labels]
        if not judgements:
            continue
        truth = np.array([judgement.example.labels[name] for judgement in judgements])
        probabilities = np.array([judgement.final[name] for judgement in judgements])
        figures = quality(question, [judgement.example for judgement in judgements], probabilities, truth)
        if loaded_task.escalation is not None:
            figures.escalation = _escalated_answers(name, judgements, truth)
        for trigger_name, trigger in (loaded_task.task.triggers or {}).items():
            if trigger.question == name:
                option = list(question.options).index(trigger.watched_option)
                figures.triggers[trigger_name] = above(trigger.above, probabilities[:, option], truth == option)
        figures.order_flips = flips.get(name)
        figures.warnings = _warnings(figures, truth, statistics.beats_majority(probabilities, truth))
        figures.warnings += _escalation_warnings(loaded_task, name, figures)
        qualities[name] = figures

    fitted_on = set(loaded_task.fitted.seen.tolist())
    seen = sum(example.digest in fitted_on for example in labelled)
    warnings = []
    if seen:
        warnings.append(f"{seen:,} of these events were used for fitting, so the figures are too good")
    refusals = examples.refusals + judged.refusals
    return Evaluation(
        task=loaded_task.task.name,
        task_version=loaded_task.task.version,
        fingerprint=loaded_task.fingerprint,
        models=[f"{stage.prompt.task.model.path} in {stage.engine.precision}" for stage in loaded_task.stages],
        input=examples.name,
        labelled=len(labelled),
        unlabelled=examples.unlabelled,
        duplicates=examples.duplicates,
        refused=len(refusals),
        refusals=refusals[:_REFUSALS],
        model_labelled=examples.is_model_labelled,
        questions=qualities,
        unlabelled_questions=[name for name in loaded_task.task.questions if name not in qualities],
        escalation=None if loaded_task.escalation is None else _escalated_events(judged),
        warnings=warnings,
    )


def quality(question: Question, examples: list[Example], probabilities: Reals, truth: Indexes) -> Quality:
    """Measures one question. `probabilities` has a row for each example, and `truth` its right option's index."""
    names = list(question.options)
    answers = probabilities.argmax(1)
    is_right = answers == truth
    confusion = np.zeros((len(names), len(names)), np.intp)
    np.add.at(confusion, (truth, answers), 1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, answers, average="macro", zero_division=0)
    return Quality(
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
        options=option_shares(names, probabilities, truth),
        actions=action_shares(question, probabilities, truth),
        confusion=_named_counts(names, confusion),
        mistakes=_worst_mistakes(names, examples, probabilities, truth),
        reliability=statistics.reliability(probabilities, truth),
        coverage=_coverage_curve(probabilities, truth),
    )


def _macro_auroc(probabilities: Reals, truth: Indexes) -> float | None:
    options = np.unique(truth)
    if len(options) < 2:
        return None
    return float(np.mean([metrics.roc_auc_score(truth == option, probabilities[:, option]) for option in options]))


def _brier_score(probabilities: Reals, truth: Indexes) -> float:
    options = probabilities.shape[1]
    brier = float(np.square(probabilities - np.eye(options)[truth]).sum(1).mean())
    return brier / 2 if options == 2 else brier  # the usual binary score counts only one of the two options


def option_shares(names: list[str], probabilities: Reals, truth: Indexes) -> dict[str, Share]:
    """Returns each option's figures, by its name."""
    answers = probabilities.argmax(1)
    shares = {}
    for option, name in enumerate(names):
        is_labelled = truth == option
        labelled = int(is_labelled.sum())
        right = int((answers[is_labelled] == option).sum())
        shares[name] = Share(
            labelled,
            precision=_ratio(right, int((answers == option).sum())),
            recall=_ratio(right, labelled),
            average_precision=statistics.average_precision(probabilities[:, option], is_labelled),
        )
    return shares


def above(threshold: float, scores: Reals, is_option: Flags) -> Share:
    """Returns the figures of the events whose probability of an option is above a threshold."""
    flagged = int((scores > threshold).sum())
    right = int(is_option[scores > threshold].sum())
    return Share(flagged, precision=_ratio(right, flagged), recall=_ratio(right, int(is_option.sum())), above=threshold)


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None


def action_shares(question: Question, probabilities: Reals, truth: Indexes) -> dict[str, Share]:
    if question.actions is None:
        return {}
    actions = np.array([action_for(question.actions, top) for top in probabilities.max(1)])
    is_right = probabilities.argmax(1) == truth
    shares = {}
    for action in np.unique(actions):
        taken = actions == action
        shares[str(action)] = Share(int(taken.sum()), precision=float(is_right[taken].mean()))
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


def _escalated_answers(question: str, judgements: list[Judgement], truth: Indexes) -> EscalatedAnswers:
    is_escalated = np.array([question in judgement.escalated for judgement in judgements])
    was_right = np.argmax([judgement.first[question] for judgement in judgements], axis=1) == truth
    is_right = np.argmax([judgement.final[question] for judgement in judgements], axis=1) == truth
    escalated = int(is_escalated.sum())
    return EscalatedAnswers(
        share=float(is_escalated.mean()),
        first_accuracy=float(was_right.mean()),
        sure_accuracy=_ratio(was_right[~is_escalated].sum(), len(truth) - escalated),
        unsure_accuracy=_ratio(was_right[is_escalated].sum(), escalated),
        escalated_accuracy=_ratio(is_right[is_escalated].sum(), escalated),
    )


def _escalated_events(judged: Judged) -> EscalatedEvents:
    escalated = sum(bool(judgement.escalated) for judgement in judged.judgements)
    return EscalatedEvents(escalated / len(judged.judgements), judged.first_seconds, judged.second_seconds)


def _order_flips(loaded_task: LoadedTask, judgements: list[Judgement]) -> dict[str, float]:
    """Returns, for each choice, the share of a sample's answers that change when its options are reversed.

    Fitted choices are left out, since a fit holds for its own wording only. So is a choice that can't escalate once it
    is reversed, since its answers would change with the model.
    """
    task = loaded_task.task
    labelled = {name for judgement in judgements for name in judgement.example.labels}
    fitted = loaded_task.fitted.questions
    reordered = {}
    for name, question in task.questions.items():
        if isinstance(question, Choice) and name in labelled and name not in fitted:
            reordered[name] = replace(question, criteria=dict(reversed(question.options.items())))
    if not reordered:
        return {}
    sample = judgements[:: math.ceil(len(judgements) / _REORDERED_EVENTS)]
    before = {id(judgement.example): judgement.final for judgement in sample}
    reordered_task = loaded_task.asking(task.questions | reordered, task.none_check)
    again = judge(reordered_task, [judgement.example for judgement in sample]).judgements
    pairs = [(before[id(judgement.example)], judgement.final) for judgement in again]
    thresholds = task.escalation_thresholds()
    reordered_thresholds = reordered_task.task.escalation_thresholds()
    flips = {}
    for name in reordered:
        if thresholds.get(name, 0) != reordered_thresholds.get(name, 0):
            continue
        is_flipped = [np.argmax(own[name]) != np.argmax(after[name][::-1]) for own, after in pairs]
        flips[name] = sum(map(bool, is_flipped)) / len(sample)
    return flips


def _warnings(figures: Quality, truth: Indexes, beats_majority: bool) -> list[str]:
    warnings = []
    if len(set(truth)) == 1:
        warnings.append("all its labels are the same, so its accuracy says little")
    elif not beats_majority:
        how = "no better" if figures.accuracy <= figures.majority_baseline else "not clearly better"
        warnings.append(f"it is {how} than always giving the commonest answer")
    if figures.order_flips is not None and figures.order_flips >= _NOTABLE_FLIPS:
        warnings.append(f"{figures.order_flips:.0%} of its answers change when the options are listed in reverse")
    return warnings


def _escalation_warnings(loaded_task: LoadedTask, question: str, figures: Quality) -> list[str]:
    escalated, escalate = figures.escalation, loaded_task.task.escalate
    if escalated is None or escalate is None or not escalated.share or figures.accuracy > escalated.first_accuracy:
        return []
    warning = f"escalating doesn't pay: the first model alone scores {escalated.first_accuracy:.3f}"
    if question not in loaded_task.fitted.blends and not escalate.overrule:
        warning += ". Until `riparian fit` has weighed both models, the second only makes answers more or less sure"
    return [warning]
