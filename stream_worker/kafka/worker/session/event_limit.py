"""Chooses how many events a partition may hold, by the rate at which it commits them."""

import math
import time
from collections.abc import Callable

LEAST_EVENTS = 1024
MOST_EVENTS = 16_384


class EventLimit:
    """Allows about as many events as the partition has committed in the last second.

    A fast partition then has enough in flight to keep busy during a commit. A worker's partitions share its rate, so
    hundreds of them can't each hold the most.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._count = 0.0
        self._counted_at = clock()

    def count_committed(self, events: int) -> None:
        self._count = self._recent_events() + events
        self._counted_at = self._clock()

    def events(self) -> int:
        return max(LEAST_EVENTS, min(round(self._recent_events()), MOST_EVENTS))

    def _recent_events(self) -> float:
        return self._count * math.exp(self._counted_at - self._clock())
