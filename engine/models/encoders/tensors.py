"""Loads the parts of a text encoder by their names in a checkpoint that was saved without a head."""

import numpy as np

from riparian.engine.checkpoint.weights import Weights
from riparian.kernels.protocol import Linear, Norm, Ops, Stored

# In a checkpoint that was saved with a head, the encoder's own tensors have one of these prefixes.
_PREFIXES = ("", "bert.", "roberta.", "distilbert.", "mpnet.", "model.")
# No vector depends on the pooler, the stored ranges of numbers, or the heads for pretraining.
_UNUSED = (
    r"^(\w+\.)?(pooler\.|embeddings\.(position|token_type)_ids$)"
    r"|^(cls|lm_head|vocab_(transform|layer_norm|projector)|head|decoder)\."
)


class EncoderTensors:
    def __init__(self, ops: Ops, weights: Weights, width: int, eps: float) -> None:
        self.ops = ops
        self.width = width
        self._eps = eps
        self._weights = weights

    def _stored_name(self, name: str) -> str | None:
        return next((prefix + name for prefix in _PREFIXES if prefix + name in self._weights), None)

    def take(self, name: str, *shape: int) -> Stored:
        return self._weights.take(self._stored_name(name) or name, *shape)

    def table(self, name: str, rows: int) -> Stored:
        return self.take(f"{name}.weight", rows, self.width)

    def norm(self, name: str, has_bias: bool = True) -> Norm:
        """Returns a layer norm. Checkpoints that were converted from TensorFlow call its weights gamma and beta."""
        weight_name, bias_name = ("gamma", "beta") if self._stored_name(f"{name}.gamma") else ("weight", "bias")
        weight = self.take(f"{name}.{weight_name}", self.width)
        bias = self.take(f"{name}.{bias_name}", self.width) if has_bias else np.zeros_like(weight)
        return self.ops.load_norm(weight, self._eps, bias)

    def linear(self, *names: str, outputs: int, inputs: int, has_bias: bool = True) -> Linear:
        """Returns one layer that computes the outputs of all the named ones, side by side."""
        weight = np.concatenate([self.take(f"{name}.weight", outputs, inputs) for name in names])
        bias = np.concatenate([self.take(f"{name}.bias", outputs) for name in names]) if has_bias else None
        return self.ops.load_linear(weight, bias)

    def check_all_taken(self) -> None:
        self._weights.check_all_taken(unused=_UNUSED)
