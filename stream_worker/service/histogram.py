"""A Prometheus histogram that counts a batch of values in one call.

The library's own takes a lock and walks its buckets for each value, which costs more than deciding a known event.
"""

import time
from bisect import bisect_right
from collections.abc import Sequence

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.utils import floatToGoString


class BatchHistogram:
    """Holds one series. Only the event loop may call `observe`."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = [*bounds, float("inf")]
        self._counts = [0] * len(self._bounds)  # of the values up to each bound
        self._sum = 0.0
        self._created = time.time()

    def observe(self, values: Sequence[float]) -> None:
        ascending = sorted(values)
        # The list is replaced whole, so a scrape never sees buckets that disagree.
        pairs = zip(self._counts, self._bounds, strict=True)
        self._counts = [count + bisect_right(ascending, bound) for count, bound in pairs]
        self._sum += sum(values)

    def observe_equal(self, value: float, count: int) -> None:
        pairs = zip(self._counts, self._bounds, strict=True)
        self._counts = [so_far + count if value <= bound else so_far for so_far, bound in pairs]
        self._sum += value * count

    def add_to(self, family: HistogramMetricFamily, labels: dict[str, str]) -> None:
        buckets = list(zip(map(floatToGoString, self._bounds), self._counts, strict=True))
        family.add_metric(list(labels.values()), buckets, self._sum)
        family.add_sample(f"{family.name}_created", labels, self._created)
