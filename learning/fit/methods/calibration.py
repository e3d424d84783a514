"""Fits a temperature and a bias for each option, either to a model's own answers or to another method's scores."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from riparian.engine.scoring.readout import Readout
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import Folds, out_of_fold
from riparian.learning.fit.methods.candidate import Candidate


def calibrate(scores: Reals, truth: Indexes, with_bias: bool = True) -> tuple[float, Reals]:
    """Returns the scale and the bias that turn the scores into the best probabilities.

    It uses label smoothing, as if one more label were wrong, so that a few labels can't yield certainty.
    """
    count, options = scores.shape
    scores = scores - scores.max(1, keepdims=True, initial=-np.inf)
    smoothing = 1 / (count + 2)
    targets = np.eye(options)[truth] * (1 - smoothing) + smoothing / options

    def loss(parameters: Reals) -> tuple[float, Reals]:
        scale = parameters[0]
        bias = parameters[1:]
        logs = log_softmax(scale * scores + bias, axis=1)
        errors = np.exp(logs) - targets
        bias_penalty = options / 20  # It grows with the options, since each of them then has fewer labels.
        gradient = np.append((errors * scores).sum(), (errors.sum(0) + bias_penalty * bias) * with_bias)
        return float(bias_penalty * bias @ bias / 2 - (targets * logs).sum()), gradient

    bounds = [(1e-3, 1e3), *[(None, None)] * options]
    best = minimize(loss, np.append(1.0, np.zeros(options)), jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(best[0]), best[1:]


def plain_candidate(rows: Indexes, probabilities: Reals) -> Candidate:
    """Returns the read-out that learns nothing. `probabilities` belong to `rows`, which are sorted."""
    return Candidate("the plain read-out", None, rows, probabilities)


def calibrated_candidate(plain: Candidate, truth: Indexes, folds: Folds) -> Candidate:
    """Returns the plain read-out with a temperature, and a bias for each option."""
    rows = plain.rows
    scores = np.zeros((len(truth), plain.held_out.shape[1]))
    scores[rows] = np.log(plain.held_out.clip(1e-300))

    def predict(train: Indexes, test: Indexes) -> Reals:
        train = np.intersect1d(train, rows)
        scale, bias = calibrate(scores[train], truth[train])
        return np.asarray(softmax(scale * scores[test] + bias, axis=1))

    scale, bias = calibrate(scores[rows], truth[rows])
    readout = Readout(scale, bias.astype(np.float32))
    held_out = out_of_fold(folds, predict)[rows]
    return Candidate("a bias and temperature", readout, rows, held_out)
