"""One batch on its way through the model: which tokens the KV cache has, which must run, and in which steps."""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.models.decoder import Decoder
from riparian.engine.models.frames import FrameToken, mrope_positions_of
from riparian.engine.runtime.budget import Budget
from riparian.engine.runtime.cache import Cache, Node, Slots, pages_for
from riparian.engine.runtime.forest import Branches, Forest, TrunkEnd
from riparian.engine.runtime.health import Heartbeat
from riparian.engine.runtime.placement import place_states
from riparian.kernels.protocol import Floats, Step, Stepper, Tensor


class ForestRequest(NamedTuple):
    """A trunk, which the KV cache keeps, and the branches that are read after it."""

    trunk: TokenIds
    branches: Branches
    # `ahead` is a trunk that a later request will need. It is computed now only if the cache seems able to keep it.
    # That is so if the cache still held all of `trunk` except the last `fresh_tokens`.
    ahead: TokenIds = ()
    fresh_tokens: int = 0
    # Recurrent layers save their state after the root, and at the position where the key's next request resumes.
    root_length: int = 0
    resume_at: int = 0


class Result(NamedTuple):
    """Where a request's hidden states are, and the work done for it. Shared work counts for the first request."""

    first_read: int  # the row of its branches' first read, among the batch's hidden states
    computed_tokens: int
    encoded_frames: int


class Resources(NamedTuple):
    """What an engine lends to each of its batches."""

    model: Decoder
    layers: Stepper  # the model's layers, with the memory of the KV cache
    cache: Cache
    budget: Budget

    def can_keep(self, trunk: TokenIds) -> bool:
        """Returns whether the cache has room for this trunk, and for another like it."""
        if self.model.config.has_recurrent_layers and self.cache.states.budget < 3:
            return False
        return 2 * pages_for(len(trunk)) <= self.budget.pages

    def starting_node(self, cached: Node) -> Node:
        """Returns the node from which the model can go on. Recurrent layers need one that has a state."""
        if self.model.config.has_recurrent_layers:
            return self.cache.nearest_state(cached)
        return cached


class ForestBatch:
    """Takes requests, and runs a step of the model whenever `step_tokens` rows are waiting. It is used once."""

    def __init__(self, resources: Resources, step_tokens: int, heartbeat: Heartbeat) -> None:
        self._resources = resources
        self._model = resources.model
        self._cache = resources.cache
        self._heartbeat = heartbeat
        self._is_recurrent = resources.model.config.has_recurrent_layers
        self._forest = Forest(step_tokens)
        self._first_reads: dict[tuple[Node, Branches], int] = {}  # so that equal requests run once
        self._finished_branches: list[Slots] = []  # Their slots are freed after the next step.
        self._frame_rows: list[Floats] = []  # the embeddings of this batch's frame tokens
        self._encoded_frames = 0
        self._hidden: list[list[Tensor]] = []  # by step, then by read layer
        self.running_rows = 0  # the rows of the step that is running, or that has failed

    def add(self, request: ForestRequest) -> Result:
        encoded_before = self._encoded_frames
        node, computed = self._add_trunk(request.trunk, request.root_length, request.resume_at)
        fills_ahead = request.ahead and computed <= request.fresh_tokens and self._resources.can_keep(request.trunk)
        if (node, request.branches) not in self._first_reads:
            computed += self._add_branches(node, request)
        if fills_ahead:
            _, computed_ahead = self._add_trunk(request.ahead, request.root_length, len(request.ahead))
            computed += computed_ahead
        return Result(self._first_reads[node, request.branches], computed, self._encoded_frames - encoded_before)

    def finish(self) -> list[Tensor]:
        """Runs the last rows, and returns the hidden state of every read, for each of the model's read layers."""
        self._run(self._forest.flush())
        self._cache.trim(self._resources.budget.pages)
        self._cache.states.trim()
        ops = self._model.ops
        if not self._hidden:
            nothing = ops.write(np.empty((0, self._model.config.hidden_size), np.float32))
            return [nothing] * len(self._model.read_layers)
        return [ops.join(steps) for steps in zip(*self._hidden, strict=True)]

    def _add_trunk(self, trunk: TokenIds, root_length: int, resume_at: int) -> tuple[Node, int]:
        """Returns the node at which the trunk ends, and how many of its tokens must run."""
        cache = self._cache
        cached = cache.match(trunk)
        cached_length = len(cached.path)
        self._make_room(cached, len(trunk) - cached_length)
        if cached_length < len(trunk):
            node = cache.extend(cached, trunk[cached_length:])
        else:
            node = cached
            cache.touch(node)

        start = self._resources.starting_node(cached)
        new_tokens = trunk[len(start.path) :]
        if new_tokens:
            plan = None
            if self._is_recurrent:
                plan = place_states(cache, trunk, start, cached_length, root_length, resume_at)
            numbers = new_tokens if self._model.tower is None else map(self._token_number, new_tokens)
            self._run(self._forest.add_run(array("i", numbers), node.path, plan))
        return node, len(new_tokens)

    def _add_branches(self, node: Node, request: ForestRequest) -> int:
        """Attaches the request's branches to the node at which its trunk ends, and returns their rows."""
        branches = request.branches
        self._make_room(node, branches.size)
        self._first_reads[node, branches] = self._forest.reads
        slots = self._cache.allocate(branches.size)
        trunk_end = None
        if self._is_recurrent:
            trunk_end = TrunkEnd(self._cache.states[node], int(mrope_positions_of(request.trunk)[-1, 0]))
        rows_before = self._forest.rows
        self._run(self._forest.add_branches(branches, node.path, slots, trunk_end))
        self._finished_branches.append(slots)
        return self._forest.rows - rows_before

    def _make_room(self, keep: Node, tokens: int) -> None:
        """Evicts nodes until there is room for this many tokens. It never evicts `keep` or its ancestors."""
        cache, budget = self._cache, self._resources.budget
        most_pages = cache.capacity - pages_for(tokens)
        if cache.used > min(budget.pages + budget.working, most_pages):
            self._run(self._forest.flush())  # waiting rows may attend to any node
            cache.trim(min(budget.pages, most_pages), keep)
            if cache.used > most_pages:
                raise MemoryError(f"the cache has no room for a prompt of {len(keep.path) + tokens:,} tokens")

    def _token_number(self, token: int) -> int:
        """Returns what stands for a token in a step. A frame's first token sends the frame through the vision tower."""
        if not isinstance(token, FrameToken):
            return token
        assert self._model.tower is not None
        if not token.frame.is_encoded:
            self._encoded_frames += 1
        self._frame_rows.append(token.frame.features(self._model.tower)[token.row])
        return -len(self._frame_rows)

    def _run(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self.running_rows = len(step.tokens)
            self._hidden.append(self._model.forward(step, self._resources.layers, self._frame_rows))
            self.running_rows = 0
            self._heartbeat.beat()
            while self._finished_branches:
                self._cache.release(self._finished_branches.pop())
