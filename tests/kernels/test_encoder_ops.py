"""The operations of text encoders against the torch reference, and for the same bits in any company."""

import math

import numpy as np
import pytest
from hypothesis import strategies as st

from riparian.engine.devices.selfcheck import integer_noise as noise
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.protocol import Heads
from support.backends import agreed, on_every_back_end

HEADS = [Heads(12, 12, 32), Heads(3, 3, 64), Heads(2, 2, 72), Heads(4, 2, 10), Heads(3, 3, 26)]
sequence_lengths = st.lists(st.integers(1, 20) | st.integers(1, 150), min_size=1, max_size=5).map(np.int32)


@pytest.mark.slow
@on_every_back_end(sequence_lengths, st.sampled_from(HEADS), triton_examples=3)
def test_packed_attention_gives_a_sequence_the_bits_that_it_has_alone(backends, lengths, heads):
    qkv = 3 * noise(0, lengths.sum(), (heads.query + 2 * heads.kv) * heads.size)
    together = agreed(backends, lambda ops: ops.packed_attention(ops.write(qkv), heads, lengths))

    ops = backends[0]
    sequences = np.split(qkv, lengths.cumsum()[:-1])
    alone = [ops.read(ops.packed_attention(ops.write(rows), heads, np.int32([len(rows)]))) for rows in sequences]
    assert np.concatenate(alone).tobytes() == together.tobytes()


@pytest.mark.slow
@on_every_back_end(
    sequence_lengths, st.sampled_from(HEADS), st.none() | st.integers(0, 70), st.booleans(), triton_examples=3
)
def test_a_reach_and_biases_go_by_the_distance_within_a_sequence(backends, lengths, heads, reach, has_biases):
    qkv = 3 * noise(0, lengths.sum(), (heads.query + 2 * heads.kv) * heads.size)
    biases = 4 * noise(1, heads.query, 299)

    def attend(ops, rows=qkv, lengths=lengths):
        return ops.packed_attention(ops.write(rows), heads, lengths, reach, ops.write(biases) if has_biases else None)

    together = agreed(backends, attend)
    alone = backends[0].read(attend(backends[0], qkv[-lengths[-1] :], lengths[-1:]))
    assert alone.tobytes() == together[-lengths[-1] :].tobytes()


def test_local_attention_never_reads_a_far_key():
    """So its time is linear in the length."""
    ops, heads = CpuOps(), Heads(1, 1, 32)
    qkv = noise(0, 1000, 96)
    qkv[500] = np.nan
    is_touched = np.isnan(ops.read(ops.packed_attention(ops.write(qkv), heads, np.int32([1000]), reach=8))).any(axis=1)
    assert is_touched[492:509].all()
    assert is_touched.sum() <= 128


@on_every_back_end(st.integers(1, 40), st.sampled_from(HEADS), triton_examples=3)
def test_rotate(backends, rows, heads):
    qkv = noise(0, rows, (heads.query + 2 * heads.kv) * heads.size)
    rotary = noise(1, rows, heads.size)
    agreed(backends, lambda ops: ops.rotate(ops.write(qkv), heads, ops.write(rotary)), int8_tolerance=1e-6)


@on_every_back_end(st.integers(1, 20), st.integers(1, 150), st.integers(24, 200), triton_examples=2)
def test_gated_gelu(backends, rows, inputs, outputs):
    x, gate, up = noise(0, rows, inputs), noise(1, outputs, inputs), noise(2, outputs, inputs)
    agreed(
        backends, lambda ops: ops.gated_linear(ops.write(x), ops.load_gated(gate, up), gelu=True), int8_tolerance=0.06
    )


def test_the_cpu_refuses_a_sequence_that_is_too_long_for_its_biases():
    ops = CpuOps()
    with pytest.raises(ValueError, match="too long for the biases"):
        ops.packed_attention(
            ops.write(noise(0, 5, 96)), Heads(1, 1, 32), np.int32([5]), None, ops.write(noise(0, 1, 7))
        )


@on_every_back_end(st.integers(1, 20), st.integers(1, 150), st.integers(24, 200), st.sampled_from([1, 100]))
def test_exact_gelu_linear(backends, rows, inputs, outputs, scale):
    x = noise(0, rows, inputs) * scale
    weight = noise(1, outputs, inputs)
    bias = noise(2, outputs)
    agreed(
        backends,
        lambda ops: ops.gelu_linear(ops.write(x), ops.load_linear(weight, bias), exact=True),
        int8_tolerance=0.06,
    )


@on_every_back_end(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 70)), min_size=1), st.integers(1, 400))
def test_mean_rows_gives_a_mean_the_bits_that_it_has_alone(backends, ranges, width):
    starts = np.int32([start for start, _ in ranges])
    counts = np.int32([count for _, count in ranges])
    x = noise(0, 120, width) / 3
    together = agreed(backends, lambda ops: ops.mean_rows(ops.write(x), starts, counts), int8_tolerance=2e-3)

    ops = backends[0]
    alone = ops.mean_rows(ops.write(x[starts[-1] :][: counts[-1]]), np.int32([0]), counts[-1:])
    assert ops.read(alone).tobytes() == together[-1].tobytes()


def test_the_cpus_exact_gelu_is_within_a_millionth():
    ops = CpuOps()
    x = np.float32([*np.linspace(-9, 9, 20_001), -1e30, 1e30, np.nan])
    identity = ops.load_linear(np.ones((1, 1), np.float32))
    found = ops.read(ops.gelu_linear(ops.write(x[:, None]), identity, exact=True))
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-7, atol=1.1e-6)


def test_a_sequence_of_nans_leaves_its_neighbours_alone():
    ops = CpuOps()
    heads = Heads(8, 4, 4)  # A row has no padding, so a strip of its last head reaches into the next row.
    lengths = np.int32([3, 2, 3])
    qkv = noise(0, 8, 64)
    clean = ops.read(ops.packed_attention(ops.write(qkv), heads, lengths))
    qkv[3:5] = np.nan
    found = ops.read(ops.packed_attention(ops.write(qkv), heads, lengths))
    clean[3:5] = np.nan
    np.testing.assert_array_equal(found, clean)


@pytest.mark.parametrize("lengths", [[], [4], [6], [5, 0], [6, -1]])
def test_the_cpu_refuses_sequences_that_are_not_the_rows(lengths):
    ops = CpuOps()
    with pytest.raises(ValueError, match="sequence"):
        ops.packed_attention(ops.write(noise(0, 5, 96)), Heads(1, 1, 32), np.int32(lengths))


@pytest.mark.parametrize(("start", "count"), [(-1, 2), (0, 0), (4, 2), (2**31 - 1, 2)])
def test_the_cpu_refuses_a_mean_of_rows_that_are_not_there(start, count):
    ops = CpuOps()
    with pytest.raises(ValueError, match="no such rows"):
        ops.mean_rows(ops.write(noise(0, 5, 96)), np.int32([start]), np.int32([count]))
