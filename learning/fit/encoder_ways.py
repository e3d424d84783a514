"""Tries the ways to fit a head on an encoder. Each adds to the best so far, and stays only if it is clearly better."""

from collections.abc import Sequence
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.scoring.similarity.scorer import SimilarityScorer
from riparian.learning import progress
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import QuestionLabels
from riparian.learning.fit.methods.candidate import Candidate, gains_over, is_clear_gain
from riparian.learning.fit.methods.encoder_features import Features, telling_fields, term_matrix
from riparian.learning.fit.methods.encoder_head import HeadSearch, HeadTrial, Setting
from riparian.learning.fit.methods.spreading import Spreading
from riparian.learning.inference import BATCH_EVENTS
from riparian.learning.labels.examples import Example

MOST_UNLABELLED = 10_000
_MOST_UNLABELLED_TOKENS = 400_000
_LEAST_UNLABELLED = 100
_UNLABELLED_PER_LABEL = 2  # With fewer, spreading has too little to add.

_UNFITTED_SHARES = (0.0, 0.5, 1.0)
_PENALTIES = (1.0, 0.1, 0.01)
_WORD_SCALES = (1.5, 5.0)


class HeadsTried(NamedTuple):
    candidates: list[Candidate]  # The first reads the vector alone.
    best: Candidate  # Only this one has its read-out.


class _Ways:
    def __init__(self, search: HeadSearch, labels: QuestionLabels, first: HeadTrial) -> None:
        self._search = search
        self._labels = labels
        self.trial = first
        name = "a head on the labels and descriptions" if first.setting.unfitted_share else "a head on the labels"
        self._candidates = [search.candidate(name, first)]
        self._best = 0

    def offer(self, name: str, trial: HeadTrial) -> None:
        best = self._candidates[self._best]
        candidate = self._search.candidate(f"{best.name if self._best else 'a head'} + {name}", trial)
        if is_clear_gain(gains_over(candidate, best, self._labels.truth, self._labels.comparable)):
            self.trial, self._best = trial, len(self._candidates)
        self._candidates.append(candidate)

    def result(self) -> HeadsTried:
        self._candidates[self._best] = self._candidates[self._best]._replace(readout=self._search.readout(self.trial))
        return HeadsTried(self._candidates, self._candidates[self._best])


def try_heads(
    scorer: SimilarityScorer,
    question: str,
    labels: QuestionLabels,
    examples: Sequence[Example],
    unlabelled: Sequence[Example],
    unfitted: Reals,
) -> HeadsTried:
    """`unfitted` is the head that the question has without a fit, or zeros."""
    windows = [examples[row].events for row in labels.rows]
    search = HeadSearch(labels, unfitted, scorer.engine.read_layers[-1])
    features = Features(scorer.head_inputs(windows, question).astype(np.float64))
    shares = _UNFITTED_SHARES if unfitted.any() else (0.0,)
    if labels.tuned_on:  # Tuning has moved the events, and not their descriptions.
        shares = (0.0,)
    with progress.step(f"fitting heads for {question}"):
        settings = [Setting(*values) for values in product(shares, _PENALTIES)]
        ways = _Ways(search, labels, search.best(features, settings, search.labels_alone))

        newest = [events[-1] for events in windows]
        if names := telling_fields(newest):
            features = features._replace(field_names=names, fields=scorer.field_inputs(windows, names).astype(float))
            settings = [ways.trial.setting._replace(penalty=penalty) for penalty in _PENALTIES]
            ways.offer(", ".join(names), search.best(features, settings, search.labels_alone))
        if scorer.prompt.reads_text:
            features = ways.trial.features._replace(terms=term_matrix(newest))
            settings = [ways.trial.setting._replace(word_scale=scale) for scale in _WORD_SCALES]
            ways.offer("words", search.best(features, settings, search.labels_alone))

    others = _worth_spreading_over(unlabelled, examples, labels, len(unfitted))
    if others:
        first = ways.trial._replace(features=_with_unlabelled(scorer, question, ways.trial.features, newest, others))
        with progress.step(f"spreading the labels of {question}"):
            positions = _positions(others, examples, labels)
            trial = search.best(first.features, [first.setting], Spreading(search, first, labels.truth, positions))
        ways.offer(f"{len(others):,} unlabelled events", trial)
    return ways.result()


def _worth_spreading_over(
    unlabelled: Sequence[Example], examples: Sequence[Example], labels: QuestionLabels, options: int
) -> list[Example]:
    """Returns the different unlabelled events, as many as can be encoded quickly, or none if they are too few."""
    labelled = {example.digest for example in examples}  # A head must not learn the copy of an event that tests it.
    distinct = list({example.digest: example for example in unlabelled if example.digest not in labelled}.values())
    shuffled = [distinct[index] for index in np.random.default_rng(0).permutation(len(distinct))]
    totals = accumulate(len(example.events[-1].tokens) for example in shuffled)
    kept = [example for example, total in zip(shuffled, totals, strict=True) if total <= _MOST_UNLABELLED_TOKENS]
    is_enough = len(kept) >= max(_LEAST_UNLABELLED, _UNLABELLED_PER_LABEL * len(labels.rows))
    # The events of an option without a label would all be given to others.
    return kept if is_enough and len(set(labels.truth)) == options else []


def _positions(others: Sequence[Example], examples: Sequence[Example], labels: QuestionLabels) -> Indexes:
    """Returns how many labelled examples came before each unlabelled event. That is 0 unless folds go by time."""
    if labels.method != "forward":
        return np.zeros(len(others), np.intp)
    times = np.maximum.accumulate([examples[row].time_ms or 0 for row in labels.rows])
    return np.searchsorted(times, [example.time_ms or 0 for example in others])


def _with_unlabelled(
    scorer: SimilarityScorer, question: str, features: Features, newest: list[Segment], others: Sequence[Example]
) -> Features:
    windows = [example.events for example in others]
    vectors = [features.vectors]
    with progress.step("running the model on unlabelled events", len(windows)) as running:
        for start in range(0, len(windows), BATCH_EVENTS):
            vectors.append(scorer.head_inputs(windows[start : start + BATCH_EVENTS], question).astype(np.float64))
            running.done += len(vectors[-1])
    features = features._replace(vectors=np.vstack(vectors))
    if features.fields is not None:
        fields = scorer.field_inputs(windows, features.field_names)
        features = features._replace(fields=np.vstack([features.fields, fields]))
    if features.terms is not None:
        features = features._replace(terms=term_matrix([*newest, *(events[-1] for events in windows)]))
    return features
