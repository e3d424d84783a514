"""Turns labelled events into a fitted file."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.trees import fact_columns
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.stage import questions_without_head
from riparian.learning import progress
from riparian.learning.fit import corrections, cross_validation, forgetting
from riparian.learning.fit.cross_validation import QuestionLabels
from riparian.learning.fit.methods import boosted_trees
from riparian.learning.fit.methods.blend import fit_blend
from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.fit.selection import select_readouts
from riparian.learning.fit.thresholds.escalation import thresholds_for_share
from riparian.learning.labels.example_reader import NamedInput, read_examples
from riparian.learning.labels.examples import Example, Examples, RefusedEvent
from riparian.learning.labels.label_file import LabelFile
from riparian.schemas.defaults import with_defaults_of
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.task import Task
from riparian.stream_worker.pipeline.escalation import second_window
from riparian.stream_worker.pipeline.intake import Intake

log = logging.getLogger(__name__)

_FEWEST = 3  # labels of each of two options
ADVICE = f"It takes at least {_FEWEST} different examples each of two options, and about 16 of each to do well."


class Fitter:
    """Fits a read-out for each of a task's questions that has enough labels."""

    def __init__(
        self, task: Task, inputs: Sequence[NamedInput], label_files: Sequence[LabelFile] = (), may_forget: bool = False
    ) -> None:
        """Reads the labels, and loads no weights yet.

        Raises RiparianError if no question has enough, or if examples of the task's present fit are missing.
        """
        present_file = _read_present_fit(task, may_forget)
        self.present = fitted_file.provenance(present_file, task)
        as_fitted = with_defaults_of(self.present.defaults, task)
        if as_fitted != task:  # The inputs may have to be read twice.
            inputs = [NamedInput(name, list(records)) for name, records in inputs]

        self._read(as_fitted, inputs, label_files)
        if not may_forget:
            forgetting.check_refit(self.present, self.examples, self.labels)
        self._earlier_fit = fitted_file.Fitted()  # what the present fit found for the questions that aren't fitted now
        if self.present.questions - self.labels.keys():
            self._earlier_fit = fitted_file.decode(present_file, self._models, self.labels)
        elif as_fitted != task:  # Nothing is kept that needs the defaults of the present fit.
            self._read(task, inputs, label_files)

        for model, readouts in zip(self._models, self._earlier_fit.readouts_by_stage, strict=False):
            model.prompt.check_unfitted(
                [question for question in questions_without_head(task, readouts) if question not in self.labels]
            )

    def _read(self, task: Task, inputs: Sequence[NamedInput], label_files: Sequence[LabelFile]) -> None:
        self._task = task
        self._models = open_models(task)
        intake = Intake(self._models[0].prompt, remembers=True)
        self.examples: Examples = read_examples(intake, inputs, label_files)
        self._second_examples = self._keep_what_the_second_model_reads()
        self._resolved: dict[str, corrections.ResolvedLabels] = {}  # by question
        self.labels: dict[str, QuestionLabels] = {}  # by question to fit
        self.left_out: dict[str, str] = {}  # by question, why it isn't fitted
        for question in task.questions:
            self._apply_corrections(question)
            self._plan(question)
        if not self.labels:
            reasons = "; ".join(f"{question}: {reason}" for question, reason in self.left_out.items())
            advice = f"{ADVICE} Give the inputs of the present fit too." if self.present.questions else ADVICE
            raise RiparianError(f"{self.examples.name}: {reasons or 'no labelled event could be read'}. {advice}")

    def _keep_what_the_second_model_reads(self) -> list[Example]:
        """Refuses each example that a second model can't read, and returns the others as that model sees them."""
        if len(self._models) == 1:
            return []
        kept = []
        for_second_model = []
        refusals = list(self.examples.refusals)
        for example in self.examples.labelled:
            try:
                events = second_window(self._models[1].prompt, example.originals)
            except EventError as error:
                log.error("%s: %s", example.id, error.message)
                refusals.append(RefusedEvent(example.id, error.message))
                continue
            kept.append(example)
            for_second_model.append(dataclasses.replace(example, events=events))
        self.examples = self.examples._replace(labelled=kept, refusals=refusals)
        return for_second_model

    def _apply_corrections(self, question: str) -> None:
        labelled = self.examples.labelled
        resolved = self._resolved[question] = corrections.resolve_labels(self._task, question, labelled, self.present)
        for row, option in resolved.labels.items():
            labelled[row].labels[question] = option

    def _plan(self, question: str) -> None:
        """Gives a question its folds, or notes why its labels can't be fitted."""
        distinct = cross_validation.distinct_examples(self._task, question, self.examples.labelled)
        if not distinct.rows:
            return
        names = list(self._task.questions[question].options)
        counts = Counter(names[option] for option in distinct.truth)
        if len(counts) == 1 and not distinct.disagreeing:
            (option,) = counts
            self.left_out[question] = f'all {len(distinct.rows) + distinct.copies} labels are "{option}"'
            return
        labels = None
        if sum(count >= _FEWEST for count in counts.values()) >= 2:
            labels = cross_validation.plan(self._task, question, self.examples.labelled, distinct)
        if labels is not None:
            self.labels[question] = labels
            return
        commonest = ", ".join(f"{count} {option}" for option, count in counts.most_common(5))
        if distinct.copies:
            commonest += f", not counting {distinct.copies:,} copies"
        self.left_out[question] = f"too few or too much alike ({commonest})"

    def fit(self, engines: EnginePool, escalate_share: float | None) -> tuple[bytes, dict[str, QuestionFit]]:
        """Returns the content of the fitted file, and what was found for each fitted question."""
        fits = {}
        for question, selection in select_readouts(
            self._models[0], engines, self.examples.labelled, self.labels
        ).items():
            fits[question] = QuestionFit(
                self.labels[question], list(self._task.questions[question].options), [selection]
            )
            fits[question].corrected = self._resolved[question].corrected
        if len(self._models) > 1:
            self._fit_escalation(engines, fits, escalate_share)
        if self._task.facts:
            for question, fit in fits.items():
                self._fit_trees(question, fit)
        return fitted_file.encode(self._with_earlier_fit(fits), self._models), fits

    def _fit_escalation(self, engines: EnginePool, fits: dict[str, QuestionFit], share: float | None) -> None:
        """Selects each question's read-out on the second model, and fits a blend and a threshold if it escalates."""
        thresholds = self._task.escalation_thresholds()
        top_probabilities = {}
        for question, second in select_readouts(self._models[1], engines, self._second_examples, self.labels).items():
            fit = fits[question]
            labels = fit.labels
            first = fit.selections[0].chosen
            fit.selections.append(second)
            if question in thresholds:
                fit.blend_fit = fit_blend(first, second.chosen, labels.truth, labels.folds)
                fit.below = thresholds[question]
                tested = first.on(labels.tested)
                rows = np.array(labels.rows)[tested.rows].tolist()
                top_probabilities[question] = dict(zip(rows, tested.held_out.max(1).tolist(), strict=True))
        if share is not None and top_probabilities:
            # The questions that keep their fit keep their thresholds too, and so their part of the share.
            kept = [question for question in self._earlier_fit.blends if thresholds.get(question, 0) > 0]
            part = share * len(top_probabilities) / (len(top_probabilities) + len(kept))
            for question, below in thresholds_for_share(top_probabilities, part).items():
                fits[question].below = below

    def _fit_trees(self, question: str, fit: QuestionFit) -> None:
        if len(fit.options) > boosted_trees.MOST_OPTIONS:
            log.warning(
                "%s has over %d options, so no trees are tried on the facts", question, boosted_trees.MOST_OPTIONS
            )
            return
        labels = fit.labels
        values = [self.examples.labelled[row].facts or {} for row in labels.rows]
        facts = fact_columns(values, list(self._task.facts or ()))
        with progress.step(f"fitting trees for {question}"):
            fit.trees = boosted_trees.tree_candidates(facts, fit.models.held_out, labels.truth, labels.folds)
        fit.chosen_trees = boosted_trees.choose_trees(fit.models, fit.trees, labels.truth, labels.tested)

    def _with_earlier_fit(self, fits: dict[str, QuestionFit]) -> fitted_file.Fitted:
        earlier = self._earlier_fit
        digests = np.array([example.digest for example in self.examples.labelled], np.uint64)
        result = fitted_file.Fitted(
            dict(earlier.readouts),
            np.union1d(earlier.seen, digests),
            dict(earlier.second_readouts),
            dict(earlier.blends),
            dict(earlier.trees),
            earlier.defaults,
            earlier.examples | {question: self._resolved[question].digests for question in fits},
        )
        for question, fit in fits.items():
            for readouts, selection in zip(result.readouts_by_stage, fit.selections, strict=False):
                if selection.chosen.readout is not None:
                    readouts[question] = selection.chosen.readout
            if fit.blend_fit is not None:
                result.blends[question] = fit.blend_fit.blend
            if fit.chosen_trees is not None and fit.chosen_trees.trees is not None:
                result.trees[question] = fit.chosen_trees.trees
        return result


def _read_present_fit(task: Task, may_forget: bool) -> bytes | None:
    """Returns the task's fitted file. If that can't be read, it raises RiparianError unless `may_forget`."""
    try:
        data = fitted_file.read_fitted(task)
        fitted_file.provenance(data, task)
    except RiparianError as error:
        if may_forget:
            return None
        raise RiparianError(f"{error}. Restore it, or give --forget to fit without it.") from None
    return data
