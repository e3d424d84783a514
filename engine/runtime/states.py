"""Tracks which of the cache's nodes have a recurrent state. Like the cache, this is bookkeeping only.

A state is as large as the keys and values of about a thousand tokens, so few nodes have one, and a run that forks
elsewhere starts again from the nearest. A step takes its rows in order, so a state's number can be given to another
node as soon as its last reader is among the rows.
"""

from collections import OrderedDict
from collections.abc import Hashable

# The first state numbers have fixed uses, and never belong to a node.
EMPTY = 0  # This is the state before any token.
CARRIED = 1  # This carries the state from the last row of one step to the first row of the next.
FORKS = (2, 3, 4)  # These hold the states at the forks within one request's branches.
_FIRST_NODE_STATE = FORKS[-1] + 1
_WORKING = 3  # A batch may hold this many states beyond the budget: for a root, a window and the next window.
RESERVED = _FIRST_NODE_STATE + _WORKING


class StateAllocator:
    """Gives state numbers to nodes, and keeps at most `budget` of them between batches."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.clear()

    def clear(self) -> None:
        self._free = list(reversed(self._node_states()))
        self._numbers: OrderedDict[Hashable, int] = OrderedDict()  # The first node is the next to lose its state.
        self._shared: set[Hashable] = set()

    def _node_states(self) -> range:
        return range(_FIRST_NODE_STATE, RESERVED + self.budget)

    def __len__(self) -> int:
        return len(self._numbers)

    def __contains__(self, node: Hashable) -> bool:
        return node in self._numbers

    def __getitem__(self, node: Hashable) -> int:
        return self._numbers.get(node, EMPTY)

    def assign(self, node: Hashable, is_shared: bool) -> int:
        """Gives a node a state and returns its number, evicting another node's if none is free.

        Many runs start from a shared state, while only one run goes on from any other.
        """
        if not self._free:
            self.forget(next(iter(self._numbers)))
        if is_shared:
            self._shared.add(node)
        self._numbers[node] = self._free.pop()
        return self._numbers[node]

    def mark_evictable(self, node: Hashable) -> None:
        """Makes a node's state the first to be evicted, or the last if it is shared."""
        if node in self._numbers:
            self._numbers.move_to_end(node, last=node in self._shared)

    def forget(self, node: Hashable) -> None:
        if node in self._numbers:
            self._free.append(self._numbers.pop(node))
            self._shared.discard(node)

    def trim(self) -> None:
        """Evicts states until no more than the budget are left."""
        while len(self._numbers) > self.budget:
            self.forget(next(iter(self._numbers)))

    def check(self, nodes: set[Hashable]) -> None:
        """Raises unless every state is either free or belongs to exactly one of `nodes`."""
        numbers = sorted([*self._numbers.values(), *self._free])
        assert numbers == list(self._node_states()), "a state is lost, or has two owners"
        assert self._shared <= self._numbers.keys() <= nodes, "a state has outlived its node"
