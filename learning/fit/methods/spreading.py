"""Spreads labels over unlabelled events, so that a head can learn from those too.

This is the label spreading of Zhou and others, on a graph of nearest neighbours. Every event also starts with a little
of what a head on the labels alone makes of it.
"""

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import softmax

from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.methods.encoder_head import HeadSearch, HeadTrial, Training

_NEIGHBOURS = 7
_SHARPNESS = 3  # An edge weighs its cosine to this power.
_FROM_NEIGHBOURS = 0.85
_FROM_HEAD = 0.15  # beside 1 for a label
_STEPS = 20
_BLOCK_ROWS = 1024


class Spreading:
    """This is a `Teacher`. The features' rows after the labelled examples' are the unlabelled events."""

    def __init__(self, search: HeadSearch, first: HeadTrial, truth: Indexes, positions: Indexes) -> None:
        """`positions` has the number of labelled examples that came before each unlabelled event."""
        self._search = search
        self._first = first
        self._truth = truth
        self._positions = positions
        self._graph = _graph(first.features.vectors)

    def __call__(self, train: Indexes) -> Training:
        features, setting, teacher, _, scale, _ = self._first
        events = np.arange(len(features.vectors))
        head = self._search.fit(features, setting, teacher(train))
        seeds = _FROM_HEAD * softmax(scale * head.scores(features, events), axis=1)
        options = seeds.shape[1]
        seeds[train] = np.eye(options)[self._truth[train]]
        beliefs = seeds
        for _ in range(_STEPS):
            beliefs = _FROM_NEIGHBOURS * (self._graph @ beliefs) + (1 - _FROM_NEIGHBOURS) * seeds

        # A head that is tested on a stream's later events learns from none of their time.
        unlabelled = events[len(self._truth) :][self._positions <= train.max(initial=0) + 1]
        truth = np.concatenate([self._truth[train], beliefs[unlabelled].argmax(axis=1)])
        # Each option keeps its share of the labels, or one that spreads easily would crowd out its neighbours.
        shares = np.bincount(self._truth[train], minlength=options) / max(1, len(train))
        weights = shares[truth] * len(truth) / np.bincount(truth)[truth]
        return Training(np.concatenate([train, unlabelled]), truth, weights, np.zeros(options))


def _graph(vectors: Reals) -> csr_array:
    """Returns the symmetric, normalised matrix of each event's nearest neighbours."""
    centred = (vectors - vectors.mean(0)).astype(np.float32)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12
    count = len(centred)
    neighbours, weights = [], []
    for start in range(0, count, _BLOCK_ROWS):
        cosines = centred[start : start + _BLOCK_ROWS] @ centred.T
        np.fill_diagonal(cosines[:, start:], -1)
        nearest = np.argpartition(cosines, -_NEIGHBOURS, axis=1)[:, -_NEIGHBOURS:].copy()
        neighbours.append(nearest)
        weights.append(np.take_along_axis(cosines, nearest, axis=1).clip(0) ** _SHARPNESS)
    ends = _NEIGHBOURS * np.arange(count + 1)
    edges = csr_array((np.vstack(weights).ravel(), np.vstack(neighbours).ravel(), ends), shape=(count, count))
    edges = edges + edges.T
    scales = diags_array(1 / np.sqrt(edges.sum(axis=1) + 1e-12))
    return csr_array(scales @ edges @ scales)
