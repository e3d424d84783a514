"""What comes before and after the products of a mixture of experts. A pair is a row with one of its experts."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows"])
def choose(
    logits: tl.tensor,  # [rows, stride]
    choices: tl.tensor,  # [rows, CHOSEN + SHARED]
    weights: tl.tensor,  # the same
    rows: int,
    stride: int,
    EXPERTS: tl.constexpr,
    PADDED: tl.constexpr,
    CHOSEN: tl.constexpr,
    NORMALISES: tl.constexpr,
    SHARED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row, expert = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None], tl.arange(0, PADDED)[None, :]
    is_row, pair = row < rows, row * (CHOSEN + SHARED)
    logits += row.to(tl.int64) * stride
    scores = tl.load(logits + expert, is_row & (expert < EXPERTS), 0.0)
    fault = tl.sum(scores * 0, 1, keep_dims=True)  # one that isn't finite spoils its row, which still needs experts
    scores = tl.where(expert < EXPERTS, tl.where(fault == 0, scores, 0.0), -float("inf"))
    left, ranks = scores, tl.full((ROWS, PADDED), CHOSEN, tl.int32)
    for rank in range(CHOSEN):
        best = tl.min(tl.where(left == tl.max(left, 1, keep_dims=True), expert, PADDED), 1, keep_dims=True)
        left, ranks = tl.where(expert == best, -float("inf"), left), tl.where(expert == best, rank, ranks)
    shares, is_chosen = tl.exp(scores - tl.max(scores, 1, keep_dims=True)), is_row & (ranks < CHOSEN)
    if NORMALISES:
        shares = tl.where(is_chosen, shares, 0.0)
    tl.store(choices + pair + ranks, tl.broadcast_to(expert, (ROWS, PADDED)), is_chosen)
    tl.store(weights + pair + ranks, shares / (tl.sum(shares, 1, keep_dims=True) + fault), is_chosen)
    if SHARED:
        tl.store(choices + pair + CHOSEN, EXPERTS, is_row)
        tl.store(weights + pair + CHOSEN, 1 / (1 + tl.exp(-tl.load(logits + EXPERTS, is_row, 0.0))), is_row)


@triton.jit(do_not_specialize=["rows", "pairs"])
def list_pairs(
    choices: tl.tensor,  # [pairs]
    members: tl.tensor,  # [experts, rows + 1]: how many pairs each has, and then those
    rows: int,
    pairs: int,
    CHUNK: tl.constexpr,
) -> None:
    expert = tl.program_id(0)
    members += expert.to(tl.int64) * (rows + 1)
    count = tl.zeros((), tl.int32)
    for at in range(0, pairs, CHUNK):
        pair = at + tl.arange(0, CHUNK)
        is_own = tl.load(choices + pair, pair < pairs, -1) == expert
        tl.store(members + count + tl.cumsum(is_own.to(tl.int32), 0), pair, is_own)
        count += tl.sum(is_own.to(tl.int32))
    tl.store(members, count)


@triton.jit(do_not_specialize=["rows"])
def mix(
    products: tl.tensor,  # [rows * EACH, stride]
    weights: tl.tensor,  # [rows * EACH]
    add: tl.tensor,  # [rows, stride]
    out: tl.tensor,
    rows: int,
    stride: int,
    EACH: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    column = tl.program_id(1) * CHUNK + tl.arange(0, CHUNK)[None, :]
    inside = (row < rows) & (column < stride)
    total = tl.load(add + row * stride + column, inside, 0.0)
    for rank in range(EACH):
        pair = row * EACH + rank
        total += tl.load(weights + pair, row < rows, 0.0) * tl.load(products + pair * stride + column, inside, 0.0)
    tl.store(out + row * stride + column, total, inside)
