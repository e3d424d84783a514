"""Says which answers go on to a later stage, and blends that stage's logits with the earlier ones.

It goes by probabilities alone, and never by the load.
"""

from collections.abc import Mapping
from typing import NamedTuple

from riparian.engine.fitted.blends import Blend
from riparian.schemas.decision import Answer, none_probability_of, own_probabilities

_LATER_ALONE = Blend(first=0.0, second=1.0)
_LEAST_LEAD = 1e-9  # in logits; under it, rounding could change which option is the likeliest


class Escalation(NamedTuple):
    """The rule by which questions reach one stage from the stage before it."""

    thresholds: Mapping[str, float]  # by question, the probability under which its likeliest option is unsure
    blends: Mapping[str, Blend]  # by question, where a fit has learnt one
    may_overrule: bool  # Without a blend, the later model answers alone.

    def unsure_questions(self, answers: Mapping[str, Answer]) -> frozenset[str]:
        """Returns those of these answers that go on to its stage."""
        return frozenset(
            name for name, below in self.thresholds.items() if name in answers and _is_unsure(answers[name], below)
        )

    def logits(self, question: str, earlier: list[float], later: list[float]) -> list[float]:
        """Returns the logits of an escalated answer."""
        blend = self.blends.get(question)
        if blend is None:
            blend = _LATER_ALONE if self.may_overrule else second_opinion(earlier, later)
        return blend.logits(earlier, later)


def _is_unsure(answer: Answer, below: float) -> bool:
    """A later model only chooses among the options. So it is not asked about an event that probably fits none."""
    return max(own_probabilities(answer).values()) < below and (none_probability_of(answer) or 0) <= 0.5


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
