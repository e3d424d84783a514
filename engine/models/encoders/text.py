"""What all text encoders share: their settings, and the way from packed texts to one vector each."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Annotated, NamedTuple, Protocol, TypeAlias

import msgspec
import numpy as np

from riparian.engine.checkpoint.encoder_tokenizer import EncoderTokenizer
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.checkpoint.weights import Weights
from riparian.engine.models.encoders.classifier import Classifier, HeadLayout
from riparian.engine.models.encoders.sentence_transformers import Pooling, has_usage_files
from riparian.engine.models.encoders.tensors import EncoderTensors
from riparian.kernels.protocol import MAX_HEAD_SIZE, Floats, Heads, Ints, Ops, Tensor

Positive: TypeAlias = Annotated[int, msgspec.Meta(gt=0)]


class PackedTexts(NamedTuple):
    """A batch's texts lie end to end, with no padding."""

    tokens: Ints
    positions: Ints  # of each token within its text
    starts: Ints
    lengths: Ints

    @classmethod
    def of(cls, texts: Sequence[TokenIds]) -> "PackedTexts":
        lengths = np.fromiter(map(len, texts), np.int32, len(texts))
        starts = lengths.cumsum(dtype=np.int32) - lengths
        tokens = np.fromiter(chain.from_iterable(texts), np.int32)
        return cls(tokens, np.arange(len(tokens), dtype=np.int32) - starts.repeat(lengths), starts, lengths)


def first_rows(ops: Ops, x: Tensor, starts: Ints) -> Tensor:
    return ops.mean_rows(x, starts, np.ones_like(starts))


class TextLayers(Protocol):
    """A family's embeddings and layers."""

    def __call__(self, texts: PackedTexts, firsts_only: bool) -> Tensor:
        """Returns each token's last hidden state, or with `firsts_only` that of each text's first token."""


class TextConfig(msgspec.Struct, frozen=True, kw_only=True):
    """This implements `EncoderConfig`. The names and the defaults are those of BERT's config.json."""

    model_type: str
    vocab_size: Positive
    hidden_size: Positive = 768
    intermediate_size: Positive = 3072
    num_hidden_layers: Positive = 12
    num_attention_heads: Positive = 12
    max_position_embeddings: Positive = 512
    type_vocab_size: Annotated[int, msgspec.Meta(ge=0)] = 2  # 0 in a family that has no token types
    layer_norm_eps: Annotated[float, msgspec.Meta(gt=0)] = 1e-12

    first_position: Annotated[int, msgspec.Meta(ge=0)]  # the row of the position table that a text's first token gets
    longest_input: int
    pooling: Pooling
    lowercases: bool
    labels: tuple[str, ...] = ()
    is_multi_label: bool = False

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads:
            raise ValueError("hidden_size must be a multiple of num_attention_heads")
        if self.heads.size > MAX_HEAD_SIZE:
            raise ValueError(f"heads of more than {MAX_HEAD_SIZE} dimensions are not implemented")

    def load_layers(self, tensors: EncoderTensors) -> TextLayers:
        raise NotImplementedError

    @property
    def head_layout(self) -> HeadLayout:
        """Where the family's classifiers keep their head, and what it computes."""
        raise NotImplementedError

    @property
    def heads(self) -> Heads:
        count = self.num_attention_heads
        return Heads(query=count, kv=count, size=self.hidden_size // count)

    @property
    def vector_size(self) -> int:
        return self.hidden_size + 1 if self.labels else self.hidden_size

    @property
    def vector_settings(self) -> tuple[object, ...]:
        return self.pooling, self.lowercases

    @property
    def frame_side(self) -> None:
        return None

    def compares_texts(self, checkpoint: Checkpoint) -> bool:
        return has_usage_files(checkpoint)

    def tokenizer(self, checkpoint: Checkpoint) -> EncoderTokenizer:
        tokenizer = EncoderTokenizer(checkpoint, self.lowercases)
        if not tokenizer.opening:
            raise checkpoint.error("tokenizer.json: its post_processor puts no token such as [CLS] before a text")
        if tokenizer.largest_token >= self.vocab_size:
            raise checkpoint.error("its tokenizer has more tokens than vocab_size in config.json")
        if self.longest_input <= len(tokenizer.opening + tokenizer.closing):
            raise checkpoint.error(f"its longest input of {self.longest_input} tokens leaves no room for a text")
        return tokenizer

    def load(self, ops: Ops, checkpoint: Checkpoint, open_ops: Callable[[], Ops]) -> "TextEncoder":
        tensors = EncoderTensors(ops, Weights(checkpoint), self.hidden_size, self.layer_norm_eps)
        layers = self.load_layers(tensors)
        classifier = Classifier(tensors, self.head_layout, len(self.labels)) if self.labels else None
        tensors.check_all_taken()
        return TextEncoder(ops, self, layers, classifier)


class TextEncoder:
    """This implements `Encoder`."""

    tower = None
    logit_scale = None

    def __init__(self, ops: Ops, config: TextConfig, layers: TextLayers, classifier: Classifier | None = None) -> None:
        self._ops = ops
        self._config = config
        self._layers = layers
        self._classifier = classifier
        self.label_rows = None if classifier is None else classifier.label_rows

    def encode_texts(self, texts: Sequence[TokenIds]) -> Floats:
        ops, config = self._ops, self._config
        if not texts:
            return np.empty((0, config.vector_size), np.float32)
        packed = PackedTexts.of(texts)
        if packed.lengths.min() < 1 or packed.lengths.max() > config.longest_input:
            raise ValueError(f"a text must have from 1 to {config.longest_input} tokens")
        if config.pooling == "cls":
            pooled = self._layers(packed, firsts_only=True)
        else:
            pooled = ops.mean_rows(self._layers(packed, firsts_only=False), packed.starts, packed.lengths)
        rows = ops.read(pooled)
        return unit_rows(rows) if self._classifier is None else self._classifier.features(rows)


def unit_rows(rows: Floats) -> Floats:
    """Returns the rows scaled to length 1. A row of zeros stays as it is."""
    # A cumulative sum is added in order, while the order of a plain sum is numpy's choice.
    squared_lengths = np.square(rows, dtype=np.float64).cumsum(axis=1)[:, -1:]
    scaled: Floats = (rows / np.maximum(np.sqrt(squared_lengths), 1e-12)).astype(np.float32)
    return scaled
