"""The Triton kernels of text encoders read only the rows that they are given."""

import numpy as np
import pytest

from riparian.engine.devices.backends import PRECISIONS
from riparian.engine.devices.selfcheck import integer_noise as noise
from riparian.kernels.protocol import Heads
from support.backends import TRITON, family

pytestmark = pytest.mark.triton

HEADS = Heads(1, 1, 24)  # The kernel pads a head of this size, so it must also keep out of the next head.
QKV_WIDTH = 3 * HEADS.size


@pytest.mark.parametrize("precision", PRECISIONS[TRITON])
def test_a_sequence_of_nans_changes_no_bit_of_its_neighbours(precision):
    ops = family(TRITON, precision)[0]
    sound = noise(0, 35, QKV_WIDTH)
    broken = np.full((3, QKV_WIDTH), np.nan, np.float32)

    def attend(*sequences):
        lengths = np.int32([len(rows) for rows in sequences])
        return ops.read(ops.packed_attention(ops.write(np.concatenate(sequences)), HEADS, lengths))

    together = attend(broken, sound, broken)
    assert np.isnan(together[:3]).all()
    assert together[3:-3].tobytes() == attend(sound).tobytes()


@pytest.mark.parametrize("lengths", [[2, 2], [2, 4], [6, -1], [5, 0]])
def test_lengths_that_do_not_divide_up_the_rows_are_refused(lengths):
    ops = family(TRITON, "float32")[0]
    with pytest.raises(ValueError, match="add up to the number of rows"):
        ops.packed_attention(ops.write(noise(0, 5, QKV_WIDTH)), HEADS, np.int32(lengths))


@pytest.mark.parametrize(("start", "count"), [(-1, 2), (2, 0), (2, 4), (2, 2**31 - 1)])
def test_a_mean_of_no_rows_or_of_missing_rows_is_refused(start, count):
    ops = family(TRITON, "float32")[0]
    with pytest.raises(ValueError, match="only rows that the tensor has"):
        ops.mean_rows(ops.write(noise(0, 5, 8)), np.int32([start]), np.int32([count]))
