"""Fits a head, which is a logistic regression, on the hidden states of one of a language model's layers."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from riparian.engine.scoring.readout import Readout
from riparian.kernels.protocol import Floats
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import Folds, out_of_fold
from riparian.learning.fit.methods.calibration import calibrate
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.fit.methods.downsampling import downsampled
from riparian.learning.statistics import log_loss

_STRENGTHS = (0.01, 0.3)  # scikit-learn's C, on standardised features
_EARLY_LAYER_SLACK = 0.01  # An earlier layer is cheaper, so it wins if its log loss is at most this much higher.


def _fit_head(features: Floats, truth: Indexes, train: Indexes, options: int, strength: float) -> tuple[Reals, Reals]:
    """Fits a logistic regression on the rows in `train`, and returns its weights and bias."""
    kept, shift = downsampled(truth[train], options)
    weights, bias = _regress(features[train[kept]].astype(np.float64), truth[train[kept]], options, strength)
    return weights, bias + shift


def _regress(features: Reals, truth: Indexes, options: int, strength: float) -> tuple[Reals, Reals]:
    """Returns a logistic regression's weights and bias, for features that aren't standardised."""
    count, width = features.shape
    if count == 0:
        return np.zeros((options, width)), np.zeros(options)
    mean = features.mean(0)
    spread = features.std(0) + 1e-6 + 0.01 * features.std(0).mean()
    # Each option also gets half an example at the mean, so that none is ever impossible.
    rows = np.vstack([(features - mean) / spread, np.zeros((options, width))])
    labels = np.append(truth, range(options))
    row_weights = np.append(np.ones(count), [0.5] * options)
    with warnings.catch_warnings(action="ignore"):  # It may warn that it hasn't fully converged.
        model = LogisticRegression(C=strength, tol=1e-3).fit(rows, labels, row_weights)
    weights = model.coef_ / spread
    bias = model.intercept_
    if options == 2:  # scikit-learn gives only the second option's odds
        weights = np.vstack([-weights, weights]) / 2
        bias = np.append(-bias, bias) / 2
    return weights, bias - weights @ mean


class _LayerResult(NamedTuple):
    layer: int
    strength: float
    loss: float
    scores: Reals  # held out


def _try_head(
    layer: int, features: Floats, truth: Indexes, options: int, strength: float, folds: Folds
) -> _LayerResult:
    def predict(train: Indexes, test: Indexes) -> Reals:
        weights, bias = _fit_head(features, truth, train, options, strength)
        return features[test] @ weights.T + bias

    scores = out_of_fold(folds, predict)
    scale, _ = calibrate(scores, truth, with_bias=False)
    return _LayerResult(layer, strength, log_loss(softmax(scale * scores, axis=1), truth), scores)


def best_head(hidden: Mapping[int, Floats], truth: Indexes, options: int, folds: Folds) -> Candidate:
    """Returns a head on the earliest layer that does about as well as any. `hidden` has each layer's hidden states."""
    results = [
        _try_head(layer, features, truth, options, strength, folds)
        for layer, features in hidden.items()
        for strength in _STRENGTHS
    ]
    least_loss = min(result.loss for result in results)
    good_results = [result for result in results if result.loss <= least_loss + _EARLY_LAYER_SLACK]
    best = min(good_results, key=lambda result: (result.layer, result.loss))

    weights, bias = _fit_head(hidden[best.layer], truth, np.arange(len(truth)), options, best.strength)
    # The scale comes from held-out scores, since a head is always too sure of the examples that it has seen.
    scale, shift = calibrate(best.scores, truth)
    readout = Readout(scale, (scale * bias + shift).astype(np.float32), weights.astype(np.float32), best.layer)
    held_out = softmax(scale * best.scores + shift, axis=1)
    return Candidate(f"a head on layer {best.layer}", readout, np.arange(len(truth)), held_out)
