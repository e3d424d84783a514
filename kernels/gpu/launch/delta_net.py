"""This module launches the kernels of Gated DeltaNet."""

import math

import torch
from triton import cdiv, next_power_of_2

from riparian.kernels.gpu import tiles
from riparian.kernels.gpu.launcher import Launcher
from riparian.kernels.gpu.ops import delta_net as kernels
from riparian.kernels.gpu.plan import Plan
from riparian.kernels.gpu.tensors import Tensor
from riparian.kernels.gpu.weights import DeltaNet
from riparian.kernels.protocol import CONV_WIDTH

_SPARE_ROWS = 1  # `recur` loads a row ahead.


def delta_net(
    launcher: Launcher,
    qkv: Tensor,
    z: Tensor,
    ba: Tensor,
    net: DeltaNet,
    states: torch.Tensor,
    plan: Plan[torch.Tensor],
) -> Tensor:
    heads = net.heads
    count = len(qkv.data)
    mixed = _convolve(launcher, qkv, net, states, plan)
    gates = _find_gates(launcher, ba, net)
    head_outputs = torch.empty_like(z.data)  # Its rows of padding are never written.
    tile = tiles.state_tile(heads)
    launcher.launch(
        kernels.recur,
        (heads.value, heads.value_size // tile["COLUMNS"]),
        *(mixed, gates, plan.runs, states, head_outputs),
        *(mixed.shape[1], head_outputs.shape[1], heads.state_size, heads.key, heads.value),
        KEY=heads.key_size,
        VALUE=heads.value_size,
        **tile,
    )
    out = launcher.heads_output(count, z.width)
    launcher.launch(
        kernels.gated_norm,
        (cdiv(count, tiles.HEAD_ROWS), heads.value),
        *(head_outputs, z.data, net.norm, out, *out.shape, net.eps),
        VALUE=heads.value_size,
        ROWS=tiles.HEAD_ROWS,
    )
    return Tensor(out, z.width)


def _convolve(
    launcher: Launcher, qkv: Tensor, net: DeltaNet, states: torch.Tensor, plan: Plan[torch.Tensor]
) -> torch.Tensor:
    """Returns the queries, keys and values after the convolution, and saves the histories that the step asks for."""
    heads = net.heads
    count, stride = qkv.data.shape
    history_size = (CONV_WIDTH - 1) * heads.channels
    histories = states.view(-1)[heads.state_size - history_size :]
    new_histories = launcher.empty(len(plan.saved_states), history_size)
    mixed = launcher.empty(count + _SPARE_ROWS, stride)
    launcher.launch(
        kernels.convolve,
        (cdiv(count, tiles.HEAD_ROWS), cdiv(heads.channels, heads.key_size)),
        *(qkv.data, net.weights, plan.sources, plan.history_indices, histories, new_histories, mixed),
        *(count, stride, heads.channels, heads.state_size, heads.key, 1 / math.sqrt(heads.key_size)),
        KEY=heads.key_size,
        ROWS=tiles.HEAD_ROWS,
    )
    chunk = tiles.row_tile(history_size)["CHUNK"]
    arguments = (new_histories, plan.saved_states, histories, history_size, heads.state_size)
    launcher.launch(kernels.save_histories, (cdiv(history_size, chunk),), *arguments, CHUNK=chunk)
    return mixed


def _find_gates(launcher: Launcher, ba: Tensor, net: DeltaNet) -> torch.Tensor:
    heads = net.heads
    count, stride = ba.data.shape
    rates = net.weights[CONV_WIDTH * heads.channels :]
    gates = launcher.empty(count + _SPARE_ROWS, heads.value, 2)
    launcher.launch(
        kernels.find_gates,
        (cdiv(count, tiles.HEAD_ROWS),),
        *(ba.data, rates, gates, count, stride, heads.value),
        ROWS=tiles.HEAD_ROWS,
        PADDED=next_power_of_2(heads.value),
    )
    return gates
