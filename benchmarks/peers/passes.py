"""Plans the peers' forward passes, outside their timing, so that they share tokens as Riparian does.

A pass is a tree of new tokens on top of a stream's cached prefix. It holds as many events as fit a batch, with all
their questions. The peers get it as ready token ids, and compute no token twice.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from harness.workloads import Event
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.runtime.cache import common_length
from riparian.engine.scoring.prompt import Prompt
from riparian.schemas.decision import Source
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.intake import Intake
from riparian.stream_worker.state.stream_state import StreamState

BATCH_TOKENS = 512
MAX_READS = 48


class PassSize(NamedTuple):
    """The size of pass at which a peer is fastest. A peer that also computes masked scores needs small passes."""

    tokens: int = BATCH_TOKENS
    cuts_trunks: bool = False  # If not, a long trunk is one plain causal pass.


USUAL_SIZE = PassSize()


class Read(NamedTuple):
    event: int
    question: str
    tokens: TokenIds  # the whole prompt
    options: list[int]


@dataclass
class Pass:
    stream: int
    kept: int  # tokens of the stream's cache that stay
    spine: int = 0  # the first rows, which stay cached afterwards
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)  # for each read, the rows that lead to it
    reads: list[Read] = field(default_factory=list)

    def visible(self) -> np.ndarray:
        """Returns, for each new row, which of the kept and the new rows it attends to."""
        seen = np.zeros((len(self.tokens), self.kept + len(self.tokens)), bool)
        seen[:, : self.kept] = True
        for path in map(np.array, self.paths or [range(len(self.tokens))]):
            seen[path[:, None], self.kept + path] = np.tri(len(path), dtype=bool)
        return seen


class Planner:
    def __init__(self, prompt: Prompt, size: PassSize = USUAL_SIZE) -> None:
        self._size = size
        self._prompt = prompt
        self._intake, self._state = Intake([prompt]), StreamState()
        self._streams: dict[str | None, int] = {}
        self._trees = Trees(size)
        self._options = {name: [tokens[0] for tokens in b.options.values()] for name, b in prompt.branches.items()}
        assert all(len(set(firsts)) == len(firsts) for firsts in self._options.values()), "one read per question"

    def forget_cache(self) -> None:
        self._trees = Trees(self._size)

    def plan(self, events: list[Event] | list[bytes]) -> list[Pass]:
        by_stream = defaultdict(list)
        values = [event if isinstance(event, bytes) else msgspec.json.encode(event) for event in events]
        records = [Record(value=value, source=Source(item=index), id="") for index, value in enumerate(values)]
        batch = self._intake.admit(records, self._state)
        assert not batch.unjudged, batch.unjudged
        for index, admitted in enumerate(batch.events):
            window = batch.windows[index]
            trunk = self._prompt.trunk([segment.tokens for segment in window.events])
            reads = [
                Read(index, name, trunk + self._prompt.branches[name].segment.tokens, options)
                for name, options in self._options.items()
            ]
            by_stream[self._streams.setdefault(admitted.key, len(self._streams))].append((trunk, reads))
        return [one for stream, items in by_stream.items() for one in self._trees.passes(stream, items)]


class Trees:
    def __init__(self, size: PassSize = USUAL_SIZE) -> None:
        self._size = size
        self._cached: defaultdict[int, TokenIds] = defaultdict(tuple)

    def passes(self, stream: int, items: list[tuple[TokenIds, list[Read]]]) -> Iterator[Pass]:
        while items:
            count, chosen = 1, self._tree(stream, items[:1])
            while count < len(items):
                larger = self._tree(stream, items[: count + 1])
                if len(larger.tokens) > self._size.tokens or len(larger.reads) > MAX_READS:
                    break
                count, chosen = count + 1, larger
            if chosen.spine > self._size.tokens:  # A long trunk is fastest alone.
                step = self._size.tokens if self._size.cuts_trunks else chosen.spine
                for start in range(0, chosen.spine, step):
                    rows = slice(start, min(start + step, chosen.spine))
                    yield Pass(
                        stream, chosen.kept + start, rows.stop - start, chosen.tokens[rows], chosen.positions[rows]
                    )
                self._cached[stream] = items[0][0]
                continue
            yield chosen
            self._cached[stream], items = items[count - 1][0], items[count:]

    def _tree(self, stream: int, items: list[tuple[TokenIds, list[Read]]]) -> Pass:
        tree = Pass(stream, kept=min(common_length(self._cached[stream], trunk) for trunk, _ in items))
        rows: dict[tuple[int, int], int] = {}

        def add(tokens: TokenIds) -> list[int]:
            path = [-1]
            for position in range(tree.kept, len(tokens)):
                path.append(rows.setdefault((path[-1], tokens[position]), len(rows)))
                if len(rows) > len(tree.tokens):
                    tree.tokens.append(tokens[position])
                    tree.positions.append(position)
            return path[1:]

        tree.spine = len(add(items[-1][0]))
        tree.reads = [read for _, reads in items for read in reads]
        tree.paths = [add(read.tokens) for read in tree.reads]
        return tree
