"""Bicubic resizing in integers, weights included, so that it gives the same pixels on every machine."""

from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from riparian.kernels.cpu import _native

Pixels: TypeAlias = NDArray[np.uint8]  # [height, width, RGB]

_ONE = 4096  # the filter's unit of distance
_WEIGHT_BITS = 22


@lru_cache(maxsize=16)
def _filter(old: int, new: int) -> tuple[NDArray[np.uint32], NDArray[np.int32]]:
    """For each new row, its first old row and the weights. Shrinking widens the filter, so that nothing aliases."""
    longer = max(old, new)
    taps = min(old, -(-4 * longer // new) + 1)
    centres = (2 * np.arange(new, dtype=np.int64) + 1) * old  # an old row is 2 * new wide
    firsts = ((centres - 4 * longer + new) // (2 * new)).clip(0, old - taps)
    distance = abs((2 * (firsts[:, None] + np.arange(taps)) + 1) * new - centres[:, None]) * _ONE // (2 * longer)
    # The Catmull-Rom spline, times 2 * _ONE ** 3.
    near = (3 * distance - 5 * _ONE) * distance**2 + 2 * _ONE**3
    far = (_ONE - distance) * (2 * _ONE - distance) ** 2
    spline = np.select([distance < _ONE, distance < 2 * _ONE], [near, far])
    total = spline.sum(1, keepdims=True)
    return firsts.astype(np.uint32), (((spline << _WEIGHT_BITS) + total // 2) // total).astype(np.int32)


def _resize_rows(pixels: Pixels, height: int) -> Pixels:
    if len(pixels) == height:
        return pixels
    out = np.empty((height, *pixels.shape[1:]), np.uint8)
    _native.resample(np.ascontiguousarray(pixels), *_filter(len(pixels), height), out)
    return out


def _transposed(pixels: Pixels) -> Pixels:
    whole = np.ascontiguousarray(pixels).view("V3")  # numpy moves one item of three bytes faster than three of one
    return np.ascontiguousarray(whole.swapaxes(0, 1)).view(np.uint8)


def shrink(pixels: Pixels, height: int, width: int) -> Pixels:
    """To at most this height and at most this width."""
    pixels = _resize_rows(pixels, min(height, len(pixels)))
    return _transposed(_resize_rows(_transposed(pixels), width)) if pixels.shape[1] > width else pixels


def resize(pixels: Pixels, height: int, width: int) -> Pixels:
    """It shrinks first, so pixels that a sender has shrunk come out as the original's do."""
    pixels = _resize_rows(shrink(pixels, height, width), height)
    if pixels.shape[1] < width:
        pixels = _transposed(_resize_rows(_transposed(pixels), width))
    return np.ascontiguousarray(pixels)
