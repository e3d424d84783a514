"""This module launches dense matmuls."""

from typing import Any

import torch
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from riparian.kernels.gpu import tiles
from riparian.kernels.gpu.launcher import Launcher
from riparian.kernels.gpu.ops import matmul
from riparian.kernels.gpu.tensors import Tensor, padded_width
from riparian.kernels.gpu.weights import Linear


def multiply(launcher: Launcher, x: Tensor, layer: Linear, add: Tensor | None = None, activation: str = "") -> Tensor:
    """Returns `activation(add + x @ weight.T + bias)`."""
    values, scales = launcher.prepare(x, layer.weights.dtype)
    residual = None if add is None else launcher.float32(add)
    count = len(values)
    columns, depth = layer.weights.shape
    dtype = launcher.dtypes.hidden if activation else torch.float32
    out = launcher.empty(count, padded_width(layer.width), dtype=dtype)
    if count == 0:  # TMA can't describe an empty matrix.
        return Tensor(out, layer.width)

    tile = tiles.matmul_tile(launcher.device.hardware, count, columns, depth, values.itemsize)
    left, right = _factors(values, layer.weights, tile)
    grid = (cdiv(count, tile.rows), columns // tile.columns, tile.parts)
    if tile.parts == 1:
        arrays = (left, scales, right, layer.scales, layer.bias, residual, layer.bounds, None, out)
        sizes = (count, depth, columns, len(layer.bounds) - 1)
        launcher.launch(matmul.multiply, grid, *arrays, *sizes, ACTIVATION=activation, FAN_OUT=1, **tile.options())
    else:
        sums = launcher.empty(tile.parts, count, columns, dtype=torch.int32)
        launcher.launch(matmul.multiply_part, grid, left, right, sums, count, depth, columns, **tile.options())
        launcher.launch(
            matmul.add_parts,
            (cdiv(count, tiles.SUM_TILE["ROWS"]), columns // tiles.SUM_TILE["COLUMNS"]),
            *(sums, scales, layer.scales, layer.bias, residual, out),
            *(count, columns, tile.parts),
            ACTIVATION=activation,
            **tiles.SUM_TILE,
        )
    return Tensor(out, layer.width)


def _factors(x: torch.Tensor, weights: torch.Tensor, tile: tiles.MatmulTile) -> tuple[Any, Any]:
    """Returns both matrices as the kernel takes them. TMA reads the rows past the end of `x` as zeros."""
    if not tile.uses_tma:
        return x, weights
    left = TensorDescriptor.from_tensor(x, [tile.rows, tile.depth])
    right = TensorDescriptor.from_tensor(weights, [tile.columns, tile.depth])
    return left, right
