"""The kernel protocol on one rank's shard.

A matmul without `add` leaves its result split among the ranks, which go on with their own heads or columns. One with
`add` first gathers its input, and afterwards its result, so that every rank has the whole residual stream.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from riparian.engine.parallel.shards import Shard
from riparian.kernels.protocol import (
    Attention,
    Body,
    DeltaHeads,
    DeltaNet,
    DeltaWeights,
    ExpertRouting,
    Heads,
    Linear,
    Ops,
    Pages,
    Plan,
    States,
    Stepper,
    Stored,
    Tensor,
)

if TYPE_CHECKING:
    from riparian.kernels.collectives import RankGroup


class _Matrix(NamedTuple):
    """This rank's rows of a matrix, and the number of inputs that each row takes."""

    local: Linear
    inputs: int


class _ByHeads(NamedTuple):
    """This rank's share of a layer or a tensor that is split into whole groups of heads, and not column by column."""

    local: Any
    groups: int


class ShardedOps:
    """Wraps a back end. Operations that sharding doesn't change go straight to it."""

    group: "RankGroup"  # It is set once every rank has its weights.

    def __init__(self, ops: Ops, shard: Shard) -> None:
        self._ops = ops
        self._shard = shard

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ops, name)

    def _local_heads(self, heads: Heads) -> Heads:
        return Heads(self._shard.length(heads.query, heads.kv), self._shard.length(heads.kv, heads.kv), heads.size)

    def _local_delta_heads(self, heads: DeltaHeads) -> DeltaHeads:
        length = self._shard.length
        return heads._replace(key=length(heads.key, heads.key), value=length(heads.value, heads.key))

    def load_float32_linear(self, weight: Stored) -> _Matrix:
        return _Matrix(self._ops.load_float32_linear(weight), weight.shape[1])

    def load_linear(self, weight: Stored, bias: Stored | None = None, slices: Sequence[int] = ()) -> _Matrix:
        return _Matrix(self._ops.load_linear(weight, bias, slices), weight.shape[1])

    def load_experts(self, weights: Sequence[Stored], ups: Sequence[Stored] | None = None) -> _Matrix:
        return _Matrix(self._ops.load_experts(weights, ups), weights[0].shape[1])

    def load_attention(self, heads: Heads, norms: tuple[Stored, Stored] | None, eps: float) -> Attention:
        return _ByHeads(self._ops.load_attention(self._local_heads(heads), norms, eps), heads.kv)

    def load_delta_net(self, heads: DeltaHeads, weights: DeltaWeights) -> DeltaNet:
        return _ByHeads(self._ops.load_delta_net(self._local_delta_heads(heads), weights), heads.key)

    def page_bytes(self, heads: Heads) -> int:
        return self._ops.page_bytes(self._local_heads(heads))

    def pages(self, heads: Heads, count: int) -> Pages:
        return self._ops.pages(self._local_heads(heads), count)

    def state_bytes(self, heads: DeltaHeads) -> int:
        return self._ops.state_bytes(self._local_delta_heads(heads))

    def states(self, heads: DeltaHeads, count: int) -> States:
        return self._ops.states(self._local_delta_heads(heads), count)

    def stepper(self, body: Body, heads: Heads, width: int, rotary_dim: int) -> Stepper:
        """Returns a stepper that never replays a recorded graph, which would leave out the ranks' exchanges."""
        ops = self._ops
        local_heads = self._local_heads(heads)
        return lambda step, rotary, x: body(ops.write(x), ops.plan(step, local_heads, rotary))

    def tree_attention(self, qkv: Tensor, attention: _ByHeads, pages: Pages, plan: Plan, reads_only: bool) -> _ByHeads:
        return attention._replace(local=self._ops.tree_attention(qkv, attention.local, pages, plan, reads_only))

    def delta_net(self, qkv: Tensor, z: Tensor, ba: Tensor, net: _ByHeads, states: States, plan: Plan) -> _ByHeads:
        return net._replace(local=self._ops.delta_net(qkv, z, ba, net.local, states, plan))

    def gate(self, x: _ByHeads, logits: Tensor) -> _ByHeads:
        return x._replace(local=self._ops.gate(x.local, logits))

    def take_reads(self, x: Tensor, plan: Plan) -> Tensor:
        if isinstance(x, _ByHeads):
            return x._replace(local=self._ops.take_reads(x.local, plan))
        return self._ops.take_reads(x, plan)

    def gated_experts(self, x: Tensor, experts: _Matrix, routing: ExpertRouting) -> Tensor:
        return self._ops.gated_experts(x, experts.local, routing)

    def linear(self, x: Tensor, linear: _Matrix, add: Tensor | None = None) -> Tensor:
        if add is None:
            return self._ops.linear(x, linear.local)
        whole = self._gather(x, linear.inputs)
        return self._add_and_gather(add, lambda columns: self._ops.linear(whole, linear.local, columns))

    def mix_experts(self, hidden: Tensor, experts: _Matrix, routing: ExpertRouting, add: Tensor) -> Tensor:
        whole = self._gather(hidden, experts.inputs)
        return self._add_and_gather(add, lambda columns: self._ops.mix_experts(whole, experts.local, routing, columns))

    def _add_and_gather(self, residual: Tensor, add_product: Callable[[Tensor], Tensor]) -> Tensor:
        """Has `add_product` add to this rank's columns of the residual stream, and returns all ranks' columns."""
        columns = self._ops.expose(residual)
        width = columns.shape[1]
        local_columns = self._ops.adopt(columns[:, self._shard.span(width, units=width)])
        return self._gather(add_product(local_columns), width)

    def _gather(self, x: Tensor, width: int) -> Tensor:
        """Returns the whole tensor, `width` columns wide, of which `x` is this rank's share."""
        units = width
        if isinstance(x, _ByHeads):
            units = x.groups
            x = x.local
        widths = [span.stop - span.start for span in self._shard.all_spans(width, units)]
        return self._ops.adopt(self.group.join_columns(self._ops.expose(x), widths))
