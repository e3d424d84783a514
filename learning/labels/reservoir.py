"""Draws a fair, seeded sample of a stream whose length isn't known, by reservoir sampling."""

import random
from collections.abc import Callable
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Reservoir(Generic[_Item]):
    def __init__(self, size: int) -> None:
        self._size = size
        self._random = random.Random(0)
        self._offered = 0
        self._kept: list[tuple[int, _Item]] = []  # each with its position in the stream

    def offer(self, make: Callable[[], _Item]) -> None:
        """Calls `make` only if the item enters the sample."""
        self._offered += 1
        if len(self._kept) < self._size:
            self._kept.append((self._offered, make()))
        elif (slot := self._random.randrange(self._offered)) < self._size:
            self._kept[slot] = (self._offered, make())

    def items(self) -> list[_Item]:
        """Returns the sample in the order of the stream."""
        return [item for _, item in sorted(self._kept, key=lambda kept: kept[0])]


def sample_weights(sampled: int, total: int) -> list[int]:
    """Returns for each item of a sample the whole number of items that it stands for. They add up to the total."""
    return [total * (index + 1) // sampled - total * index // sampled for index in range(sampled)]
