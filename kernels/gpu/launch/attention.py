"""This module launches attention: over the KV cache for a decoder, and over packed texts for an encoder."""

import math

import torch
import triton.language as tl
from triton import cdiv

from riparian.kernels.gpu import tiles
from riparian.kernels.gpu.launcher import Launcher
from riparian.kernels.gpu.ops.attention import attend, rotate_and_store
from riparian.kernels.gpu.ops.packed_attention import attend_packed, rotate_heads
from riparian.kernels.gpu.plan import Plan, packed_query_tiles
from riparian.kernels.gpu.tensors import Tensor
from riparian.kernels.gpu.weights import Attention
from riparian.kernels.protocol import Heads, Ints

_LOG2_E = 1.4426950408889634
_TRITON_DTYPES = {torch.float32: tl.float32, torch.bfloat16: tl.bfloat16, torch.float16: tl.float16}


def tree_attention(
    launcher: Launcher,
    qkv: Tensor,
    attention: Attention,
    pages: torch.Tensor,
    plan: Plan[torch.Tensor],
    reads_only: bool,
) -> Tensor:
    heads = attention.heads
    count, stride = qkv.data.shape
    head = {"SIZE": heads.size, "PADDED": tiles.padded_head(heads)}
    queries = launcher.empty(count, heads.query, head["PADDED"], dtype=launcher.dtypes.kv)
    launcher.launch(
        rotate_and_store,
        (cdiv(count, tiles.HEAD_ROWS), heads.query + heads.kv),
        *(qkv.data, attention.norms, plan.rotary, plan.own_slots, queries, pages),
        *(count, stride, heads.query, heads.kv, attention.eps),
        **head,
        ROTARY_DIM=len(plan.rotary) // count,
        ROWS=tiles.HEAD_ROWS,
    )
    if reads_only:
        row_indices = plan.reads
        offsets = plan.read_offsets
        visits = plan.read_visits
    else:
        row_indices = plan.rows
        offsets = plan.row_offsets
        visits = plan.row_visits
    width = heads.query * heads.size
    out = launcher.heads_output(len(row_indices), width)
    launcher.launch(
        attend,
        (len(offsets) - 1, heads.kv),
        *(queries, pages, plan.slots, plan.limits, row_indices, offsets, visits, out),
        *(*out.shape, heads.query, heads.kv, _LOG2_E / math.sqrt(heads.size)),
        **head,
        **tiles.attention_tile(launcher.device.hardware, heads, queries.itemsize),
    )
    return Tensor(out, width)


def rotate(launcher: Launcher, qkv: Tensor, heads: Heads, rotary: Tensor) -> Tensor:
    values, table = launcher.float32(qkv), launcher.float32(rotary)
    if (len(table), rotary.width) != (len(values), heads.size):
        raise ValueError("the rotary table must have a row for each row, and a column for each dimension of a head")
    launcher.launch(
        rotate_heads,
        (cdiv(len(values), tiles.HEAD_ROWS), heads.query + heads.kv),
        *(values, table, *values.shape, table.shape[1]),
        SIZE=heads.size,
        PADDED=tiles.padded_head(heads),
        ROWS=tiles.HEAD_ROWS,
    )
    return Tensor(values, qkv.width)


def packed_attention(
    launcher: Launcher, qkv: Tensor, heads: Heads, lengths: Ints, reach: int | None, biases: Tensor | None
) -> Tensor:
    values = launcher.float32(qkv)
    # A kernel checks no bounds, so it would read and write memory that belongs to other tensors.
    if (lengths < 1).any() or lengths.sum() != len(values):
        raise ValueError("the lengths of the sequences must be positive, and add up to the number of rows")
    if biases is not None and 2 * lengths.max() - 1 > biases.width:
        raise ValueError("a sequence is too long for the biases")
    table = (None, 0, 0) if biases is None else (launcher.float32(biases), biases.data.shape[1], biases.width // 2)
    tile = tiles.packed_attention_tile(heads)
    query_tiles = launcher.write_ints(packed_query_tiles(lengths, tile["QUERIES"]))
    width = heads.query * heads.size
    out = launcher.heads_output(len(values), width)
    launcher.launch(
        attend_packed,
        (len(query_tiles), heads.query),
        *(values, query_tiles, out),
        *(values.shape[1], out.shape[1], heads.query, heads.kv, _LOG2_E / math.sqrt(heads.size)),
        *table,
        REACH=reach,
        DTYPE=_TRITON_DTYPES[launcher.dtypes.kv],
        SIZE=heads.size,
        PADDED=tiles.padded_head(heads),
        **tile,
    )
    return Tensor(out, width)
