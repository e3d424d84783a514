"""Fits small boosted trees over a task's facts and its model's held-out answers."""

import dataclasses
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier

from riparian.engine.fitted.trees import TREE_DEPTH, Trees, tree_logits
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import Folds, out_of_fold
from riparian.learning.fit.methods.calibration import calibrate
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.statistics import log_loss
from riparian.schemas.errors import RiparianError

MOST_OPTIONS = 8  # Each option needs trees of its own, so the cost grows with their number.

# Shallow trees and a penalty keep a rare option's few examples from being overfitted.
_ROUNDS = 150
_PENALTY = 10.0
_LEAF_EXAMPLES = 20
_SLACK = 1.02  # Trees on the facts alone need no model run, so they win within this factor of the least log loss.
_BLOCK_ROWS = 4096  # Applying trees takes memory for each row and tree.
_MOST_CUTS = 254  # scikit-learn's trees see a feature as 255 bins.
_BRANCHES = 2**TREE_DEPTH - 1


def tree_candidates(facts: Reals, answers: Reals, truth: Indexes, folds: Folds) -> list[Candidate]:
    """Returns trees over the facts alone, and trees that also read the model's held-out `answers`."""
    options = answers.shape[1]
    return [
        _candidate("trees on the facts", facts, truth, options, folds, reads_model=False),
        _candidate("trees on the facts and the model", np.hstack([facts, answers]), truth, options, folds, True),
    ]


def choose_trees(model: Candidate, trees: list[Candidate], truth: Indexes, tested: Indexes) -> Candidate | None:
    """Returns the trees that should answer, or None if the model does better without any."""
    facts_alone, both = trees
    model_loss, facts_loss, both_loss = (
        log_loss(candidate.on(tested).held_out, truth[tested]) for candidate in (model, facts_alone, both)
    )
    if facts_loss <= _SLACK * min(model_loss, both_loss):
        return facts_alone
    return both if both_loss < model_loss else None


def _candidate(name: str, features: Reals, truth: Indexes, options: int, folds: Folds, reads_model: bool) -> Candidate:
    def predict(train: Indexes, test: Indexes) -> Reals:
        return _logits(fit_trees(features[train], truth[train], options, reads_model), features[test])

    scores = out_of_fold(folds, predict)
    scale, shift = calibrate(scores, truth)
    trees = fit_trees(features, truth, options, reads_model)
    calibrated = dataclasses.replace(trees, start=scale * trees.start + shift, leaves=scale * trees.leaves)
    return Candidate(name, None, np.arange(len(truth)), softmax(scale * scores + shift, axis=1), calibrated)


def _logits(trees: Trees, features: Reals) -> Reals:
    starts = range(0, len(features), _BLOCK_ROWS)
    return np.vstack([tree_logits(trees, features[start : start + _BLOCK_ROWS]) for start in starts])


def fit_trees(features: Reals, truth: Indexes, options: int, reads_model: bool) -> Trees:
    """Returns boosted trees for these examples. An option without any is given half an example's share."""
    counts = np.bincount(truth, minlength=options)
    labelled = np.flatnonzero(counts)
    start = np.log(np.maximum(counts, 0.5) / max(1, counts.max()))
    if len(labelled) < 2:
        return _as_arrays([], [], start, reads_model)

    features = np.where(np.isnan(features).all(axis=0), 0.0, features)  # scikit-learn can't bin an empty column
    cuts = [_cuts(column, truth) for column in features.T]
    bins = np.column_stack([np.searchsorted(own, column) for own, column in zip(cuts, features.T, strict=True)])
    bins = np.where(np.isnan(features), np.nan, bins)
    booster = HistGradientBoostingClassifier(
        max_iter=_ROUNDS,
        max_depth=TREE_DEPTH,
        l2_regularization=_PENALTY,
        min_samples_leaf=int(np.clip(len(truth) // _LEAF_EXAMPLES, 2, _LEAF_EXAMPLES)),
        early_stopping=False,
        random_state=0,
    ).fit(bins, truth)

    # With two options, scikit-learn has trees only for the odds of the second.
    boosted = labelled[1:] if len(labelled) == 2 else labelled
    baseline = np.zeros(options)
    baseline[boosted] = booster._baseline_prediction.ravel()
    start[labelled] = baseline[labelled] - baseline[labelled].max()
    nodes = [
        (int(option), predictor.nodes)
        for one_round in booster._predictors
        for option, predictor in zip(boosted, one_round, strict=True)
    ]
    trees = _as_arrays(nodes, cuts, start, reads_model)

    own = softmax(tree_logits(trees, features[:_BLOCK_ROWS])[:, labelled], axis=1)
    if not np.allclose(own, booster.predict_proba(bins[:_BLOCK_ROWS])):
        raise RiparianError("this version of scikit-learn keeps its trees in a form that `riparian fit` can't read")
    return trees


def _cuts(column: Reals, truth: Indexes) -> Reals:
    """Returns the values at which a tree may split a feature. They lie half-way between two that it has.

    Each option gets as many, at its own quantiles. Those of all events together would put a rare option's whole range,
    such as the largest amounts, into one or two bins.
    """
    is_known = ~np.isnan(column)
    values = np.unique(column[is_known])
    between = np.arange(len(values) - 1)
    if len(between) > _MOST_CUTS:
        options = np.unique(truth[is_known])
        shares = np.linspace(0, 1, _MOST_CUTS // len(options))
        ends = [np.quantile(column[is_known & (truth == option)], shares, method="lower") for option in options]
        between = np.intersect1d(between, np.searchsorted(values, np.concatenate(ends)) - 1)
    lower, upper = values[between], values[between + 1]
    return np.asarray(np.minimum(lower / 2 + upper / 2, np.nextafter(upper, -np.inf)))


def _as_arrays(all_nodes: list[tuple[int, Any]], cuts: list[Reals], start: Reals, reads_model: bool) -> Trees:
    """Converts scikit-learn's trees, each with its option, to complete trees. A shallow leaf is copied downwards."""
    count = len(all_nodes)
    features = np.zeros((count, _BRANCHES), np.int64)
    thresholds = np.zeros((count, _BRANCHES))
    missing_left = np.zeros((count, _BRANCHES), np.bool_)
    leaves = np.zeros((count, _BRANCHES + 1))
    for tree, (_, nodes) in enumerate(all_nodes):
        in_level_order = [nodes[0]]
        for branch in range(_BRANCHES):
            node = in_level_order[branch]
            if node["is_leaf"]:
                in_level_order += [node, node]
            else:
                features[tree, branch] = node["feature_idx"]
                own = np.append(cuts[node["feature_idx"]], np.inf)  # The last parts the known values from the missing.
                thresholds[tree, branch] = own[int(min(node["num_threshold"], len(own) - 1))]
                missing_left[tree, branch] = node["missing_go_to_left"]
                in_level_order += [nodes[node["left"]], nodes[node["right"]]]
        leaves[tree] = [node["value"] for node in in_level_order[_BRANCHES:]]
    options = np.array([option for option, _ in all_nodes], np.int64)
    return Trees(reads_model, start, options, features, thresholds, missing_left, leaves)
