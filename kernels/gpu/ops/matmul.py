"""These kernels compute matmuls.

One program sums a float output's inputs from first to last, whatever the number of rows. An int8 sum is exact, so
several programs may each take a part of it.
"""

import triton
import triton.language as tl


@triton.jit
def _accumulate(
    x: tl.tensor,
    weights: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    total: tl.tensor,
    DEPTH: tl.constexpr,
    USES_TMA: tl.constexpr,
) -> tl.tensor:
    """Returns `total` plus the products of the input tiles from `first` to `end`.

    `x` and `weights` point at this program's first tiles, or with TMA describe the whole matrices.
    """
    for step in range(first, end):
        if USES_TMA:
            left = x.load([tl.program_id(0) * total.shape[0], step * DEPTH])
            right = tl.trans(weights.load([tl.program_id(1) * total.shape[1], step * DEPTH]))
        else:
            left = tl.load(x + step * DEPTH)
            right = tl.load(weights + step * DEPTH)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=total.dtype)
    return total


@triton.jit
def _first_tiles(
    x: tl.tensor, weights: tl.tensor, row: tl.tensor, column: tl.tensor, depth: int, DEPTH: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Returns pointers to the first inputs of these rows of `x`, and of these columns' weights."""
    return x + row * depth + tl.arange(0, DEPTH)[None, :], weights + column * depth + tl.arange(0, DEPTH)[:, None]


@triton.jit
def _start(bias: tl.tensor, add: tl.tensor | None, row: tl.tensor, column: tl.tensor, columns: int) -> tl.tensor:
    """Returns what a tile's products are added to."""
    total = tl.broadcast_to(tl.load(bias + column), (row.shape[0], column.shape[1]))
    if add is not None:
        total = tl.load(add + row * columns + column) + total
    return total


@triton.jit
def _halves(tile: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    left, right = tl.split(tl.permute(tl.reshape(tile, (tile.shape[0], 2, tile.shape[1] // 2)), (0, 2, 1)))
    return left, right


@triton.jit
def _exact_gelu(x: tl.tensor) -> tl.tensor:
    return 0.5 * x * (1 + tl.erf(x * 0.7071067812))


@triton.jit
def _store(
    total: tl.tensor,
    out: tl.tensor,
    row: tl.tensor,
    is_row: tl.tensor,
    tile_index: tl.tensor,
    columns: int,
    ACTIVATION: tl.constexpr,
) -> None:
    """Applies the activation to a tile, and stores it. `tile_index` counts the tiles of this width to its left."""
    if ACTIVATION == "gated" or ACTIVATION == "gated_gelu":
        gate, up = tl.split(tl.reshape(total, (total.shape[0], total.shape[1] // 2, 2)))
        total = gate * up / (1 + tl.exp(-gate)) if ACTIVATION == "gated" else _exact_gelu(gate) * up
        columns = tl.multiple_of(columns // 2, 16)
    elif ACTIVATION == "gelu":  # x (1 + tanh u) / 2 is x / (1 + e^-2u)
        total = total / (1 + tl.exp(total * (-0.07135481627 * total * total - 1.595769122)))
    elif ACTIVATION == "exact_gelu":
        total = _exact_gelu(total)
    column = tile_index * total.shape[1] + tl.arange(0, total.shape[1])[None, :]
    tl.store(out + row * columns + column, total, is_row)


# Triton would otherwise specialise for one row or a multiple of 16, and that code may round differently.
@triton.jit(do_not_specialize=["rows", "slices"])
def multiply(
    x: tl.tensor,  # [rows, depth]
    x_scales: tl.tensor | None,  # [rows], in int8
    weights: tl.tensor,  # [columns, depth]; when gated, its rows alternate between gate and up
    weight_scales: tl.tensor | None,  # [columns], in int8
    bias: tl.tensor,  # [columns]
    add: tl.tensor | None,  # [rows, columns]
    bounds: tl.tensor,  # [slices + 1]: the inputs at which the slices of a float sum begin and end
    members: tl.tensor | None,  # from experts.list_pairs, if `weights` has every expert's end to end
    out: tl.tensor,
    rows: int,
    depth: int,
    columns: int,
    slices: int,
    ACTIVATION: tl.constexpr,
    FAN_OUT: tl.constexpr,  # rows of `out` for each of `x`
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    USES_TMA: tl.constexpr,
) -> None:
    """Computes one tile of `out = activation((add + bias) + slice 0 + slice 1 + ...)`."""
    # Neighbouring programs share a panel of weights, so it comes from memory once.
    row_index = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)[None, :]
    expert_start = 0  # among the columns of all experts
    if members is not None:
        members += tl.program_id(2).to(tl.int64) * (rows + 1)
        rows = tl.load(members)
        if tl.program_id(0) * ROWS >= rows:
            return
        row = tl.load(members + 1 + tl.minimum(row_index, rows - 1)).to(tl.int64)[:, None]
        expert_start = tl.program_id(2).to(tl.int64) * columns
    else:
        row = tl.minimum(row_index, rows - 1).to(tl.int64)[:, None]
    if not USES_TMA:
        x, weights = _first_tiles(x, weights, row // FAN_OUT, expert_start + column, depth, DEPTH)

    is_row = (row_index < rows)[:, None]
    if x_scales is not None and weight_scales is not None:
        exact = _accumulate(x, weights, 0, depth // DEPTH, tl.zeros((ROWS, COLUMNS), tl.int32), DEPTH, USES_TMA)
        row_scale = tl.load(x_scales + row // FAN_OUT)
        # The quarters are finished in turn, since a large tile and its residuals don't fit in registers together.
        left, right = _halves(exact)
        first_quarter, second_quarter = _halves(left)
        third_quarter, last_quarter = _halves(right)
        quarters = (first_quarter, second_quarter, third_quarter, last_quarter)
        for quarter in tl.static_range(4):
            tile_index = 4 * tl.program_id(1) + quarter
            column = (tile_index * (COLUMNS // 4) + tl.arange(0, COLUMNS // 4)).to(tl.int64)[None, :]
            scale = row_scale * tl.load(weight_scales + expert_start + column)
            total = tl.fma(quarters[quarter].to(tl.float32), scale, _start(bias, add, row, column, columns))
            _store(total, out, row, is_row, tile_index, columns, ACTIVATION)
    else:
        total = _start(bias, add, row, column, columns)
        for index in range(slices):
            first = tl.load(bounds + index) // DEPTH
            end = tl.load(bounds + index + 1) // DEPTH
            total += _accumulate(x, weights, first, end, tl.zeros((ROWS, COLUMNS), tl.float32), DEPTH, USES_TMA)
        _store(total, out, row, is_row, tl.program_id(1), columns, ACTIVATION)


@triton.jit(do_not_specialize=["rows"])
def multiply_part(
    x: tl.tensor,  # [rows, depth], in int8
    weights: tl.tensor,  # [columns, depth]
    sums: tl.tensor,  # [parts, rows, columns], in int32
    rows: int,
    depth: int,
    columns: int,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    USES_TMA: tl.constexpr,
) -> None:
    """Computes one part of the sums of one tile, for a matmul that has too few tiles to fill the GPU."""
    row_index = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    row = tl.minimum(row_index, rows - 1).to(tl.int64)
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)[None, :]
    part = tl.program_id(2)
    first = depth // DEPTH * part // tl.num_programs(2)
    end = depth // DEPTH * (part + 1) // tl.num_programs(2)
    if not USES_TMA:
        x, weights = _first_tiles(x, weights, row, column, depth, DEPTH)
    exact = _accumulate(x, weights, first, end, tl.zeros((ROWS, COLUMNS), tl.int32), DEPTH, USES_TMA)
    tl.store(sums + (part * rows + row) * columns + column, exact, row_index < rows)


@triton.jit(do_not_specialize=["rows", "parts"])
def add_parts(
    sums: tl.tensor,  # from `multiply_part`
    x_scales: tl.tensor,
    weight_scales: tl.tensor,
    bias: tl.tensor,
    add: tl.tensor | None,
    out: tl.tensor,
    rows: int,
    columns: int,
    parts: int,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Adds up the parts of one tile's sums, and finishes the tile as `multiply` does."""
    row_index = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    row = tl.minimum(row_index, rows - 1).to(tl.int64)
    column = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)[None, :]
    exact = tl.zeros((ROWS, COLUMNS), tl.int32)
    for part in range(parts):
        exact += tl.load(sums + (part * rows + row) * columns + column)
    scale = tl.load(x_scales + row) * tl.load(weight_scales + column)
    total = tl.fma(exact.to(tl.float32), scale, _start(bias, add, row, column, columns))
    _store(total, out, row, row_index < rows, tl.program_id(1), columns, ACTIVATION)
