"""Chooses how long a broker may hold a fetch, by the rate at which records arrive."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from riparian.stream_worker.kafka.clients import FETCH_WAIT_MS

_BUSY_RATE = 200  # records a second
_MEMORY_SECONDS = 0.1


class Pace(NamedTuple):
    """The broker answers a fetch once it has `min_bytes`, or else after `wait_ms`."""

    min_bytes: int
    wait_ms: int


AT_ONCE = Pace(min_bytes=1, wait_ms=FETCH_WAIT_MS)
# A fetch for each record of a busy stream would take the cores from the model, which costs more time than this wait.
# It is also short for a partition with a backlog, which after each pause must wait for the idle ones' fetch to end.
GATHERING = Pace(min_bytes=16 << 10, wait_ms=8)


class FetchPace:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._recent_records = 0.0
        self._counted_at = clock()

    def after(self, records: int) -> Pace:
        """Returns the pace for the next fetch, after one that brought this many records."""
        now = self._clock()
        self._recent_records = self._recent_records * math.exp((self._counted_at - now) / _MEMORY_SECONDS) + records
        self._counted_at = now
        return GATHERING if self._recent_records >= _BUSY_RATE * _MEMORY_SECONDS else AT_ONCE
