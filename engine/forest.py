"""The rows of a batch: trunks, which the cache keeps, and the question branches that hang from them."""

from array import array
from collections.abc import Callable, Iterable

import numpy as np

from riparian.engine.cache import Slots, common_length
from riparian.engine.tokenizer import Tokens
from riparian.kernels.protocol import Step


class Branches:
    """Sequences that continue a trunk, each read at its last token. What they share is computed once."""

    def __init__(self, sequences: Iterable[Tokens]) -> None:
        ordered = sorted(set(sequences))
        self.read_of = {sequence: index for index, sequence in enumerate(ordered)}
        # In sorted order a sequence shares the most with the one before it.
        shared = map(common_length, [(), *ordered], ordered)
        self.runs = [(length, sequence[length:]) for length, sequence in zip(shared, ordered, strict=True)]
        self.size = sum(len(tokens) for _, tokens in self.runs)


class Forest:
    """Collects rows, parents before children, and has them computed in chunks of at most `budget`."""

    def __init__(self, budget: int, compute: Callable[[Step], None]) -> None:
        self._budget = budget
        self._compute = compute
        self.reads = 0  # over all chunks
        self._start_chunk()

    def _start_chunk(self) -> None:
        self._tokens, self._positions, self._starts, self._slots, self._reads = (array("i") for _ in range(5))

    def add_run(self, tokens: Tokens, path: Slots, read: bool = False) -> None:
        """`tokens` are the end of the sequence whose slots are `path`."""
        position = len(path) - len(tokens)
        while tokens:
            if len(self._tokens) == self._budget:
                self.flush()
            count = min(len(tokens), self._budget - len(self._tokens))
            self._tokens.extend(tokens[:count])
            self._positions.extend(range(position, position + count))
            self._starts += array("i", (len(self._slots),)) * count
            self._slots += path
            tokens, position = tokens[count:], position + count
        if read:
            self._reads.append(len(self._tokens) - 1)
            self.reads += 1

    def add_branches(self, branches: Branches, trunk: Slots, slots: Slots) -> None:
        path, used = trunk, 0
        for shared, tokens in branches.runs:
            path = path[: len(trunk) + shared] + slots[used : used + len(tokens)]
            used += len(tokens)
            self.add_run(tokens, path, read=True)

    def flush(self) -> None:
        if self._tokens:
            columns = (self._tokens, self._positions, self._starts, self._slots, self._reads)
            self._start_chunk()
            self._compute(Step(*(np.frombuffer(column, np.int32) for column in columns)))
