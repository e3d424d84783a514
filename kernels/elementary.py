"""Functions whose every bit is the same on all machines, which libm's and numpy's are not."""

import numpy as np

from riparian.kernels.cpu import _native
from riparian.kernels.protocol import Floats

exp = _native.exp
log = _native.log
softmax = _native.softmax
log_softmax = _native.log_softmax


def sines_and_cosines(angles: Floats) -> tuple[Floats, Floats]:
    angles = np.ascontiguousarray(angles, np.float32)
    sines, cosines = np.empty_like(angles), np.empty_like(angles)
    _native.sincos(angles, sines, cosines)
    return sines, cosines
