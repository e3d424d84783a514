"""Compares a task's answers to some events with those that its fit saw. It needs no labels."""

from collections.abc import Sequence

import msgspec

from riparian.engine.fitted.summaries import AnswerTally, Summary
from riparian.learning.inference import Judgement
from riparian.schemas.decision import likeliest, none_probability_of, sureness
from riparian.schemas.questions import NONE

FEWEST_EVENTS = 50  # With fewer, the shares move widely by chance.
_SHOWN_MISFITS = 5


class Misfit(msgspec.Struct):
    """An event that fits no option, or that a question without a none check is unsure of."""

    id: str
    answer: str
    probability: float
    event: str


class Drift(msgspec.Struct):
    now: Summary
    fitted: Summary | None  # None if the question isn't fitted, or its fit is of a release that kept no summary
    findings: list[str]  # empty if the events are like those of the fit
    misfits: list[Misfit]


def drift_of(question: str, judgements: Sequence[Judgement], weights: Sequence[int], fitted: Summary | None) -> Drift:
    """`weights` has the number of events that each judgement stands for."""
    tally = AnswerTally()
    for judgement, weight in zip(judgements, weights, strict=True):
        tally.add(judgement.final[question], weight)
    now = tally.summary()
    findings = list(now.drift_from(fitted)) if fitted is not None and now.events >= FEWEST_EVENTS else []
    return Drift(now, fitted, findings, _misfits(question, judgements, has_drifted=bool(findings)))


def _misfits(question: str, judgements: Sequence[Judgement], has_drifted: bool) -> list[Misfit]:
    """Returns different events that fit no option, spread over the input. Without a check, it takes the least sure."""
    distinct = list({judgement.example.digest: judgement for judgement in judgements}.values())
    if any(none_probability_of(one.final[question]) is not None for one in distinct):
        turned_away = [one for one in distinct if likeliest(one.final[question])[0] == NONE]
        shown = turned_away[:: max(1, len(turned_away) // _SHOWN_MISFITS)]
    else:
        shown = sorted(distinct, key=lambda one: sureness(one.final[question])) if has_drifted else []
    return [Misfit(one.example.id, *likeliest(one.final[question]), one.example.text) for one in shown[:_SHOWN_MISFITS]]
