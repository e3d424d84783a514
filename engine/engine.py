"""Runs batches of token sequences through a model, computing what they share once and keeping it for the next."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riparian.engine.cache import Cache, Node, Slots, pages_for
from riparian.engine.checkpoint import Checkpoint, Weights
from riparian.engine.config import read_config
from riparian.engine.forest import Branches, Forest
from riparian.engine.frames import FrameToken
from riparian.engine.llama import Llama
from riparian.engine.settings import Settings
from riparian.engine.tokenizer import Tokens
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.protocol import PAGE, Floats, Ops, Step
from riparian.schemas.errors import RiparianError

_MAX_PAGES = (2**31 - 1) // PAGE - 1  # slots are 32-bit


class Request(NamedTuple):
    """`ahead` is a trunk that a later request will need.

    It is computed now if the cache seems able to keep it: if it still had all of `trunk` but the last `fresh` tokens.
    """

    trunk: Tokens
    branches: Branches
    ahead: Tokens = ()
    fresh: int = 0


class Result(NamedTuple):
    first_read: int  # the row, among the batch's hidden states, of the branches' first read
    computed: int  # tokens that ran for this request and for none before it
    encoded: int  # the same for frames


def open_backend(settings: Settings, precision: str) -> Ops:
    try:
        return CpuOps(settings.isa, settings.threads, precision)
    except (ValueError, OSError) as error:
        raise RiparianError(str(error)) from None


def load_model(checkpoint: Checkpoint, ops: Ops) -> Llama:
    return Llama(ops, read_config(checkpoint), Weights(checkpoint))


class Engine:
    def __init__(self, model: Llama, settings: Settings) -> None:
        self.model = model
        self._chunk_tokens = settings.max_batch_tokens
        # A cached token of a frame keeps its row of the tower's output too.
        self.page_bytes = model.page_bytes + (4 * PAGE * model.config.hidden_size if model.tower else 0)
        self._budget = int(settings.cache_mb * 2**20) // self.page_bytes
        # While a batch runs it may hold this much beyond the budget, and then one more request of any size: a trunk,
        # a question and its options, each at most a context.
        self._limit = self._budget + pages_for(4 * max(settings.max_batch_tokens, 256))
        self.cache = Cache(min(self._limit + pages_for(3 * model.config.max_position_embeddings + 2048), _MAX_PAGES))
        try:
            self._pages = model.pages(self.cache.capacity)
        except (OSError, OverflowError) as error:
            raise RiparianError(f"can't reserve a cache of {settings.cache_mb:g} MB: {error}") from None
        self._hidden: list[Floats] = []
        self._branch_slots: list[Slots] = []  # of branches whose last row is in the pending chunk or an earlier one
        self._features: list[Floats] = []  # of this batch's frame tokens
        self._encoded = 0

    def run(self, requests: Sequence[Request]) -> tuple[Floats, list[Result]]:
        """The hidden state at every read, and where each request's reads begin."""
        forest = Forest(self._chunk_tokens, self._compute)
        known: dict[tuple[Node, Branches], int] = {}
        results = []
        self._hidden = [np.empty((0, self.model.config.hidden_size), np.float32)]
        try:
            for request in requests:
                results.append(self._add(forest, request, known))
            forest.flush()
        except BaseException:
            self.cache.clear()  # it has nodes that were never computed
            self._branch_slots.clear()
            raise
        finally:
            self._features.clear()
        self.cache.trim(self._budget)
        return np.concatenate(self._hidden), results

    def _add(self, forest: Forest, request: Request, known: dict[tuple[Node, Branches], int]) -> Result:
        encoded_before = self._encoded
        node, computed = self._grow(forest, request.trunk)
        fills_ahead = request.ahead and computed <= request.fresh and 2 * pages_for(len(request.trunk)) <= self._budget
        branches = request.branches
        if (node, branches) not in known:
            known[node, branches] = forest.reads
            slots = self.cache.allocate(branches.size)
            forest.add_branches(branches, node.path, slots)
            self._branch_slots.append(slots)
            computed += branches.size
        if fills_ahead:
            computed += self._grow(forest, request.ahead)[1]
        return Result(known[node, branches], computed, self._encoded - encoded_before)

    def _grow(self, forest: Forest, trunk: Tokens) -> tuple[Node, int]:
        """The node at which `trunk` ends, and how many of its tokens the cache lacked."""
        cache = self.cache
        node = cache.match(trunk)
        if cache.used > self._limit:
            forest.flush()  # pending rows may attend to any node
            cache.trim(self._budget, keep=node)
        new = trunk[len(node.path) :]
        if new:
            node = cache.extend(node, new)
            forest.add_run(array("i", map(self._number, new) if self.model.tower else new), node.path)
        else:
            cache.touch(node)
        return node, len(new)

    def _number(self, token: int) -> int:
        """What stands for the token in a step."""
        if not isinstance(token, FrameToken):
            return token
        assert self.model.tower is not None
        self._encoded += not token.frame.is_encoded
        self._features.append(token.frame.features(self.model.tower)[token.row])
        return -len(self._features)

    def _compute(self, step: Step) -> None:
        self._hidden.append(self.model.forward(step, self._pages, self._features))
        while self._branch_slots:
            self.cache.release(self._branch_slots.pop())
