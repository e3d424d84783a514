"""Functions whose every bit is the same on all machines, which libm's and numpy's are not."""

from collections.abc import Sequence
from math import fsum

import numpy as np

from riparian.kernels.cpu import _native
from riparian.kernels.protocol import Floats

exp = _native.exp
log = _native.log


def log_softmax(logits: Sequence[float]) -> list[float]:
    top = max(logits)
    total = log(fsum([exp(logit - top) for logit in logits]))
    return [logit - top - total for logit in logits]


def softmax(logits: Sequence[float]) -> list[float]:
    top = max(logits)
    weights = [exp(logit - top) for logit in logits]
    total = fsum(weights)
    return [weight / total for weight in weights]


def sines_and_cosines(angles: Floats) -> tuple[Floats, Floats]:
    angles = np.ascontiguousarray(angles, np.float32)
    sines, cosines = np.empty_like(angles), np.empty_like(angles)
    _native.sincos(angles, sines, cosines)
    return sines, cosines
