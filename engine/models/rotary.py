"""Rotary position tables. Angles are rounded to float32 at the points where models' own code rounds them."""

import math
from typing import Annotated

import msgspec
import numpy as np

from riparian.kernels import elementary
from riparian.kernels.protocol import Floats, Ints

_Positive = Annotated[float, msgspec.Meta(gt=0)]


class Rope(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of a rotary position embedding, under the names that config.json gives them."""

    rope_type: str
    rope_theta: _Positive
    factor: _Positive = 1.0
    low_freq_factor: _Positive = 1.0
    high_freq_factor: _Positive = 4.0
    original_max_position_embeddings: int = 8192
    partial_rotary_factor: _Positive = 1.0
    mrope_section: tuple[int, int, int] | None = None  # how many frequencies encode the time, the row and the column


def frequencies(rope: Rope, rotary_dim: int) -> Floats:
    """Returns the angle by which each pair of dimensions turns from one position to the next."""
    exponents = np.arange(0, rotary_dim, 2, dtype=np.float32) / rotary_dim
    log_theta = elementary.log(rope.rope_theta)
    angles = 1 / np.array([elementary.exp(log_theta * exponent) for exponent in exponents.tolist()], np.float32)
    if rope.rope_type == "linear":
        angles /= rope.factor
    elif rope.rope_type == "llama3":
        # Slow waves are stretched by the factor, fast ones are kept, and those between are blended.
        turns = rope.original_max_position_embeddings / (2 * math.pi / angles)
        kept = np.clip((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0, 1)
        angles = (1 - kept) * angles / rope.factor + kept * angles
    return angles.astype(np.float32)


class Rotary:
    """A table of cosines and sines by position, which grows when a later position is asked for."""

    def __init__(self, rope: Rope, rotary_dim: int) -> None:
        self._frequencies = frequencies(rope, rotary_dim)
        self._table: Floats = np.empty((0, rotary_dim), np.float32)
        # In multimodal rotary, the frequencies take turns to follow a token's time, row and column.
        axes = np.zeros(rotary_dim // 2, np.intp)
        for axis, count in enumerate(rope.mrope_section or ()):
            axes[axis : 3 * count : 3] = axis
        self._axes = np.tile(axes, 2)

    def rows(self, positions: Ints) -> Floats:
        """Returns each position's cosines, then its sines. A position is a number, or a time, a row and a column."""
        last = int(positions.max())
        if last >= len(self._table):
            new_positions = np.arange(len(self._table), 1 << last.bit_length(), dtype=np.float32)
            sines, cosines = elementary.sines_and_cosines(new_positions[:, None] * self._frequencies)
            self._table = np.vstack([self._table, np.hstack([cosines, sines])])
        if positions.ndim == 1:
            return self._table[positions]
        return np.ascontiguousarray(np.take_along_axis(self._table, positions[:, self._axes], axis=0))
