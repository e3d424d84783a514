"""These kernels compute an encoder's attention, over sequences that lie end to end with no padding.

Tiles of queries and of keys are counted from the first row of their sequence, and no program reads another sequence. So
no bit depends on the other sequences, or on a sequence's position in the batch.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows"])
def rotate_heads(
    qkv: tl.tensor,  # [rows, qkv_stride]
    rotary: tl.tensor,  # [rows, rotary_stride]: cosines, then sines
    rows: int,
    qkv_stride: int,
    rotary_stride: int,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Applies the rotary embedding to one head of a tile of rows, in place."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    pair = tl.arange(0, PADDED // 2)[None, :]
    inside = (row < rows) & (pair < SIZE // 2)
    rotary += row * rotary_stride + pair
    cos, sin = tl.load(rotary, inside), tl.load(rotary + SIZE // 2, inside)
    qkv += row * qkv_stride + tl.program_id(1) * SIZE + pair
    first, second = tl.load(qkv, inside), tl.load(qkv + SIZE // 2, inside)
    tl.debug_barrier()  # Several threads may hold the same number, and each must read it before any writes it.
    tl.store(qkv, first * cos - second * sin, inside)
    tl.store(qkv + SIZE // 2, second * cos + first * sin, inside)


@triton.jit(do_not_specialize=["heads", "kv_heads", "own_bias"])
def attend_packed(
    qkv: tl.tensor,  # [rows, qkv_stride]: query heads, key heads, value heads
    query_tiles: tl.tensor,  # [tiles, 3], from plan.packed_query_tiles
    out: tl.tensor,  # [rows, out_stride]
    qkv_stride: int,
    out_stride: int,
    heads: int,
    kv_heads: int,
    scale: float,  # the scores' factor, which includes log2(e) because the softmax uses powers of 2
    biases: tl.tensor | None,  # [heads, bias_stride]
    bias_stride: int,
    own_bias: int,  # the column of `biases` for a query's own key
    REACH: tl.constexpr,  # None if a query sees its whole sequence
    DTYPE: tl.constexpr,  # what the operands of both matmuls are rounded to
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """Computes one head's attention for a tile of one sequence's queries, with an online softmax."""
    tile = query_tiles + 3 * tl.program_id(0)
    start = tl.load(tile).to(tl.int64)
    length = tl.load(tile + 1)
    first_query = tl.load(tile + 2)
    head = tl.program_id(1)
    kv_head = head // (heads // kv_heads)
    dimension = tl.arange(0, PADDED)[None, :]
    qkv += dimension

    query_position = (first_query + tl.arange(0, QUERIES))[:, None]
    is_query = (query_position < length) & (dimension < SIZE)
    queries = tl.load(qkv + (start + query_position) * qkv_stride + head * SIZE, is_query, 0.0).to(DTYPE)

    running_max = tl.full((QUERIES,), -1e30, tl.float32)
    weight_sum = tl.zeros((QUERIES,), tl.float32)
    weighted_values = tl.zeros((QUERIES, PADDED), tl.float32)
    keys_start = 0
    keys_end = length
    if REACH is not None:
        keys_start = tl.maximum(0, first_query - REACH)
        keys_end = tl.minimum(length, first_query + QUERIES + REACH)
    for first_key in range(keys_start, keys_end, KEYS):
        position = first_key + tl.arange(0, KEYS)
        is_key = (position[:, None] < length) & (dimension < SIZE)
        address = qkv + (start + position[:, None]) * qkv_stride + (heads + kv_head) * SIZE
        keys = tl.load(address, is_key, 0.0).to(DTYPE)
        values = tl.load(address + kv_heads * SIZE, is_key, 0.0).to(DTYPE)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale
        distance = query_position - position[None, :]
        is_seen = (position[None, :] < length) & (query_position < length)
        if biases is not None:
            scores += tl.load(biases + head * bias_stride + own_bias + distance, is_seen, 0.0) * 1.4426950408889634
        if REACH is not None:
            is_seen &= tl.abs(distance) <= REACH
        scores = tl.where(is_seen, scores, -float("inf"))
        new_max = tl.maximum(running_max, tl.max(scores, 1))
        weights = tl.exp2(scores - new_max[:, None])
        rescale = tl.exp2(running_max - new_max)
        weight_sum = weight_sum * rescale + tl.sum(weights, 1)
        weighted_values = tl.dot(weights.to(DTYPE), values, weighted_values * rescale[:, None], input_precision="ieee")
        running_max = new_max
    out += (start + query_position) * out_stride + head * SIZE + dimension
    tl.store(out, weighted_values / tl.where(query_position < length, weight_sum[:, None], 1.0), is_query)
