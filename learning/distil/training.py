"""Trains a student's table and layers on the teacher's softened probabilities, as Hinton, Vinyals and Dean do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, softmax

from riparian.engine.student.network import HIDDEN, WIDTH
from riparian.kernels.protocol import Floats
from riparian.learning import progress

_BATCH = 64
_FEWEST_STEPS = 1000  # Few events take more passes.
_WARM_UP_STEPS = 20
_LAYER_RATE = 6e-3
_TABLE_RATE = 0.02
_GAIN = math.sqrt(WIDTH)  # It gives a unit vector's elements a variance of 1.


class Recipe(NamedTuple):
    temperature: float
    passes: int
    feature_dropout: float
    hidden_dropout: float
    fewest_texts_of_pair: int  # for it to get a row


# A student that hands on must imitate its teacher closely. One that answers alone is more often right with dropout.
FOR_AGREEMENT = Recipe(temperature=2, passes=12, feature_dropout=0, hidden_dropout=0, fewest_texts_of_pair=2)
FOR_ACCURACY = Recipe(temperature=1.3, passes=24, feature_dropout=0.05, hidden_dropout=0.3, fewest_texts_of_pair=4)


class Target(NamedTuple):
    """The teacher's probabilities for some of a student's logits, at the temperature."""

    probabilities: Floats  # [texts, logits]
    is_none: bool  # One logit then stands for itself, and isn't part of a softmax.


class Trained(NamedTuple):
    table: Floats
    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats


def options_target(probabilities: NDArray[np.float64], temperature: float) -> Target:
    logits = np.log(probabilities.clip(1e-30))
    return Target(softmax(logits / temperature, axis=1).astype(np.float32), is_none=False)


def none_target(probabilities: NDArray[np.float64], temperature: float) -> Target:
    logits = np.log(probabilities.clip(1e-9) / (1 - probabilities).clip(1e-9))
    return Target(expit(logits / temperature).astype(np.float32)[:, None], is_none=True)


def train(bags: sparse.csr_array, table: Floats, targets: Sequence[Target], recipe: Recipe, seed: int) -> Trained:
    """`bags` counts each text's rows of the table. The result's logits are at a temperature of 1."""
    random = np.random.default_rng(seed)
    texts = bags.shape[0]
    trainer = _Trainer(table, sum(target.probabilities.shape[1] for target in targets), recipe, random)
    steps_per_pass = math.ceil(texts / _BATCH)
    passes = max(recipe.passes, math.ceil(_FEWEST_STEPS / steps_per_pass))
    steps = passes * steps_per_pass
    with progress.step("training the student", steps, unit="steps") as training:
        for _ in range(passes):
            for rows in np.array_split(random.permutation(texts), steps_per_pass):
                training.done += 1
                pace = min(1, training.done / _WARM_UP_STEPS) * (1 - training.done / steps) + 0.01
                trainer.step(bags[rows], [Target(own[rows], is_none) for own, is_none in targets], pace)
    hidden, hidden_bias, output, output_bias = trainer.layers
    return Trained(
        table, _GAIN * hidden.T, hidden_bias, recipe.temperature * output.T, recipe.temperature * output_bias
    )


class _Trainer:
    """The layers learn by Adam. The table learns by AdaGrad with one rate for each row, so a step touches few rows."""

    def __init__(self, table: Floats, logits: int, recipe: Recipe, random: np.random.Generator) -> None:
        self._recipe = recipe
        self._random = random
        self._table = table
        self._row_squares = np.zeros(len(table), np.float32)
        self.layers = [
            random.standard_normal((WIDTH, HIDDEN), np.float32) * math.sqrt(2 / WIDTH),
            np.zeros(HIDDEN, np.float32),
            random.standard_normal((HIDDEN, logits), np.float32) * 0.01,
            np.zeros(logits, np.float32),
        ]
        self._means = [np.zeros_like(layer) for layer in self.layers]
        self._squares = [np.zeros_like(layer) for layer in self.layers]
        self._steps = 0

    def step(self, bags: sparse.csr_array, targets: Sequence[Target], pace: float) -> None:
        rows, columns = np.unique(bags.indices, return_inverse=True)
        counts = bags.data * self._dropout(bags.data.shape, self._recipe.feature_dropout)
        bags = sparse.csr_array((counts, columns, bags.indptr), shape=(bags.shape[0], len(rows)))
        first, first_bias, second, second_bias = self.layers

        sums = bags @ self._table[rows]
        lengths = np.linalg.norm(sums, axis=1, keepdims=True) + 1e-6
        units = sums / lengths
        kept = self._dropout((len(units), HIDDEN), self._recipe.hidden_dropout)
        hidden = np.maximum(_GAIN * units @ first + first_bias, 0) * kept

        # Each of these is the gradient of the cross-entropy with respect to what it is named for.
        of_logits = _errors(hidden @ second + second_bias, targets) / len(units)
        of_hidden = of_logits @ second.T * (hidden > 0) * kept
        of_units = _GAIN * of_hidden @ first.T
        of_sums = (of_units - units * (of_units * units).sum(1, keepdims=True)) / lengths
        of_rows = bags.T @ of_sums

        self._adam([_GAIN * units.T @ of_hidden, of_hidden.sum(0), hidden.T @ of_logits, of_logits.sum(0)], pace)
        self._row_squares[rows] += np.square(of_rows).mean(1)
        self._table[rows] -= _TABLE_RATE * pace * of_rows / (np.sqrt(self._row_squares[rows])[:, None] + 1e-8)

    def _dropout(self, shape: tuple[int, ...], share: float) -> Floats:
        """Returns factors of which this share is 0, and whose mean is 1."""
        return np.asarray((self._random.random(shape, np.float32) >= share) / np.float32(1 - share), np.float32)

    def _adam(self, gradients: Sequence[Floats], pace: float) -> None:
        self._steps += 1
        rate = _LAYER_RATE * pace * math.sqrt(1 - 0.99**self._steps) / (1 - 0.9**self._steps)
        for layer, gradient, mean, square in zip(self.layers, gradients, self._means, self._squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            layer -= rate * mean / (np.sqrt(square) + 1e-8)


def _errors(logits: Floats, targets: Sequence[Target]) -> Floats:
    ends = np.cumsum([target.probabilities.shape[1] for target in targets])
    return np.hstack(
        [
            (expit(own) if target.is_none else softmax(own, axis=1)) - target.probabilities
            for own, target in zip(np.split(logits, ends[:-1], axis=1), targets, strict=True)
        ]
    )
