"""Compares a tuned fit with the plain one, on the events that the tuning never saw."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from riparian.learning.fit.methods.candidate import gains_over, is_clear_gain
from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.statistics import log_loss


class Figures(NamedTuple):
    accuracy: float
    log_loss: float


class Comparison(NamedTuple):
    events: int
    plain: Figures
    tuned: Figures


class TuningVerdict(NamedTuple):
    questions: dict[str, Comparison]
    has_paid: bool  # The log loss has fallen by more than chance would explain.


def compare_fits(plain: Mapping[str, QuestionFit], tuned: Mapping[str, QuestionFit]) -> TuningVerdict:
    questions, gains = {}, []
    for question, fit in tuned.items():
        winners = plain[question].winner, fit.winner
        rows = np.intersect1d(fit.labels.tested, np.intersect1d(winners[0].rows, winners[1].rows))
        truth = fit.labels.truth[rows]
        answers = (winner.on(rows).held_out for winner in winners)
        figures = (Figures(float((own.argmax(1) == truth).mean()), log_loss(own, truth)) for own in answers)
        questions[question] = Comparison(len(rows), *figures)
        gains.append(gains_over(winners[1], winners[0], fit.labels.truth, rows))
    return TuningVerdict(questions, is_clear_gain(np.concatenate(gains)))
