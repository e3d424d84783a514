"""Which offset of a partition may be committed."""

from collections import deque


class Offsets:
    """Decisions are acknowledged out of order across keys. Only an unbroken run of them from the start counts.

    Offsets have gaps (transaction markers, compaction), so the ones in flight are listed, not counted.
    """

    def __init__(self) -> None:
        self._in_flight: deque[int] = deque()
        self._acknowledged: set[int] = set()
        self.admitted = 0  # every offset below it has entered the pipeline
        self.safe: int | None = None  # every offset below it has its decision
        self.committed: int | None = None

    @property
    def is_settled(self) -> bool:
        return not self._in_flight

    def admit(self, offset: int) -> None:
        self._in_flight.append(offset)
        self.admitted = offset + 1

    def acknowledge(self, offset: int) -> None:
        self._acknowledged.add(offset)
        while self._in_flight and self._in_flight[0] in self._acknowledged:
            first = self._in_flight.popleft()
            self._acknowledged.remove(first)
            self.safe = first + 1
