"""Fits an encoder's none check, from the labelled events alone or with some that are labelled (none).

This is the subspace method of Watanabe. An event is near an option if much of its vector lies in the subspace of that
option's examples. The cut is a low quantile of the held-out nearness, so it needs no off-topic event.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats.mstats import hdquantiles
from sklearn.linear_model import LogisticRegression

from riparian.engine.scoring.nearness import FittedCheck, nearness, projection_lengths
from riparian.kernels.protocol import Floats
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import Folds, out_of_fold
from riparian.learning.fit.methods.downsampling import downsampled

_ALL_DIRECTIONS = 256  # Each costs a row of the product, so many options get fewer each.
_DIRECTIONS = (4, 16)  # the fewest and the most of one option
_SHRINKAGE = 0.02  # A direction that holds this share of an option's energy counts half.
_OFFSET_SHARE = 0.7  # of an option's usual length. All of it would let the most varied option take in every event.
_UNLABELLED_SHARE = 0.75

# The share of real events that is turned away, with up to the usual number of labels. More labels describe the options
# better, or cover more of their field, so it falls with their square root.
_LOST = 0.07
_LEAST_LOST = 0.02
_USUAL_LABELS = 200
_STEEPNESS = 6  # in logits for each standard deviation of the real events' nearness
_LEAST_SPREAD = 0.02
_FEWEST_FAIR = 50

_FEWEST_OFF_TOPIC = 3
_OFF_TOPIC_WEIGHTS = (0.25, 0.5, 1.0)
_COST_OF_WEIGHT = 0.04  # A weight of 1 must catch this much more of the labelled off-topic events.
_OFF_TOPIC_TO_MOVE_THE_CUT = 50

# An option is a catch-all if its events are hardly more like each other than like those of other options.
_LEAST_COHERENCE = 0.1
_CATCH_ALL_SHARE = 0.25  # of the labels


class NoneFit(NamedTuple):
    """Holds a check, and the none probability that each example got from a fit that hadn't seen it."""

    check: FittedCheck
    real: Reals
    off_topic: Reals


class Sample(NamedTuple):
    vectors: Reals
    folds: Folds
    picked: Sequence[int] = ()  # Many of these are outliers, so the cut is set on the others where they are enough.
    tuned_on: Sequence[int] = ()  # Tuning has drawn these together, so the cut is never set on them.


def fit_none_check(examples: Sample, truth: Indexes, descriptions: Reals, others: Sample, is_default: bool) -> NoneFit:
    """`others` are the off-topic examples. `descriptions` has unit vectors, which stand for options with no label."""
    (vectors, folds, picked, tuned_on), off_topic = examples, others.vectors
    options = len(descriptions)

    def held_out_lengths(train: Indexes, test: Indexes) -> Reals:
        return _lengths(vectors[test], _directions(vectors[train], truth[train], descriptions), options)

    lengths = out_of_fold(folds, held_out_lengths)
    directions = _directions(vectors, truth, descriptions)
    offsets = _offsets(lengths, vectors, truth, descriptions)
    real = nearness(lengths, offsets)
    off = nearness(_lengths(off_topic, directions, options), offsets) if len(off_topic) else np.empty(0)
    lost = max(_LEAST_LOST, _LOST * min(1, np.sqrt(_USUAL_LABELS / len(truth))))

    away = np.zeros(vectors.shape[1])
    # The direction helps against the kinds of event that were labelled, and hinders against others. So it is learnt
    # only if the check misses some.
    if len(off_topic) >= _FEWEST_OFF_TOPIC and (off >= _quantile(real, lost)).mean() > _LEAST_LOST:
        away, real, off = _with_off_topic_direction(examples, others, real, off, lost)
    fair = np.delete(real, [*picked, *tuned_on])
    if len(fair) < _FEWEST_FAIR:
        fair = np.delete(real, list(tuned_on))
    cut = _cut(fair, off, lost)
    steepness = _steepness(fair)
    check = FittedCheck(np.vstack([directions, away]).astype(np.float32), offsets, cut, steepness, is_default)
    return NoneFit(check, expit(steepness * (cut - real)), expit(steepness * (cut - off)))


def has_catch_all(vectors: Reals, truth: Indexes) -> bool:
    """Returns whether many labels are of options that are no topic, as "ham", "neutral" and "bug" are."""
    total = vectors.sum(0)
    own_length = np.square(vectors).sum(1).mean()
    in_catch_alls = 0
    for option, count in zip(*np.unique(truth, return_counts=True), strict=True):
        if count > 1:
            own = vectors[truth == option]
            within = (np.square(own.sum(0)).sum() - np.square(own).sum()) / (count * (count - 1))
            between = own.mean(0) @ (total - own.sum(0)) / (len(truth) - count)
            if within - between < _LEAST_COHERENCE * (own_length - between):
                in_catch_alls += count
    return bool(in_catch_alls >= _CATCH_ALL_SHARE * len(truth))


def _directions(vectors: Reals, truth: Indexes, descriptions: Reals) -> Reals:
    """Returns each option's main directions, each weighted by how much of the option's examples lies along it."""
    options, width = descriptions.shape
    count = int(np.clip(_ALL_DIRECTIONS // options, *_DIRECTIONS))
    directions = np.zeros((options, count, width))
    kept, _ = downsampled(truth, options)
    for option in range(options):
        own = vectors[kept[truth[kept] == option]]
        if not len(own):
            own = descriptions[option : option + 1]
        _, singular_values, axes = np.linalg.svd(own, full_matrices=False)
        energies = np.square(singular_values[:count]) / (np.square(own).sum() + 1e-12)
        directions[option, : len(energies)] = axes[:count] * np.sqrt(energies / (energies + _SHRINKAGE))[:, None]
    return directions.reshape(-1, width)


def _lengths(vectors: Reals, directions: Reals, options: int) -> Reals:
    return projection_lengths((vectors @ directions.T).astype(np.float32), options)


def _offsets(lengths: Reals, vectors: Reals, truth: Indexes, descriptions: Reals) -> Floats:
    """Returns a share of the length that each option's own events usually have on it."""
    # An option with no label has its description alone, and gets the benefit of the doubt.
    usual = np.full(len(descriptions), _UNLABELLED_SHARE * (vectors * descriptions[truth]).sum(1).mean())
    for option in np.unique(truth):
        usual[option] = lengths[truth == option, option].mean()
    return np.asarray(_OFFSET_SHARE * usual, np.float32)


def _with_off_topic_direction(
    examples: Sample, others: Sample, real: Reals, off: Reals, lost: float
) -> tuple[Reals, Reals, Reals]:
    """Returns the direction of the off-topic examples, and both kinds' held-out nearness once it is subtracted."""
    everything = np.vstack([examples.vectors, others.vectors])
    start = len(examples.vectors)
    is_off = np.arange(len(everything)) >= start
    all_folds = [
        (np.append(train, start + off_train), np.append(test, start + off_test))
        for (train, test), (off_train, off_test) in zip(examples.folds, others.folds, strict=True)
    ]

    def direction(train: Indexes) -> Reals:
        if is_off[train].all() or not is_off[train].any():
            return np.zeros(everything.shape[1])
        train = train[downsampled(is_off[train].astype(np.intp), 2)[0]]
        model = LogisticRegression(C=100, class_weight="balanced", max_iter=1000).fit(everything[train], is_off[train])
        # The direction is made neutral for the mean real event, so that the folds' scores are on one scale.
        mean = everything[train[~is_off[train]]].mean(0)
        return np.asarray(model.coef_[0] - mean * (model.coef_[0] @ mean) / (mean @ mean + 1e-12))

    scores = out_of_fold(all_folds, lambda train, test: everything[test] @ direction(train))
    scale = real.std() / (scores[~is_off].std() + 1e-12)

    def gain(weight: float) -> float:
        moved_real, moved_off = real - weight * scale * scores[~is_off], off - weight * scale * scores[is_off]
        caught = expit(_steepness(moved_real) * (_quantile(moved_real, lost) - moved_off))
        return float(caught.mean()) - _COST_OF_WEIGHT * weight

    weight = scale * max(_OFF_TOPIC_WEIGHTS, key=gain)
    away = weight * direction(np.arange(len(everything)))
    return away, real - weight * scores[~is_off], off - weight * scores[is_off]


def _cut(real: Reals, off: Reals, lost: float) -> float:
    """Returns the nearness under which an event is turned away. Many off-topic examples may show that less will do."""
    highest = _quantile(real, lost)
    if len(off) < _OFF_TOPIC_TO_MOVE_THE_CUT:
        return highest
    cuts = [_quantile(real, share) for share in np.linspace(lost, _LEAST_LOST / 2, 6)]
    return min(cuts, key=lambda cut: (real < cut).mean() + (off >= cut).mean())


def _steepness(real: Reals) -> float:
    return _STEEPNESS / max(_LEAST_SPREAD, float(real.std()))


def _quantile(values: Reals, share: float) -> float:
    """Returns Harrell and Davis's estimate, which varies less between small samples than one order statistic does."""
    return float(hdquantiles(values, [share])[0])
