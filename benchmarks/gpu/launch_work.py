"""Counts the work of one Triton launch: the bytes that it moves, its arithmetic, and the rounds of its loop."""

import math
from typing import Any, NamedTuple

import torch

from gpu.launches import Launch
from riparian.kernels.gpu.plan import Tiling, visits_of
from riparian.kernels.protocol import Step

# A launch touches only a small part of each of these.
_POOLS = {"pages", "slots", "states", "histories", "new_histories"}


class Work(NamedTuple):
    label: str  # Launches with the same label do the same work in different layers.
    memory_bytes: int  # each byte that is read or written, once
    cache_bytes: int  # each byte once for every program that reads or writes it, which is the L2 cache's traffic
    rounds: int = 1  # of the main loop, in the program that has the most
    operations: int = 0  # in products, without any padding; a multiply-add is two
    round_operations: int = 0  # in the products of one round of one program, with the padding of its tile
    factors: torch.dtype = torch.float32  # the type of those products' operands


def work_of(launch: Launch, step: Step) -> Work:
    named = launch.named
    tensors = [_tensor_of(value) for name, value in named.items() if name not in _POOLS]
    size = sum(tensor.nbytes for tensor in tensors if tensor is not None)
    match launch.name:
        case "multiply" | "multiply_part":
            return _matmul(launch, size)
        case "attend":
            return _attention(launch, step)
        case "recur":
            return _recurrence(launch, step, size)
        case "add_parts":
            return Work(f"add_parts, {named['columns']:,} wide", size, size, rounds=named["parts"])
        case "prepare":
            target = str(named["out"].dtype).removeprefix("torch.")
            return Work(f"prepare, {named['stride']:,} wide, to {target}", size, size)
        case "convolve":
            return Work(launch.name, size, size + 3 * named["qkv"].nbytes)
        case "save_histories":
            size = 2 * 4 * named["history_size"]
            return Work(launch.name, size, size)
        case "take":
            return Work(launch.name, 2 * named["out"].nbytes, 2 * named["out"].nbytes)
    return Work(launch.name, size, size)


def _tensor_of(argument: Any) -> torch.Tensor | None:
    """Returns the tensor that an argument is or, as a TMA descriptor, describes."""
    tensor = getattr(argument, "base", argument)
    return tensor if isinstance(tensor, torch.Tensor) else None


def _matmul(launch: Launch, size: int) -> Work:
    named = launch.named
    if named.get("members") is not None:
        raise ValueError("the work of a mixture of experts depends on its routing, which isn't known here")
    x, weights = _tensor_of(named["x"]), _tensor_of(named["weights"])
    row_tiles, column_tiles, parts = launch.grid
    rows, depth, columns = named["rows"], named["depth"], named["columns"]
    # TMA reads no row past the last. Plain loads read the last one again.
    rows_read = rows if named["USES_TMA"] else row_tiles * named["ROWS"]
    factor_bytes = column_tiles * rows_read * depth * x.itemsize + row_tiles * weights.nbytes
    return Work(
        label=f"{launch.name}, {depth:,} to {columns:,}",
        memory_bytes=size,
        cache_bytes=size - x.nbytes - weights.nbytes + factor_bytes,
        rounds=math.ceil(depth / named["DEPTH"] / parts),
        operations=2 * rows * depth * columns,
        round_operations=2 * named["ROWS"] * named["COLUMNS"] * named["DEPTH"],
        factors=x.dtype,
    )


def _attention(launch: Launch, step: Step) -> Work:
    named = launch.named
    queries = named["queries"]
    rows = step.reads if named["count"] == len(step.reads) else slice(None)
    tiling = Tiling(named["QUERIES"] // (named["heads"] // named["kv_heads"]), named["KEYS"])
    visits = visits_of(step.starts[rows], step.positions[rows], step.slots, tiling)
    rounds = [sum(visit.end - visit.first for visit in of_one_tile) for of_one_tile in visits]
    token_bytes = 2 * named["kv_heads"] * named["PADDED"] * queries.itemsize
    own_bytes = queries.nbytes + named["out"].nbytes
    return Work(
        label=launch.name,
        memory_bytes=own_bytes + len(step.slots) * token_bytes,
        cache_bytes=own_bytes + sum(rounds) * tiling.keys * token_bytes,
        rounds=max(rounds),
        operations=4 * named["heads"] * named["SIZE"] * int((step.positions[rows] + 1).sum()),
        round_operations=4 * named["QUERIES"] * named["KEYS"] * named["PADDED"],
        factors=queries.dtype,
    )


def _recurrence(launch: Launch, step: Step, size: int) -> Work:
    named = launch.named
    rows = len(step.tokens)
    state_numbers = named["value_heads"] * named["KEY"] * named["VALUE"]
    state_bytes = 2 * 4 * state_numbers  # One is loaded and one is saved.
    row_bytes = 4 * (2 * named["KEY"] + 2 * named["COLUMNS"] + 2) * math.prod(launch.grid)
    return Work(launch.name, size + state_bytes, rows * row_bytes + state_bytes, rows, 7 * rows * state_numbers)
