"""Each operation of each back end against the torch reference, and for the same bits in any company."""

import numpy as np
import pytest
from hypothesis import strategies as st

from riparian.engine.devices.selfcheck import integer_noise as noise
from riparian.engine.models.rotary import Rope, Rotary
from riparian.kernels.cpu import _native
from riparian.kernels.cpu.backend import CpuOps, instruction_sets
from riparian.kernels.protocol import Heads, Step
from support.backends import TRITON, agreed, each_family, families, family, on_every_back_end

widths = st.integers(24, 200)  # enough outputs for the largest to set the scale of the tolerance


@on_every_back_end(st.integers(1, 130), st.integers(1, 300), widths, st.booleans(), st.booleans())
def test_linear(backends, rows, inputs, outputs, biased, added):
    x, weight, bias, start = (
        noise(0, rows, inputs),
        noise(1, outputs, inputs),
        noise(2, outputs),
        noise(3, rows, outputs),
    )

    def compute(ops, part=slice(None)):
        linear = ops.load_linear(weight, bias if biased else None, range(128, inputs, 64))
        return ops.linear(ops.write(x[part]), linear, ops.write(start[part]) if added else None)

    together = agreed(backends, compute)
    assert backends[0].read(compute(backends[0], slice(-1, None))).tobytes() == together[-1].tobytes()


@on_every_back_end(st.integers(1, 20), st.integers(1, 150), widths, st.booleans(), st.sampled_from([1, 100]))
def test_gated_linear(backends, rows, inputs, outputs, biased, scale):
    weights = noise(1, outputs, inputs), noise(2, outputs, inputs)
    biases = (noise(3, outputs), noise(4, outputs)) if biased else None
    agreed(
        backends,
        lambda ops: ops.gated_linear(ops.write(noise(0, rows, inputs) * scale), ops.load_gated(*weights, biases)),
        int8_tolerance=0.06,  # of a product of two rounded sums
    )


@on_every_back_end(st.integers(1, 20), st.integers(1, 300), st.sampled_from([0, 1e-3, 1, 1e4]), st.booleans())
def test_norms(backends, rows, width, scale, is_layer_norm):
    x, bias = (noise(0, rows, width) + 0.5) * scale, noise(2, width) if is_layer_norm else None
    agreed(backends, lambda ops: ops.norm(ops.write(x), ops.load_norm(noise(1, width), 1e-5, bias)))


@on_every_back_end(st.integers(1, 20), st.integers(1, 150), widths, st.sampled_from([1, 100]))
def test_gelu_linear(backends, rows, inputs, outputs, scale):
    x, weight, bias = noise(0, rows, inputs) * scale, noise(1, outputs, inputs), noise(2, outputs)
    agreed(backends, lambda ops: ops.gelu_linear(ops.write(x), ops.load_linear(weight, bias)), int8_tolerance=0.06)


@on_every_back_end(
    st.integers(1, 150), st.sampled_from([Heads(3, 3, 64), Heads(2, 2, 72), Heads(4, 2, 10)]), st.booleans()
)
def test_full_attention(backends, rows, heads, has_rotary):
    rotary = noise(1, rows, heads.size) if has_rotary else None

    def compute(ops):
        ops.write(np.full((-(-rows // 16), ops.page_bytes(heads) // 4), np.nan))  # for its pages to inherit
        return ops.full_attention(
            ops.write(3 * noise(0, rows, (heads.query + 2 * heads.kv) * heads.size)), heads, rotary
        )

    agreed(backends, compute)


def attend(ops, heads, normed, qkv, slots, cuts, reads=None):
    """One sequence, in steps that end at `cuts`. Returns the last step's result."""
    norms = (noise(1, heads.size), noise(2, heads.size)) if normed else None
    attention, pages = ops.load_attention(heads, norms, 1e-6), ops.pages(heads, int(slots.max()) // 16 + 1)
    rotary = Rotary(Rope("default", 1000), heads.size // 4 * 2 if normed else heads.size)
    for start, end in zip([0, *cuts], cuts, strict=False):
        rows = np.arange(start, end, dtype=np.int32)
        plan = ops.plan(Step(rows, rows, 0 * rows, slots, np.int32(reads or [])), heads, rotary.rows(rows))
        out = ops.tree_attention(ops.write(qkv[start:end]), attention, pages, plan, reads is not None)
    return out


@pytest.mark.slow
@on_every_back_end(
    st.sampled_from([Heads(9, 3, 64), Heads(2, 2, 128), Heads(7, 1, 24), Heads(30, 1, 8), Heads(2, 1, 256)]),
    st.booleans(),
    st.integers(2, 150),
    st.randoms(),
    triton_examples=3,
)
def test_attention_depends_on_neither_slots_nor_steps(backends, heads, normed, length, random):
    qkv = noise(0, length, (heads.query + 2 * heads.kv) * heads.size) * 3
    in_order = np.arange(length, dtype=np.int32)
    whole = agreed(backends, lambda ops: attend(ops, heads, normed, qkv, in_order, [length]), 0.005)

    runs = np.split(in_order + 7, sorted(random.sample(range(length), min(6, length))))
    random.shuffle(runs)
    cut = random.randrange(1, length)
    pieces = agreed(backends, lambda ops: attend(ops, heads, normed, qkv, np.concatenate(runs), [cut, length]))
    assert pieces.tobytes() == whole[cut:].tobytes()

    reads = sorted(random.sample(range(length), 2))
    assert (
        agreed(backends, lambda ops: attend(ops, heads, normed, qkv, in_order, [length], reads)).tobytes()
        == whole[reads].tobytes()
    )


@on_every_back_end(
    st.lists(st.tuples(st.integers(0, 200), st.integers(1, 90)), min_size=2, max_size=6), triton_examples=3
)
@pytest.mark.slow
def test_a_branch_of_a_tree_has_the_bits_that_it_has_alone(backends, forks):
    """Each run goes on from somewhere along the one before it."""
    heads, paths, runs, count = Heads(4, 2, 32), [np.empty(0, np.int32)], [], 0
    for shared, length in forks:
        paths.append(np.append(paths[-1][:shared], np.arange(count, count + length, dtype=np.int32)))
        start = sum(map(len, paths[:-1]))
        runs += [(position, start) for position in range(len(paths[-1]) - length, len(paths[-1]))]
        count += length
    (positions, starts), qkv = np.int32(runs).T.copy(), 3 * noise(0, count, 256)

    def compute(ops):
        step = Step(positions, positions, starts, np.concatenate(paths), positions[:0])
        plan = ops.plan(step, heads, Rotary(Rope("default", 1000), 32).rows(positions))
        return ops.tree_attention(ops.write(qkv), ops.load_attention(heads, None, 0), ops.pages(heads, 40), plan)

    together, path = agreed(backends, compute), paths[-1]
    assert backends[0].read(attend(backends[0], heads, False, qkv[path], path, [len(path)])).tobytes() == (
        together[path].tobytes()
    )


@each_family
@pytest.mark.parametrize("part", [slice(0, 96), slice(32, 64), slice(64, 96)], ids=["all", "keys", "values"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_token_that_is_not_finite_breaks_its_readers_and_no_others(device, precision, part, bad):
    heads, slots = Heads(2, 2, 16), np.arange(20, dtype=np.int32)
    clean, broken = noise(0, 20, 96), noise(0, 20, 96)
    broken[9, part] = bad
    for ops in family(device, precision):
        before, after = (ops.read(attend(ops, heads, False, qkv, slots, [20])) for qkv in (clean, broken))
        assert after[:9].tobytes() == before[:9].tobytes()
        assert not np.isfinite(after[9:]).any()


@families(on_triton=["int8"])  # whose attention is in float16
def test_even_attention_over_many_equal_values_does_not_overflow(device, precision):
    backends = family(device, precision)
    heads, slots = Heads(1, 1, 16), np.arange(9000, dtype=np.int32)
    qkv = np.ones((9000, 48), np.float32)
    qkv[:, :16] = 0
    # The reference's own sum of so many terms is off by 5e-5 in some builds of torch.
    out = agreed(backends, lambda ops: attend(ops, heads, False, qkv, slots, [9000], [0, 140, 8999]), 1e-3, 1e-4)
    np.testing.assert_allclose(out, 1, atol=1e-3)


@pytest.mark.parametrize("isa", [*instruction_sets(), TRITON])
def test_int8_sums_are_exact_even_at_the_extremes(isa):
    hadamard = np.array([[(-1) ** (row & column).bit_count() for column in range(64)] for row in range(64)])
    whole = np.rint(noise(0, 40, 512) * 127)
    whole[:, 0], whole[0], whole[1], whole[20] = 127, 127, -127, 127
    # These turn into exactly `whole`, at a scale of 1.
    unrotated = (whole.reshape(-1, 64) @ hadamard / 64).reshape(whole.shape).astype(np.float32)
    ops = family(TRITON, "int8")[0] if isa == TRITON else CpuOps(isa, precision="int8")
    product = ops.read(ops.linear(ops.write(unrotated[:20]), ops.load_linear(unrotated[20:])))
    assert (product * 64 == whole[:20].astype(np.int64) @ whole[20:].astype(np.int64).T).all()


@pytest.mark.triton
@pytest.mark.parametrize("inputs", [50, 576, 1100, 17_408])
def test_an_int8_product_has_the_same_bits_on_the_cpu_and_in_triton(inputs):
    def compute(ops):
        linear = ops.load_linear(noise(1, 70, inputs), noise(2, 70))
        return ops.read(ops.linear(ops.write(noise(0, 9, inputs) ** 5), linear, ops.write(noise(3, 9, 70)))).tobytes()

    assert compute(family(TRITON, "int8")[0]) == compute(CpuOps(precision="int8"))


def test_the_extension_refuses_to_step_outside_its_buffers():
    ops, heads, rows = CpuOps(), Heads(1, 1, 16), np.arange(20, dtype=np.int32)
    with pytest.raises(ValueError, match="outside its table"):
        _native.walk(rows, rows, rows, rows, 1)
    plan = ops.plan(Step(rows, rows, 0 * rows, rows, rows), heads, noise(0, 20, 16))
    with pytest.raises(ValueError, match="too small"):
        ops.tree_attention(ops.write(noise(0, 20, 48)), ops.load_attention(heads, None, 0), ops.pages(heads, 1), plan)
