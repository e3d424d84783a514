"""The micro-batcher: a bounded queue in two lanes that hands out batches of about a token budget."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from riparian.schemas.routes import Lane

Item = TypeVar("Item")

_QUEUED_BATCHES = 4
_LIVE_PER_BULK = 9  # tokens, while both lanes are full
_QUIET_SECONDS = 300  # of the live lane, after which bulk work may have whole batches again
_LEAST_SLICE = 32  # tokens


class Queued(NamedTuple, Generic[Item]):
    item: Item
    key: Hashable  # Items of one key stay in their order.
    cost: int  # in tokens


class MicroBatch(NamedTuple, Generic[Item]):
    items: list[Item]
    lane: Lane
    room: int  # the tokens that it was meant to hold


class _Queue(Generic[Item]):
    """Keys take turns. In its turn a key gives as many items as fit, because its neighbours share a window."""

    def __init__(self) -> None:
        self._by_key: OrderedDict[Hashable, deque[tuple[Item, int, bool]]] = OrderedDict()
        self.cost = 0
        self.bounded_cost = 0  # of the items that count towards the queue's limit

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def put(self, item: Item, key: Hashable, cost: int, is_bounded: bool) -> None:
        self._by_key.setdefault(key, deque()).append((item, cost, is_bounded))
        self.cost += cost
        if is_bounded:
            self.bounded_cost += cost

    def take(self, room: int) -> list[Item]:
        """Removes items up to a cost of `room`, or else one item that costs more."""
        items: list[Item] = []
        while self._by_key:
            key, waiting = next(iter(self._by_key.items()))
            count_before = len(items)
            while waiting:
                item, cost, is_bounded = waiting[0]
                if items and cost > room:
                    if len(items) > count_before:  # a key that got nothing keeps its turn
                        self._by_key.move_to_end(key)
                    return items
                waiting.popleft()
                items.append(item)
                room -= cost
                self.cost -= cost
                if is_bounded:
                    self.bounded_cost -= cost
            del self._by_key[key]
        return items


class MicroBatcher(Generic[Item]):
    """It never waits for a batch to fill: a batch is whatever arrived while the last one ran.

    Live work goes first, and leaves bulk work a tenth of the tokens. While live events are about, bulk work comes in
    slices no larger than one of them, so the wait for a slice to end at most doubles a live event's time.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._limit = _QUEUED_BATCHES * budget
        self._queues: dict[Lane, _Queue[Item]] = {"live": _Queue(), "bulk": _Queue()}
        self._unfinished: list[Item] = []  # of the bulk lane
        self._changed = threading.Condition(threading.Lock())
        self.is_closed = False
        self._typical_live_cost = float(_LEAST_SLICE)
        self._last_live_time = -float("inf")
        self._overtaken = 0  # the live tokens that have run since bulk work last had a turn

    def cost(self, lane: Lane = "live") -> int:
        """Returns the cost of all that is queued in a lane."""
        return self._queues[lane].cost

    def has_items(self) -> bool:
        return bool(self._queues["live"]) or self._has_bulk_work()

    def is_full(self, lane: Lane = "live") -> bool:
        return self._queues[lane].bounded_cost >= self._limit

    def put(self, items: Sequence[Queued[Item]], lane: Lane = "live", waits: bool = True) -> bool:
        """Queues items once the lane isn't full, which is the backpressure. Returns False if the batcher is closed.

        A caller with bounds of its own needn't wait. Its items then take no room, or others could starve.
        """
        with self._changed:
            while waits and self.is_full(lane) and not self.is_closed:
                self._changed.wait()
            if self.is_closed:
                return False
            for item, key, cost in items:
                self._queues[lane].put(item, key, max(1, cost), is_bounded=waits)
            self._changed.notify_all()
            return True

    def take(self) -> MicroBatch[Item] | None:
        """Waits for at least one item. Returns None when the batcher is closed and empty."""
        with self._changed:
            while not self.has_items():
                if self.is_closed:
                    return None
                self._changed.wait()
            slice_tokens = self._bulk_slice()
            is_bulks_turn = self._has_bulk_work() and self._overtaken >= _LIVE_PER_BULK * slice_tokens
            batch = self._take_live() if self._queues["live"] and not is_bulks_turn else self._take_bulk(slice_tokens)
            # Waking the thread that fills the queue is costly, so it sleeps until half is free.
            if 2 * self._queues[batch.lane].bounded_cost <= self._limit:
                self._changed.notify_all()
            return batch

    def hand_back(self, batch: MicroBatch[Item]) -> None:
        """Takes back a bulk batch that has used its turn. It gets that lane's next one."""
        self._unfinished = batch.items

    def close(self) -> None:
        with self._changed:
            self.is_closed = True
            self._changed.notify_all()

    def _has_bulk_work(self) -> bool:
        return bool(self._queues["bulk"] or self._unfinished)

    def _bulk_slice(self) -> int:
        if time.monotonic() - self._last_live_time > _QUIET_SECONDS:
            return self._budget
        return min(self._budget, max(_LEAST_SLICE, round(self._typical_live_cost)))

    def _take_live(self) -> MicroBatch[Item]:
        queue = self._queues["live"]
        cost_before = queue.cost
        items = queue.take(self._budget)
        cost = cost_before - queue.cost
        if self._has_bulk_work():
            self._overtaken += cost
        self._typical_live_cost += (cost / len(items) - self._typical_live_cost) / 4
        self._last_live_time = time.monotonic()
        return MicroBatch(items, "live", self._budget)

    def _take_bulk(self, room: int) -> MicroBatch[Item]:
        items = self._unfinished or self._queues["bulk"].take(room)
        self._unfinished = []
        self._overtaken = max(0, self._overtaken - _LIVE_PER_BULK * room)
        return MicroBatch(items, "bulk", room)
