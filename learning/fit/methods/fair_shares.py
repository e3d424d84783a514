"""Takes a candidate's temperature and its options' shares from the fairly drawn examples, where others were picked.

Picked examples are the hard ones, and the rare options have far more than their share of them.
"""

import dataclasses

import numpy as np

from riparian.engine.scoring.readout import Readout
from riparian.learning.fit.cross_validation import QuestionLabels
from riparian.learning.fit.methods.calibration import calibrated_candidate
from riparian.learning.fit.methods.candidate import Candidate, choose

_FEWEST_FAIR = 10


def with_fair_shares(candidate: Candidate, labels: QuestionLabels) -> Candidate:
    """Returns the candidate itself if nothing was picked, or if the fair examples show no gain."""
    fair = candidate.on(labels.fair)
    tested = np.intersect1d(fair.rows, labels.tested)
    if not labels.picked or len(tested) < _FEWEST_FAIR:
        return candidate
    calibrated = calibrated_candidate(fair, labels.truth, labels.folds)
    if choose([fair, calibrated], labels.truth, tested) is fair:
        return candidate
    assert calibrated.readout is not None
    scale, bias = calibrated.readout.scale, calibrated.readout.bias

    readout, trees = candidate.readout, candidate.trees
    if trees is not None:
        trees = dataclasses.replace(trees, start=scale * trees.start + bias, leaves=scale * trees.leaves)
    elif readout is not None:
        readout = dataclasses.replace(
            readout, scale=scale * readout.scale, bias=np.float32(scale) * readout.bias + bias
        )
    else:
        readout = Readout(scale, bias)
    held_out = candidate.held_out.copy()
    held_out[np.isin(candidate.rows, fair.rows)] = calibrated.held_out
    return Candidate(f"{candidate.name}, with the random labels' shares", readout, candidate.rows, held_out, trees)
