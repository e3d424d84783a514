"""What every method of fitting returns, and the choice among those."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riparian.engine.fitted.trees import Trees
from riparian.engine.scoring.readout import Readout
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.statistics import log_loss

_LEAST_GAIN = 0.005  # A smaller gain in log loss is not worth a slower or larger fit.


class Candidate(NamedTuple):
    """Holds one way to answer a question, and how it did in cross-validation."""

    name: str
    readout: Readout | None  # None for the plain one, and for trees
    rows: Indexes  # the examples that it was tried on
    held_out: Reals  # their probabilities, each from a fit that hadn't seen it
    trees: Trees | None = None

    def on(self, rows: Indexes) -> "Candidate":
        """Returns the candidate with its held-out answers for these examples only."""
        is_kept = np.isin(self.rows, rows)
        return self._replace(rows=self.rows[is_kept], held_out=self.held_out[is_kept])


def gains_over(candidate: Candidate, other: Candidate, truth: Indexes, tested: Indexes) -> Reals:
    """Returns by how much each tested example's log loss is lower with the candidate than with the other."""
    rows = np.intersect1d(other.rows, tested)
    own, others = (one.on(rows).held_out[np.arange(len(rows)), truth[rows]].clip(1e-12) for one in (candidate, other))
    return np.asarray(np.log(own) - np.log(others))


def is_clear_gain(gains: Reals) -> bool:
    """Returns whether the mean gain is larger than its standard error."""
    return bool(gains.mean() > max(_LEAST_GAIN, gains.std() / np.sqrt(len(gains))))


def choose(candidates: Sequence[Candidate], truth: Indexes, tested: Indexes | None = None) -> Candidate:
    """Returns the candidate with the least log loss on the `tested` examples.

    Only the first candidate's examples count. Every other candidate must have been tried on those too.
    """
    rows = candidates[0].rows if tested is None else np.intersect1d(candidates[0].rows, tested)
    return min(candidates, key=lambda candidate: log_loss(candidate.on(rows).held_out, truth[rows]))
