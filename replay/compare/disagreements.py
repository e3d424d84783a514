"""Keeps the few events of a comparison that a page lists, in the order in which a reader needs them."""

import heapq
from collections import Counter
from typing import Literal, NamedTuple, TypeAlias

from riparian.schemas.decision import Decision

# "status": one side failed or was skipped. "trigger": a trigger fired or cleared on one side only. "flipped": an
# answer has another likeliest option. "drifted": its probabilities moved, and its likeliest option stayed.
DisagreementKind: TypeAlias = Literal["status", "trigger", "flipped", "drifted"]

_MOST_KEPT: dict[DisagreementKind, int] = {"status": 100, "trigger": 100, "flipped": 100, "drifted": 20}


class Disagreement(NamedTuple):
    kind: DisagreementKind
    row: int  # of the event, in side A
    a: Decision
    b: Decision
    question: str = ""
    drift: float = 0


class Disagreements:
    """Counts all disagreements. It keeps a few of each kind: the largest drifts first, and then the earliest."""

    def __init__(self) -> None:
        self.counts: Counter[DisagreementKind] = Counter()
        self._heaps: dict[DisagreementKind, list[tuple[float, int, Disagreement]]] = {kind: [] for kind in _MOST_KEPT}

    def add(self, disagreement: Disagreement) -> None:
        kind = disagreement.kind
        self.counts[kind] += 1
        heapq.heappush(self._heaps[kind], (disagreement.drift, -self.counts[kind], disagreement))
        if len(self._heaps[kind]) > _MOST_KEPT[kind]:
            heapq.heappop(self._heaps[kind])

    def kept(self, kind: DisagreementKind) -> list[Disagreement]:
        return [disagreement for _, _, disagreement in sorted(self._heaps[kind], reverse=True)]
