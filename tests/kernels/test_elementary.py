import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian.kernels import elementary


@given(st.floats(-700, 700))
def test_exp(x):
    assert elementary.exp(x) == pytest.approx(math.exp(x), rel=1e-15, abs=0)


@given(st.floats(1e-300, 1e300))
def test_log(x):
    assert elementary.log(x) == pytest.approx(math.log(x), rel=1e-15, abs=0)


def test_sines_and_cosines_are_rounded_right_at_any_position():
    angles = np.geomspace(1e-6, 2**22, 20_000).astype(np.float32)
    sines, cosines = elementary.sines_and_cosines(angles)
    assert np.abs(sines - np.sin(angles.astype(np.float64))).max() < 3.1e-8
    assert np.abs(cosines - np.cos(angles.astype(np.float64))).max() < 3.1e-8


def test_softmax_survives_any_spread():
    assert elementary.softmax([1e30, 0, -1e30]) == [1, 0, 0]
    assert elementary.log_softmax([0, -2000]) == [0, -2000]
