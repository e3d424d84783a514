"""Chooses the margin from which a student answers, so that its agreement with the teacher has a lower confidence bound.

An event is lost if the student answers it and disagrees. The margins of a fixed list are tested from the strictest, up
to the first whose bound fails. That is fixed-sequence testing, so the confidence holds although many are tried.
"""

import math

import numpy as np

from riparian.learning.arrays import Flags, Reals
from riparian.learning.statistics import lower_bound

CONFIDENCE = 0.95
# The bound is stricter than the promise, so that the promise still shows through the noise of a user's own test.
_BOUND_CONFIDENCE = 0.975
ANSWERS_NOTHING = 2.0  # No margin is over 1.
_MARGINS = np.concatenate([1 - np.geomspace(1e-5, 0.1, 60, endpoint=False), np.linspace(0.9, 0, 91)])


def fewest_tested(agreement: float) -> int:
    """Returns the fewest events that could show an agreement, if none were lost."""
    return math.ceil(math.log(1 - _BOUND_CONFIDENCE) / math.log(agreement))


def least_margin(margins: Reals, would_be_lost: Flags, agreement: float) -> float:
    """`would_be_lost` says of each held-out event whether it is lost if its margin is enough."""
    lost = (margins[would_be_lost][:, None] >= _MARGINS).sum(0)
    holds = lower_bound(len(margins) - lost, len(margins), _BOUND_CONFIDENCE) >= agreement
    passed = len(holds) if holds.all() else int(holds.argmin())
    return float(_MARGINS[passed - 1]) if passed else ANSWERS_NOTHING
