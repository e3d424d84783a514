"""Holds the requests that wait for a later stage, and says when they get the engine's thread."""

from collections import deque
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from riparian.schemas.routes import Lane
from riparian.stream_worker.pipeline.batcher import MicroBatch

Item = TypeVar("Item")

_SLICE_TOKENS = 128  # the most that a sure answer waits for, while the later stage keeps up
_QUEUED_BATCHES = 4
_MOST_OVERTAKING_BATCHES = 16


@dataclass(slots=True)
class _Backlog(Generic[Item]):
    """The escalated requests of one lane."""

    requests: deque[tuple[Item, int]] = field(default_factory=deque)  # each with its cost
    cost: int = 0
    overtaking_batches: int = 0  # of any other work, since its last turn

    @property
    def is_overdue(self) -> bool:
        return self.overtaking_batches >= _MOST_OVERTAKING_BATCHES

    def oldest(self, room: int) -> list[Item]:
        """Returns requests up to a cost of `room`, or else one request that costs more."""
        requests: list[Item] = []
        total = 0
        for request, cost in self.requests:
            total += cost
            if requests and total > room:
                break
            requests.append(request)
        return requests


class EscalationQueue(Generic[Item]):
    """New requests go before escalated ones, which run in small slices whenever no new request waits.

    If those gaps are too few, a lane's escalated requests go first: when its backlog is full, which bounds the memory,
    or when it has been overtaken often, which bounds their wait. Only the pipeline's thread may change the queue.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._limit = _QUEUED_BATCHES * budget
        self._slice = min(budget, _SLICE_TOKENS)
        self._backlogs: dict[Lane, _Backlog[Item]] = {"live": _Backlog(), "bulk": _Backlog()}

    @property
    def cost(self) -> int:
        return self._backlogs["live"].cost + self._backlogs["bulk"].cost

    def put(self, request: Item, lane: Lane, cost: int) -> None:
        backlog = self._backlogs[lane]
        backlog.requests.append((request, max(1, cost)))
        backlog.cost += max(1, cost)

    def next_batch(self, new_requests_wait: bool) -> MicroBatch[Item] | None:
        """Returns the requests to run now, or None if it is the turn of new ones. They stay until `remove`."""
        batch = self._choose(new_requests_wait)
        for lane, backlog in self._backlogs.items():
            if batch is not None and batch.lane == lane:
                backlog.overtaking_batches = 0
            elif backlog.requests:
                backlog.overtaking_batches += 1
        return batch

    def remove(self, batch: MicroBatch[Item]) -> None:
        backlog = self._backlogs[batch.lane]
        for _ in batch.items:
            _, cost = backlog.requests.popleft()
            backlog.cost -= cost

    def _choose(self, new_requests_wait: bool) -> MicroBatch[Item] | None:
        live = self._backlogs["live"]
        bulk = self._backlogs["bulk"]
        if bulk.is_overdue:
            return self._batch("bulk", self._slice)
        if live.is_overdue or live.cost >= self._limit:
            return self._batch("live", self._budget)
        if bulk.cost >= self._limit:
            # Only the excess runs. It is what the last bulk batch added, which is little while live events are about.
            excess = bulk.cost - self._limit
            return self._batch("bulk", min(self._budget, max(self._slice, excess)))
        if new_requests_wait or not self.cost:
            return None
        return self._batch("live" if live.requests else "bulk", self._slice)

    def _batch(self, lane: Lane, room: int) -> MicroBatch[Item]:
        return MicroBatch(self._backlogs[lane].oldest(room), lane, room)
