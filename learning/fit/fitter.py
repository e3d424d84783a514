"""Turns labelled events into a fitted file."""

import copy
import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from riparian.engine.cascade.loading import check_unfitted
from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.trees import fact_columns
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.none_checks import is_check_on, is_none_watched
from riparian.engine.scoring.similarity.prompt import SimilarityPrompt, TextInput
from riparian.learning import progress
from riparian.learning.fit import corrections, cross_validation, forgetting, tuned_events
from riparian.learning.fit.cross_validation import QuestionLabels
from riparian.learning.fit.encoder_ways import MOST_UNLABELLED
from riparian.learning.fit.methods import boosted_trees
from riparian.learning.fit.methods.blend import fit_blend
from riparian.learning.fit.methods.fair_shares import with_fair_shares
from riparian.learning.fit.question_fit import HeldOutNone, QuestionFit
from riparian.learning.fit.selection import select_readouts
from riparian.learning.fit.thresholds.escalation import thresholds_for_share
from riparian.learning.fit.trial import try_out
from riparian.learning.labels.example_reader import LabelledInputs, read_examples, sample_size
from riparian.learning.labels.examples import Example, Examples, RefusedEvent
from riparian.schemas.defaults import with_defaults_of
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.questions import label_names
from riparian.schemas.task import ModelSpec, Task

log = logging.getLogger(__name__)

_FEWEST = 3  # labels of each of two options
_FEWEST_PAIRS = 5  # With this many options that have two labels, none needs a third.
FEWEST_UNTUNED = 5
ADVICE = f"It takes at least {_FEWEST} different examples each of two options, and about 16 of each to do well."


class TooFewLabels(RiparianError):
    """No question has enough labels."""


class Fitter:
    """Fits a read-out for each of a task's questions that has enough labels."""

    def __init__(self, task: Task, labelled: LabelledInputs, may_forget: bool = False) -> None:
        """Reads the labels, and loads no weights yet.

        Raises RiparianError if no question has enough, or if examples of the task's present fit are missing.
        """
        if len(task.escalations()) > 1:
            # A later blend would have to be learnt from the held-out answers of the blends before it.
            raise RiparianError(f"task {task.name} has {len(task.stages())} models, and `fit` can weigh only two")
        present_file = _read_present_fit(task, may_forget)
        self.present = fitted_file.provenance(present_file, task)
        as_fitted = with_defaults_of(self.present.defaults, task)
        if as_fitted != task:  # The inputs may have to be read twice.
            labelled = labelled._replace(inputs=[one._replace(records=list(one.records)) for one in labelled.inputs])

        self._read(as_fitted, labelled)
        if not may_forget:
            forgetting.check_refit(self.present, self.examples, self.labels)
        # This holds what the present fit found for the questions that aren't fitted now.
        self._earlier_fit = fitted_file.Fitted.blank(self.models)
        if self.present.questions - self.labels.keys():
            self._earlier_fit = fitted_file.decode(present_file, self.models, self.labels)
        elif as_fitted != task:  # Nothing is kept that needs the defaults of the present fit.
            self._read(task, labelled)
        check_unfitted(self.models, self._earlier_fit, to_be_fitted=list(self.labels))

    def _read(self, task: Task, labelled: LabelledInputs) -> None:
        self._task = task
        self.models = open_models(task)
        prompts = [model.prompt for model in self.models]
        self._may_spread = isinstance(prompts[0], SimilarityPrompt) and prompts[0].reads_text
        sampled = MOST_UNLABELLED if self._may_spread else sample_size(prompts)
        self.examples: Examples = read_examples(prompts, labelled, sampled)
        self._examples_by_stage = self._keep_what_each_model_reads()
        self._resolved: dict[str, corrections.ResolvedLabels] = {}  # by question
        self.labels: dict[str, QuestionLabels] = {}  # by question to fit
        self.left_out: dict[str, str] = {}  # by question, why it isn't fitted
        for question in task.questions:
            self._apply_corrections(question)
            self._plan(question)
        if not self.labels:
            reasons = "; ".join(f"{question}: {reason}" for question, reason in self.left_out.items())
            advice = f"{ADVICE} Give the inputs of the present fit too." if self.present.questions else ADVICE
            raise TooFewLabels(f"{self.examples.name}: {reasons or 'no labelled event could be read'}. {advice}")
        self._leave_out_tuned_examples()

    def with_first_model(self, model: ModelSpec) -> "Fitter":
        """Returns a fitter of the same examples for a tuned copy of the first model, which tokenises them alike."""
        other = copy.copy(self)
        other._task = replace(self._task, model=model)
        other.models = open_models(other._task)
        labelled, sample = (_without_vectors(own) for own in (self.examples.labelled, self.examples.sample))
        other.examples = self.examples._replace(labelled=labelled, sample=sample)
        other._examples_by_stage = [labelled, *self._examples_by_stage[1:]]
        other._leave_out_tuned_examples()
        return other

    def _leave_out_tuned_examples(self) -> None:
        """A tuned model flatters the events that it was trained on, so they count in no figure."""
        rows = set()
        for (checkpoint, _), examples in zip(self.models, self._examples_by_stage, strict=True):
            if digests := tuned_events.read(checkpoint):
                rows |= {row for row, one in enumerate(examples) if tuned_events.digests_of(one) & digests}
        self.labels = {
            question: own.without_tuned([index for index, row in enumerate(own.rows) if row in rows])
            for question, own in self.labels.items()
        }
        for question, own in self.labels.items():
            if own.tuned_on and len(own.comparable) < FEWEST_UNTUNED:
                raise RiparianError(
                    f"{self.examples.name}: the model was tuned on nearly all the events that have a label for "
                    f'"{question}", so too few are left to test a fit on. Label others too.'
                )

    def _keep_what_each_model_reads(self) -> list[list[Example]]:
        """Refuses each example that a later model can't read, and returns the others as each model sees them."""
        by_stage: list[list[Example]] = [[] for _ in self.models]
        refusals = list(self.examples.refusals)
        for example in self.examples.labelled:
            try:
                windows = [example.input_for(stage, model.prompt).events for stage, model in enumerate(self.models)]
            except EventError as error:
                log.error("%s: %s", example.id, error.message)
                refusals.append(RefusedEvent(example.id, error.message))
                continue
            for examples, events in zip(by_stage, windows, strict=True):
                examples.append(example if events is example.events else dataclasses.replace(example, events=events))
        self.examples = self.examples._replace(labelled=by_stage[0], refusals=refusals)
        return by_stage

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
        options = self._task.questions[question].options
        names = label_names(self._task.questions[question])
        counts = Counter(names[option] for option in distinct.truth)
        if len(counts) == 1 and not distinct.disagreeing:
            (option,) = counts
            self.left_out[question] = f'all {len(distinct.rows) + distinct.copies} labels are "{option}"'
            return
        labels = None
        pairs = sum(counts[option] >= 2 for option in options)
        if pairs >= _FEWEST_PAIRS or sum(counts[option] >= _FEWEST for option in options) >= 2:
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
        for question, labels in self.labels.items():
            fits[question] = QuestionFit(labels, list(self._task.questions[question].options), selections=[])
            fits[question].corrected = self._resolved[question].corrected
        for stage, (model, examples) in enumerate(zip(self.models, self._examples_by_stage, strict=True)):
            unlabelled = self.examples.sample if stage == 0 and self._may_spread else ()
            asked = {name: own for name, own in self.labels.items() if name in model.prompt.task.questions}
            selections = select_readouts(model, engines, examples, asked, unlabelled, stage == 0)
            for question, selection in selections.items():
                fits[question].selections.append(selection)
        for escalate, earlier in zip(self._task.escalations(), self._earlier_fit.escalations, strict=True):
            _fit_escalation(fits, escalate.thresholds(self._task.questions), earlier, escalate_share)
        if self._task.facts:
            for question, fit in fits.items():
                self._fit_trees(question, fit)
        for question, fit in fits.items():
            self._settle_none_check(question, fit)
        fitted = self._with_earlier_fit(fits)
        fitted.summaries |= try_out(self._task, self.models, fitted, fits, self.examples, engines)
        return fitted_file.encode(fitted, self.models), fits

    def _settle_none_check(self, question: str, fit: QuestionFit) -> None:
        none_fit = fit.none_fit
        if none_fit is None:
            return
        if fit.chosen_trees is not None and not (fit.labels.off_topic.rows or is_none_watched(self._task, question)):
            # Its facts may decide an answer, however new its text is.
            none_fit = none_fit._replace(check=dataclasses.replace(none_fit.check, is_default=False))
            fit.selections[0] = fit.selections[0]._replace(none_fit=none_fit)
        if is_check_on(self._task, question, none_fit.check.is_default):
            fit.none = HeldOutNone(none_fit.real, none_fit.off_topic)

    def _fit_trees(self, question: str, fit: QuestionFit) -> None:
        if len(fit.options) > boosted_trees.MOST_OPTIONS:
            log.warning(
                "%s has over %d options, so no trees are tried on the facts", question, boosted_trees.MOST_OPTIONS
            )
            return
        labels, rows = fit.labels, fit.models.rows  # A tuned model has held-out answers for only some examples.
        values = [self.examples.labelled[labels.rows[index]].facts or {} for index in rows]
        facts = fact_columns(values, list(self._task.facts or ()))
        with progress.step(f"fitting trees for {question}"):
            folds = cross_validation.folds_within(labels.folds, rows)
            trees = boosted_trees.tree_candidates(facts, fit.models.held_out, labels.truth[rows], folds)
        fit.trees = [candidate._replace(rows=rows) for candidate in trees]
        fit.chosen_trees = boosted_trees.choose_trees(fit.models, fit.trees, labels.truth, labels.comparable)
        if (
            fit.chosen_trees is not None
            and (fair := with_fair_shares(fit.chosen_trees, labels)) is not fit.chosen_trees
        ):
            fit.trees.append(fair)
            fit.chosen_trees = fair

    def _with_earlier_fit(self, fits: dict[str, QuestionFit]) -> fitted_file.Fitted:
        earlier = self._earlier_fit
        digests = np.array([example.digest for example in self.examples.labelled], np.uint64)
        result = fitted_file.Fitted(
            dict(earlier.readouts),
            np.union1d(earlier.seen, digests),
            [fitted_file.FittedEscalation(dict(one.readouts), dict(one.blends)) for one in earlier.escalations],
            dict(earlier.trees),
            earlier.defaults,
            earlier.examples | {question: self._resolved[question].digests for question in fits},
            dict(earlier.summaries),
        )
        for question, fit in fits.items():
            for readouts, selection in zip(result.readouts_by_stage, fit.selections, strict=False):
                if (readout := selection.readout) is not None:
                    readouts[question] = readout
            if fit.blend_fit is not None:
                (escalation,) = result.escalations
                escalation.blends[question] = fit.blend_fit.blend
            if fit.chosen_trees is not None and fit.chosen_trees.trees is not None:
                result.trees[question] = fit.chosen_trees.trees
        return result


def _without_vectors(examples: Sequence[Example]) -> list[Example]:
    """Returns the examples with events that another model must encode again. Windows still share their events."""
    events = {id(event): event for example in examples for event in example.events if isinstance(event, TextInput)}
    fresh = {key: TextInput(event.text, event.tokens, event.fields) for key, event in events.items()}
    return [dataclasses.replace(one, events=[fresh[id(event)] for event in one.events]) for one in examples]


def _fit_escalation(
    fits: dict[str, QuestionFit],
    thresholds: dict[str, float],
    earlier: fitted_file.FittedEscalation,
    share: float | None,
) -> None:
    """Fits a blend of two models, and a threshold, for each question that escalates."""
    top_probabilities = {}
    for question, fit in fits.items():
        if question in thresholds:
            labels = fit.labels
            first, second = (selection.chosen for selection in fit.selections)
            fit.blend_fit = fit_blend(first, second, labels.truth, labels.folds)
            fit.below = thresholds[question]
            tested = first.on(labels.tested)
            rows = np.array(labels.rows)[tested.rows].tolist()
            top_probabilities[question] = dict(zip(rows, tested.held_out.max(1).tolist(), strict=True))
    if share is not None and top_probabilities:
        # The questions that keep their fit keep their thresholds too, and so their part of the share.
        kept = [question for question in earlier.blends if thresholds.get(question, 0) > 0]
        part = share * len(top_probabilities) / (len(top_probabilities) + len(kept))
        for question, below in thresholds_for_share(top_probabilities, part).items():
            fits[question].below = below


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
