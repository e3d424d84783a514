"""Chooses thresholds at which held-out answers show a precision or a recall, with a stated confidence.

Trying every threshold and keeping the best would find one by luck far more often than that confidence allows. So
thresholds are tried in a fixed order, from high to low, and the walk ends at the first that fails. Such a sequence
needs no correction, but one early mistake would end it. So there are a few walks, which begin at different places and
divide the allowed error among them. This is the fixed-sequence testing of Angelopoulos et al., "Learn then Test".
"""

import math
from decimal import ROUND_FLOOR, Decimal
from typing import NamedTuple

import numpy as np

from riparian.learning.arrays import Flags, Indexes, Reals
from riparian.learning.statistics import CONFIDENCE, Cuts, cuts, lower_bound

_MOST_WALKS = 4


class Promise(NamedTuple):
    """Holds a threshold, and how the held-out answers above it did."""

    threshold: float
    coverage: float
    precision: float
    recall: float
    at_least: float  # the precision or the recall that was asked for, with CONFIDENCE


def fewest_labels(target: float, confidence: float = CONFIDENCE) -> int:
    """Returns the fewest labels that could show a target, if every answer were right."""
    return math.ceil(math.log(1 - confidence) / math.log(target))


def burst_size(flags: Flags, streams: Indexes | None) -> float:
    """Returns how many examples are worth one independent example, since a key's neighbours tend to be alike.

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
    events_per_key = float(np.square(np.bincount(streams)).sum() / len(streams))  # as an event finds it
    return min((1 + correlation) / (1 - correlation), events_per_key)


def for_precision(scores: Reals, is_right: Flags, target: float, burst: float = 1) -> Promise | None:
    """Returns the threshold that finds the most right events with a share that is shown to reach the target."""
    all_cuts = cuts(scores, is_right)
    most = (
        min(len(scores), is_right.sum() / target) / burst
    )  # independent events that a threshold with that precision could cover
    if most < fewest_labels(target):
        return None
    walks = min(_MOST_WALKS, 1 + int(math.log2(most / fewest_labels(target))))
    confidence = 1 - (1 - CONFIDENCE) / walks
    bounds = lower_bound(all_cuts.right / burst, all_cuts.covered / burst, confidence)
    failures = np.append(np.flatnonzero(bounds < target), len(bounds))

    ends = []
    for covered in np.geomspace(fewest_labels(target, confidence), most, walks, endpoint=False).round():
        start = int(np.searchsorted(all_cuts.covered, covered * burst))
        first_failure = failures[np.searchsorted(failures, start)]
        if first_failure > start:
            # A lower threshold that finds no further right event would only add wrong ones.
            last_gain = np.searchsorted(all_cuts.right, all_cuts.right[first_failure - 1])
            ends.append(int(max(start, last_gain)))
    if not ends:
        return None
    return _promise(all_cuts, max(ends, key=lambda cut: (all_cuts.right[cut], -cut)), target)


def for_recall(scores: Reals, is_option: Flags, target: float, burst: float = 1) -> Promise | None:
    """Returns the highest threshold above which the target share of an option's events is shown to be, if any.

    Recall only grows as the threshold falls, so trying them all needs no correction.
    """
    all_cuts = cuts(scores, is_option)
    bounds = lower_bound(all_cuts.right / burst, is_option.sum() / burst, CONFIDENCE)
    sufficient = np.flatnonzero(bounds >= target)
    return _promise(all_cuts, int(sufficient[0]), target) if len(sufficient) else None


def _promise(all_cuts: Cuts, cut: int, target: float) -> Promise | None:
    thresholds, covered, right = all_cuts
    if thresholds[cut] == 0:  # No threshold is below that.
        return None
    next_score = float(thresholds[cut + 1]) if cut + 1 < len(thresholds) else 0.0
    return Promise(
        threshold=_just_below(float(thresholds[cut]), next_score),
        coverage=float(covered[cut] / covered[-1]),
        precision=float(right[cut] / covered[cut]),
        recall=float(right[cut] / right[-1]),
        at_least=target,
    )


def _just_below(score: float, next_score: float) -> float:
    """Returns a short decimal between two scores, so that it parts them whether or not a comparison is strict."""
    highest = math.nextafter(score, 0)
    for digits in range(3, 18):
        rounded = float(Decimal(highest).quantize(Decimal(1).scaleb(-digits), ROUND_FLOOR))
        if rounded > next_score:
            return rounded
    return highest
