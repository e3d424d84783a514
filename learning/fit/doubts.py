"""Finds the labels that look wrong: those that a fit which hadn't seen them was surely against."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.labels.examples import Example

_SURE = 0.9
_FEWEST_OF_OPTION = 5  # With fewer labels, the fit knows too little of an option to doubt one.


class DoubtfulLabel(NamedTuple):
    example: Example
    label: str
    answer: str
    probability: float


def doubtful_labels(fit: QuestionFit, examples: Sequence[Example]) -> list[DoubtfulLabel]:
    """Returns the most doubtful first."""
    winner, labels = fit.winner, fit.labels
    truth, answers = labels.truth[winner.rows], winner.held_out.argmax(1)
    is_known = np.bincount(labels.truth)[truth] >= _FEWEST_OF_OPTION
    doubtful = np.flatnonzero((answers != truth) & (winner.held_out.max(1) >= _SURE) & is_known)
    return [
        DoubtfulLabel(
            examples[labels.rows[winner.rows[row]]],
            fit.options[truth[row]],
            fit.options[answers[row]],
            float(winner.held_out[row].max()),
        )
        for row in sorted(doubtful, key=lambda row: winner.held_out[row, truth[row]])
    ]
