import hashlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from riparian.kernels.resize import resize, shrink
from support.pictures import scene

sides = st.integers(1, 90)


@given(sides, sides, sides, sides)
def test_it_is_bicubic(height, width, new_height, new_width):
    pixels = scene(0, 64, height, width) // 2 + 40  # clear of 0 and 255, where the order of the passes would show
    expected = Image.fromarray(pixels).resize((new_width, new_height), Image.Resampling.BICUBIC)
    assert np.abs(resize(pixels, new_height, new_width).astype(int) - expected).max() <= 2


@given(sides, sides, sides)
def test_a_senders_shrinking_changes_nothing(height, width, side):
    pixels = scene(1, 0, height, width)
    assert resize(shrink(pixels, side, side), side, side).tobytes() == resize(pixels, side, side).tobytes()


def test_extreme_shapes_keep_a_flat_colour():
    for shape in [(1, 65535), (65535, 1), (1, 1)]:
        assert (resize(np.full((*shape, 3), 255, np.uint8), 512, 512) == 255).all()


def test_the_golden_digest():
    resized = [resize(scene(2, 0, *shape), 64, 64) for shape in [(200, 301), (20, 100), (33, 7)]]
    assert hashlib.sha256(np.array(resized).data).hexdigest()[:16] == "59fef5e5053f6c72"
