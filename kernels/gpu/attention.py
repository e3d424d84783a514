"""Attention over a tree of sequences whose keys and values lie in slots.

A query meets its keys in tiles that begin at multiples of KEYS in absolute position, in order. A tile that it may not
see leaves its sums exactly as they were. So its company, the tree's shape and the slots' places can't change a bit.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows", "heads", "kv_heads"])
def place(
    qkv: tl.tensor,  # [rows, stride]: query heads, key heads, value heads
    norms: tl.tensor | None,  # [2, SIZE]: of queries, and of keys
    rotary: tl.tensor,  # [rows, TURNED]: cosines, then sines
    own_slots: tl.tensor,  # [rows]; negative for a row of padding
    queries: tl.tensor,  # [rows, heads, PADDED]
    pages: tl.tensor,  # [slots, 2, kv_heads, PADDED]
    rows: int,
    stride: int,
    heads: int,
    kv_heads: int,
    eps: float,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    TURNED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Normalises and rotates one query or key head of a few rows, and stores it. A key takes its value along."""
    wanted = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    row = tl.minimum(wanted, rows - 1).to(tl.int64)
    head, dimension = tl.program_id(1), tl.arange(0, PADDED)[None, :]
    is_first_half = dimension < TURNED // 2
    opposite = tl.where(is_first_half, dimension + TURNED // 2, dimension - TURNED // 2)
    qkv += row * stride + head * SIZE
    own, other = tl.load(qkv + dimension, dimension < SIZE, 0.0), tl.load(qkv + opposite, dimension < TURNED, 0.0)
    if norms is not None:
        norms += tl.where(head < heads, 0, SIZE)
        inverse = 1 / tl.sqrt_rn(tl.sum(own * own, 1, keep_dims=True) / SIZE + eps)
        own = own * inverse * tl.load(norms + dimension, dimension < SIZE, 0.0)
        other = other * inverse * tl.load(norms + opposite, dimension < TURNED, 0.0)
    if TURNED > 0:
        rotary += row * TURNED + tl.minimum(dimension, opposite)
        cos, sin = tl.load(rotary, dimension < TURNED, 1.0), tl.load(rotary + TURNED // 2, dimension < TURNED, 0.0)
        own = own * cos + tl.where(is_first_half, -other, other) * sin

    if head < heads:
        tl.store(queries + (row * heads + head) * PADDED + dimension, own, wanted < rows)
    else:
        key = own.to(pages.dtype.element_ty).to(tl.float32)
        value = tl.load(qkv + kv_heads * SIZE + dimension, dimension < SIZE, 0.0)
        value = value.to(pages.dtype.element_ty).to(tl.float32)
        # Rows that may not see a value still multiply it by zero. So it is kept finite, and its key carries the fault.
        fault = tl.sum(key * 0 + value * 0, 1, keep_dims=True)
        slot = tl.load(own_slots + row).to(tl.int64)
        at = pages + (slot * 2 * kv_heads + head - heads) * PADDED + dimension
        is_stored = (wanted < rows) & (slot >= 0)
        tl.store(at, key + fault, is_stored)
        tl.store(at + kv_heads * PADDED, tl.where(fault == 0, value, 0.0), is_stored)


@triton.jit(do_not_specialize=["count", "heads", "kv_heads"])
def attend(
    queries: tl.tensor,
    pages: tl.tensor,
    slots: tl.tensor,
    limits: tl.tensor,  # [rows]: the last position that each sees
    picks: tl.tensor,  # [count]: the rows that ask
    offsets: tl.tensor,  # into `visits`, for each tile of queries
    visits: tl.tensor,  # see plan.Visit
    out: tl.tensor,  # [count, stride]
    count: int,
    stride: int,
    heads: int,
    kv_heads: int,
    scale: float,  # of the scores, for powers of 2
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """A few tokens, with all the query heads of one key-value head, load each tile of keys once between them."""
    tile, kv_head = tl.program_id(0), tl.program_id(1)
    shared = heads // kv_heads
    lane, dimension = tl.arange(0, QUERIES), tl.arange(0, PADDED)
    token = tile * (QUERIES // shared) + lane // shared
    head = kv_head * shared + lane % shared
    is_query = (lane // shared < QUERIES // shared) & (token < count)
    row = tl.load(picks + token, is_query, 0).to(tl.int64)
    limit = tl.load(limits + row, is_query, -1)
    query = tl.load(queries + (row * heads + head)[:, None] * PADDED + dimension[None, :])
    pages += kv_head * PADDED

    top = tl.full((QUERIES,), -1e30, tl.float32)
    total = tl.zeros((QUERIES,), tl.float32)
    mixed = tl.zeros((QUERIES, PADDED), tl.float32)
    for index in range(tl.load(offsets + tile), tl.load(offsets + tile + 1)):
        visit = visits + 6 * index
        path, length = slots + tl.load(visit + 2), tl.load(visit + 3)
        last = tl.where((token >= tl.load(visit + 4)) & (token < tl.load(visit + 5)), limit, -1)
        for key_tile in range(tl.load(visit), tl.load(visit + 1)):
            position = key_tile * KEYS + tl.arange(0, KEYS)
            at = tl.load(path + tl.minimum(position, length - 1)).to(tl.int64) * 2 * kv_heads * PADDED
            keys = tl.load(pages + at[None, :] + dimension[:, None])
            values = tl.load(pages + (at + kv_heads * PADDED)[:, None] + dimension[None, :])
            scores = tl.dot(query, keys, input_precision="ieee") * scale
            scores = tl.where(position[None, :] <= last[:, None], scores, -float("inf"))
            higher = tl.maximum(top, tl.max(scores, 1))
            weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(top - higher)
            total = total * fade + tl.sum(weights, 1)
            mixed = tl.dot(weights.to(values.dtype), values, mixed * fade[:, None], input_precision="ieee")
            top = higher
    out += (token.to(tl.int64) * stride + head * SIZE)[:, None] + dimension[None, :]
    tl.store(out, mixed / total[:, None], is_query[:, None] & (dimension < SIZE)[None, :])
