"""The layers of BERT, which RoBERTa, DistilBERT and MPNet share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riparian.engine.models.encoders.tensors import EncoderTensors
from riparian.engine.models.encoders.text import PackedTexts, TextConfig, first_rows
from riparian.kernels.protocol import Floats, Heads, Ints, Linear, Norm, Ops, Tensor


class LayerNames(NamedTuple):
    """What a family's checkpoints call the parts of a layer. The defaults are BERT's."""

    layers: str = "encoder.layer"
    qkv: tuple[str, str, str] = ("attention.self.query", "attention.self.key", "attention.self.value")
    out: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    mlp_norm: str = "output.LayerNorm"


@dataclass(frozen=True, slots=True)
class BertLayer:
    """A post-norm transformer layer, in which each token attends to its whole text."""

    qkv: Linear
    out: Linear
    attention_norm: Norm
    up: Linear
    down: Linear
    mlp_norm: Norm

    def __call__(
        self, ops: Ops, x: Tensor, heads: Heads, lengths: Ints, biases: Tensor | None = None, kept: Ints | None = None
    ) -> Tensor:
        """With `kept`, only those rows go on from the attention."""
        attended = ops.packed_attention(ops.linear(x, self.qkv), heads, lengths, biases=biases)
        if kept is not None:
            x, attended = first_rows(ops, x, kept), first_rows(ops, attended, kept)
        x = ops.norm(ops.linear(attended, self.out, add=x), self.attention_norm)
        inner = ops.gelu_linear(x, self.up, exact=True)
        return ops.norm(ops.linear(inner, self.down, add=x), self.mlp_norm)


class BertLayers:
    """This implements `TextLayers`. `distance_biases` are those of `Ops.packed_attention`."""

    def __init__(
        self, tensors: EncoderTensors, config: TextConfig, names: LayerNames, distance_biases: Floats | None = None
    ) -> None:
        self._ops = ops = tensors.ops
        self._heads = config.heads
        self._words = ops.load_table(tensors.table("embeddings.word_embeddings", config.vocab_size))
        self._positions = _positions(tensors, config)
        self._embedding_norm = tensors.norm("embeddings.LayerNorm")
        self._biases = None if distance_biases is None else ops.write(distance_biases)
        self._layers = [_layer(tensors, config, names, index) for index in range(config.num_hidden_layers)]

    def __call__(self, texts: PackedTexts, firsts_only: bool) -> Tensor:
        ops = self._ops
        rows = self._words.take(texts.tokens, axis=0).astype(np.float32, copy=False)
        rows += self._positions.take(texts.positions, axis=0)
        x = ops.norm(ops.write(rows), self._embedding_norm)
        *earlier, last = self._layers
        for layer in earlier:
            x = layer(ops, x, self._heads, texts.lengths, self._biases)
        return last(ops, x, self._heads, texts.lengths, self._biases, texts.starts if firsts_only else None)


def _positions(tensors: EncoderTensors, config: TextConfig) -> Floats:
    """Returns each position's embedding plus that of token type 0, which every token of a single text has."""
    table = tensors.table("embeddings.position_embeddings", config.max_position_embeddings)
    positions: Floats = table[config.first_position :].astype(np.float32)
    if config.type_vocab_size:
        positions += tensors.table("embeddings.token_type_embeddings", config.type_vocab_size)[0].astype(np.float32)
    return positions


def _layer(tensors: EncoderTensors, config: TextConfig, names: LayerNames, index: int) -> BertLayer:
    width, inner = config.hidden_size, config.intermediate_size
    layer = f"{names.layers}.{index}."
    return BertLayer(
        qkv=tensors.linear(*(layer + part for part in names.qkv), outputs=width, inputs=width),
        out=tensors.linear(layer + names.out, outputs=width, inputs=width),
        attention_norm=tensors.norm(layer + names.attention_norm),
        up=tensors.linear(layer + names.up, outputs=inner, inputs=width),
        down=tensors.linear(layer + names.down, outputs=width, inputs=inner),
        mlp_norm=tensors.norm(layer + names.mlp_norm),
    )
