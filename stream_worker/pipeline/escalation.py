"""Sends the answers that the first model is unsure of to a second. It goes by probabilities alone, never by load."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.fitted.blends import Blend
from riparian.engine.scoring.prompt import Prompt
from riparian.engine.scoring.scorer import Query, Scored, Scores
from riparian.engine.scoring.stage import Stage
from riparian.schemas.decision import Answer, likeliest
from riparian.schemas.errors import EventError
from riparian.schemas.task import Task
from riparian.stream_worker.pipeline.intake import tokenise
from riparian.stream_worker.state.windows import Original

_SECOND_ALONE = Blend(first=0.0, second=1.0)
_LEAST_LEAD = 1e-9  # in logits; under it, rounding could change which option is the likeliest


class SecondQuery(NamedTuple):
    query: Query
    truncated: bool  # the second model sees only the beginning of the newest event
    shortened: bool  # it doesn't see all the earlier events


class Escalation:
    def __init__(self, task: Task, stage: Stage, blends: Mapping[str, Blend]) -> None:
        self.stage = stage
        self._blends = blends
        self._thresholds = task.escalation_thresholds()
        self._may_overrule = task.escalate is not None and bool(task.escalate.overrule)

    def unsure_questions(self, answers: Mapping[str, Answer]) -> frozenset[str]:
        return frozenset(name for name, below in self._thresholds.items() if likeliest(answers[name])[1] < below)

    def query(self, window: Sequence[Original], questions: frozenset[str]) -> SecondQuery:
        """Returns the query for the second model. Raises EventError if that can't read the newest event."""
        events = second_window(self.stage.prompt, window)
        query = Query(self.stage.scorer, events, questions=questions)
        return SecondQuery(query, window[-1].truncated, shortened=len(events) < len(window))

    def answers(self, first_logits: Scores, scored: Scored, questions: frozenset[str]) -> dict[str, Answer]:
        """Returns the answers to the escalated questions, each from a blend of both models' logits."""
        answerer = self.stage.answerer
        second_logits = answerer.logits(scored)
        blended = {}
        for name in questions:
            first, second = first_logits[name], second_logits[name]
            blend = self._blends.get(name) or (_SECOND_ALONE if self._may_overrule else second_opinion(first, second))
            blended[name] = blend.logits(first, second)
        answers = answerer.answers(blended, scored.none_probabilities)
        for answer in answers.values():
            answer.escalated = True
        return answers


def second_opinion(first: list[float], second: list[float]) -> Blend:
    """Returns the blend for a second model that no fit has measured, and that may be the worse of the two.

    It counts as much as the first, or so much less that the first's likeliest option keeps half of its lead over each
    other one. So it makes an answer more or less sure, and never changes it.
    """
    likeliest_option = first.index(max(first))
    weight = 0.5
    for option in range(len(first)):
        if option == likeliest_option:
            continue
        first_lead = first[likeliest_option] - first[option]
        second_lead = second[likeliest_option] - second[option]
        if first_lead < _LEAST_LEAD:
            weight = 0.0
        elif second_lead < 0:
            weight = min(weight, first_lead / (first_lead - second_lead) / 2)
    return Blend(first=1 - weight, second=weight)


def second_window(prompt: Prompt, window: Sequence[Original]) -> list[Segment]:
    """Tokenises a window for the second model, leaving out the earlier events that it can't read or has no room for."""
    for original in window:
        if original.segment is None and original.error is None:
            assert original.content is not None
            try:
                original.segment, original.truncated = tokenise(prompt, original.content)
            except EventError as error:
                original.error = EventError(error.code, f"for the second model, {error.message}")
            except Exception as fault:  # it would come again at every try, and stall the stream
                message = f"for the second model, reading the event failed with {type(fault).__name__}"
                original.error = EventError("engine_failure", message)
    newest = window[-1]
    if newest.error is not None:
        raise EventError(newest.error.code, newest.error.message)

    events = [original.segment for original in window if original.segment is not None]
    excess = sum(len(event.tokens) for event in events) - prompt.window_room
    while excess > 0:
        excess -= len(events.pop(0).tokens)
    return events
