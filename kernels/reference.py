"""This back end is plain torch, and the others are tested against it. Its bits depend on the batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from riparian.kernels.protocol import (
    CONV_WIDTH,
    NO_STATE,
    PAGE,
    Body,
    DeltaHeads,
    DeltaWeights,
    Floats,
    Heads,
    Ints,
    Router,
    Step,
    Stepper,
    Stored,
)


class _Linear(NamedTuple):
    weight: Tensor
    bias: Tensor | None


class _Norm(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    eps: float


class _Attention(NamedTuple):
    heads: Heads
    query_norm: _Norm | None
    key_norm: _Norm | None


class _Plan(NamedTuple):
    step: Step
    rotary: Tensor


class _DeltaNet(NamedTuple):
    heads: DeltaHeads
    weights: DeltaWeights


class _State(NamedTuple):
    matrices: Tensor  # [value heads, key size, value size]
    history: Tensor  # the last rows before the convolution


class _Routing(NamedTuple):
    experts: list[list[int]]  # for each row
    weights: Tensor  # [rows, experts of one row]


_States = dict[int, _State]


class ReferenceOps:
    """This implements `Ops`, which documents each method."""

    arithmetic = "reference"
    precision = "float32"
    memory_errors = (MemoryError,)
    weight_bytes = 0

    def describe(self) -> str:
        return "torch reference"

    def load_table(self, table: Stored) -> Stored:
        return table

    def load_float32_linear(self, weight: Stored, is_lasting: bool = True) -> _Linear:
        return self.load_linear(weight)

    def load_linear(self, weight: Stored, bias: Stored | None = None, slices: Sequence[int] = ()) -> _Linear:
        return _Linear(self.write(weight), None if bias is None else self.write(bias))

    def load_gated(self, gate: Stored, up: Stored, biases: tuple[Stored, Stored] | None = None) -> _Linear:
        return self.load_linear(np.concatenate([gate, up]), None if biases is None else np.concatenate(biases))

    def load_norm(self, weight: Stored, eps: float, bias: Stored | None = None) -> _Norm:
        return _Norm(self.write(weight), None if bias is None else self.write(bias), eps)

    def load_attention(self, heads: Heads, norms: tuple[Stored, Stored] | None, eps: float) -> _Attention:
        if norms is None:
            return _Attention(heads, None, None)
        query_norm, key_norm = norms
        return _Attention(heads, self.load_norm(query_norm, eps), self.load_norm(key_norm, eps))

    def load_delta_net(self, heads: DeltaHeads, weights: DeltaWeights) -> _DeltaNet:
        return _DeltaNet(heads, weights)

    def load_experts(self, weights: Sequence[Stored], ups: Sequence[Stored] | None = None) -> list[_Linear]:
        if ups is None:
            return [self.load_linear(weight) for weight in weights]
        return [self.load_gated(gate, up) for gate, up in zip(weights, ups, strict=True)]

    def state_bytes(self, heads: DeltaHeads) -> int:
        return 4 * heads.state_size

    def states(self, heads: DeltaHeads, count: int) -> _States:
        matrices = torch.zeros(heads.value, heads.key_size, heads.value_size)
        history = torch.zeros(CONV_WIDTH - 1, heads.channels)
        return {0: _State(matrices, history)}

    def page_bytes(self, heads: Heads) -> int:
        return 4 * PAGE * 2 * heads.kv * heads.size

    def pages(self, heads: Heads, count: int) -> Tensor:
        return torch.empty(count * PAGE, 2, heads.kv, heads.size)

    def plan(self, step: Step, heads: Heads, rotary: Floats) -> _Plan:
        return _Plan(step, self.write(rotary))

    def stepper(self, body: Body, heads: Heads, width: int, rotary_dim: int) -> Stepper:
        return lambda step, rotary, x: body(self.write(x), self.plan(step, heads, rotary))

    def cache_room(self) -> None:
        return None

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts))

    def write(self, values: Stored) -> Tensor:
        return torch.from_numpy(values.astype(np.float32))

    def read(self, x: Tensor) -> Floats:
        return x.numpy()

    def expose(self, x: Tensor) -> Tensor:
        return x

    def adopt(self, values: Tensor) -> Tensor:
        return values

    def gate(self, x: Tensor, logits: Tensor) -> Tensor:
        return x * logits.sigmoid()

    def norm(self, x: Tensor, norm: _Norm) -> Tensor:
        weight, bias, eps = norm
        if bias is not None:
            return functional.layer_norm(x, weight.shape, weight, bias, eps)
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight

    def linear(self, x: Tensor, linear: _Linear, add: Tensor | None = None) -> Tensor:
        product = functional.linear(x, linear.weight, linear.bias)
        return product if add is None else add + product

    def gated_linear(self, x: Tensor, linear: _Linear, gelu: bool = False) -> Tensor:
        gate, up = self.linear(x, linear).chunk(2, dim=-1)
        return (functional.gelu(gate) if gelu else functional.silu(gate)) * up

    def gelu_linear(self, x: Tensor, linear: _Linear, exact: bool = False) -> Tensor:
        return functional.gelu(self.linear(x, linear), approximate="none" if exact else "tanh")

    def route(self, logits: Tensor, router: Router) -> _Routing:
        routed_logits = logits[:, : router.experts]
        choices = routed_logits.argsort(dim=1, descending=True, stable=True)[:, : router.chosen]
        if router.normalises:
            weights = routed_logits.gather(1, choices).softmax(1)
        else:
            weights = routed_logits.softmax(1).gather(1, choices)
        if not router.has_shared:
            return _Routing(choices.tolist(), weights)
        shared_expert = router.experts
        experts = [[*row_experts, shared_expert] for row_experts in choices.tolist()]
        return _Routing(experts, torch.cat([weights, logits[:, [shared_expert]].sigmoid()], 1))

    def gated_experts(self, x: Tensor, experts: list[_Linear], routing: _Routing) -> Tensor:
        outputs = []
        for row, row_experts in enumerate(routing.experts):
            for expert in row_experts:
                outputs.append(self.gated_linear(x[row], experts[expert]))
        return torch.stack(outputs)

    def mix_experts(self, hidden: Tensor, experts: list[_Linear], routing: _Routing, add: Tensor) -> Tensor:
        pair_experts = [expert for row_experts in routing.experts for expert in row_experts]
        outputs = [self.linear(row, experts[expert]) for row, expert in zip(hidden, pair_experts, strict=True)]
        by_row = torch.stack(outputs).view(*routing.weights.shape, -1)
        return add + (by_row * routing.weights[..., None]).sum(1)

    def delta_net(self, qkv: Tensor, z: Tensor, ba: Tensor, net: _DeltaNet, states: _States, plan: _Plan) -> Tensor:
        heads, weights = net
        b, a = ba.chunk(2, dim=1)
        decays = (-self.write(weights.rates) * functional.softplus(a + self.write(weights.biases))).exp()
        outputs = []
        for row, (load, save) in enumerate(zip(plan.step.loads.tolist(), plan.step.saves.tolist(), strict=True)):
            if load != NO_STATE:
                state, history = states[load]

            window = torch.cat([history, qkv[row, None]])
            history = window[1:]
            convolved = functional.silu((window * self.write(weights.convolution).T).sum(0))
            query_key, value = torch.tensor_split(convolved, [2 * heads.key * heads.key_size])
            query_key = query_key.view(2, heads.key, -1).repeat_interleave(heads.value // heads.key, dim=1)
            query, key = query_key * torch.rsqrt(query_key.square().sum(-1, keepdim=True) + 1e-6)

            state = state * decays[row, :, None, None]
            delta = (value.view(heads.value, -1) - torch.einsum("hk,hkv->hv", key, state)) * b[row, :, None].sigmoid()
            state = state + key[:, :, None] * delta[:, None]
            outputs.append(torch.einsum("hk,hkv->hv", query, state) * heads.key_size**-0.5)

            if save != NO_STATE:
                states[save] = _State(state, history)
        normed = self.norm(torch.stack(outputs), self.load_norm(weights.norm, weights.eps))
        return normed.flatten(1) * functional.silu(z)

    def full_attention(self, qkv: Tensor, heads: Heads, rotary: Floats | None = None) -> Tensor:
        return _attend(qkv if rotary is None else self.rotate(qkv, heads, self.write(rotary)), heads)

    def rotate(self, qkv: Tensor, heads: Heads, rotary: Tensor) -> Tensor:
        turned, value = torch.split(qkv.view(len(qkv), -1, heads.size), [heads.query + heads.kv, heads.kv], dim=1)
        return torch.cat([_rotate(turned, rotary), value], dim=1).flatten(1)

    def packed_attention(
        self, qkv: Tensor, heads: Heads, lengths: Ints, reach: int | None = None, biases: Tensor | None = None
    ) -> Tensor:
        outputs = []
        for sequence in torch.split(qkv, lengths.tolist()):
            positions = torch.arange(len(sequence))
            distances = positions[:, None] - positions
            added = torch.zeros(distances.shape) if biases is None else biases[:, biases.shape[1] // 2 + distances]
            if reach is not None:
                added = added.masked_fill(distances.abs() > reach, -torch.inf)
            outputs.append(_attend(sequence, heads, added))
        return torch.cat(outputs)

    def tree_attention(
        self, qkv: Tensor, attention: _Attention, pages: Tensor, plan: _Plan, reads_only: bool = False
    ) -> Tensor:
        heads = attention.heads
        step = plan.step
        query, key, value = torch.split(qkv.view(len(qkv), -1, heads.size), [heads.query, heads.kv, heads.kv], dim=1)
        if attention.query_norm is not None:
            query = self.norm(query, attention.query_norm)
        if attention.key_norm is not None:
            key = self.norm(key, attention.key_norm)
        query = _rotate(query, plan.rotary)
        key = _rotate(key, plan.rotary)
        slots = torch.tensor(step.slots)
        pages[slots[step.starts + step.positions]] = torch.stack([key, value], dim=1)
        rows = step.reads.tolist() if reads_only else range(len(qkv))
        out = torch.empty(len(rows), heads.query, heads.size)
        for index, row in enumerate(rows):
            visible = pages[slots[step.starts[row] :][: step.positions[row] + 1]]
            keys, values = visible.repeat_interleave(heads.query // heads.kv, dim=2).unbind(1)
            weights = (torch.einsum("hd,phd->hp", query[row], keys) * heads.size**-0.5).softmax(-1)
            out[index] = torch.einsum("hp,phd->hd", weights, values)
        return out.flatten(1)

    def take_reads(self, x: Tensor, plan: _Plan) -> Tensor:
        return x[plan.step.reads.tolist()]

    def mean_rows(self, x: Tensor, starts: Ints, counts: Ints) -> Tensor:
        return torch.stack([x[start : start + count].mean(0) for start, count in zip(starts, counts, strict=True)])


def _attend(qkv: Tensor, heads: Heads, added: Tensor | None = None) -> Tensor:
    """Returns the output of attention over one sequence. `added` is added to its scores."""
    by_head = qkv.view(len(qkv), -1, heads.size).transpose(0, 1)
    query, key, value = torch.split(by_head, [heads.query, heads.kv, heads.kv])
    return functional.scaled_dot_product_attention(query, key, value, added, enable_gqa=True).transpose(0, 1).flatten(1)


def _rotate(x: Tensor, rotary: Tensor) -> Tensor:
    """Returns `x` with the rotary embedding applied to the first dimensions of each head."""
    cos, sin = rotary[:, None].chunk(2, dim=-1)
    first, second, rest = torch.tensor_split(x, [cos.shape[-1], 2 * cos.shape[-1]], dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)
