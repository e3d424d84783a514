"""Measures how good a task's answers are on labelled events."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from riparian.learning import statistics
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.evaluate.drift import Drift, drift_of
from riparian.learning.evaluate.metrics import (
    EscalatedAnswers,
    QuestionMetrics,
    quality,
    ratio,
    student_answers,
    threshold_metrics,
)
from riparian.learning.inference import Judged, Judgement, judge, option_probabilities
from riparian.learning.labels.example_reader import LabelledInputs, read_examples, sample_size
from riparian.learning.labels.examples import Examples, RefusedEvent
from riparian.learning.labels.reservoir import sample_weights
from riparian.schemas.decision import Answer, none_probability_of, trigger_probability
from riparian.schemas.errors import RiparianError
from riparian.schemas.questions import label_names
from riparian.schemas.task import Choice
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

_REFUSALS = 100
_REORDERED_EVENTS = 100
_NOTABLE_FLIPS = 0.1


class EscalatedEvents(msgspec.Struct):
    """Holds the cost of each model of a task that escalates."""

    share: float  # the share of events with an escalated answer
    first_seconds: float
    later_seconds: float = msgspec.field(name="second_seconds")  # of all the later models together
    first_share: float = 1.0  # the share of events that no student answered


class Evaluation(msgspec.Struct, kw_only=True):
    """Holds all that `riparian eval` reports. Its JSON form is the output of `--json`."""

    schema: int = 1
    task: str
    task_version: int
    fingerprint: str
    models: list[str]  # each model's path and numeric precision
    has_student: bool = False
    input: str
    labelled: int
    unlabelled: int
    duplicates: int = 0  # the records that repeat another event, which aren't counted again
    refused: int
    refusals: list[RefusedEvent]  # the first few refused events
    model_labelled: bool = False  # the labels are another task's answers
    questions: dict[str, QuestionMetrics]
    unlabelled_questions: list[str]
    escalation: EscalatedEvents | None = None
    drift: dict[str, Drift] = {}  # of the labelled and the unlabelled events together
    warnings: list[str]


def evaluate_inputs(loaded_task: LoadedTask, labelled: LabelledInputs) -> Evaluation:
    """A fitted task needs no labels, since its answers can still be compared with those that its fit saw."""
    prompts = loaded_task.cascade.prompts
    examples = read_examples(prompts, labelled, sample_size(prompts), needs_labels=not loaded_task.fitted.summaries)
    fair = [example for example in examples.labelled if not example.is_picked]
    result = evaluate(loaded_task, examples._replace(labelled=fair) if fair else examples)
    if picked := len(examples.labelled) - len(fair):
        consequence = "and are left out" if fair else "so the figures are not those of the stream"
        result.warnings.append(f"{picked:,} labelled events were picked for what they are, {consequence}")
    return result


def evaluate(loaded_task: LoadedTask, examples: Examples) -> Evaluation:
    """Judges the labelled examples, and measures each question that has a label."""
    loaded_task.warm_up()  # the models are timed
    judged = judge(loaded_task.cascade, examples.labelled)
    labelled = [judgement.example for judgement in judged.judgements]
    if examples.labelled and not labelled:
        raise RiparianError("the second model could read none of the labelled events")
    flips = _order_flips(loaded_task, judged.judgements)
    qualities = {}
    for name, question in loaded_task.task.questions.items():
        judgements = [judgement for judgement in judged.judgements if name in judgement.example.labels]
        if not judgements:
            continue
        truth = np.array([judgement.example.labels[name] for judgement in judgements])
        probabilities = _probabilities([judgement.final[name] for judgement in judgements], truth)
        figures = quality(question, [judgement.example for judgement in judgements], probabilities, truth)
        is_students = np.array([judgement.final[name].student for judgement in judgements])
        if loaded_task.cascade.student is not None:
            figures.student = student_answers(is_students, probabilities.argmax(1) == truth)
        if loaded_task.cascade.escalations and not is_students.all():
            handed_on = [judgements[row] for row in np.flatnonzero(~is_students)]
            figures.escalation = _escalated_answers(name, handed_on, truth[~is_students])
        for trigger_name, trigger in (loaded_task.task.triggers or {}).items():
            if trigger.question == name:
                option = label_names(question).index(trigger.watched_option)
                scores = np.array([trigger_probability(one.final[name], trigger.watched_option) for one in judgements])
                figures.triggers[trigger_name] = threshold_metrics(trigger.threshold, scores, truth == option)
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
        has_student=loaded_task.cascade.student is not None,
        input=examples.name,
        labelled=len(labelled),
        unlabelled=examples.unlabelled,
        duplicates=examples.duplicates,
        refused=len(refusals),
        refusals=refusals[:_REFUSALS],
        model_labelled=examples.is_model_labelled,
        questions=qualities,
        unlabelled_questions=[name for name in loaded_task.task.questions if name not in qualities],
        escalation=_escalated_events(judged) if loaded_task.cascade.escalations and labelled else None,
        drift=drifts(loaded_task, examples, judged.judgements),
        warnings=warnings,
    )


def drifts(loaded_task: LoadedTask, examples: Examples, labelled: Sequence[Judgement]) -> dict[str, Drift]:
    """Compares the answers with the fit's, for each question that has a summary or a none check."""
    summaries, cascade = loaded_task.fitted.summaries, loaded_task.cascade
    questions = [name for name in loaded_task.task.questions if name in summaries or cascade.checks_none(name)]
    sampled = judge(cascade, examples.sample if questions else ()).judgements
    if not (labelled or sampled):
        return {}
    weights = [1] * len(labelled) + sample_weights(len(sampled), examples.unlabelled)
    return {name: drift_of(name, [*labelled, *sampled], weights, summaries.get(name)) for name in questions}


def _probabilities(answers: Sequence[Answer], truth: Indexes) -> Reals:
    """Returns a row for each answer. It has a column for (none) if some answer or some label has that."""
    own = np.array([option_probabilities(answer) for answer in answers])
    nones = [none_probability_of(answer) for answer in answers]
    if all(none is None for none in nones) and truth.max() < own.shape[1]:
        return own
    return statistics.with_none(own, np.array([none or 0.0 for none in nones]))


def _escalated_answers(question: str, judgements: list[Judgement], truth: Indexes) -> EscalatedAnswers:
    is_escalated = np.array([question in judgement.escalated for judgement in judgements])
    was_right = _probabilities([one.first[question] for one in judgements], truth).argmax(1) == truth
    is_right = _probabilities([one.final[question] for one in judgements], truth).argmax(1) == truth
    escalated = int(is_escalated.sum())
    return EscalatedAnswers(
        share=float(is_escalated.mean()),
        first_accuracy=float(was_right.mean()),
        sure_accuracy=ratio(was_right[~is_escalated].sum(), len(truth) - escalated),
        unsure_accuracy=ratio(was_right[is_escalated].sum(), escalated),
        escalated_accuracy=ratio(is_right[is_escalated].sum(), escalated),
    )


def _escalated_events(judged: Judged) -> EscalatedEvents:
    escalated = sum(bool(judgement.escalated) for judgement in judged.judgements)
    first_seconds, *later_seconds = judged.seconds
    handed_on = sum(not any(one.student for one in judgement.final.values()) for judgement in judged.judgements)
    events = len(judged.judgements)
    return EscalatedEvents(escalated / events, first_seconds, sum(later_seconds), handed_on / events)


def _order_flips(loaded_task: LoadedTask, judgements: list[Judgement]) -> dict[str, float]:
    """Returns, for each choice, the share of a sample's answers that change when its options are reversed.

    Fitted choices are left out, since a fit holds only for the prompt that it was made with. A choice that can't
    escalate once it is reversed is left out too, since another model would then answer it.
    """
    task = loaded_task.task
    labelled = {name for judgement in judgements for name in judgement.example.labels}
    fitted = loaded_task.fitted.questions
    reordered = {}
    for name, question in task.questions.items():
        if isinstance(question, Choice) and name in labelled and name not in fitted:
            reordered[name] = replace(question, criteria=dict(reversed(question.options.items())))
    if not reordered or loaded_task.cascade.student is not None:  # A student answers only its own questions.
        return {}
    sample = judgements[:: math.ceil(len(judgements) / _REORDERED_EVENTS)]
    before = {id(judgement.example): judgement.final for judgement in sample}
    reordered_task = loaded_task.asking(task.questions | reordered, task.none_check)
    again = judge(reordered_task.cascade, [judgement.example for judgement in sample]).judgements
    pairs = [(before[id(judgement.example)], judgement.final) for judgement in again]
    flips = {}
    for name in reordered:
        if len(loaded_task.cascade.stages_for(name)) != len(reordered_task.cascade.stages_for(name)):
            continue
        is_flipped = [
            np.argmax(option_probabilities(own[name])) != np.argmax(option_probabilities(after[name])[::-1])
            for own, after in pairs
        ]
        flips[name] = sum(map(bool, is_flipped)) / len(sample)
    return flips


def _warnings(figures: QuestionMetrics, truth: Indexes, beats_majority: bool) -> list[str]:
    warnings = []
    if len(set(truth)) == 1:
        warnings.append("all its labels are the same, so its accuracy says little")
    elif not beats_majority:
        how = "no better" if figures.accuracy <= figures.majority_baseline else "not clearly better"
        warnings.append(f"it is {how} than always giving the commonest answer")
    if figures.order_flips is not None and figures.order_flips >= _NOTABLE_FLIPS:
        warnings.append(f"{figures.order_flips:.0%} of its answers change when the options are listed in reverse")
    return warnings


def _escalation_warnings(loaded_task: LoadedTask, question: str, figures: QuestionMetrics) -> list[str]:
    escalated = figures.escalation
    if (
        escalated is None
        or figures.student is not None
        or not escalated.share
        or figures.accuracy > escalated.first_accuracy
    ):
        return []
    warning = f"escalating doesn't pay: the first model alone scores {escalated.first_accuracy:.3f}"
    if not any(question in one.blends or one.may_overrule for one in loaded_task.cascade.escalations):
        warning += ". Until `riparian fit` has weighed both models, the second only makes answers more or less sure"
    return [warning]
