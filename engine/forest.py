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
        self.runs = [(length, array("i", sequence[length:])) for length, sequence in zip(shared, ordered, strict=True)]
        self.size = sum(len(tokens) for _, tokens in self.runs)


class Forest:
    """Collects rows, parents before children, and has them computed in chunks of at most `budget`."""

    def __init__(self, budget: int, compute: Callable[[Step], None]) -> None:
        self._budget = budget
        self._compute = compute
        self.reads = 0  # over all chunks
        self._start_chunk()

    def _start_chunk(self) -> None:
        self._tokens, self._slots, self._reads = array("i"), array("i"), array("i")
        self._runs: list[int] = []  # three for each: its rows, its first position less its first row, its path's start

    def add_run(self, tokens: "array[int]", path: Slots, read: bool = False) -> None:
        """`tokens` are the end of the sequence whose slots are `path`."""
        position = len(path) - len(tokens)
        while tokens:
            if len(self._tokens) == self._budget:
                self.flush()
            row = len(self._tokens)
            now, tokens = tokens[: self._budget - row], tokens[self._budget - row :]
            self._runs += (len(now), position - row, len(self._slots))
            self._tokens += now
            self._slots += path
            position += len(now)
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
            tokens, slots, reads = (np.frombuffer(part, np.int32) for part in (self._tokens, self._slots, self._reads))
            counts, shifts, starts = np.array(self._runs, np.int32).reshape(-1, 3).T
            positions = np.arange(len(tokens), dtype=np.int32) + shifts.repeat(counts)
            self._start_chunk()
            self._compute(Step(tokens, positions, starts.repeat(counts), slots, reads))
