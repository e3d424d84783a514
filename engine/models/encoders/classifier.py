"""The head of a checkpoint for sequence classification. It is float32 in every precision."""

from typing import Literal, NamedTuple

import numpy as np

from riparian.engine.models.encoders.tensors import EncoderTensors
from riparian.kernels.protocol import Floats


class HeadLayout(NamedTuple):
    """A head is a dense layer, an activation, perhaps a norm, and a layer with a logit for each label."""

    dense: str
    activation: Literal["tanh", "relu", "gelu"]
    out: str
    norm: str | None = None
    dense_has_bias: bool = True
    norm_has_bias: bool = True


class Classifier:
    """A text's logits are `features @ label_rows.T`. The last feature is always 1, so the rows end in their biases."""

    def __init__(self, tensors: EncoderTensors, layout: HeadLayout, labels: int) -> None:
        self._ops = tensors.ops
        self._activation = layout.activation
        self._dense = self._ops.load_float32_linear(_rows(tensors, layout.dense, tensors.width, layout.dense_has_bias))
        self._norm = None if layout.norm is None else tensors.norm(layout.norm, layout.norm_has_bias)
        self.label_rows = _rows(tensors, layout.out, labels, has_bias=True)

    def features(self, pooled: Floats) -> Floats:
        ops = self._ops
        x = ops.write(_with_ones(pooled))
        if self._activation == "gelu":
            hidden = ops.read(ops.gelu_linear(x, self._dense, exact=True))
        else:
            hidden = ops.read(ops.linear(x, self._dense))
        if self._activation == "relu":
            hidden = np.maximum(hidden, np.float32(0))
        elif self._activation == "tanh":
            # tanh x is 2 sigmoid(2x) - 1. The bits of numpy's own tanh depend on the processor.
            hidden = ops.read(ops.gate(ops.write(np.full_like(hidden, 2)), ops.write(hidden + hidden))) - np.float32(1)
        if self._norm is not None:
            hidden = ops.read(ops.norm(ops.write(hidden), self._norm))
        return _with_ones(hidden)


def _rows(tensors: EncoderTensors, name: str, outputs: int, has_bias: bool) -> Floats:
    """Returns a layer's weights, with its biases as one more column."""
    weight = tensors.take(f"{name}.weight", outputs, tensors.width).astype(np.float32)
    bias = tensors.take(f"{name}.bias", outputs) if has_bias else np.zeros(outputs)
    return np.column_stack([weight, bias.astype(np.float32)])


def _with_ones(rows: Floats) -> Floats:
    return np.column_stack([rows, np.ones(len(rows), np.float32)])
