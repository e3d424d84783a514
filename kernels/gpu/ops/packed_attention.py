"""This kernel computes an encoder's attention, over sequences that lie end to end with no padding.

Tiles of queries and of keys are counted from the first row of their sequence, and no program reads another sequence. So
no bit depends on the other sequences, or on a sequence's position in the batch.
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["heads", "kv_heads"])
def attend_packed(
    qkv: tl.tensor,  # [rows, qkv_stride]: query heads, key heads, value heads
    query_tiles: tl.tensor,  # [tiles, 3], from plan.packed_query_tiles
    out: tl.tensor,  # [rows, out_stride]
    qkv_stride: int,
    out_stride: int,
    heads: int,
    kv_heads: int,
    scale: float,  # the scores' factor, which includes log2(e) because the softmax uses powers of 2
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
    for first_key in range(0, length, KEYS):
        position = first_key + tl.arange(0, KEYS)
        is_key = (position[:, None] < length) & (dimension < SIZE)
        address = qkv + (start + position[:, None]) * qkv_stride + (heads + kv_head) * SIZE
        keys = tl.load(address, is_key, 0.0).to(DTYPE)
        values = tl.load(address + kv_heads * SIZE, is_key, 0.0).to(DTYPE)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale
        scores = tl.where(position[None, :] < length, scores, -float("inf"))
        new_max = tl.maximum(running_max, tl.max(scores, 1))
        weights = tl.exp2(scores - new_max[:, None])
        rescale = tl.exp2(running_max - new_max)
        weight_sum = weight_sum * rescale + tl.sum(weights, 1)
        weighted_values = tl.dot(weights.to(DTYPE), values, weighted_values * rescale[:, None], input_precision="ieee")
        running_max = new_max
    out += (start + query_position) * out_stride + head * SIZE + dimension
    tl.store(out, weighted_values / weight_sum[:, None], is_query)
