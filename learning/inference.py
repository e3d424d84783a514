"""Runs one of a task's models, or both, on labelled examples. Fitting and evaluating share it."""

import logging
import time
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from riparian.engine.scoring.scorer import Query, Scored, score
from riparian.engine.scoring.stage import Stage
from riparian.learning import progress
from riparian.learning.labels.examples import Example, RefusedEvent
from riparian.schemas.decision import Answer, probabilities_of
from riparian.schemas.errors import EventError, RiparianError
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

log = logging.getLogger(__name__)

Probabilities: TypeAlias = dict[str, list[float]]  # by question, in the order of its options

BATCH_EVENTS = 32


class Judgement(NamedTuple):
    example: Example
    first: Probabilities  # from the first model alone
    final: Probabilities  # as the task publishes them
    escalated: frozenset[str] = frozenset()  # the questions that went to the second model


class Judged(NamedTuple):
    judgements: list[Judgement]
    refusals: list[RefusedEvent]  # the escalated examples that the second model could not read
    first_seconds: float
    second_seconds: float


def judge_with_stage(stage: Stage, examples: Sequence[Example]) -> list[Probabilities]:
    """Returns one model's probabilities for each example."""
    scored = _score([Query(stage.scorer, example.events) for example in examples], examples)
    return [_probabilities(stage.answerer.answers(stage.answerer.logits(one), {})) for one in scored]


def judge(loaded_task: LoadedTask, examples: Sequence[Example]) -> Judged:
    """Returns the probabilities that `riparian run` gives each example, and the first model's beside them."""
    stage = loaded_task.stage
    began = time.perf_counter()
    logits = []
    first_answers: dict[int, dict[str, Answer]] = {row: {} for row in range(len(examples))}
    if loaded_task.needs_model:
        first_scored = _score([Query(stage.scorer, example.events) for example in examples], examples)
        logits = [stage.answerer.logits(scored) for scored in first_scored]
        first_answers = {row: stage.answerer.answers(own_logits, {}) for row, own_logits in enumerate(logits)}
    first_ended = time.perf_counter()

    answers = dict(first_answers)
    escalated: dict[int, frozenset[str]] = {}
    refusals = []
    escalation = loaded_task.escalation
    if escalation is not None and loaded_task.needs_model:
        queries = {}
        for row, example in enumerate(examples):
            try:
                if questions := escalation.unsure_questions(answers[row]):
                    queries[row] = escalation.query(example.originals, questions).query
                    escalated[row] = questions
            except EventError as error:
                log.error("%s: %s", example.id, error.message)
                refusals.append(RefusedEvent(example.id, error.message))
                del answers[row]
        second_scored = _score(list(queries.values()), [examples[row] for row in queries])
        for row, scored in zip(queries, second_scored, strict=True):
            answers[row] = answers[row] | escalation.answers(logits[row], scored, escalated[row])
    second_seconds = time.perf_counter() - first_ended

    judgements = []
    rows = list(answers)
    for start in range(0, len(rows), BATCH_EVENTS):
        batch = rows[start : start + BATCH_EVENTS]
        final = [answers[row] for row in batch]
        if loaded_task.fact_answerer is not None:
            final = loaded_task.fact_answerer.answers([examples[row].facts or {} for row in batch], final)
        for row, own in zip(batch, final, strict=True):
            first = _probabilities(first_answers[row] or own)
            judgements.append(Judgement(examples[row], first, _probabilities(own), escalated.get(row, frozenset())))
    return Judged(judgements, refusals, first_ended - began, second_seconds)


def not_finite(example: Example) -> RiparianError:
    return RiparianError(f"the model's output for the event {example.id} is not a finite number")


def _score(queries: list[Query], examples: Sequence[Example]) -> list[Scored]:
    results = []
    with progress.step("running the model", len(queries)) as running:
        for start in range(0, len(queries), BATCH_EVENTS):
            results += score(queries[start : start + BATCH_EVENTS])
            running.done = len(results)
    for example, scored in zip(examples, results, strict=True):
        if scored.scores is None:
            raise not_finite(example)
    return results


def _probabilities(answers: dict[str, Answer]) -> Probabilities:
    return {name: list(probabilities_of(answer).values()) for name, answer in answers.items()}
