"""Each operation against the torch reference, and for the same bits on every instruction set and in any company."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian.engine.rotary import Rope, Rotary
from riparian.engine.selfcheck import integer_noise as noise
from riparian.kernels.cpu import _native
from riparian.kernels.cpu.backend import CpuOps, instruction_sets
from riparian.kernels.protocol import Heads, Step
from riparian.kernels.reference import ReferenceOps

REFERENCE = ReferenceOps()
BACKENDS = [CpuOps(isa, threads) for isa in instruction_sets() for threads in (1, 3)]


def agreed(compute, tolerance=2e-5):
    first, *others = (ops.read(compute(ops)) for ops in BACKENDS)
    assert all(other.tobytes() == first.tobytes() for other in others)
    expected = REFERENCE.read(compute(REFERENCE))
    np.testing.assert_allclose(first, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max(initial=0)))
    return first


@given(st.integers(1, 30), st.integers(1, 300), st.integers(1, 200), st.booleans(), st.booleans())
def test_linear(rows, inputs, outputs, biased, added):
    x, weight, bias, start = (
        noise(0, rows, inputs),
        noise(1, outputs, inputs),
        noise(2, outputs),
        noise(3, rows, outputs),
    )

    def compute(ops, part=slice(None)):
        linear = ops.load_linear(weight, bias if biased else None, range(128, inputs, 64))
        return ops.linear(ops.write(x[part]), linear, ops.write(start[part]) if added else None)

    together = agreed(compute)
    assert BACKENDS[0].read(compute(BACKENDS[0], slice(-1, None))).tobytes() == together[-1].tobytes()


@given(st.integers(1, 20), st.integers(1, 150), st.integers(1, 150), st.booleans(), st.sampled_from([1, 100]))
def test_gated_linear(rows, inputs, outputs, biased, scale):
    weights = noise(1, outputs, inputs), noise(2, outputs, inputs)
    biases = (noise(3, outputs), noise(4, outputs)) if biased else None
    agreed(lambda ops: ops.gated_linear(ops.write(noise(0, rows, inputs) * scale), ops.load_gated(*weights, biases)))


@given(st.integers(1, 20), st.integers(1, 300), st.sampled_from([0, 1e-3, 1, 1e4]))
def test_rms_norm(rows, width, scale):
    agreed(lambda ops: ops.rms_norm(ops.write(noise(0, rows, width) * scale), ops.load_norm(noise(1, width), 1e-5)))


def attend(ops, heads, normed, qkv, slots, cuts, reads=None):
    """One sequence, in steps that end at `cuts`. Returns the last step's result."""
    norms = (noise(1, heads.size), noise(2, heads.size)) if normed else None
    attention, pages = ops.load_attention(heads, norms, 1e-6), ops.pages(heads, int(slots.max()) // 16 + 1)
    rotary = Rotary(Rope("default", 1000), heads.size).table(len(slots))
    for start, end in zip([0, *cuts], cuts, strict=False):
        rows = np.arange(start, end, dtype=np.int32)
        plan = ops.plan(Step(rows, rows, 0 * rows, slots, np.int32(reads or [])), heads, rotary)
        out = ops.tree_attention(ops.write(qkv[start:end]), attention, pages, plan, reads is not None)
    return out


@given(
    st.sampled_from([Heads(9, 3, 64), Heads(2, 2, 128), Heads(7, 1, 24), Heads(30, 1, 8), Heads(2, 1, 256)]),
    st.booleans(),
    st.integers(2, 150),
    st.randoms(),
)
def test_attention_depends_on_neither_slots_nor_steps(heads, normed, length, random):
    qkv = noise(0, length, (heads.query + 2 * heads.kv) * heads.size) * 3
    in_order = np.arange(length, dtype=np.int32)
    whole = agreed(lambda ops: attend(ops, heads, normed, qkv, in_order, [length]))

    runs = np.split(in_order + 7, sorted(random.sample(range(length), min(6, length))))
    random.shuffle(runs)
    cut = random.randrange(1, length)
    pieces = agreed(lambda ops: attend(ops, heads, normed, qkv, np.concatenate(runs), [cut, length]))
    assert pieces.tobytes() == whole[cut:].tobytes()

    reads = sorted(random.sample(range(length), 2))
    assert (
        agreed(lambda ops: attend(ops, heads, normed, qkv, in_order, [length], reads)).tobytes()
        == whole[reads].tobytes()
    )


@pytest.mark.parametrize("ops", BACKENDS, ids=CpuOps.describe)
def test_a_later_token_that_is_not_a_number_leaves_earlier_ones_alone(ops):
    heads, slots = Heads(2, 2, 16), np.arange(20, dtype=np.int32)
    qkv = noise(0, 20, 96)
    clean = ops.read(attend(ops, heads, False, qkv, slots, [20]))
    qkv[9] = np.nan
    spoiled = ops.read(attend(ops, heads, False, qkv, slots, [20]))
    assert spoiled[:9].tobytes() == clean[:9].tobytes()
    assert np.isnan(spoiled[9:]).all()


def test_the_extension_refuses_to_step_outside_its_buffers():
    ops, heads, rows = BACKENDS[0], Heads(1, 1, 16), np.arange(20, dtype=np.int32)
    with pytest.raises(ValueError, match="outside its table"):
        _native.walk(rows, rows, rows, rows, 1)
    plan = ops.plan(Step(rows, rows, 0 * rows, rows, rows), heads, noise(0, 20, 16))
    with pytest.raises(ValueError, match="too small"):
        ops.tree_attention(ops.write(noise(0, 20, 48)), ops.load_attention(heads, None, 0), ops.pages(heads, 1), plan)
