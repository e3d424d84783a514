"""The cascade turns windows into answers. The pipeline, `eval`, `fit` and `explain` all call it.

A student, if the task has one, comes first and answers the events that it is sure of. The first model answers every
question of the others. Each later one is asked only those that are still unsure. Last, trees answer the questions that
were fitted to facts.
"""

from collections.abc import Callable, Mapping, Sequence
from math import fsum
from typing import NamedTuple, Protocol, TypeAlias

from msgspec.structs import replace

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.escalation import Escalation
from riparian.engine.cascade.student_stage import StudentStage
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.fitted.trees import FactAnswerer
from riparian.engine.scoring.prompt import EventPrompt, Prompt
from riparian.engine.scoring.scorer import Query, Scored, Scores, score
from riparian.engine.scoring.stage import Stage
from riparian.schemas.decision import Answer, Failure, NoulAnswer, Usage, none_probability_of
from riparian.schemas.errors import EventError
from riparian.schemas.facts import FactValues

_NOT_FINITE = Failure("not_finite", "the model's output is not a finite number")


class StageInput(NamedTuple):
    """A window as one stage's model reads it."""

    events: Sequence[Segment]  # oldest first
    next_start: int | None = None  # from this index on, the events also begin the key's next window
    truncated: bool = False  # The model sees only the beginning of the newest event.
    shortened: bool = False  # It sees fewer of the earlier events than the first stage does.


class Evidence(Protocol):
    """A window that can be tokenised for each stage's model."""

    def input_for(self, stage: int, prompt: Prompt) -> StageInput:
        """Raises EventError if that model can't read the newest event."""


class Case(NamedTuple):
    """A window that waits for a stage. After the first stage, it has what the earlier ones made of it."""

    cascade: "Cascade"
    evidence: Evidence
    stage: int = 0
    questions: frozenset[str] | None = None  # those that are unsure
    so_far: Answered | None = None
    logits: Scores | None = None  # of the unsure questions, among others

    def input(self) -> StageInput:
        return self.evidence.input_for(self.stage, self.cascade.stages[self.stage].prompt)

    def query(self) -> Query:
        """Returns what its stage is to score. Raises EventError if that model can't read the event."""
        shown = self.input()
        return Query(self.cascade.stages[self.stage].scorer, shown.events, shown.next_start, self.questions)


Outcome: TypeAlias = Answered | Failure

NO_ANSWERS = Answered({}, Usage(0, 0))  # what the stages give where trees need no model


class _Scoring(NamedTuple):
    """What a case's stage has made of it."""

    answered: Answered  # with the earlier stages' answers to the other questions
    logits: Scores
    own_answers: dict[str, Answer]  # to the questions that this stage was asked


class Cascade:
    def __init__(
        self,
        stages: Sequence[Stage],
        escalations: Sequence[Escalation],
        trees: FactAnswerer | None = None,
        student: StudentStage | None = None,
    ) -> None:
        """`stages` are the models, of which a student that answers alone has none. Each later one has an escalation."""
        assert len(escalations) == len(stages[1:])
        self.student = student
        self.stages = stages
        self.escalations = escalations
        self.trees = trees
        self.needs_model = trees is None or trees.needs_model

    @property
    def prompts(self) -> Sequence[EventPrompt]:
        """What tokenises an event for each stage, or refuses it."""
        if self.student is not None and not self.stages:
            return [self.student.prompt]
        return [stage.prompt for stage in self.stages]

    def with_trees(self, facts: Sequence[FactValues], answered: Sequence[Answered]) -> Sequence[Answered]:
        """Returns the final answers of events with these facts, from those that the stages gave.

        Trees run apart from the stages, so events with the same text share the models' answers even when their facts
        differ.
        """
        if self.trees is None or not answered:
            return answered
        final = self.trees.answers(facts, [one.answers for one in answered])
        pairs = zip(final, answered, strict=True)
        return [Answered(answers, one.usage, one.truncated, one.shortened) for answers, one in pairs]

    def answer_variants(self, windows: Sequence[Evidence]) -> list[Outcome]:
        """Takes a window, and then variants of it, through the stages. Raises EventError if the window has no answers.

        The questions that escalate for the window do so for each variant. So a difference between their answers comes
        from what they show, and not from another model.
        """
        if not self.needs_model:
            return [NO_ANSWERS for _ in windows]
        outcomes: dict[int, Outcome] = {}
        cases = {index: Case(self, window) for index, window in enumerate(windows)}
        while cases:
            scorings = dict(zip(cases, _run_stage(list(cases.values()), _score_distinct), strict=True))
            if isinstance(whole := scorings[0], Failure):
                raise EventError(whole.code, whole.message)
            unsure = self._unsure_questions(cases[0], whole)
            for index, scoring in scorings.items():
                result = scoring if isinstance(scoring, Failure) else _onward(cases[index], scoring, unsure)
                if isinstance(result, Case):
                    cases[index] = result
                else:
                    outcomes[index] = result
                    del cases[index]
        return [outcomes[index] for index in range(len(windows))]

    def stages_for(self, question: str) -> Sequence[Stage]:
        """Returns the stages that a question can reach."""
        for index, escalation in enumerate(self.escalations):
            if escalation.thresholds.get(question, 0) <= 0:
                return self.stages[: index + 1]
        return self.stages

    def checks_none(self, question: str) -> bool:
        if self.student is not None:
            return question in self.student.terms.none_checked
        return any(question in stage.scorer.none_checked for stage in self.stages_for(question))

    def escalates_to_language_model(self, question: str) -> bool:
        return any(stage.reads_instructions for stage in self.stages_for(question)[1:])

    def keeps_fit(self, question: str, other: "Cascade") -> bool:
        """Returns whether a cascade for other questions puts this one to each model as this cascade does."""
        asked = other.stages_for(question)
        return all(self.stages[index].keeps(question, stage.prompt) for index, stage in enumerate(asked))

    def _scoring(self, case: Case, scored: Scored) -> _Scoring | Failure:
        """Makes answers of a stage's scores."""
        if scored.scores is None:
            return _NOT_FINITE
        answerer = self.stages[case.stage].answerer
        logits = answerer.logits(scored)
        if case.questions is not None and case.logits is not None:
            blend = self.escalations[case.stage - 1].logits
            logits = {name: blend(name, case.logits[name], logits[name]) for name in case.questions}
        answers = answerer.answers(logits, _none_probabilities(case, scored))
        if (fault := _fault_in(answers)) is not None:
            return fault

        shown = case.input()
        answered = Answered(answers, scored.usage, shown.truncated, shown.shortened)
        if case.so_far is not None:
            answered = _merged(case.so_far, answered)
        return _Scoring(answered, logits, answers)

    def _unsure_questions(self, case: Case, scoring: _Scoring) -> frozenset[str]:
        """Returns the questions for the next stage. One that an earlier stage has settled stays settled."""
        if case.stage == len(self.escalations):
            return frozenset()
        return self.escalations[case.stage].unsure_questions(scoring.own_answers)


def advance(cases: Sequence[Case]) -> list[Case | Outcome]:
    """Takes each case through one stage, with one batch for each engine. The cases may be of different cascades.

    It changes no case, so it can be called again after an exception.
    """
    results: list[Case | Outcome] = []
    for case, scoring in zip(cases, _run_stage(cases, score), strict=True):
        if isinstance(scoring, Failure):
            results.append(scoring)
        else:
            results.append(_onward(case, scoring, case.cascade._unsure_questions(case, scoring)))
    return results


def _run_stage(cases: Sequence[Case], score: Callable[[Sequence[Query]], list[Scored]]) -> list[_Scoring | Failure]:
    results: dict[int, _Scoring | Failure] = {}
    queries: dict[int, Query] = {}
    for index, case in enumerate(cases):
        try:
            queries[index] = case.query()
        except EventError as error:
            results[index] = Failure(error.code, error.message)
    for index, scored in zip(queries, score(list(queries.values())), strict=True):
        results[index] = cases[index].cascade._scoring(cases[index], scored)
    return [results[index] for index in range(len(cases))]


def _none_probabilities(case: Case, scored: Scored) -> Mapping[str, float]:
    """Returns each question's none probability from the first stage that has a check for it."""
    if case.so_far is None:
        return scored.none_probabilities
    earlier = {name: none_probability_of(answer) for name, answer in case.so_far.answers.items()}
    return {**scored.none_probabilities, **{name: none for name, none in earlier.items() if none is not None}}


def _onward(case: Case, scoring: _Scoring, unsure: frozenset[str]) -> Case | Answered:
    """Returns the case for the next stage, or the answers if no question is unsure."""
    if not unsure:
        return scoring.answered
    return Case(case.cascade, case.evidence, case.stage + 1, unsure, scoring.answered, scoring.logits)


def _score_distinct(queries: Sequence[Query]) -> list[Scored]:
    """Scores queries that differ in their events alone. Those that have the very same segments are scored once."""
    keys = [tuple(map(id, query.events)) for query in queries]
    distinct = dict(zip(keys, queries, strict=True))
    scored = dict(zip(distinct, score(list(distinct.values())), strict=True))
    return [scored[key] for key in keys]


def total_usage(first: Usage, second: Usage) -> Usage:
    return Usage(
        first.input_tokens + second.input_tokens,
        first.computed_tokens + second.computed_tokens,
        first.encoded_frames + second.encoded_frames,
    )


def _merged(earlier: Answered, escalated: Answered) -> Answered:
    answers = {name: replace(answer, escalated=True) for name, answer in escalated.answers.items()}
    return Answered(
        earlier.answers | answers,
        total_usage(earlier.usage, escalated.usage),
        earlier.truncated or escalated.truncated,
        earlier.shortened or escalated.shortened,
    )


def _fault_in(answers: Mapping[str, Answer]) -> Failure | None:
    for name, answer in answers.items():
        if isinstance(answer, NoulAnswer):
            is_sound = 0 <= answer.noul <= 1
        else:
            probabilities = answer.probabilities.values()
            is_sound = min(probabilities) >= 0 and abs(fsum(probabilities) - 1) < 1e-9
        if not is_sound:
            return Failure("invalid_answer", f'the probabilities of "{name}" are not between 0 and 1 with a sum of 1')
    return None
