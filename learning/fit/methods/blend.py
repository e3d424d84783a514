"""Fits the weights with which an escalated answer blends the logits of a task's two models."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from riparian.engine.fitted.blends import Blend
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import Folds, out_of_fold
from riparian.learning.fit.methods.candidate import Candidate

_EVEN_BLEND = np.array([0.5, 0.5])  # the mean of two calibrated models' logits is seldom worse than either
_PENALTY = 10.0  # on the distance from the even blend. It equals a normal prior with a deviation of about 0.3.


class BlendFit(NamedTuple):
    """Holds one question's blend, and the held-out answers to the examples that both stages were tried on."""

    blend: Blend
    rows: Indexes
    first: Reals
    blended: Reals

    def is_escalated(self, below: float) -> np.ndarray:
        return np.asarray(self.first.max(1) < below)

    def final(self, below: float) -> Reals:
        """Returns the probabilities that the task gives, if it escalates under `below`."""
        return np.where(self.is_escalated(below)[:, None], self.blended, self.first)


def fit_blend(first: Candidate, second: Candidate, truth: Indexes, folds: Folds) -> BlendFit:
    """Returns the blend that suits two stages' held-out answers. It weighs only the options that have a label."""
    rows = np.intersect1d(first.rows, second.rows)
    labelled, labelled_truth = np.unique(truth, return_inverse=True)
    logits = np.zeros((len(truth), len(labelled), 2))  # by example, labelled option and stage
    for stage, candidate in enumerate((first, second)):
        logits[candidate.rows, :, stage] = np.log(candidate.held_out[:, labelled].clip(1e-300))

    def predict(train: Indexes, test: Indexes) -> Reals:
        train = np.intersect1d(train, rows)
        return np.asarray(softmax(logits[test] @ _blend_weights(logits[train], labelled_truth[train]), axis=1))

    first_held_out = first.held_out[np.isin(first.rows, rows)]
    blended = first_held_out.copy()
    blended[:, labelled] = out_of_fold(folds, predict)[rows] * first_held_out[:, labelled].sum(1, keepdims=True)

    first_weight, second_weight = _blend_weights(logits[rows], labelled_truth[rows]).tolist()
    unlabelled = tuple(option for option in range(blended.shape[1]) if option not in labelled)
    return BlendFit(Blend(first_weight, second_weight, unlabelled), rows, first_held_out, blended)


def _blend_weights(logits: Reals, truth: Indexes) -> Reals:
    """Returns each stage's weight. It uses the same label smoothing as `calibrate`."""
    count, options, _ = logits.shape
    smoothing = 1 / (count + 2)
    targets = np.eye(options)[truth] * (1 - smoothing) + smoothing / options

    def loss(weights: Reals) -> tuple[float, Reals]:
        logs = log_softmax(logits @ weights, axis=1)
        away = weights - _EVEN_BLEND
        gradient = np.einsum("eo,eos->s", np.exp(logs) - targets, logits) + _PENALTY * away
        return float(_PENALTY * away @ away / 2 - (targets * logs).sum()), gradient

    return np.asarray(minimize(loss, _EVEN_BLEND, jac=True, method="L-BFGS-B", bounds=[(0, None)] * 2).x)
