"""Mixtures of experts on each back end, against the torch reference and for the same bits in any company."""

import numpy as np
import pytest
from hypothesis import strategies as st

from riparian.engine.devices.selfcheck import integer_noise as noise
from riparian.kernels.protocol import Router
from support.backends import agreed, each_family, family, on_every_back_end

WIDTH, INNER = 100, 70


def mix(ops, router, x, logits):
    count = router.experts + router.has_shared
    gate_up = ops.load_experts(noise(0, count, INNER, WIDTH) / 4, noise(1, count, INNER, WIDTH) / 4)
    down, routing = ops.load_experts(noise(2, count, WIDTH, INNER) / 4), ops.route(ops.write(logits), router)
    return ops.mix_experts(ops.gated_experts(ops.write(x), gate_up, routing), down, routing, ops.write(x))


@pytest.mark.slow
@on_every_back_end(
    st.integers(1, 20) | st.just(70),
    st.sampled_from([(1, 1), (3, 3), (5, 2), (9, 4)]),
    st.booleans(),
    st.booleans(),
    on_triton=["float32", "bfloat16"],
    triton_examples=3,
)
def test_a_row_has_the_bits_that_it_has_alone_and_ties_go_to_the_first(backends, rows, counts, normalises, shared):
    router, x = Router(*counts, normalises, shared), noise(3, rows, WIDTH)
    logits = np.rint(2 * noise(4, rows, router.experts + shared))  # full of ties
    together = agreed(backends, lambda ops: mix(ops, router, x, logits), 0.06)
    assert backends[0].read(mix(backends[0], router, x[-1:], logits[-1:])).tobytes() == together[-1].tobytes()


@each_family
def test_a_logit_that_is_not_finite_breaks_its_row_and_no_other(device, precision):
    router, x, logits = Router(5, 2, True, False), noise(3, 5, WIDTH), noise(4, 5, 5)
    broken = logits.copy()
    broken[1:4, 3] = np.nan, np.inf, -np.inf
    for ops in family(device, precision):
        before, after = (ops.read(mix(ops, router, x, one)) for one in (logits, broken))
        assert after[::4].tobytes() == before[::4].tobytes()
        assert np.isnan(after[1:4]).all()
