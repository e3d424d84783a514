"""The micro-batcher: a bounded queue that hands out batches of about a token budget."""

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")

_QUEUED_BATCHES = 4


class MicroBatcher(Generic[Item]):
    """It never waits for a batch to fill: a batch is whatever arrived while the last one ran.

    Streams take turns, so none starves. In its turn a stream gives as many items as fit, in order, because neighbours
    in a stream share a window.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._streams: OrderedDict[Hashable, deque[tuple[Item, int]]] = OrderedDict()
        self._changed = threading.Condition(threading.Lock())
        self._closed = False
        self.cost = 0  # of all that is queued

    @property
    def is_full(self) -> bool:
        return self.cost >= _QUEUED_BATCHES * self._budget

    def put(self, item: Item, stream: Hashable, cost: int) -> bool:
        """Waits for room. Returns False, with the item not queued, once the batcher is closed."""
        with self._changed:
            while self.is_full and not self._closed:
                self._changed.wait()
            if self._closed:
                return False
            self._streams.setdefault(stream, deque()).append((item, max(1, cost)))
            self.cost += max(1, cost)
            self._changed.notify_all()
            return True

    def take(self) -> list[Item]:
        """Waits for at least one item. Returns none when the batcher is closed and empty."""
        with self._changed:
            while not self._streams and not self._closed:
                self._changed.wait()
            batch: list[Item] = []
            room = self._budget
            while self._streams:
                stream, queue = next(iter(self._streams.items()))
                before = len(batch)
                while queue and (queue[0][1] <= room or not batch):
                    item, cost = queue.popleft()
                    batch.append(item)
                    room -= cost
                if queue:
                    if len(batch) > before:  # a stream that got nothing keeps its turn
                        self._streams.move_to_end(stream)
                    break
                del self._streams[stream]
            self.cost -= self._budget - room
            if 2 * self.cost <= _QUEUED_BATCHES * self._budget:  # waking the other thread for each batch costs more
                self._changed.notify_all()
            return batch

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
