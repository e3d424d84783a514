"""These kernels compute Gated DeltaNet.

Only `recur` takes the rows one by one, so it can't matter where a sequence was cut into steps. All that needs no state
is done before it or after it, for all rows at once.

A state has each value head as [value size, key size], and then its history: the last three rows before the convolution.
`recurrence.Recurrence` describes the arrays that come from the step's plan.
"""

import triton
import triton.language as tl


@triton.jit
def _earlier_rows(
    qkv: tl.tensor, histories: tl.tensor, sources: tl.tensor, stride: int, channels: int, state_size: int
) -> tl.tensor:
    """Returns pointers to the rows that `sources` name, in this step or in a state's history."""
    source = tl.load(sources)
    state = (~source) // 3
    history_row = (~source) % 3
    in_history = histories + state.to(tl.int64) * state_size + history_row * channels
    return tl.where(source >= 0, qkv + source.to(tl.int64) * stride, in_history)


@triton.jit(do_not_specialize=["rows", "key_heads"])
def convolve(
    qkv: tl.tensor,  # [rows, stride]
    weights: tl.tensor,  # [4, channels]
    sources: tl.tensor,
    history_indices: tl.tensor,
    histories: tl.tensor,  # the history in state 0
    new_histories: tl.tensor,  # [saved states, 3, channels]
    out: tl.tensor,  # [rows, stride]
    rows: int,
    stride: int,
    channels: int,
    state_size: int,
    key_heads: int,
    scale: float,  # the length that a query gets
    KEY: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Applies the causal convolution and SiLU to KEY channels of a few rows, and normalises a query or a key."""
    row_index = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    row = tl.minimum(row_index, rows - 1).to(tl.int64)
    head = tl.program_id(1)
    channel = head * KEY + tl.arange(0, KEY)[None, :]
    inside = channel < channels
    is_stored = (row_index < rows) & inside
    sources += 3 * row
    oldest = tl.load(_earlier_rows(qkv, histories, sources, stride, channels, state_size) + channel, inside, 0.0)
    older = tl.load(_earlier_rows(qkv, histories, sources + 1, stride, channels, state_size) + channel, inside, 0.0)
    old = tl.load(_earlier_rows(qkv, histories, sources + 2, stride, channels, state_size) + channel, inside, 0.0)
    new = tl.load(qkv + row * stride + channel, inside, 0.0)

    # Other programs may still read the old history, so the new one goes to a separate buffer.
    saved_index = tl.load(history_indices + row).to(tl.int64)
    new_histories += saved_index * 3 * channels + channel
    tl.store(new_histories, older, is_stored & (saved_index >= 0))
    tl.store(new_histories + channels, old, is_stored & (saved_index >= 0))
    tl.store(new_histories + 2 * channels, new, is_stored & (saved_index >= 0))

    weights += tl.broadcast_to(channel, (ROWS, KEY))  # In the rows' shape, each thread loads the weights that it needs.
    total = oldest * tl.load(weights, inside, 0.0) + older * tl.load(weights + channels, inside, 0.0)
    total += old * tl.load(weights + 2 * channels, inside, 0.0)
    total += new * tl.load(weights + 3 * channels, inside, 0.0)
    total /= 1 + tl.exp(-total)
    if head < 2 * key_heads:
        length = tl.where(head < key_heads, scale, 1.0)
        total *= length / tl.sqrt_rn(tl.sum(total * total, 1, keep_dims=True) + 1e-6)
    tl.store(out + row * stride + channel, total, is_stored)


@triton.jit
def save_histories(
    new_histories: tl.tensor,  # from `convolve`
    saved_states: tl.tensor,
    histories: tl.tensor,
    history_size: int,
    state_size: int,
    CHUNK: tl.constexpr,
) -> None:
    """Copies a chunk of each new history into its state."""
    offset = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    inside = offset < history_size
    for saved_index in range(tl.load(saved_states)):
        state = tl.load(saved_states + 1 + saved_index).to(tl.int64)
        tl.store(histories + state * state_size + offset, tl.load(new_histories + offset, inside), inside)
        new_histories += history_size


@triton.jit(do_not_specialize=["rows", "heads"])
def find_gates(
    ba: tl.tensor,  # [rows, stride]: each head's write logit, and then each head's decay logit
    rates: tl.tensor,  # [heads], and then their biases
    gates: tl.tensor,  # [rows, heads, 2]
    rows: int,
    stride: int,
    heads: int,
    ROWS: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """Computes, for a few rows, how strongly each head writes to its state, and by what factor the state decays."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    head = tl.arange(0, PADDED)[None, :]
    inside = (row < rows) & (head < heads)
    ba += row * stride + head
    a = tl.load(ba + heads, inside, 0.0) + tl.load(rates + heads + head, head < heads, 0.0)
    exp_a = tl.exp(a)  # When it is small, adding 1 would lose its digits, which a large rate needs.
    softplus = tl.where(a > 20, a, tl.where(a < -5, exp_a - exp_a * exp_a / 2, tl.log(1 + exp_a)))
    gates += (row * heads + head) * 2
    tl.store(gates, 1 / (1 + tl.exp(-tl.load(ba, inside, 0.0))), inside)
    tl.store(gates + 1, tl.exp(-tl.load(rates + head, head < heads, 0.0) * softplus), inside)


@triton.jit
def _load_pieces(first_piece: tl.tensor, KEY: tl.constexpr) -> tl.tuple:
    pieces = ()  # type: tuple[tl.tensor, ...]
    for index in tl.static_range(KEY // first_piece.shape[1]):
        pieces += (tl.load(first_piece + index * first_piece.shape[1]),)
    return pieces


@triton.jit
def _read_state(state: tl.tuple, vector: tl.tuple) -> tl.tensor:
    """Returns the product of each of a state's columns with a key or a query."""
    total = state[0] * vector[0]
    for index in tl.static_range(1, len(state)):
        total = tl.fma(state[index], vector[index], total)
    return tl.sum(total, 1, keep_dims=True)


@triton.jit
def _write_state(state: tl.tuple, decay: tl.tensor, key: tl.tuple, delta: tl.tensor) -> tl.tuple:
    """Returns `decay * state + delta * key`."""
    pieces = ()  # type: tuple[tl.tensor, ...]
    for index in tl.static_range(len(state)):
        pieces += (tl.fma(key[index], tl.broadcast_to(delta, key[index].shape), state[index] * decay),)
    return pieces


@triton.jit(do_not_specialize=["key_heads", "value_heads"])
def recur(
    mixed: tl.tensor,  # [rows, stride]: queries, keys and values, from `convolve`
    gates: tl.tensor,  # from `find_gates`
    runs: tl.tensor,
    states: tl.tensor,
    out: tl.tensor,  # [rows, out_stride]
    stride: int,
    out_stride: int,
    state_size: int,
    key_heads: int,
    value_heads: int,
    KEY: tl.constexpr,
    VALUE: tl.constexpr,
    COLUMNS: tl.constexpr,
    PIECE: tl.constexpr,
) -> None:
    """Runs the delta rule over the rows that aren't padding.

    A state's columns are independent, so a program is a single warp that keeps a few columns of one head in registers.
    Its tensors are cut along the key into pieces of [COLUMNS, PIECE]. Triton spreads each piece over the threads in the
    same way, so most of a sum over the key is added within a thread.
    """
    head = tl.program_id(0)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    dimension = tl.broadcast_to(tl.arange(0, PIECE)[None, :], (COLUMNS, PIECE))
    states += (head * VALUE + column) * KEY + dimension
    query_offset = head // (value_heads // key_heads) * KEY + dimension
    key_offset = query_offset + key_heads * KEY
    value_offset = 2 * key_heads * KEY + head * VALUE + column
    gates += 2 * head
    out += head * VALUE + column
    state = _load_pieces(states, KEY)  # This is the empty state.
    next_query = _load_pieces(mixed + query_offset, KEY)
    next_key = _load_pieces(mixed + key_offset, KEY)
    next_value = tl.load(mixed + value_offset)
    next_strength = tl.load(gates)
    next_decay = tl.load(gates + 1)
    for index in range(tl.load(runs)):
        run = runs + 1 + 3 * index
        load = tl.load(run + 1)
        save = tl.load(run + 2)
        # Other threads of this program may have saved the state that these load, or loaded the one that these save.
        if load >= 0:
            tl.debug_barrier()
            state = _load_pieces(states + load.to(tl.int64) * state_size, KEY)
        for _ in range(tl.load(run)):
            query, key, value, strength, decay = next_query, next_key, next_value, next_strength, next_decay
            # Each row is loaded during the one before it. The inputs have a spare row after the last.
            mixed += stride
            gates += 2 * value_heads
            next_query = _load_pieces(mixed + query_offset, KEY)
            next_key = _load_pieces(mixed + key_offset, KEY)
            next_value = tl.load(mixed + value_offset)
            next_strength = tl.load(gates)
            next_decay = tl.load(gates + 1)

            delta = (value - decay * _read_state(state, key)) * strength
            state = _write_state(state, decay, key, delta)
            tl.store(out, _read_state(state, query))
            out += out_stride
        if save >= 0:
            tl.debug_barrier()
            for piece in tl.static_range(KEY // PIECE):
                tl.store(states + save.to(tl.int64) * state_size + piece * PIECE, state[piece])


@triton.jit(do_not_specialize=["rows"])
def gated_norm(
    x: tl.tensor,  # [rows, stride]
    z: tl.tensor,
    weight: tl.tensor,  # [VALUE]
    out: tl.tensor,
    rows: int,
    stride: int,
    eps: float,
    VALUE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Computes `rms_norm(x) * silu(z)` for one head of a few rows."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    column = tl.arange(0, VALUE)[None, :]
    offset = row * stride + tl.program_id(1) * VALUE + column
    head = tl.load(x + offset, row < rows, 0.0)
    gate = tl.load(z + offset, row < rows, 0.0)
    head *= 1 / tl.sqrt_rn(tl.sum(head * head, 1, keep_dims=True) / VALUE + eps)
    tl.store(out + offset, head * tl.load(weight + column) * gate / (1 + tl.exp(-gate)), row < rows)
