"""These kernels work on each row alone, or pick and pool rows."""

import triton
import triton.language as tl


@triton.jit
def _butterflies(x: tl.tensor, DISTANCE: tl.constexpr) -> tl.tensor:
    """Returns `x` with each pair of numbers that are DISTANCE columns apart replaced by their sum and difference."""
    pairs = tl.reshape(x, (x.numel // (2 * DISTANCE), 2, DISTANCE))
    # A number finds its partner by taking its own bits from the sum of both. Unlike splitting the pairs, that leaves
    # each number with its thread, and so needs no shared memory.
    bits = pairs.to(tl.int32, bitcast=True)
    partners = (tl.sum(bits, 1, keep_dims=True) - bits).to(tl.float32, bitcast=True)
    is_first = tl.arange(0, 2)[None, :, None] == 0
    return tl.reshape(partners + tl.where(is_first, pairs, -pairs), x.shape)


@triton.jit
def _hadamard(x: tl.tensor) -> tl.tensor:
    """Returns `x` with each block of 64 columns rotated by a Hadamard matrix.

    It makes the CPU's additions in the CPU's order, so that both round to the same integers.
    """
    for stage in tl.static_range(6):
        x = _butterflies(x, 1 << stage)
    return x


@triton.jit(do_not_specialize=["rows", "width"])
def prepare(
    x: tl.tensor,  # [rows, stride], with zeros past `width`
    weight: tl.tensor | None,  # None without a norm
    bias: tl.tensor | None,  # None unless it is a layer norm
    out: tl.tensor,
    scales: tl.tensor | None,  # [rows], if `out` is int8
    rows: int,
    width: int,
    stride: int,
    eps: float,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Makes rows ready for a matmul: normalises them, and casts or quantises them. It reads each row once."""
    row_index = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    row = tl.minimum(row_index, rows - 1).to(tl.int64)
    column = tl.arange(0, PADDED)[None, :]
    inside = column < stride
    values = tl.load(x + row * stride + column, inside, 0.0).to(tl.float32)
    if bias is not None:
        values = tl.where(column < width, values - tl.sum(values, 1, keep_dims=True) / width, 0.0)
    if weight is not None:
        inverse = 1 / tl.sqrt_rn(tl.sum(values * values, 1, keep_dims=True) / width + eps)
        values = values * inverse * tl.load(weight + column, inside, 0.0)
    if bias is not None:
        values += tl.load(bias + column, inside, 0.0)

    if scales is not None:
        values = _hadamard(values)
        # Magnitudes are compared by their bits. In that order a NaN is the largest, so the maximum never drops one.
        magnitudes = values.to(tl.int32, bitcast=True) & 0x7FFFFFFF
        largest = tl.max(magnitudes, 1, keep_dims=True).to(tl.float32, bitcast=True)
        limit = tl.full((ROWS, 1), 127, tl.float32)
        tl.store(scales + row, tl.div_rn(largest, limit), row_index < rows)
        gain = tl.broadcast_to(tl.where(largest > 1e-30, tl.div_rn(limit, largest), 0.0), (ROWS, PADDED))
        # Adding this to a float rounds it to an integer, which is then the sum's low bits.
        rounder = tl.full((ROWS, PADDED), 12582912, tl.float32)
        values = (tl.fma(values, gain, rounder).to(tl.int32, bitcast=True) - 0x4B400000).to(tl.int8)
    tl.store(out + row * stride + column, values, (row_index < rows) & inside)


@triton.jit(do_not_specialize=["rows"])
def take(
    x: tl.tensor,
    row_indices: tl.tensor,
    out: tl.tensor,
    rows: int,
    stride: int,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """Copies row `row_indices[i]` of `x` to row i of `out`."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    column = tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)[None, :]
    picked = tl.load(row_indices + row, row < rows, 0).to(tl.int64)
    inside = (row < rows) & (column < stride)
    tl.store(out + row * stride + column, tl.load(x + picked * stride + column, inside), inside)


@triton.jit
def average(
    x: tl.tensor,
    spans: tl.tensor,  # [rows of `out`, 2]: the first row of `x` to average, and the number of rows
    out: tl.tensor,
    stride: int,
    CHUNK: tl.constexpr,
) -> None:
    """Computes a chunk of the mean of one span of rows, which are added in order."""
    span = tl.program_id(0).to(tl.int64)
    start = tl.load(spans + 2 * span).to(tl.int64)
    count = tl.load(spans + 2 * span + 1)
    column = tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)
    total = tl.zeros((CHUNK,), tl.float32)
    for index in range(count):
        total += tl.load(x + (start + index) * stride + column, column < stride, 0.0)
    tl.store(out + span * stride + column, tl.div_rn(total, count.to(tl.float32)), column < stride)


@triton.jit(do_not_specialize=["rows"])
def gate(
    x: tl.tensor, logits: tl.tensor, out: tl.tensor, rows: int, stride: int, ROWS: tl.constexpr, CHUNK: tl.constexpr
) -> None:
    """Computes `out = x * sigmoid(logits)`."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    column = tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)[None, :]
    offset = row * stride + column
    inside = (row < rows) & (column < stride)
    tl.store(
        out + offset,
        tl.load(x + offset, inside).to(tl.float32) / (1 + tl.exp(-tl.load(logits + offset, inside))),
        inside,
    )
