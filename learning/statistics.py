"""Computes the statistics that evaluating and fitting share."""

from typing import NamedTuple

import numpy as np
from scipy.stats import beta, mannwhitneyu

from riparian.learning.arrays import Flags, Indexes, Reals

CONFIDENCE = 0.9  # the level of the lower confidence bounds on precision and recall
_RANK_TEST_LEVEL = 0.01
_BINS = 10


def lower_bound(right: Reals | float, count: Reals | float, confidence: float) -> Reals:
    """Returns the lower confidence bound of the share `right / count`, by Clopper and Pearson's exact method."""
    return np.nan_to_num(np.asarray(beta.ppf(1 - confidence, right, count - right + 1), np.float64))


def interval(right: int, count: int) -> tuple[float, float]:
    """Returns the 95% confidence interval of the share `right / count`."""
    return float(lower_bound(right, count, 0.975)), float(1 - lower_bound(count - right, count, 0.975))


def paired_interval(fixed: int, broken: int, count: int) -> tuple[float, float]:
    """Returns the 95% confidence interval of a gain in accuracy on the same events, by Bonett and Price's method."""
    up, down = (fixed + 1) / (count + 2), (broken + 1) / (count + 2)
    reach = 1.96 * ((up + down - (up - down) ** 2) / (count + 2)) ** 0.5
    return max(-1.0, up - down - reach), min(1.0, up - down + reach)


class ReliabilityBin(NamedTuple):
    mean_probability: float
    accuracy: float
    events: int


def reliability(probabilities: Reals, truth: Indexes) -> list[ReliabilityBin]:
    """Groups the events by tenths of their likeliest option's probability, and returns the bins that aren't empty."""
    top = probabilities.max(1)
    is_right = probabilities.argmax(1) == truth
    tenths = np.minimum(_BINS - 1, (top * _BINS).astype(int))
    bins = []
    for tenth in np.unique(tenths):
        inside = tenths == tenth
        bins.append(ReliabilityBin(float(top[inside].mean()), float(is_right[inside].mean()), int(inside.sum())))
    return bins


def calibration_error(probabilities: Reals, truth: Indexes) -> float:
    """Returns the expected calibration error: the mean gap between a bin's probability and its accuracy."""
    bins = reliability(probabilities, truth)
    return sum(abs(probability - accuracy) * events for probability, accuracy, events in bins) / len(truth)


class Cuts(NamedTuple):
    """Lists every threshold on a score, highest first, with the counts of events and of right events that reach it."""

    thresholds: Reals
    covered: Indexes
    right: Indexes


def cuts(scores: Reals, is_right: Flags) -> Cuts:
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    right = np.cumsum(is_right[order].astype(np.intp))
    ends = np.flatnonzero(np.append(descending[1:] < descending[:-1], True))  # Equal scores share one threshold.
    return Cuts(descending[ends], ends + 1, right[ends])


def average_precision(scores: Reals, is_option: Flags) -> float | None:
    """Returns the mean of the precisions at which an option's events are found. By chance, that is its share."""
    if not is_option.any():
        return None
    _, covered, right = cuts(scores, is_option)
    return float((np.diff(right, prepend=0) * right / covered).sum() / right[-1])


def beats_majority(probabilities: Reals, truth: Indexes) -> bool:
    """Returns whether the answers are right more often than the commonest label is, by a sign test."""
    is_right = probabilities.argmax(1) == truth
    is_commonest = truth == np.bincount(truth).argmax()
    gained = int((is_right & ~is_commonest).sum())
    lost = int((~is_right & is_commonest).sum())
    return bool(lower_bound(gained, gained + lost, CONFIDENCE) > 0.5)


def beats_chance(scores: Reals, is_option: Flags) -> bool:
    """Returns whether an option's events clearly score higher than the others, by a rank test."""
    if is_option.all() or not is_option.any():
        return False
    return bool(mannwhitneyu(scores[is_option], scores[~is_option], alternative="greater").pvalue < _RANK_TEST_LEVEL)


def with_none(probabilities: Reals, none: Reals) -> Reals:
    """Returns the probabilities that a task acts on: the options' own, lowered, and then that of (none)."""
    return np.column_stack([probabilities * (1 - none[:, None]), none])


def acted_on(probabilities: Reals, options: int) -> Reals:
    """Returns the probabilities that actions and triggers see. An event that fits no option has 0 for each."""
    seen = probabilities.copy()
    seen[probabilities.argmax(1) >= options, :options] = 0
    return seen


def log_loss(probabilities: Reals, truth: Indexes) -> float:
    return float(-np.log(probabilities[np.arange(len(truth)), truth].clip(1e-12)).mean())
