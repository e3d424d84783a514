"""A loaded decoder with its KV cache. It runs one batch at a time, and is the entry point of this package."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.devices.settings import Settings
from riparian.engine.models.decoder import Decoder
from riparian.engine.runtime.batch import ForestBatch, ForestRequest, Resources, Result
from riparian.engine.runtime.budget import budget_for
from riparian.engine.runtime.cache import Cache
from riparian.engine.runtime.forest import Branches
from riparian.engine.runtime.health import Heartbeat
from riparian.engine.runtime.states import RESERVED
from riparian.kernels.protocol import PAGE, Floats, Linear, Tensor
from riparian.schemas.errors import EngineBroken, RiparianError

log = logging.getLogger(__name__)

_LEAST_STEP_TOKENS = 32  # a smaller step needs no less memory
_NO_BRANCHES = Branches([])


@dataclass(eq=False)
class Head:
    """A matrix that turns the hidden state after `layer` layers into logits. It belongs to one engine."""

    layer: int
    rows: Floats
    loaded: Linear | None = None  # It is loaded at its first use, so that making a head needn't wait for the engine.


class EngineStats(NamedTuple):
    weight_bytes: int
    silent_seconds: float  # the time since a busy engine last finished a step
    cache_bytes: int = 0  # keys, values and recurrent states in use
    cache_budget_bytes: int = 0  # the most that is kept between batches
    cache_tokens: int = 0  # the same, in tokens
    token_bytes: int = 0
    states: int = 0  # the recurrent states that may be kept
    state_bytes: int = 0


class Engine:
    def __init__(self, model: Decoder, settings: Settings, cache_share: float = 1) -> None:
        self._model = model
        self._step_tokens = settings.max_batch_tokens
        self._heartbeat = Heartbeat()
        self.precision = model.ops.precision
        self.arithmetic = model.ops.arithmetic
        self.read_layers = model.read_layers

        budget = budget_for(model, settings, cache_share)
        context = model.config.max_position_embeddings
        if budget.capacity * PAGE < context:
            log.warning("memory has room for %d tokens of the model's %d", budget.capacity * PAGE, context)
        try:
            layers = model.stack.with_memory(budget.capacity, RESERVED + budget.states)
        except model.ops.memory_errors as error:
            size = budget.capacity * model.stack.page_bytes + budget.states * model.stack.state_bytes
            raise RiparianError(f"can't reserve a cache of {size >> 20:,} MB: {error}") from None
        self.cache = Cache(budget.capacity, budget.states)
        self._resources = Resources(model, layers, self.cache, budget)

    @property
    def failure(self) -> str | None:
        """Says why the engine can never run again, if that is so."""
        return self._model.stack.failure

    def stats(self) -> EngineStats:
        """Returns the engine's memory use and progress. Any thread may call this at any time."""
        budget = self._resources.budget
        states = self.cache.states
        state_bytes = self._model.stack.state_bytes
        return EngineStats(
            weight_bytes=self._model.ops.weight_bytes,
            cache_bytes=self.cache.used * budget.page_bytes + len(states) * state_bytes,
            cache_budget_bytes=budget.pages * budget.page_bytes + states.budget * state_bytes,
            cache_tokens=budget.pages * PAGE,
            token_bytes=budget.page_bytes // PAGE,
            states=states.budget,
            state_bytes=state_bytes,
            silent_seconds=self._heartbeat.silent_seconds(),
        )

    def output_rows(self, tokens: Sequence[int]) -> Floats:
        """Returns the rows of the model's own head that give these tokens' logits."""
        return self._model.output_rows(tokens)

    def logits(
        self, requests: Sequence[ForestRequest], heads: Sequence[Head]
    ) -> tuple[dict[Head, Floats], list[Result]]:
        """Returns each head's logits at every read of the batch, and where each request's reads begin."""
        ops = self._model.ops
        logits = {}
        with self._in_use():
            hidden, results = self._run(requests)
            for head in heads:
                if head.loaded is None:
                    head.loaded = ops.load_float32_linear(head.rows, is_lasting=False)
                logits[head] = ops.read(ops.linear(hidden[self.read_layers.index(head.layer)], head.loaded))
        return logits, results

    def hidden_states(self, requests: Sequence[ForestRequest]) -> tuple[list[Floats], list[Result]]:
        """Returns the hidden state at every read for each of `read_layers`, and where each request's reads begin."""
        with self._in_use():
            hidden, results = self._run(requests)
            return [self._model.ops.read(layer) for layer in hidden], results

    def prefill(self, trunk: TokenIds, root_length: int, tokens: int, limit: int) -> Result | None:
        """Caches `tokens` more of a trunk, unless that would reach `limit` or the cache couldn't keep them."""
        if not self._resources.can_keep(trunk):
            return None
        with self._in_use():
            cached = self._resources.starting_node(self.cache.match(trunk))
            end = len(cached.path) + tokens
            if end >= limit:
                return None
            _, results = self._run([ForestRequest(trunk[:end], _NO_BRANCHES, root_length=root_length, resume_at=end)])
        return results[0]

    def probe(self) -> None:
        """Raises if the engine can't run even the shortest prompt."""
        self.hidden_states([ForestRequest((0,), Branches([(0,)]))])

    def reset(self) -> None:
        """Discards what an interrupted batch left behind. No other thread may be using the engine."""
        self._heartbeat = Heartbeat()
        self.cache.clear()

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        with self._heartbeat.in_use():
            yield
            if self.failure is not None:  # After a rank fails, a GPU's queued work may return garbage without an error.
                raise EngineBroken(self.failure)

    def _run(self, requests: Sequence[ForestRequest]) -> tuple[list[Tensor], list[Result]]:
        """Runs a batch, and runs it again in smaller steps if memory runs out."""
        while True:
            batch = ForestBatch(self._resources, self._step_tokens, self._heartbeat)
            try:
                results = [batch.add(request) for request in requests]
                return batch.finish(), results
            except BaseException as error:
                self.cache.clear()  # The cache has nodes that were never computed.
                if not isinstance(error, self._model.ops.memory_errors) or batch.running_rows <= _LEAST_STEP_TOKENS:
                    raise
                self._step_tokens = min(batch.running_rows, self._step_tokens) // 2
                log.warning("out of memory: going on with %d tokens at a time", self._step_tokens)
