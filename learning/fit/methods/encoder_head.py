"""Fits a head on an encoder's features.

The head is a share of the unfitted one, which compares an event with the options' descriptions, plus a correction that
logistic regression learns. So the descriptions decide where labels are few, and the labels where they are many.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax

from riparian.engine.scoring.readout import FieldHead, Readout
from riparian.engine.scoring.words import WordHead
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.fit.cross_validation import QuestionLabels, out_of_fold
from riparian.learning.fit.methods.calibration import calibrate
from riparian.learning.fit.methods.candidate import Candidate
from riparian.learning.fit.methods.downsampling import downsampled
from riparian.learning.fit.methods.encoder_features import Features, Vocabulary
from riparian.learning.statistics import log_loss

_SOLVER_OPTIONS = {"maxiter": 60, "ftol": 1e-4, "maxcor": 5}


class Setting(NamedTuple):
    unfitted_share: float
    penalty: float  # on the correction's squared length, for vectors whose total variance is 1
    word_scale: float = 0.0  # the length of an event's words beside that


class Training(NamedTuple):
    """The events that a head learns from."""

    rows: Indexes
    truth: Indexes
    weights: Reals
    shift: Reals  # is added to each option's logit afterwards


class Head(NamedTuple):
    rows: Reals  # for the vectors, and then for the fields' vectors
    bias: Reals
    vocabulary: Vocabulary | None = None
    word_rows: Reals | None = None

    def scores(self, features: Features, rows: Indexes) -> Reals:
        scores = features.dense(rows) @ self.rows.T + self.bias
        if self.vocabulary is not None and features.terms is not None:
            scores += self.vocabulary.weighed(features.terms[rows]) @ self.word_rows
        return scores


# It takes the labelled examples that may be learnt from.
Teacher: TypeAlias = Callable[[Indexes], Training]


class HeadTrial(NamedTuple):
    """One way to fit a head, with each example's scores from a head that hadn't seen it."""

    features: Features
    setting: Setting
    teacher: Teacher
    scores: Reals
    scale: float  # that calibrates the scores
    loss: float


class HeadSearch:
    def __init__(self, labels: QuestionLabels, unfitted: Reals, layer: int) -> None:
        """`unfitted` is all zeros if the options aren't described."""
        self._labels = labels
        self._unfitted = unfitted
        self._layer = layer

    def labels_alone(self, train: Indexes) -> Training:
        kept, shift = downsampled(self._labels.truth[train], len(self._unfitted))
        return Training(train[kept], self._labels.truth[train[kept]], np.ones(len(kept)), shift)

    def best(self, features: Features, settings: Iterable[Setting], teacher: Teacher) -> HeadTrial:
        return min((self._try(features, setting, teacher) for setting in settings), key=lambda trial: trial.loss)

    def _try(self, features: Features, setting: Setting, teacher: Teacher) -> HeadTrial:
        def predict(train: Indexes, test: Indexes) -> Reals:
            return self.fit(features, setting, teacher(train)).scores(features, test)

        scores = out_of_fold(self._labels.folds, predict)
        untuned = self._labels.untuned
        truth = self._labels.truth[untuned]
        scale, _ = calibrate(scores[untuned], truth, with_bias=False)
        loss = log_loss(softmax(scale * scores[untuned], axis=1), truth)
        return HeadTrial(features, setting, teacher, scores, scale, loss)

    def candidate(self, name: str, trial: HeadTrial) -> Candidate:
        """Returns a trial's calibrated answers, without a read-out. `readout` makes that, once a trial has won."""
        scale, shift = self._calibration(trial)
        untuned = self._labels.untuned
        return Candidate(name, None, untuned, softmax(scale * trial.scores[untuned] + shift, axis=1))

    def _calibration(self, trial: HeadTrial) -> tuple[float, Reals]:
        # A described option without a label is left out, since calibration would make it all but impossible.
        truth, untuned, options = self._labels.truth, self._labels.untuned, len(self._unfitted)
        calibrated = np.unique(truth) if self._unfitted.any() else np.arange(options)
        shift = np.zeros(options)
        scores = trial.scores[untuned][:, calibrated]
        scale, shift[calibrated] = calibrate(scores, np.searchsorted(calibrated, truth[untuned]))
        return scale, shift

    def readout(self, trial: HeadTrial) -> Readout:
        """Fits the head on all the examples."""
        features = trial.features
        head = self.fit(features, trial.setting, trial.teacher(np.arange(len(self._labels.truth))))
        scale, shift = self._calibration(trial)
        rows, field_rows = np.split(head.rows.astype(np.float32), [features.vectors.shape[1]], axis=1)
        fields = FieldHead(features.field_names, field_rows) if features.field_names else None
        words = None
        if head.vocabulary is not None and head.word_rows is not None and len(head.word_rows):
            words = WordHead(*head.vocabulary, head.word_rows.astype(np.float16).astype(np.float32))
        return Readout(scale, (scale * head.bias + shift).astype(np.float32), rows, self._layer, None, fields, words)

    def fit(self, features: Features, setting: Setting, training: Training) -> Head:
        """Returns a head for all the options. Only those that have an example take part in the regression."""
        dense, width = features.dense(training.rows), features.vectors.shape[1]
        unfitted = np.pad(self._unfitted, ((0, 0), (0, dense.shape[1] - width)))
        options = len(unfitted)
        labelled = np.unique(training.truth)
        if len(labelled) < 2:
            return Head(unfitted, np.zeros(options))
        mean = dense.mean(0)
        centred = dense - mean
        spread = np.sqrt(centred[:, :width].var(0).sum()) + 1e-6
        directions = unfitted - unfitted[labelled].mean(0)
        start = setting.unfitted_share * directions[labelled]

        vocabulary, words = None, csr_array((len(dense), 0), dtype=np.float32)
        if features.terms is not None:
            vocabulary = Vocabulary.of(features.terms[training.rows], options)
            words = vocabulary.weighed(features.terms[training.rows]) * np.float32(setting.word_scale)
        truth = np.searchsorted(labelled, training.truth)
        found = _regress(centred / spread, words, truth, training.weights, centred @ start.T, setting.penalty)
        correction, biases, of_words = np.split(found, [dense.shape[1], dense.shape[1] + 1])
        learnt = start + correction.T / spread

        # An option without a label gets its description's direction. Its scale is the least-squares one between the
        # labelled options' learnt rows and their descriptions.
        reach = (learnt * directions[labelled]).sum() / (np.square(directions[labelled]).sum() + 1e-12)
        rows = max(0.0, reach) * directions
        rows[labelled] = learnt
        bias, word_rows = np.zeros(options), np.zeros((len(of_words), options))
        bias[labelled] = biases[0]
        word_rows[:, labelled] = setting.word_scale * of_words
        return Head(rows, bias - rows @ mean + training.shift, vocabulary, word_rows)


def _regress(dense: Reals, sparse: csr_array, truth: Indexes, weights: Reals, offsets: Reals, penalty: float) -> Reals:
    """Fits a logistic regression whose logits are added to `offsets`. scikit-learn doesn't support offsets.

    It returns a column for each option, with its weights for `dense`, its bias, and its weights for `sparse`.
    """
    options = offsets.shape[1]
    inputs = np.column_stack([dense, np.ones(len(dense))]).astype(np.float32)
    width, events = inputs.shape[1], np.arange(len(truth))
    start, counts = offsets.astype(np.float32), weights.astype(np.float32)

    def loss(parameters: Reals) -> tuple[float, Reals]:
        matrix = parameters.reshape(-1, options).astype(np.float32)
        logits = start + inputs @ matrix[:width] + sparse @ matrix[width:]
        logits -= logits.max(axis=1, keepdims=True)
        errors = np.exp(logits)
        totals = errors.sum(axis=1)
        total_loss = weights @ (np.log(totals) - logits[events, truth])
        errors *= (counts / totals)[:, None]
        errors[events, truth] -= counts
        gradient = np.vstack([inputs.T @ errors, sparse.T @ errors]).ravel() + penalty * parameters
        return float(penalty * parameters @ parameters / 2 + total_loss), gradient

    zeros = np.zeros((width + sparse.shape[1]) * options)
    return np.asarray(minimize(loss, zeros, jac=True, method="L-BFGS-B", options=_SOLVER_OPTIONS).x).reshape(
        -1, options
    )
