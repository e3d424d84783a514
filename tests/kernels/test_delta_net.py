"""The recurrent layer of each back end, against the torch reference and for the same bits however it is cut."""

import numpy as np
import pytest
from hypothesis import strategies as st

from riparian.engine.devices.selfcheck import integer_noise as noise
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.protocol import NO_STATE, DeltaHeads, DeltaWeights, Heads, Step
from support.backends import agreed, on_every_back_end

SHAPES = st.sampled_from([DeltaHeads(1, 1, 32, 32), DeltaHeads(2, 4, 64, 32), DeltaHeads(1, 1, 128, 64)])


def recur(ops, heads, *steps):
    """Each step is its rows' numbers, loads and saves. Returns the last one's result."""
    rates, widths = 8 * noise(1, heads.value) ** 2, (heads.channels, heads.value * heads.value_size, 2 * heads.value)
    weights = DeltaWeights(
        noise(0, heads.channels, 4), rates, noise(2, heads.value) - 3, noise(3, heads.value_size), 1e-6
    )
    net, states = ops.load_delta_net(heads, weights), ops.states(heads, 3)
    for rows, loads, saves in steps:
        every = np.arange(len(rows), dtype=np.int32)
        marks = (np.int32([marked.get(row, NO_STATE) for row in rows]) for marked in (loads, saves))
        plan = ops.plan(Step(every, every, 0 * every, every, every, *marks), Heads(1, 1, 16), noise(0, len(rows), 16))
        inputs = (ops.write(3 * noise(width, 60, width)[rows]) for width in widths)
        out = ops.delta_net(*inputs, net, states, plan)
    return out


@pytest.mark.slow
@on_every_back_end(SHAPES, st.integers(1, 6), st.integers(1, 5), on_triton=["float32"], triton_examples=4)
def test_a_fork_goes_on_from_a_saved_state_with_the_bits_of_an_unbroken_run(backends, heads, fork, rest):
    trunk, side, branch = [*range(fork)], [21, 22, 23], [*range(30, 30 + rest)]
    whole = agreed(backends, lambda ops: recur(ops, heads, (trunk + branch, {0: 0}, {})), 2e-5)
    first = (trunk + side, {0: 0}, {fork - 1: 1, 22: 2})
    in_one_step = (first[0] + branch, {0: 0, 30: 1}, first[2])
    for steps in ([first, (branch, {30: 1}, {30: 1})], [in_one_step]):
        forked = agreed(backends, lambda ops, steps=steps: recur(ops, heads, *steps), 2e-5)
        assert forked[-rest:].tobytes() == whole[fork:].tobytes()


@pytest.mark.slow
@on_every_back_end(st.randoms(use_true_random=True), on_triton=["bfloat16"], triton_examples=3)
def test_states_can_be_loaded_and_overwritten_in_any_order_within_a_step(backends, random):
    heads = DeltaHeads(1, 2, 32, 32)
    filling = ([0, 1, 2, 3], {0: 0}, {1: 1, 3: 2})
    rows = range(10, 22)
    loads = {row: random.choice([0, 1, 2]) for row in [10, *random.sample(rows, 4)]}
    saves = {row: random.choice([1, 2]) for row in random.sample(rows, 5)}
    reading = ([30, 31], {30: 1, 31: 2}, {})
    for steps in ([filling, ([*rows], loads, saves)], [filling, ([*rows], loads, saves), reading]):
        agreed(backends, lambda ops, steps=steps: recur(ops, heads, *steps), 2e-5)


@on_every_back_end(st.integers(1, 20), st.integers(1, 600))
def test_gate(backends, rows, width):
    agreed(
        backends, lambda ops: ops.gate(ops.write(noise(0, rows, width)), ops.write(200 * noise(1, rows, width) ** 5))
    )


def test_the_extension_refuses_a_state_that_isnt_there():
    for loads, message in [({}, "no state"), ({0: 3}, "too small")]:
        with pytest.raises(ValueError, match=message):
            recur(CpuOps(), DeltaHeads(1, 1, 32, 32), ([0], loads, {}))
