"""BERT, and the families that share its layers: RoBERTa and XLM-RoBERTa."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from riparian.engine.checkpoint.encoder_tokenizer import EncoderTokenizer
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.checkpoint.weights import Weights
from riparian.engine.models.encoders.sentence_transformers import Pooling
from riparian.kernels.protocol import MAX_HEAD_SIZE, Floats, Heads, Ints, Linear, Norm, Ops, Stored, Tensor

Positive: TypeAlias = Annotated[int, msgspec.Meta(gt=0)]

# In a checkpoint that was saved with a head, the encoder's tensors have the prefix "bert." or "roberta.".
_TENSOR_PREFIXES = ("", "bert.", "roberta.")
# No vector depends on the pooler, the heads for pretraining, or the stored ranges of numbers.
_UNUSED_TENSORS = r"^(bert\.|roberta\.)?(pooler\.|embeddings\.(position|token_type)_ids$)|^(cls|lm_head)\."


class BertConfig(msgspec.Struct, frozen=True, kw_only=True):
    """This implements `EncoderConfig`. The defaults are those of transformers."""

    model_type: str
    vocab_size: Positive
    hidden_size: Positive = 768
    intermediate_size: Positive = 3072
    num_hidden_layers: Positive = 12
    num_attention_heads: Positive = 12
    max_position_embeddings: Positive = 512
    type_vocab_size: Positive = 2
    layer_norm_eps: Annotated[float, msgspec.Meta(gt=0)] = 1e-12

    first_position: Annotated[int, msgspec.Meta(ge=0)]  # the row of the position table that a text's first token gets
    longest_input: int
    pooling: Pooling
    lowercases: bool

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads")
        if self.heads.size > MAX_HEAD_SIZE:
            raise ValueError(f"heads of more than {MAX_HEAD_SIZE} dimensions are not implemented")

    @property
    def heads(self) -> Heads:
        count = self.num_attention_heads
        return Heads(query=count, kv=count, size=self.hidden_size // count)

    @property
    def vector_size(self) -> int:
        return self.hidden_size

    @property
    def vector_settings(self) -> tuple[object, ...]:
        return self.pooling, self.lowercases

    @property
    def frame_side(self) -> None:
        return None

    def tokenizer(self, checkpoint: Checkpoint) -> EncoderTokenizer:
        tokenizer = EncoderTokenizer(checkpoint, self.lowercases)
        if not tokenizer.opening:
            raise checkpoint.error("tokenizer.json: its post_processor puts no token such as [CLS] before a text")
        if tokenizer.largest_token >= self.vocab_size:
            raise checkpoint.error("its tokenizer has more tokens than vocab_size in config.json")
        if self.longest_input <= len(tokenizer.opening + tokenizer.closing):
            raise checkpoint.error(f"its longest input of {self.longest_input} tokens leaves no room for a text")
        return tokenizer

    def load(self, ops: Ops, checkpoint: Checkpoint, open_ops: Callable[[], Ops]) -> "Bert":
        return Bert(ops, self, Weights(checkpoint))


@dataclass(frozen=True, slots=True)
class BertLayer:
    """A post-norm transformer layer, in which each token attends to its whole text."""

    qkv: Linear
    out: Linear
    attention_norm: Norm
    up: Linear
    down: Linear
    mlp_norm: Norm

    def __call__(self, ops: Ops, x: Tensor, heads: Heads, lengths: Ints) -> Tensor:
        attended = ops.packed_attention(ops.linear(x, self.qkv), heads, lengths)
        x = ops.norm(ops.linear(attended, self.out, add=x), self.attention_norm)
        inner = ops.gelu_linear(x, self.up, exact=True)
        return ops.norm(ops.linear(inner, self.down, add=x), self.mlp_norm)


class Bert:
    """This implements `Encoder`. A batch's texts lie end to end, with no padding."""

    tower = None
    logit_scale = None

    def __init__(self, ops: Ops, config: BertConfig, weights: Weights) -> None:
        self._ops = ops
        self._config = config
        loader = _Loader(ops, config, weights)
        self._words = ops.load_table(loader.table("word_embeddings", config.vocab_size))
        self._positions = loader.positions()
        self._embedding_norm = loader.norm("embeddings.LayerNorm")
        self._layers = [loader.layer(f"encoder.layer.{index}") for index in range(config.num_hidden_layers)]
        weights.check_all_taken(unused=_UNUSED_TENSORS)

    def encode_texts(self, texts: Sequence[TokenIds]) -> Floats:
        ops = self._ops
        config = self._config
        if not texts:
            return np.empty((0, config.vector_size), np.float32)
        lengths = np.fromiter(map(len, texts), np.int32, len(texts))
        if lengths.min() < 1 or lengths.max() > config.longest_input:
            raise ValueError(f"a text must have from 1 to {config.longest_input} tokens")
        starts = lengths.cumsum(dtype=np.int32) - lengths

        x = ops.norm(ops.write(self._embed(texts, starts, lengths)), self._embedding_norm)
        heads = config.heads
        for layer in self._layers:
            x = layer(ops, x, heads, lengths)
        pooled_counts = lengths if config.pooling == "mean" else np.ones_like(lengths)
        return _unit_rows(ops.read(ops.mean_rows(x, starts, pooled_counts)))

    def _embed(self, texts: Sequence[TokenIds], starts: Ints, lengths: Ints) -> Floats:
        """Returns a row for each token: the sum of its word's embedding and its position's."""
        tokens = np.fromiter(chain.from_iterable(texts), np.intp)
        positions = np.arange(len(tokens)) - starts.repeat(lengths)
        rows: Floats = self._words.take(tokens, axis=0).astype(np.float32, copy=False)
        rows += self._positions.take(positions, axis=0)
        return rows


def _unit_rows(rows: Floats) -> Floats:
    """Returns the rows scaled to length 1. A row of zeros stays as it is."""
    # A cumulative sum is added in order, while the order of a plain sum is numpy's choice.
    squared_lengths = np.square(rows, dtype=np.float64).cumsum(axis=1)[:, -1:]
    scaled: Floats = (rows / np.maximum(np.sqrt(squared_lengths), 1e-12)).astype(np.float32)
    return scaled


class _Loader:
    """Loads the parts of a model by their names in a checkpoint that has no prefix."""

    def __init__(self, ops: Ops, config: BertConfig, weights: Weights) -> None:
        self._ops = ops
        self._config = config
        self._weights = weights
        found = (prefix for prefix in _TENSOR_PREFIXES if f"{prefix}embeddings.word_embeddings.weight" in weights)
        self._prefix = next(found, "")

    def _take(self, name: str, *shape: int) -> Stored:
        return self._weights.take(self._prefix + name, *shape)

    def table(self, name: str, rows: int) -> Stored:
        return self._take(f"embeddings.{name}.weight", rows, self._config.hidden_size)

    def positions(self) -> Floats:
        """Returns each position's embedding plus that of token type 0, which every token of a single text has."""
        config = self._config
        positions = self.table("position_embeddings", config.max_position_embeddings)
        token_types = self.table("token_type_embeddings", config.type_vocab_size)
        sums: Floats = positions[config.first_position :].astype(np.float32) + token_types[0].astype(np.float32)
        return sums

    def norm(self, name: str) -> Norm:
        # Checkpoints that were converted from TensorFlow call a norm's weights gamma and beta.
        has_old_names = f"{self._prefix}{name}.gamma" in self._weights
        weight_name, bias_name = ("gamma", "beta") if has_old_names else ("weight", "bias")
        weight = self._take(f"{name}.{weight_name}", self._config.hidden_size)
        bias = self._take(f"{name}.{bias_name}", self._config.hidden_size)
        return self._ops.load_norm(weight, self._config.layer_norm_eps, bias)

    def _linear(self, names: Sequence[str], outputs: int, inputs: int) -> Linear:
        """Returns one layer that computes the outputs of all the named ones, side by side."""
        weight = np.concatenate([self._take(f"{name}.weight", outputs, inputs) for name in names])
        bias = np.concatenate([self._take(f"{name}.bias", outputs) for name in names])
        return self._ops.load_linear(weight, bias)

    def layer(self, name: str) -> BertLayer:
        width = self._config.hidden_size
        inner = self._config.intermediate_size
        return BertLayer(
            qkv=self._linear([f"{name}.attention.self.{part}" for part in ("query", "key", "value")], width, width),
            out=self._linear([f"{name}.attention.output.dense"], width, width),
            attention_norm=self.norm(f"{name}.attention.output.LayerNorm"),
            up=self._linear([f"{name}.intermediate.dense"], inner, width),
            down=self._linear([f"{name}.output.dense"], width, inner),
            mlp_norm=self.norm(f"{name}.output.LayerNorm"),
        )
