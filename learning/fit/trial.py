"""Runs a new fit on the events that its read-outs didn't learn from, for its thresholds and for telling drift."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.loading import load_cascade
from riparian.engine.fitted.fitted_file import Fitted
from riparian.engine.fitted.summaries import AnswerTally, Summary
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.none_checks import is_none_watched
from riparian.engine.scoring.prompt import ModelFiles
from riparian.learning.fit.question_fit import HeldOutNone, QuestionFit
from riparian.learning.inference import judge, option_probabilities
from riparian.learning.labels.example_reader import sample_size
from riparian.learning.labels.examples import Example, Examples
from riparian.learning.labels.reservoir import sample_weights
from riparian.schemas.decision import Answer, none_probability_of
from riparian.schemas.task import Task


def try_out(
    task: Task,
    models: Sequence[ModelFiles],
    fitted: Fitted,
    fits: Mapping[str, QuestionFit],
    examples: Examples,
    engines: EnginePool,
) -> dict[str, Summary]:
    """Gives each question's fit its answers to the off-topic examples, and returns the summaries of its answers.

    Raises RiparianError if the fitted task could not be loaded.
    """
    cascade = None
    if any(_needs_a_run(task, models, question, fit, examples) for question, fit in fits.items()):
        below = task.escalation_thresholds() | {name: fit.below for name, fit in fits.items() if fit.below}
        escalations = [replace(escalate, below=below) for escalate in task.escalations()]
        cascade = load_cascade(task.with_escalations(escalations), models, fitted, engines)
        for question, fit in fits.items():
            _complete(question, fit, examples, cascade)
    most = sample_size([model.prompt for model in models])
    tallies = {question: _tally(question, fit, examples, cascade, most) for question, fit in fits.items()}
    return {question: tally.summary() for question, tally in tallies.items() if tally.events}


def _needs_a_run(task: Task, models: Sequence[ModelFiles], question: str, fit: QuestionFit, examples: Examples) -> bool:
    """A run loads the models again, so it is left out where the held-out answers say all."""
    may_have_models_check = fit.none is None and any(
        question in prompt.none_checked and not prompt.none_lowers_confidence for _, prompt in models
    )
    has_other_events = bool(examples.sample) or len(fit.labels.rows) < len(examples.labelled)
    return has_other_events or may_have_models_check or is_none_watched(task, question)


def _complete(question: str, fit: QuestionFit, examples: Examples, cascade: Cascade) -> None:
    def answers_to(rows: Sequence[int]) -> list[Answer]:
        return [one.final[question] for one in judge(cascade, [examples.labelled[row] for row in rows]).judgements]

    off_topic = answers_to(fit.labels.off_topic.rows)
    if off_topic:
        fit.off_topic_answers = np.array([option_probabilities(answer) for answer in off_topic])
    if fit.none is None and cascade.checks_none(question):  # A language model's own check learns from no example.
        both = (answers_to(fit.labels.rows), off_topic)
        fit.none = HeldOutNone(*(np.array([none_probability_of(one) or 0.0 for one in own]) for own in both))


def _other_labelled(fit: QuestionFit, examples: Examples) -> list[Example]:
    """Returns the copies of a question's examples, and the examples that have labels only for other questions."""
    own = {*fit.labels.rows, *fit.labels.off_topic.rows}
    return [example for row, example in enumerate(examples.labelled) if row not in own and not example.is_picked]


def _tally(question: str, fit: QuestionFit, examples: Examples, cascade: Cascade | None, most: int) -> AnswerTally:
    """Sums up the answers to all the events of the inputs, so that it holds for a stream like them.

    The question's fair examples count with their held-out answers. Of each other kind of event, at most `most` are
    judged. There is no cascade if there are no such events.
    """
    held_out = fit.published(only_tested=False).probabilities
    weight = round(len(fit.labels.rows) / len(fit.winner.rows))  # The winner may have been tried on a sample.
    tally = AnswerTally(Counter(), weight * float(held_out[:, : len(fit.options)].max(1).sum()))
    for answer in held_out.argmax(1):
        tally.weights[fit.label_names[answer]] += weight

    if cascade is not None:
        others = _other_labelled(fit, examples)
        _add_sample(tally, question, cascade, _spread(others, most), len(others))
        _add_sample(tally, question, cascade, _spread(examples.sample, most), examples.unlabelled)
    return tally


def _spread(examples: Sequence[Example], most: int) -> Sequence[Example]:
    return examples[:: max(1, math.ceil(len(examples) / most))]


def _add_sample(tally: AnswerTally, question: str, cascade: Cascade, sample: Sequence[Example], events: int) -> None:
    judgements = judge(cascade, sample).judgements
    for judgement, weight in zip(judgements, sample_weights(len(judgements), events), strict=True):
        tally.add(judgement.final[question], weight)
