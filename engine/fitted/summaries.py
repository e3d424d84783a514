"""Sums up a question's answers to many events, and tells how far two such summaries have drifted apart."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import msgspec

from riparian.schemas.decision import Answer, likeliest, sureness
from riparian.schemas.questions import NONE

# The alert rule in deploy/monitoring/alerts.yaml has the same limits.
_MOST_NONE_RISE = 0.2
_MOST_SURENESS_FALL = 0.2
_MOST_SHARES_MOVED = 0.5


class Summary(msgspec.Struct, frozen=True):
    events: int
    shares: dict[str, float]  # of each likeliest answer, which may be (none)
    sureness: float  # the mean probability of the likeliest option

    def drift_from(self, fitted: "Summary") -> Iterator[str]:
        """Yields a clause for each way in which these answers differ widely from those that a fit saw."""
        none_now, none_then = self.shares.get(NONE, 0), fitted.shares.get(NONE, 0)
        if none_now - none_then > _MOST_NONE_RISE:
            yield f"{none_now:.0%} of the events fit no option, against {none_then:.0%} at the fit"
        if fitted.sureness - self.sureness > _MOST_SURENESS_FALL:
            yield f"its sureness is {self.sureness:.2f}, against {fitted.sureness:.2f} at the fit"
        names = self.shares | fitted.shares
        moved = sum(abs(self.shares.get(name, 0) - fitted.shares.get(name, 0)) for name in names) / 2
        if moved > _MOST_SHARES_MOVED:
            yield f"{moved:.0%} of the answers have moved to other options"


@dataclass(slots=True)
class AnswerTally:
    """Counts answers for a summary. A weight lets one answer stand for several events."""

    weights: Counter[str] = field(default_factory=Counter)  # by the likeliest answer
    total_sureness: float = 0.0

    def add(self, answer: Answer, weight: int = 1) -> None:
        option, probability = likeliest(answer)
        self.weights[option] += weight
        self.total_sureness += weight * (sureness(answer) if option == NONE else probability)

    def __iadd__(self, other: "AnswerTally") -> Self:
        self.weights.update(other.weights)
        self.total_sureness += other.total_sureness
        return self

    @property
    def events(self) -> int:
        return self.weights.total()

    def summary(self) -> Summary:
        events = self.events
        shares = {name: weight / events for name, weight in self.weights.items()}
        return Summary(events, shares, self.total_sureness / events)
