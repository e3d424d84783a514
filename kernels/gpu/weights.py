"""This module copies a model's weights to the device, in the layout and type that the Triton kernels read."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from riparian.kernels.gpu.launcher import Launcher
from riparian.kernels.gpu.tensors import Norm, Tensor
from riparian.kernels.protocol import BLOCK, DeltaHeads, DeltaWeights, Heads, Stored


@dataclass(frozen=True, slots=True)
class Linear:
    weights: torch.Tensor  # [columns, depth], or every expert's such matrix end to end
    scales: torch.Tensor | None  # one for each column, if the weights are int8
    bias: torch.Tensor
    bounds: torch.Tensor  # the inputs at which the slices of the sum begin and end
    width: int  # the number of outputs


@dataclass(frozen=True, slots=True)
class Attention:
    heads: Heads
    norms: torch.Tensor | None  # the query norm's weights, and then the key norm's
    eps: float


@dataclass(frozen=True, slots=True)
class DeltaNet:
    heads: DeltaHeads
    weights: torch.Tensor
    norm: torch.Tensor  # It is stored apart, so that it is aligned whatever the number of heads.
    eps: float


class WeightLoader:
    """This implements the `load_` methods of `Ops`, which documents them."""

    def __init__(self, launcher: Launcher) -> None:
        self.device = launcher.device
        self.weight_bytes = 0
        self._launcher = launcher
        self._matmul_dtype = launcher.dtypes.matmul

    def load_table(self, table: Stored) -> Stored:
        return table  # It stays on the host, and a step's few rows are uploaded with its plan.

    def load_float32_linear(self, weight: Stored, is_lasting: bool = True) -> Linear:
        layer = self._pack(self._upload(weight), None, len(weight), (), torch.float32)
        if not is_lasting:
            self.weight_bytes -= layer.weights.nbytes
        return layer

    def load_linear(self, weight: Stored, bias: Stored | None = None, slices: Sequence[int] = ()) -> Linear:
        device_bias = None if bias is None else self._upload(bias)
        return self._pack(self._upload(weight), device_bias, len(weight), slices, self._matmul_dtype)

    def load_gated(self, gate: Stored, up: Stored, biases: tuple[Stored, Stored] | None = None) -> Linear:
        bias = None if biases is None else self._interleaved(*biases)
        return self._pack(self._interleaved(gate, up), bias, len(gate), (), self._matmul_dtype)

    def load_experts(self, weights: Sequence[Stored], ups: Sequence[Stored] | None = None) -> Linear:
        matrices = map(self._upload, weights) if ups is None else map(self._interleaved, weights, ups)
        experts = [self._pack(matrix, None, len(weights[0]), (), self._matmul_dtype) for matrix in matrices]
        scales = [expert.scales for expert in experts if expert.scales is not None]
        joined = torch.cat([expert.weights for expert in experts])
        return replace(experts[0], weights=joined, scales=torch.cat(scales) if scales else None)

    def load_norm(self, weight: Stored, eps: float, bias: Stored | None = None) -> Norm:
        return Norm(self._upload(weight).float(), None if bias is None else self._upload(bias).float(), float(eps))

    def load_attention(self, heads: Heads, norms: tuple[Stored, Stored] | None, eps: float) -> Attention:
        if norms is None:
            return Attention(heads, None, float(eps))
        return Attention(heads, self._upload(np.concatenate(norms)).float(), float(eps))

    def load_delta_net(self, heads: DeltaHeads, weights: DeltaWeights) -> DeltaNet:
        return DeltaNet(heads, self._upload(weights.flat()), self._upload(weights.norm).float(), float(weights.eps))

    def _upload(self, values: Stored) -> torch.Tensor:
        """Returns the values on the device, with zeros up to a multiple of BLOCK in each dimension.

        They keep their own type, so any widening happens on the device.
        """
        with warnings.catch_warnings(action="ignore"):  # torch warns of read-only arrays, but nothing writes to these.
            if values.dtype.name == "bfloat16":
                tensor = torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
            else:
                tensor = torch.from_numpy(values)
        padding = []
        for size in reversed(values.shape):
            padding += [0, -size % BLOCK]
        return functional.pad(tensor.to(self.device.place), padding).contiguous()

    def _interleaved(self, gate: Stored, up: Stored) -> torch.Tensor:
        """Returns one tensor whose rows alternate between the gate and the up projection."""
        return torch.stack([self._upload(gate), self._upload(up)], 1).flatten(0, 1)

    def _pack(
        self, weight: torch.Tensor, bias: torch.Tensor | None, width: int, slices: Sequence[int], dtype: torch.dtype
    ) -> Linear:
        """Returns a layer whose weights are cast or quantised to `dtype`, and adds them to `weight_bytes`."""
        columns, depth = weight.shape
        scales = None
        if dtype == torch.int8:
            weight, scales = self._launcher.prepare(Tensor(weight.float(), depth), dtype)
            assert scales is not None
            scales /= BLOCK  # The Hadamard rotation on each side multiplies the product by sqrt(BLOCK).
        else:
            weight = weight.to(dtype)
        self.weight_bytes += weight.nbytes
        bounds = torch.tensor([0, *slices, depth], dtype=torch.int32)
        if bias is None:
            bias = self._launcher.empty(columns).zero_()
        return Linear(weight, scales, bias.float(), bounds.to(self.device.place), width)
