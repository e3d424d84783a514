"""Fits a task again on the labels so far, and picks with that fit. It runs beside the page, on a thread of its own."""

import logging
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from riparian.engine.runtime.pool import EnginePool
from riparian.learning import statistics
from riparian.learning.fit.fitter import Fitter, TooFewLabels
from riparian.learning.labels.example_reader import LabelledInputs
from riparian.learning.picking.choice import Pick
from riparian.learning.picking.label_log import Entry
from riparian.learning.picking.picker import Picker
from riparian.schemas.errors import RiparianError

log = logging.getLogger(__name__)

_PICKS = 60  # They must last until the next round is ready.


class Accuracy(NamedTuple):
    """How a fit does on the labels that were drawn at random, each of which it answered without having seen it."""

    events: int
    right: float
    low: float  # of the 95% interval
    high: float


class Round(NamedTuple):
    picks: list[Pick]
    accuracies: dict[str, Accuracy]  # by question
    fault: str | None  # why the labels couldn't be fitted, if they are enough


class Refitter:
    def __init__(self, picker: Picker, engines: EnginePool, open_labelled: Callable[[], LabelledInputs]) -> None:
        """`open_labelled` returns the labelled events as `fit` would be given them."""
        self._picker = picker
        self._engines = engines
        self._open_labelled = open_labelled

    def next_round(self, entries: Sequence[Entry], left_out: Collection[int], may_fit: bool = True) -> Round:
        picker = self._picker
        accuracies, fault = self._of_own_fit(entries), None
        # The task's own fit stays in use until there are more labels than it had.
        if may_fit and len(entries) > picker.fitted_on:
            try:
                accuracies = self._fit()
            except TooFewLabels:
                accuracies = {}
            except RiparianError as error:
                accuracies, fault = {}, str(error)
        picks = picker.pick(_PICKS, {entry.id: entry.labels for entry in entries}, left_out, random_share=0)
        return Round(picks, accuracies, fault)

    def _fit(self) -> dict[str, Accuracy]:
        task = replace(self._picker.task, fitted=None, student=None)
        fitted, fits = Fitter(task, self._open_labelled(), may_forget=True).fit(self._engines, escalate_share=None)
        self._picker.judge_with(task, fitted)
        accuracies = {}
        for question, fit in fits.items():
            if fit.labels.is_tested_fairly:
                probabilities, truth, _ = fit.published()
                accuracies[question] = _accuracy((probabilities.argmax(1) == truth).tolist())
        return accuracies

    def _of_own_fit(self, entries: Sequence[Entry]) -> dict[str, Accuracy]:
        picker = self._picker
        if len(entries) > picker.fitted_on:
            return {}
        rows = {event_id: row for row, event_id in enumerate(picker.ids) if not picker.was_fitted_on(row)}
        accuracies = {}
        for question, (probabilities, is_turned_away) in picker.opinions.items():
            rights = []
            for entry in entries:
                if entry.is_fair and entry.id in rows and question in entry.labels:
                    row = rows[entry.id]
                    answer = probabilities.shape[1] if is_turned_away[row] else probabilities[row].argmax()
                    rights.append(bool(answer == entry.labels[question]))
            if rights:
                accuracies[question] = _accuracy(rights)
        return accuracies


def _accuracy(rights: Sequence[bool]) -> Accuracy:
    return Accuracy(len(rights), sum(rights) / len(rights), *statistics.interval(sum(rights), len(rights)))
