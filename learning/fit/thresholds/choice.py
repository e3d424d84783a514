"""Chooses the threshold for each of a task's targets."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from riparian.learning import statistics
from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.fit.thresholds import confidence_bounds
from riparian.learning.fit.thresholds.confidence_bounds import BoundedThreshold
from riparian.learning.fit.thresholds.targets import Targets, TriggerTarget
from riparian.schemas.task import Task


class Thresholds(NamedTuple):
    """The thresholds that have a target. One is None if no lower confidence bound reaches its target."""

    actions: dict[str, BoundedThreshold | None]  # by question
    triggers: dict[str, BoundedThreshold | None]  # by trigger
    clear_below: dict[str, float]  # by trigger, where it moves with `above`
    escalate_below: dict[str, float]  # by question

    @property
    def are_all_met(self) -> bool:
        return None not in (*self.actions.values(), *self.triggers.values())

    def may_be_written(self, task: Task, fitted_before: Collection[str], overwrites: bool) -> bool:
        """Returns whether to write the fit. If it misses a target, it is written only as a first fit, to a new file.

        Otherwise the task would lose its target, or a worker might act on a threshold meant for other probabilities.
        """
        missed = [question for question, bounded in self.actions.items() if bounded is None]
        if any((actions := task.questions[name].actions) and actions.precision is not None for name in missed):
            return False
        missed += [(task.triggers or {})[name].watched for name, bounded in self.triggers.items() if bounded is None]
        return not any(overwrites or question in fitted_before for question in missed)


def choose_thresholds(
    task: Task, fits: Mapping[str, QuestionFit], targets: Targets, fitted_before: Collection[str]
) -> Thresholds:
    """Returns the thresholds for these fits. `fitted_before` names the questions of the task's present fit."""
    thresholds = Thresholds({}, {}, {}, {})
    for question, fit in fits.items():
        if question in targets.actions:
            thresholds.actions[question] = _for_act(fit, targets.actions[question])
        if targets.escalate_share is not None and fit.blend_fit is not None:
            thresholds.escalate_below[question] = fit.below
    for name, target in targets.triggers.items():
        trigger = (task.triggers or {})[name]
        bounded = thresholds.triggers[name] = _for_trigger(fits[trigger.watched], trigger.watched_option, target)
        if bounded is None or trigger.clear_below is None or bounded.threshold == trigger.threshold:
            continue
        if trigger.question in fitted_before or trigger.clear_below > bounded.threshold:
            # It keeps its ratio to `above`, so that the trigger keeps its hysteresis.
            scaled = bounded.threshold * trigger.clear_below / trigger.threshold
            thresholds.clear_below[name] = min(float(f"{scaled:.4g}"), bounded.threshold)
    return thresholds


def _for_act(fit: QuestionFit, target: float) -> BoundedThreshold | None:
    if not (fit.labels.is_tested_fairly and statistics.beats_majority(*fit.tested())):
        return None
    published = fit.published()
    options = published.acted_on[:, : published.options]
    is_right = (options.argmax(1) == published.truth) & options.any(1)
    burst = confidence_bounds.burst_size(is_right, published.streams)
    return confidence_bounds.for_precision(options.max(1), is_right, target, burst)


def _for_trigger(fit: QuestionFit, option_name: str, target: TriggerTarget) -> BoundedThreshold | None:
    published = fit.published()
    option = fit.label_names.index(option_name)
    scores, is_option = published.acted_on[:, option], published.truth == option
    if not (fit.labels.is_tested_fairly and statistics.beats_chance(scores, is_option)):
        return None
    burst = confidence_bounds.burst_size(is_option, published.streams)
    choose = confidence_bounds.for_precision if target.measure == "precision" else confidence_bounds.for_recall
    return choose(scores, is_option, target.share, burst)
