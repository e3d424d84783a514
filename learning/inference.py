"""Takes labelled examples through a cascade, with a log of the progress. Fitting and evaluating share it."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.cascade import NO_ANSWERS, Cascade, Case, Outcome, advance
from riparian.engine.scoring.stage import Stage
from riparian.learning import progress
from riparian.learning.labels.examples import Example, RefusedEvent
from riparian.schemas.decision import Answer, Failure, own_probabilities
from riparian.schemas.errors import RiparianError

log = logging.getLogger(__name__)

Probabilities: TypeAlias = dict[str, list[float]]  # by question, in the order of its options

BATCH_EVENTS = 32
_STUDENT_BATCH_EVENTS = 256


class Judgement(NamedTuple):
    example: Example
    first: Mapping[str, Answer]  # from the first model alone, or from the student
    final: Mapping[str, Answer]  # as the task publishes them
    escalated: frozenset[str]  # the questions that went on from the first model


class Judged(NamedTuple):
    judgements: list[Judgement]
    refusals: list[RefusedEvent]  # the escalated examples that a later model could not read
    seconds: list[float]  # that each model took


def judge(cascade: Cascade, examples: Sequence[Example]) -> Judged:
    """Returns the answers that `riparian run` gives each example, and the first model's beside them."""
    latest: list[Case | Outcome] = [Case(cascade, one) if cascade.needs_model else NO_ANSWERS for one in examples]
    if cascade.student is not None:
        for start in range(0, len(examples), _STUDENT_BATCH_EVENTS):
            states = [example.state for example in examples[start : start + _STUDENT_BATCH_EVENTS]]
            for row, of_student in enumerate(cascade.student.answer(states), start):
                latest[row] = of_student or latest[row]
    after_stage = []
    seconds = []
    for _ in cascade.stages:
        began = time.perf_counter()
        latest = _advance_all(latest)
        seconds.append(time.perf_counter() - began)
        after_stage.append(latest)

    answered: dict[int, Answered] = {}
    refusals = []
    for row, (example, outcome) in enumerate(zip(examples, latest, strict=True)):
        if isinstance(outcome, Answered):
            answered[row] = outcome
        else:
            assert isinstance(outcome, Failure)
            refusals.append(_refusal(example, outcome))

    judgements = []
    published = cascade.with_trees([examples[row].facts or {} for row in answered], list(answered.values()))
    for (row, of_models), final in zip(answered.items(), published, strict=True):
        first = after_stage[0][row] if after_stage else of_models
        of_first = first.so_far if isinstance(first, Case) else of_models
        assert of_first is not None
        escalated = frozenset(name for name, answer in of_models.answers.items() if answer.escalated)
        judgements.append(Judgement(examples[row], of_first.answers or final.answers, final.answers, escalated))
    return Judged(judgements, refusals, seconds)


def judge_with_stage(stage: Stage, examples: Sequence[Example]) -> list[Probabilities]:
    """Returns one model's probabilities for each example, whose events must be tokenised for that model."""
    cascade = Cascade([stage], [])
    probabilities = []
    for example, outcome in zip(examples, _advance_all([Case(cascade, one) for one in examples]), strict=True):
        if not isinstance(outcome, Answered):
            raise not_finite(example)
        probabilities.append({name: option_probabilities(one) for name, one in outcome.answers.items()})
    return probabilities


def option_probabilities(answer: Answer) -> list[float]:
    return list(own_probabilities(answer).values())


def not_finite(example: Example) -> RiparianError:
    return RiparianError(f"the model's output for the event {example.id} is not a finite number")


def _advance_all(earlier: Sequence[Case | Outcome]) -> list[Case | Outcome]:
    """Takes each case through its stage. The outcomes stay as they are."""
    results = list(earlier)
    cases = [(row, case) for row, case in enumerate(earlier) if isinstance(case, Case)]
    with progress.step("running the model", len(cases)) as running:
        for start in range(0, len(cases), BATCH_EVENTS):
            batch = dict(cases[start : start + BATCH_EVENTS])
            for row, result in zip(batch, advance(list(batch.values())), strict=True):
                results[row] = result
            running.done += len(batch)
    return results


def _refusal(example: Example, failure: Failure) -> RefusedEvent:
    """Raises RiparianError if the fault is the model's, since no figure could then be trusted."""
    if failure.code in ("not_finite", "invalid_answer"):
        raise not_finite(example)
    log.error("%s: %s", example.id, failure.message)
    return RefusedEvent(example.id, failure.message)
