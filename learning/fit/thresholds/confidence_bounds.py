"""Chooses thresholds at which the lower confidence bound of held-out precision or recall reaches a target.

Trying every threshold and keeping the best would find one by luck far more often than the confidence level allows. So
this uses the fixed-sequence testing of Angelopoulos et al., "Learn then Test". Thresholds are tested from high to low,
and a sequence ends at the first that fails. That needs no correction for multiple tests, but one early mistake can end
it. So a few sequences begin at different thresholds, and divide the allowed error among them.
"""

import math
from decimal import ROUND_FLOOR, Decimal
from typing import NamedTuple

import numpy as np

from riparian.learning.arrays import Flags, Indexes, Reals
from riparian.learning.statistics import CONFIDENCE, Cuts, cuts, lower_bound

_MOST_SEQUENCES = 4


class BoundedThreshold(NamedTuple):
    """Holds a threshold, and how the held-out answers above it did."""

    threshold: float
    coverage: float
    precision: float
    recall: float
    lower_confidence_bound: float  # on the precision or the recall. It is the target, and holds with CONFIDENCE.


def fewest_labels(target: float, confidence: float = CONFIDENCE) -> int:
    """Returns the fewest labels that could show a target, if every answer were right."""
    return math.ceil(math.log(1 - confidence) / math.log(target))


def burst_size(flags: Flags, streams: Indexes | None) -> float:
    """Returns how many examples are worth one independent example, since a key's consecutive events are correlated.

    `streams` numbers each example's key. This is the design effect of a first-order autoregression.
    """
    if streams is None or flags.all() or not flags.any():
        return 1.0
    order = np.argsort(streams, kind="stable")
    centred = flags[order] - flags.mean()
    is_neighbour = np.diff(streams[order]) == 0
    if not is_neighbour.any():
        return 1.0
    correlation = float(np.clip((centred[1:] * centred[:-1])[is_neighbour].mean() / centred.var(), 0, 0.999))
    events_per_key = float(np.square(np.bincount(streams)).sum() / len(streams))  # the mean over events, not over keys
    return min((1 + correlation) / (1 - correlation), events_per_key)


def for_precision(scores: Reals, is_right: Flags, target: float, burst: float = 1) -> BoundedThreshold | None:
    """Returns the threshold that finds the most right events, of those whose precision's bound reaches the target."""
    all_cuts = cuts(scores, is_right)
    # A threshold with that precision could cover at most this many independent events.
    most = min(len(scores), is_right.sum() / target) / burst
    if most < fewest_labels(target):
        return None
    sequences = min(_MOST_SEQUENCES, 1 + int(math.log2(most / fewest_labels(target))))
    confidence = 1 - (1 - CONFIDENCE) / sequences
    bounds = lower_bound(all_cuts.right / burst, all_cuts.covered / burst, confidence)
    failures = np.append(np.flatnonzero((bounds < target) | (all_cuts.thresholds == 0)), len(bounds))

    ends = []
    for covered in np.geomspace(fewest_labels(target, confidence), most, sequences, endpoint=False).round():
        start = int(np.searchsorted(all_cuts.covered, covered * burst))
        first_failure = failures[np.searchsorted(failures, start)]
        if first_failure > start:
            # A lower threshold that finds no further right event would only add wrong ones.
            last_gain = np.searchsorted(all_cuts.right, all_cuts.right[first_failure - 1])
            ends.append(int(max(start, last_gain)))
    if not ends:
        return None
    return _bounded_threshold(all_cuts, max(ends, key=lambda cut: (all_cuts.right[cut], -cut)), target)


def for_recall(scores: Reals, is_option: Flags, target: float, burst: float = 1) -> BoundedThreshold | None:
    """Returns the highest threshold at which the lower confidence bound of the recall reaches the target, if any.

    Recall only grows as the threshold falls, so trying them all needs no correction.
    """
    all_cuts = cuts(scores, is_option)
    bounds = lower_bound(all_cuts.right / burst, is_option.sum() / burst, CONFIDENCE)
    sufficient = np.flatnonzero(bounds >= target)
    return _bounded_threshold(all_cuts, int(sufficient[0]), target) if len(sufficient) else None


def _bounded_threshold(all_cuts: Cuts, cut: int, target: float) -> BoundedThreshold | None:
    thresholds, covered, right = all_cuts
    if thresholds[cut] == 0:  # No threshold is below that.
        return None
    next_score = float(thresholds[cut + 1]) if cut + 1 < len(thresholds) else 0.0
    return BoundedThreshold(
        threshold=_just_below(float(thresholds[cut]), next_score),
        coverage=float(covered[cut] / covered[-1]),
        precision=float(right[cut] / covered[cut]),
        recall=float(right[cut] / right[-1]),
        lower_confidence_bound=target,
    )


def _just_below(score: float, next_score: float) -> float:
    """Returns a short decimal strictly between two scores, so that > and >= separate them alike."""
    highest = math.nextafter(score, 0)
    for digits in range(3, 18):
        rounded = float(Decimal(highest).quantize(Decimal(1).scaleb(-digits), ROUND_FLOOR))
        if rounded > next_score:
            return rounded
    return highest
