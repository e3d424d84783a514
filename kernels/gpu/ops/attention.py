"""These kernels compute attention over a tree of sequences, with a paged KV cache and an online softmax.

A query reads its keys in order, in tiles that begin at multiples of KEYS in absolute position. A tile that it may not
see leaves its sums exactly as they were. So no bit depends on the other queries, on the tree's shape, or on where the
keys are stored.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows", "heads", "kv_heads"])
def rotate_and_store(
    qkv: tl.tensor,  # [rows, stride]: query heads, key heads, value heads
    norms: tl.tensor | None,  # [2, SIZE]: of queries, and of keys
    rotary: tl.tensor,  # [rows, ROTARY_DIM]: cosines, then sines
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
    ROTARY_DIM: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Normalises, rotates and stores one head of a few rows. A key goes to the KV cache, along with its value."""
    row_index = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    row = tl.minimum(row_index, rows - 1).to(tl.int64)
    head = tl.program_id(1)
    dimension = tl.arange(0, PADDED)[None, :]
    is_first_half = dimension < ROTARY_DIM // 2
    opposite = tl.where(is_first_half, dimension + ROTARY_DIM // 2, dimension - ROTARY_DIM // 2)
    qkv += row * stride + head * SIZE
    x = tl.load(qkv + dimension, dimension < SIZE, 0.0)
    partner = tl.load(qkv + opposite, dimension < ROTARY_DIM, 0.0)
    if norms is not None:
        norms += tl.where(head < heads, 0, SIZE)
        inverse = 1 / tl.sqrt_rn(tl.sum(x * x, 1, keep_dims=True) / SIZE + eps)
        x = x * inverse * tl.load(norms + dimension, dimension < SIZE, 0.0)
        partner = partner * inverse * tl.load(norms + opposite, dimension < ROTARY_DIM, 0.0)
    if ROTARY_DIM > 0:
        rotary += row * ROTARY_DIM + tl.minimum(dimension, opposite)
        cos = tl.load(rotary, dimension < ROTARY_DIM, 1.0)
        sin = tl.load(rotary + ROTARY_DIM // 2, dimension < ROTARY_DIM, 0.0)
        x = x * cos + tl.where(is_first_half, -partner, partner) * sin

    if head < heads:
        tl.store(queries + (row * heads + head) * PADDED + dimension, x, row_index < rows)
    else:
        key = x.to(pages.dtype.element_ty).to(tl.float32)
        value = tl.load(qkv + kv_heads * SIZE + dimension, dimension < SIZE, 0.0)
        value = value.to(pages.dtype.element_ty).to(tl.float32)
        # Masked rows still multiply this value by zero, so it must be finite. A NaN is moved to its key.
        nan_or_zero = tl.sum(key * 0 + value * 0, 1, keep_dims=True)
        slot = tl.load(own_slots + row).to(tl.int64)
        address = pages + (slot * 2 * kv_heads + head - heads) * PADDED + dimension
        is_stored = (row_index < rows) & (slot >= 0)
        tl.store(address, key + nan_or_zero, is_stored)
        tl.store(address + kv_heads * PADDED, tl.where(nan_or_zero == 0, value, 0.0), is_stored)


@triton.jit
def _queries_of_tile(count: int, heads_per_kv: int, QUERIES: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Returns the token and the head of each of this program's queries, and whether it is one and not padding."""
    query_index = tl.arange(0, QUERIES)
    token = tl.program_id(0) * (QUERIES // heads_per_kv) + query_index // heads_per_kv
    head = tl.program_id(1) * heads_per_kv + query_index % heads_per_kv
    return token, head, (query_index // heads_per_kv < QUERIES // heads_per_kv) & (token < count)


@triton.jit(do_not_specialize=["count", "heads", "kv_heads"])
def attend(
    queries: tl.tensor,
    pages: tl.tensor,
    slots: tl.tensor,
    limits: tl.tensor,  # [rows]: the last position that each sees
    row_indices: tl.tensor,  # [count]: the rows that attend
    offsets: tl.tensor,  # into `visits`, for each tile of queries
    visits: tl.tensor,  # see plan.Visit
    out: tl.tensor,  # [count, stride]
    count: int,
    stride: int,
    heads: int,
    kv_heads: int,
    scale: float,  # the scores' factor, which includes log2(e) because the softmax uses powers of 2
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """Computes attention for a tile of queries: a few tokens, with all the query heads of one key-value head."""
    tile = tl.program_id(0)
    dimension = tl.arange(0, PADDED)
    token, head, is_query = _queries_of_tile(count, heads // kv_heads, QUERIES)
    row = tl.load(row_indices + token, is_query, 0).to(tl.int64)
    limit = tl.load(limits + row, is_query, -1)
    query = tl.load(queries + (row * heads + head)[:, None] * PADDED + dimension[None, :])
    pages += tl.program_id(1) * PADDED

    running_max = tl.full((QUERIES,), -1e30, tl.float32)
    weight_sum = tl.zeros((QUERIES,), tl.float32)
    weighted_values = tl.zeros((QUERIES, PADDED), tl.float32)
    for index in range(tl.load(offsets + tile), tl.load(offsets + tile + 1)):
        visit = visits + 6 * index  # It has first, end, start, length, low and high.
        path = slots + tl.load(visit + 2)
        length = tl.load(visit + 3)
        last = tl.where((token >= tl.load(visit + 4)) & (token < tl.load(visit + 5)), limit, -1)
        for key_tile in range(tl.load(visit), tl.load(visit + 1)):
            position = key_tile * KEYS + tl.arange(0, KEYS)
            slot = pages + tl.load(path + tl.minimum(position, length - 1)).to(tl.int64) * (2 * kv_heads * PADDED)
            keys = tl.load(slot[None, :] + dimension[:, None])
            values = tl.load((slot + kv_heads * PADDED)[:, None] + dimension[None, :])
            scores = tl.dot(query, keys, input_precision="ieee") * scale
            scores = tl.where(position[None, :] <= last[:, None], scores, -float("inf"))
            new_max = tl.maximum(running_max, tl.max(scores, 1))
            weights = tl.exp2(scores - new_max[:, None])
            rescale = tl.exp2(running_max - new_max)
            weight_sum = weight_sum * rescale + tl.sum(weights, 1)
            weighted_values = tl.dot(
                weights.to(values.dtype), values, weighted_values * rescale[:, None], input_precision="ieee"
            )
            running_max = new_max
    # These are recomputed in a form that the compiler can't merge, so that they take no registers in the loop.
    token, head, is_query = _queries_of_tile(count, heads // tl.num_programs(1), QUERIES)
    out += (token.to(tl.int64) * stride + head * SIZE)[:, None] + dimension[None, :]
    tl.store(out, weighted_values * (1 / weight_sum)[:, None], is_query[:, None] & (dimension < SIZE)[None, :])
