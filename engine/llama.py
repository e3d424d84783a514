"""The Llama architecture. Qwen2 adds biases to it, and Qwen3 a norm on each query and key."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from riparian.engine.checkpoint import Weights
from riparian.engine.config import Config
from riparian.engine.rotary import Rotary
from riparian.kernels.protocol import (
    BLOCK,
    MAX_SLICES,
    Attention,
    Floats,
    Ints,
    Linear,
    Norm,
    Ops,
    Pages,
    Plan,
    Step,
    Stepper,
    Stored,
    Tensor,
)


@dataclass(frozen=True, slots=True)
class Layer:
    attention_norm: Norm
    qkv: Linear
    attention: Attention
    out: Linear
    mlp_norm: Norm
    gate_up: Linear
    down: Linear


def block(ops: Ops, layer: Layer, pages: Pages, x: Tensor, plan: Plan, last: bool) -> Tensor:
    qkv = ops.linear(ops.norm(x, layer.attention_norm), layer.qkv)
    # Nothing attends to the last layer's output, so past its keys and values only the rows that are read go on.
    attended = ops.tree_attention(qkv, layer.attention, pages, plan, reads_only=last)
    x = ops.linear(attended, layer.out, add=ops.take_reads(x, plan) if last else x)
    hidden = ops.gated_linear(ops.norm(x, layer.mlp_norm), layer.gate_up)
    return ops.linear(hidden, layer.down, add=x)


class Llama:
    def __init__(self, ops: Ops, config: Config, weights: Weights, taps: Sequence[int] = ()) -> None:
        """`taps` are the layers after which the hidden state is read, in order. Later ones aren't even loaded."""
        self.ops = ops
        self.taps = tuple(taps) or (config.num_hidden_layers,)
        self.config = config
        self.page_bytes = self.taps[-1] * ops.page_bytes(config.heads)
        table = (config.vocab_size, config.hidden_size)
        prefix = config.vision.text_prefix if config.vision else "model"
        self.tower = config.vision.load(ops, weights, config.hidden_size) if config.vision else None
        self._embeddings = ops.load_table(weights.take(f"{prefix}.embed_tokens.weight", *table))
        is_tied = config.tie_word_embeddings and "lm_head.weight" not in weights
        self._vocabulary_head = self._embeddings if is_tied else ops.load_table(weights.take("lm_head.weight", *table))
        self._layers = [_load_layer(ops, config, weights, f"{prefix}.layers.{n}") for n in range(self.taps[-1])]
        self._norm = ops.load_norm(weights.take(f"{prefix}.norm.weight", config.hidden_size), config.rms_norm_eps)
        self._rotary = Rotary(config.rope, config.heads.size)
        if self.taps[-1] == config.num_hidden_layers:
            weights.check_all_taken()

    def with_pages(self, count: int) -> Stepper:
        """The layers, with this many pages each for their keys and values."""
        ops, heads = self.ops, self.config.heads
        pages = [ops.pages(heads, count) for _ in self._layers]

        def body(x: Tensor, plan: Plan) -> list[Tensor]:
            early = []
            for depth, (layer, layer_pages) in enumerate(zip(self._layers, pages, strict=True), 1):
                x = block(ops, layer, layer_pages, x, plan, last=depth == self.taps[-1])
                if depth in self.taps[:-1]:
                    early.append(ops.norm(ops.take_reads(x, plan), self._norm))
            return [*early, ops.norm(x, self._norm)]

        return ops.stepper(body, heads, self.config.hidden_size, heads.size)

    def output_rows(self, tokens: Sequence[int]) -> Floats:
        """From the last layer's hidden state to the logits of these tokens alone."""
        return np.asarray(self._vocabulary_head[list(tokens)], np.float32)

    def forward(self, step: Step, layers: Stepper, features: Sequence[Floats] = ()) -> list[Tensor]:
        """Stores every row's keys and values, and returns the hidden state of the rows that are read, at each tap.

        The embedding of a negative token is `features[~token]`.
        """
        return layers(step, self._rotary.rows(step.positions), self._embed(step.tokens, features))

    def _embed(self, tokens: Ints, features: Sequence[Floats]) -> Stored:
        if not features:
            return self._embeddings[tokens]
        rows: Floats = self._embeddings[tokens.clip(0)].astype(np.float32)
        for row in np.flatnonzero(tokens < 0):
            rows[row] = features[~int(tokens[row])]
        return rows


def slice_starts(width: int, unit: int, kv_heads: int) -> list[int]:
    """Where the sums over all heads, and over the MLP's width, are cut.

    Slices are what several devices could each own and still add up to the same bits: whole units, as even as can be,
    and no more of them than there are key-value heads.
    """
    units, count = -(-width // unit), min(kv_heads, MAX_SLICES)
    starts = {units * index // count * unit for index in range(count)}
    return sorted(start for start in starts if start and start % BLOCK == 0)


def _load_layer(ops: Ops, config: Config, weights: Weights, prefix: str) -> Layer:
    hidden, inner, heads, eps = config.hidden_size, config.intermediate_size, config.heads, config.rms_norm_eps
    queries, keys = heads.query * heads.size, heads.kv * heads.size
    is_qwen2 = config.model_type == "qwen2"

    def weight(name: str, *shape: int) -> Stored:
        return weights.take(f"{prefix}.{name}.weight", *shape)

    def bias(name: str, size: int) -> Stored:
        return weights.take(f"{prefix}.{name}.bias", size)

    qkv = {"self_attn.q_proj": queries, "self_attn.k_proj": keys, "self_attn.v_proj": keys}
    has_norms = config.model_type == "qwen3"
    norms = (weight("self_attn.q_norm", heads.size), weight("self_attn.k_norm", heads.size)) if has_norms else None
    return Layer(
        attention_norm=ops.load_norm(weight("input_layernorm", hidden), eps),
        qkv=ops.load_linear(
            np.concatenate([weight(name, size, hidden) for name, size in qkv.items()]),
            np.concatenate([bias(*part) for part in qkv.items()]) if config.attention_bias or is_qwen2 else None,
        ),
        attention=ops.load_attention(heads, norms, eps),
        out=ops.load_linear(
            weight("self_attn.o_proj", hidden, queries),
            bias("self_attn.o_proj", hidden) if config.attention_bias and not is_qwen2 else None,
            slice_starts(queries, queries // heads.kv, heads.kv),
        ),
        mlp_norm=ops.load_norm(weight("post_attention_layernorm", hidden), eps),
        gate_up=ops.load_gated(
            weight("mlp.gate_proj", inner, hidden),
            weight("mlp.up_proj", inner, hidden),
            (bias("mlp.gate_proj", inner), bias("mlp.up_proj", inner)) if config.mlp_bias else None,
        ),
        down=ops.load_linear(
            weight("mlp.down_proj", hidden, inner),
            bias("mlp.down_proj", hidden) if config.mlp_bias else None,
            slice_starts(inner, BLOCK, heads.kv),
        ),
    )
