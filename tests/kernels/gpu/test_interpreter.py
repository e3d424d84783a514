"""The corrections that let Triton's interpreter stand in for a GPU."""

import ml_dtypes
import numpy as np
import pytest
import torch
import triton
import triton.language as tl

from riparian.engine.devices.selfcheck import integer_noise as noise
from support.backends import TRITON, family

pytestmark = [pytest.mark.triton, pytest.mark.skipif(TRITON == "cuda", reason="this is about the interpreter")]


@triton.jit
def race(out):
    tl.store(out, 10 * tl.program_id(0) + tl.program_id(1))


def test_a_race_gives_other_results_in_the_two_orders():
    winners = set()
    for ops in family(TRITON, "float32"):
        out = torch.zeros(1, dtype=torch.int32)
        ops.device.launch(race, (3, 2), out)
        winners.add(out.item())
    assert winners == {21, 0}


def test_bfloat16_factors_are_rounded_to_nearest():
    ops = family(TRITON, "bfloat16")[0]
    x = noise(0, 5, 64)
    product = ops.read(ops.linear(ops.write(x), ops.load_linear(np.eye(64, dtype=np.float32))))
    assert product.tobytes() == x.astype(ml_dtypes.bfloat16).astype(np.float32).tobytes()
