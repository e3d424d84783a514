"""SigLIP's two towers. The one for frames stays in memory, and the one for captions is loaded for each use."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from riparian.engine.checkpoint.digests import digest_of_files
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.checkpoint.weights import Weights
from riparian.engine.models.vision.encoder import load_layer_norm, weight_and_bias
from riparian.engine.models.vision.siglip import Transformer, TransformerShape, VisionShape, VisionTransformer, heads_of
from riparian.kernels import elementary
from riparian.kernels.protocol import Floats, Ops, Tensor
from riparian.kernels.resize import Pixels

_VISION = "vision_model"
_TEXT = "text_model"


class TextShape(TransformerShape, Protocol):
    """A transformer's settings, with the sizes of its two embedding tables."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def max_position_embeddings(self) -> int: ...


class Siglip:
    """This implements `Encoder`, which documents each member."""

    label_rows = None

    def __init__(
        self, ops: Ops, vision: VisionShape, text: TextShape, checkpoint: Checkpoint, open_ops: Callable[[], Ops]
    ) -> None:
        self._text_shape = text
        self._vector_size = vision.hidden_size
        self._checkpoint = checkpoint
        self._digest = checkpoint.digest
        self._open_ops = open_ops
        weights = Weights(checkpoint)
        self.tower = _VisionTower(ops, vision, weights)
        self.logit_scale = elementary.exp(float(weights.take("logit_scale", 1)[0]))
        # The logits' bias is the same for every caption, so a softmax over captions cancels it.
        weights.check_all_taken(unused=rf"^{_TEXT}\.|^logit_bias$")

    def encode_texts(self, texts: Sequence[TokenIds]) -> Floats:
        """Returns a row for each caption. Each call loads the text tower and frees it, so pass all captions at once."""
        vectors = np.empty((len(texts), self._vector_size), np.float32)
        if not texts:
            return vectors
        weights = Weights(self._checkpoint)
        if digest_of_files(self._checkpoint.weight_files) != self._digest:
            raise self._checkpoint.error("its weights have changed since it was loaded. Start again to use them.")
        text_tower = _TextTower(self._open_ops(), self._text_shape, weights, self._vector_size)
        weights.check_all_taken(unused=rf"^(?!{_TEXT}\.)")
        for index, tokens in enumerate(texts):
            vectors[index] = text_tower.encode(tokens)
        return vectors


class _VisionTower:
    """The vision transformer, followed by the pooling head."""

    def __init__(self, ops: Ops, shape: VisionShape, weights: Weights) -> None:
        self._transformer = VisionTransformer(ops, shape, weights, _VISION)
        self._head = _PoolingHead(ops, shape, weights, f"{_VISION}.head")

    def encode(self, pixels: Pixels) -> Floats:
        """Returns one row of length 1, for a frame that has been stretched to the tower's size."""
        return _unit_length(self._head(self._transformer(pixels)))


class _PoolingHead:
    """Pools the patches into one row: a learnt probe attends to them all, and an MLP follows."""

    def __init__(self, ops: Ops, shape: TransformerShape, weights: Weights, name: str) -> None:
        self._ops = ops
        self._heads = heads_of(shape)
        width = shape.hidden_size
        inner = shape.intermediate_size
        probe = weights.take(f"{name}.probe", 1, 1, width).reshape(1, width)
        matrix = weights.take(f"{name}.attention.in_proj_weight", 3 * width, width).astype(np.float32)
        bias = weights.take(f"{name}.attention.in_proj_bias", 3 * width).astype(np.float32)
        # The kernels have only self-attention. So the probe's query becomes the bias of a query projection whose
        # matrix is zero. Every patch then asks what the probe would, and every row of the result is the probe's.
        query_projection = ops.load_float32_linear(matrix[:width], is_lasting=False)
        bias[:width] += ops.read(ops.linear(ops.write(probe), query_projection))[0]
        matrix[:width] = 0
        self._qkv = ops.load_linear(matrix, bias)
        self._out = ops.load_linear(*weight_and_bias(weights, f"{name}.attention.out_proj", width, width))
        self._norm = load_layer_norm(ops, weights, f"{name}.layernorm", width, shape.layer_norm_eps)
        self._up = ops.load_linear(*weight_and_bias(weights, f"{name}.mlp.fc1", inner, width))
        self._down = ops.load_linear(*weight_and_bias(weights, f"{name}.mlp.fc2", width, inner))

    def __call__(self, patches: Tensor) -> Floats:
        ops = self._ops
        attended = ops.read(ops.full_attention(ops.linear(patches, self._qkv), self._heads))
        x = ops.linear(ops.write(attended[:1]), self._out)
        inner = ops.gelu_linear(ops.norm(x, self._norm), self._up)
        return ops.read(ops.linear(inner, self._down, add=x))


class _TextTower:
    """A transformer over a padded caption, and a projection of its last position."""

    def __init__(self, ops: Ops, shape: TextShape, weights: Weights, vector_size: int) -> None:
        self._ops = ops
        width = shape.hidden_size
        self._embeddings = weights.take(f"{_TEXT}.embeddings.token_embedding.weight", shape.vocab_size, width)
        positions = weights.take(f"{_TEXT}.embeddings.position_embedding.weight", shape.max_position_embeddings, width)
        self._positions = positions.astype(np.float32)
        self._transformer = Transformer(ops, shape, weights, _TEXT, "final_layer_norm")
        matrix, bias = weight_and_bias(weights, f"{_TEXT}.head", vector_size, width)
        self._projection = ops.load_float32_linear(matrix)
        self._bias = bias.astype(np.float32)

    def encode(self, tokens: TokenIds) -> Floats:
        """Returns one row of length 1, for a caption whose last token is the end token."""
        ops = self._ops
        length = len(self._positions)
        if len(tokens) > length:
            raise ValueError(f"a caption has {len(tokens)} tokens, and the model takes at most {length}")
        # SigLIP was trained on captions padded to full length with the end token, and with no mask over the padding.
        padded = np.pad(tokens, (0, length - len(tokens)), mode="edge")
        embedded = self._embeddings[padded].astype(np.float32) + self._positions
        hidden = ops.read(self._transformer(ops.write(embedded)))
        projected = ops.read(ops.linear(ops.write(hidden[-1:]), self._projection))
        return _unit_length(projected + self._bias)


def _unit_length(row: Floats) -> Floats:
    """Returns the row divided by its length. The sum of squares is exact, so it is the same on every machine."""
    precise = row.astype(np.float64)
    length = math.sqrt(math.fsum((precise * precise).flat))
    return (precise / length).astype(np.float32)
