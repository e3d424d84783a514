"""Fits a head on an encoder's vectors.

The head is a share of the unfitted one, which compares an event with the options' descriptions, plus a correction that
logistic regression learns. So the descriptions decide where labels are few, and the labels where they are many.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from riparian.engine.scoring.readout import Readout
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import Folds, out_of_fold
from riparian.learning.fit.methods.calibration import calibrate
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.fit.methods.downsampling import downsampled
from riparian.learning.statistics import log_loss

_UNFITTED_SHARES = (0.0, 0.5, 1.0)
_PENALTIES = (1.0, 0.1, 0.01)  # on the correction's squared length, for vectors whose total variance is 1
_SOLVER_OPTIONS = {"maxiter": 60, "ftol": 1e-4, "maxcor": 5}


class _Setting(NamedTuple):
    unfitted_share: float
    penalty: float


class _Linear(NamedTuple):
    rows: Reals
    bias: Reals


class _SettingResult(NamedTuple):
    setting: _Setting
    loss: float
    scores: Reals  # held out


def best_encoder_head(vectors: Reals, truth: Indexes, unfitted: Reals, layer: int, folds: Folds) -> Candidate:
    """Returns the head with the least held-out log loss. `unfitted` is all zeros if the options aren't described."""
    shares = _UNFITTED_SHARES if unfitted.any() else (0.0,)
    results = [_try(_Setting(*values), vectors, truth, unfitted, folds) for values in product(shares, _PENALTIES)]
    best = min(results, key=lambda result: result.loss)

    # A described option that has no label is left out of the calibration, which would make it all but impossible.
    calibrated = np.unique(truth) if unfitted.any() else np.arange(len(unfitted))
    shift = np.zeros(len(unfitted))
    scale, shift[calibrated] = calibrate(best.scores[:, calibrated], np.searchsorted(calibrated, truth))

    rows, bias = _fit(best.setting, vectors, truth, np.arange(len(truth)), unfitted)
    readout = Readout(scale, (scale * bias + shift).astype(np.float32), rows.astype(np.float32), layer)
    held_out = softmax(scale * best.scores + shift, axis=1)
    name = "a head on the labels and descriptions" if best.setting.unfitted_share else "a head on the labels"
    return Candidate(name, readout, np.arange(len(truth)), held_out)


def _try(setting: _Setting, vectors: Reals, truth: Indexes, unfitted: Reals, folds: Folds) -> _SettingResult:
    def predict(train: Indexes, test: Indexes) -> Reals:
        rows, bias = _fit(setting, vectors, truth, train, unfitted)
        return vectors[test] @ rows.T + bias

    scores = out_of_fold(folds, predict)
    scale, _ = calibrate(scores, truth, with_bias=False)
    return _SettingResult(setting, log_loss(softmax(scale * scores, axis=1), truth), scores)


def _fit(setting: _Setting, vectors: Reals, truth: Indexes, train: Indexes, unfitted: Reals) -> _Linear:
    """Returns a head for all the options. Only those that have a label in `train` take part in the regression."""
    kept, shift = downsampled(truth[train], len(unfitted))
    vectors = vectors[train[kept]]
    truth = truth[train[kept]]
    labelled = np.unique(truth)
    if len(labelled) < 2:
        return _Linear(unfitted, np.zeros(len(unfitted)))
    mean = vectors.mean(0)
    centred = vectors - mean
    spread = np.sqrt(centred.var(0).sum()) + 1e-6
    directions = unfitted - unfitted[labelled].mean(0)
    start = setting.unfitted_share * directions[labelled]
    correction = _regress(centred / spread, np.searchsorted(labelled, truth), centred @ start.T, setting.penalty)
    learnt = start + correction.rows / spread

    # An option without a label gets its description's direction. Its scale is the least-squares one between the
    # labelled options' learnt rows and their descriptions.
    reach = (learnt * directions[labelled]).sum() / (np.square(directions[labelled]).sum() + 1e-12)
    rows = max(0.0, reach) * directions
    rows[labelled] = learnt
    bias = np.zeros(len(unfitted))
    bias[labelled] = correction.bias
    return _Linear(rows, bias - rows @ mean + shift)


def _regress(features: Reals, truth: Indexes, offsets: Reals, penalty: float) -> _Linear:
    """Fits a logistic regression whose logits are added to `offsets`. scikit-learn doesn't support offsets."""
    options = offsets.shape[1]
    inputs = np.column_stack([features, np.ones(len(features))]).astype(np.float32)
    targets = np.eye(options, dtype=np.float32)[truth]
    start = offsets.astype(np.float32)

    def loss(parameters: Reals) -> tuple[float, Reals]:
        weights = parameters.reshape(options, -1).astype(np.float32)
        logs = log_softmax(start + inputs @ weights.T, axis=1)
        gradient = ((np.exp(logs) - targets).T @ inputs).ravel() + penalty * parameters
        return float(penalty * parameters @ parameters / 2 - (targets * logs).sum(dtype=np.float64)), gradient

    zeros = np.zeros(options * inputs.shape[1])
    best = minimize(loss, zeros, jac=True, method="L-BFGS-B", options=_SOLVER_OPTIONS).x.reshape(options, -1)
    return _Linear(best[:, :-1], best[:, -1])
