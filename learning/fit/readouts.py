"""Chooses and fits one question's read-out, from arrays alone."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from riparian.engine.fitted.trees import Trees
from riparian.engine.scoring.readout import Readout
from riparian.kernels.protocol import Floats
from riparian.learning.fit.validation import Folds
from riparian.learning.statistics import Indexes, Reals

_MOST_OF_AN_OPTION = 3000
_STRENGTHS = (0.01, 0.3)  # scikit-learn's C, on standardised features
_EARLY_LAYER_SLACK = 0.01  # the log loss that an earlier layer may give up


class Candidate(NamedTuple):
    """Holds one way to answer a question, and how it did in cross-validation."""

    name: str
    readout: Readout | None  # None for the plain one, and for trees
    rows: Indexes  # the examples that it was tried on
    held_out: Reals  # their probabilities, each from a fit that hadn't seen it
    trees: Trees | None = None

    def on(self, rows: Indexes) -> "Candidate":
        """Returns it as if it had been tried on no other examples than these."""
        is_kept = np.isin(self.rows, rows)
        return self._replace(rows=self.rows[is_kept], held_out=self.held_out[is_kept])


def thinned(truth: Indexes, options: int) -> tuple[Indexes, Reals]:
    """Returns the rows that a head learns from, and what to add to each option's logit for those that are left out.

    A head learns little from one more example of a common option, and the time would grow with each.
    """
    kept = []
    shift = np.zeros(options)
    for option in np.unique(truth):
        rows = np.flatnonzero(truth == option)
        if len(rows) > _MOST_OF_AN_OPTION:
            shift[option] = np.log(len(rows) / _MOST_OF_AN_OPTION)
            rows = rows[np.linspace(0, len(rows) - 1, _MOST_OF_AN_OPTION).astype(np.intp)]
        kept += rows.tolist()
    return np.array(sorted(kept), np.intp), shift


def calibrate(scores: Reals, truth: Indexes, with_bias: bool = True) -> tuple[float, Reals]:
    """Returns the scale and the bias that turn the scores into the best probabilities.

    Targets are softened as if one more label were wrong, so that few labels can't yield certainty.
    """
    count, options = scores.shape
    scores = scores - scores.max(1, keepdims=True, initial=-np.inf)
    doubt = 1 / (count + 2)
    targets = np.eye(options)[truth] * (1 - doubt) + doubt / options

    def loss(parameters: Reals) -> tuple[float, Reals]:
        scale = parameters[0]
        bias = parameters[1:]
        logs = log_softmax(scale * scores + bias, axis=1)
        errors = np.exp(logs) - targets
        pull = options / 20  # towards no bias; the more options, the fewer labels each has
        gradient = np.append((errors * scores).sum(), (errors.sum(0) + pull * bias) * with_bias)
        return float(pull * bias @ bias / 2 - (targets * logs).sum()), gradient

    bounds = [(1e-3, 1e3), *[(None, None)] * options]
    best = minimize(loss, np.append(1.0, np.zeros(options)), jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(best[0]), best[1:]


def _fit_head(features: Floats, truth: Indexes, train: Indexes, options: int, strength: float) -> tuple[Reals, Reals]:
    """Fits a logistic regression on the rows in `train`, and returns its weights and bias."""
    kept, shift = thinned(truth[train], options)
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
    with warnings.catch_warnings(action="ignore"):  # that it could have converged further
        model = LogisticRegression(C=strength, tol=1e-3).fit(rows, labels, row_weights)
    weights = model.coef_ / spread
    bias = model.intercept_
    if options == 2:  # scikit-learn gives only the second option's odds
        weights = np.vstack([-weights, weights]) / 2
        bias = np.append(-bias, bias) / 2
    return weights, bias - weights @ mean


def out_of_fold(folds: Folds, predict: Callable[[Indexes, Indexes], Reals]) -> Reals:
    """Returns each example's prediction from the fold that tests it, in the examples' order."""
    order = np.argsort(np.concatenate([test for _, test in folds]))
    return np.concatenate([predict(train, test) for train, test in folds])[order]


def log_loss(probabilities: Reals, truth: Indexes) -> float:
    return float(-np.log(probabilities[np.arange(len(truth)), truth].clip(1e-12)).mean())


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


def choose(candidates: Sequence[Candidate], truth: Indexes, tested: Indexes | None = None) -> Candidate:
    """Returns the candidate with the least log loss on the `tested` ones of the first's examples, which all share."""
    rows = candidates[0].rows if tested is None else np.intersect1d(candidates[0].rows, tested)
    return min(candidates, key=lambda candidate: log_loss(candidate.on(rows).held_out, truth[rows]))
