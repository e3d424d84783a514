"""Runs batches of token sequences through a model, computing what they share once and keeping it for the next."""

import contextlib
import logging
import threading
import time
from array import array
from collections.abc import Iterator, Sequence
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
from riparian.kernels.protocol import PAGE, Floats, Ops, Step, Tensor
from riparian.schemas.errors import RiparianError

log = logging.getLogger(__name__)

_LEAST_CHUNK = 32  # tokens; a smaller step needs no less memory
_HOST_CACHE_BYTES = 1 << 30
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


def load_model(checkpoint: Checkpoint, ops: Ops, taps: Sequence[int] = ()) -> Llama:
    try:
        return Llama(ops, read_config(checkpoint), Weights(checkpoint), taps)
    except ops.memory_errors as error:
        raise checkpoint.error(
            f"it doesn't fit in memory ({type(error).__name__}). Beside another model on a GPU, set --cache-mb."
        ) from None


class Engine:
    def __init__(self, model: Llama, settings: Settings) -> None:
        self.model = model
        self._chunk_tokens = settings.max_batch_tokens
        # A cached token of a frame keeps its row of the tower's output too, on the host.
        feature_bytes = 4 * PAGE * model.config.hidden_size if model.tower else 0
        self.page_bytes = model.page_bytes + feature_bytes
        room = model.ops.cache_room()
        available = _MAX_PAGES if room is None else min(_MAX_PAGES, room // model.page_bytes)
        if settings.cache_mb is not None:
            wanted = int(settings.cache_mb * 2**20) // self.page_bytes
        else:
            wanted = min(available, _HOST_CACHE_BYTES // (self.page_bytes if room is None else max(1, feature_bytes)))
        # While a batch runs it may hold this much beyond the budget, and then one more request of any size: a trunk,
        # a question and its options, each at most a context.
        working = pages_for(4 * max(settings.max_batch_tokens, 256))
        context = model.config.max_position_embeddings
        self.cache = Cache(min(wanted + working + pages_for(3 * context + 2048), available))
        self.budget = max(0, min(wanted, self.cache.capacity - working))  # pages
        self._limit = self.budget + working
        if self.cache.capacity * PAGE < context:
            log.warning("memory has room for %d tokens of the model's %d", self.cache.capacity * PAGE, context)
        try:
            self._layers = model.with_pages(self.cache.capacity)
        except model.ops.memory_errors as error:
            megabytes = self.cache.capacity * model.page_bytes >> 20
            raise RiparianError(f"can't reserve a cache of {megabytes:,} MB: {error}") from None
        self._lock = threading.Lock()
        self.last_beat: float | None = None  # while it is in use, when it last finished a chunk
        self._hidden: list[list[Tensor]] = []
        self._step_rows = 0  # of the step that is running
        self._branch_slots: list[Slots] = []  # of branches whose last row is in the pending chunk or an earlier one
        self._features: list[Floats] = []  # of this batch's frame tokens
        self._encoded = 0

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Held by whoever uses the engine or its back end."""
        with self._lock:
            self.last_beat = time.monotonic()
            try:
                yield
            finally:
                self.last_beat = None

    def run(self, requests: Sequence[Request]) -> tuple[list[Tensor], list[Result]]:
        """For each of the model's taps the hidden state at every read, and where each request's reads begin."""
        while True:
            try:
                return self._run(requests)
            except self.model.ops.memory_errors:
                if self._step_rows <= _LEAST_CHUNK:
                    raise
                self._chunk_tokens, self._step_rows = min(self._step_rows, self._chunk_tokens) // 2, 0
                log.warning("out of memory: going on with %d tokens at a time", self._chunk_tokens)

    def _run(self, requests: Sequence[Request]) -> tuple[list[Tensor], list[Result]]:
        forest = Forest(self._chunk_tokens, self._compute)
        known: dict[tuple[Node, Branches], int] = {}
        results = []
        self._hidden = []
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
        self.cache.trim(self.budget)
        ops, width = self.model.ops, self.model.config.hidden_size
        steps = self._hidden or [[ops.write(np.empty((0, width), np.float32))] * len(self.model.taps)]
        return [ops.join(parts) for parts in zip(*steps, strict=True)], results

    def _add(self, forest: Forest, request: Request, known: dict[tuple[Node, Branches], int]) -> Result:
        encoded_before = self._encoded
        node, computed = self._grow(forest, request.trunk)
        fills_ahead = request.ahead and computed <= request.fresh and 2 * pages_for(len(request.trunk)) <= self.budget
        branches = request.branches
        if (node, branches) not in known:
            self._make_room(forest, node, branches.size)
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
        new = trunk[len(node.path) :]
        self._make_room(forest, node, len(new))
        if new:
            node = cache.extend(node, new)
            forest.add_run(array("i", map(self._number, new) if self.model.tower else new), node.path)
        else:
            cache.touch(node)
        return node, len(new)

    def _make_room(self, forest: Forest, keep: Node, tokens: int) -> None:
        cache = self.cache
        most = cache.capacity - pages_for(tokens)
        if cache.used > min(self._limit, most):
            forest.flush()  # pending rows may attend to any node
            cache.trim(min(self.budget, most), keep)
            if cache.used > most:
                raise MemoryError(f"the cache has no room for a prompt of {len(keep.path) + tokens:,} tokens")

    def _number(self, token: int) -> int:
        """What stands for the token in a step."""
        if not isinstance(token, FrameToken):
            return token
        assert self.model.tower is not None
        self._encoded += not token.frame.is_encoded
        self._features.append(token.frame.features(self.model.tower)[token.row])
        return -len(self._features)

    def _compute(self, step: Step) -> None:
        self._step_rows = len(step.tokens)
        self._hidden.append(self.model.forward(step, self._layers, self._features))
        self._step_rows, self.last_beat = 0, time.monotonic()
        while self._branch_slots:
            self.cache.release(self._branch_slots.pop())
