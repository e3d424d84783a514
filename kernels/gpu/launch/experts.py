"""This module launches the kernels of a mixture of experts. A pair is a row with one of its experts."""

from dataclasses import dataclass

import torch
from triton import cdiv, next_power_of_2

from riparian.kernels.gpu import tiles
from riparian.kernels.gpu.launcher import Launcher
from riparian.kernels.gpu.ops import experts, matmul
from riparian.kernels.gpu.tensors import Tensor, padded_width
from riparian.kernels.gpu.weights import Linear
from riparian.kernels.protocol import Router


@dataclass(frozen=True, slots=True)
class ExpertRouting:
    weights: torch.Tensor  # [rows, experts of one row]
    members: torch.Tensor  # each expert's pairs, as `list_pairs` writes them


def route(launcher: Launcher, logits: Tensor, router: Router) -> ExpertRouting:
    count = len(logits.data)
    experts_per_row = router.chosen + int(router.has_shared)
    choices = launcher.empty(count, experts_per_row, dtype=torch.int32)
    weights = launcher.empty(count, experts_per_row)
    members = launcher.empty(logits.width, count + 1, dtype=torch.int32)
    launcher.launch(
        experts.choose,
        (cdiv(count, tiles.HEAD_ROWS),),
        *(logits.data, choices, weights, *logits.data.shape),
        EXPERTS=router.experts,
        PADDED=next_power_of_2(router.experts),
        CHOSEN=router.chosen,
        NORMALISES=router.normalises,
        SHARED=int(router.has_shared),
        ROWS=tiles.HEAD_ROWS,
    )
    arguments = (choices, members, count, count * experts_per_row)
    launcher.launch(experts.list_pairs, (len(members),), *arguments, CHUNK=tiles.PAIRS)
    return ExpertRouting(weights, members)


def multiply_pairs(launcher: Launcher, x: Tensor, layer: Linear, routing: ExpertRouting, is_gated: bool) -> Tensor:
    """Returns a row for each pair. The gated matmul reads a row for each token, and the other one for each pair."""
    values, scales = launcher.prepare(x, layer.weights.dtype)
    count, experts_per_row = routing.weights.shape
    columns = len(layer.bias)
    depth = values.shape[1]
    dtype = launcher.dtypes.hidden if is_gated else torch.float32
    out = launcher.empty(count * experts_per_row, padded_width(layer.width), dtype=dtype)
    tile = tiles.fixed_matmul_tile(columns, depth, values.itemsize)
    launcher.launch(
        matmul.multiply,
        (cdiv(count, tile.rows), columns // tile.columns, len(routing.members)),
        *(values, scales, layer.weights, layer.scales, layer.bias, None, layer.bounds, routing.members, out),
        *(count, depth, columns, len(layer.bounds) - 1),
        ACTIVATION="gated" if is_gated else "",
        FAN_OUT=experts_per_row if is_gated else 1,
        **tile.options(),
    )
    return Tensor(out, layer.width)


def mix_pairs(launcher: Launcher, pairs: Tensor, routing: ExpertRouting, add: Tensor) -> Tensor:
    """Returns `add` plus each row's pairs, times their weights."""
    residual = launcher.float32(add)
    out = torch.empty_like(residual)
    experts_per_row = routing.weights.shape[1]
    launcher.launch_over(out, experts.mix, pairs.data, routing.weights, residual, EXPERTS_PER_ROW=experts_per_row)
    return Tensor(out, add.width)
