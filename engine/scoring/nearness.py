"""An encoder's none checks. Each measures how near an event's vector is to the nearest option.

A check adds rows to the product that scores the options, so it needs no second pass. The rest is arithmetic that IEEE
754 defines exactly, in one fixed order, so it has the same bits in any batch and on any machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from riparian.kernels.elementary import exp
from riparian.kernels.protocol import Floats
from riparian.schemas.task import Question

# Raise this version when a change moves an unfitted check's probability. It is part of the fingerprint. The arithmetic
# of a fitted check is part of the fitted file's format.
METHOD = "none-1"

# An unfitted check turns an event away if its cosine with every description is under a cut. Cuts are on a scale on
# which unrelated texts have 0 and equal ones 1. A cosine is lower the more two texts differ in length, so the cut falls
# for descriptions of a word or two, and for long events.
_HIGHEST_CUT = 0.39
_LOWEST_CUT = 0.15
_CUT_PER_WORD = 0.095
_SHORT_EVENT_TOKENS = 16
_STEEPNESS = 15  # the logit of an unrelated text

# An event in the options' own field is rather near to all of them, so this much of their mean doesn't count.
_CONTRAST = 0.6
_LARGEST_LOGIT = 30.0


class NoneCheck(Protocol):
    @property
    def rows(self) -> Floats:
        """The rows by which the encoder's features are multiplied."""

    def logits(self, products: Floats, tokens: Sequence[int]) -> NDArray[np.float64]:
        """Returns each event's log odds of fitting no option, from its products with the rows and its length."""


class DescriptionCheck:
    """The check of a question that isn't fitted. A window fits if its newest event does, or its earlier ones do."""

    def __init__(self, question: Question, vectors: Floats, sees_window: bool, unrelated_cosine: float) -> None:
        self.rows = vectors
        if sees_window:
            zeros = np.zeros_like(vectors)
            self.rows = np.block([[vectors, zeros], [zeros, vectors]])
        self._unrelated_cosine = unrelated_cosine
        words = sum(len((about or name).replace("_", " ").split()) for name, about in question.options.items())
        self._cut = min(_HIGHEST_CUT, max(_LOWEST_CUT, _CUT_PER_WORD * words / len(question.options)))

    def logits(self, products: Floats, tokens: Sequence[int]) -> NDArray[np.float64]:
        nearness = (products.max(axis=1).astype(np.float64) - self._unrelated_cosine) / (1 - self._unrelated_cosine)
        cuts = self._cut * np.sqrt(_SHORT_EVENT_TOKENS / np.maximum(tokens, _SHORT_EVENT_TOKENS))
        return np.asarray(_STEEPNESS * (1 - nearness / cuts))


@dataclass(frozen=True)
class FittedCheck:
    """The check that `fit` learns. Each option has the subspace in which the vectors of its labelled events lie."""

    # The rows are as many weighted directions for each option, and last the direction in which off-topic events lie.
    rows: Floats
    offsets: Floats  # for each option. Without them, an option with few or varied examples would always seem far.
    cut: float
    steepness: float
    is_default: bool  # whether it is used if the task doesn't say

    def logits(self, products: Floats, tokens: Sequence[int]) -> NDArray[np.float64]:
        lengths = projection_lengths(products[:, :-1], len(self.offsets))
        return np.asarray(self.steepness * (self.cut - nearness(lengths, self.offsets) + products[:, -1]))


def projection_lengths(products: Floats, options: int) -> NDArray[np.float64]:
    """Returns the length of each event's projection on each option's directions."""
    by_option = products.astype(np.float64).reshape(len(products), options, -1)
    return np.asarray(np.sqrt(_sum_in_order(by_option * by_option)))


def nearness(lengths: NDArray[np.float64], offsets: Floats) -> NDArray[np.float64]:
    return np.asarray((lengths - offsets).max(axis=1) - _CONTRAST * _sum_in_order(lengths) / len(offsets))


def _sum_in_order(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sums the last axis from left to right. The order of `np.sum` depends on the shape and the processor."""
    return np.cumsum(values, axis=-1)[..., -1]


def probabilities(logits: NDArray[np.float64]) -> list[float]:
    return [1 / (1 + exp(-logit)) for logit in logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT).tolist()]
