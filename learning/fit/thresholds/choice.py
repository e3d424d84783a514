"""Sets the thresholds that have a target."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from riparian.learning import statistics
from riparian.learning.fit.question_fit import Outcome
from riparian.learning.fit.thresholds import confidence_bounds
from riparian.learning.fit.thresholds.confidence_bounds import Promise
from riparian.learning.fit.thresholds.targets import Targets, TriggerTarget
from riparian.schemas.task import Task


class Thresholds(NamedTuple):
    """The thresholds that have a target. A promise is None where the labels can't support one."""

    actions: dict[str, Promise | None]  # by question
    triggers: dict[str, Promise | None]  # by trigger
    clear_below: dict[str, float]  # by trigger, where it moves with `above`
    escalate_below: dict[str, float]  # by question

    @property
    def are_all_met(self) -> bool:
        return None not in (*self.actions.values(), *self.triggers.values())

    def may_be_written(self, task: Task, fitted_before: Collection[str], overwrites: bool) -> bool:
        """Returns whether to write the fit. One that misses a target may only be a first fit, to a new file.

        Otherwise it would lose the target, or keep a threshold for other probabilities, which a worker might act on.
        """
        missed = [question for question, promise in self.actions.items() if promise is None]
        if any((actions := task.questions[name].actions) and actions.precision is not None for name in missed):
            return False
        missed += [(task.triggers or {})[name].question for name, promise in self.triggers.items() if promise is None]
        return not any(overwrites or question in fitted_before for question in missed)


def choose_thresholds(
    task: Task, outcomes: Mapping[str, Outcome], targets: Targets, fitted_before: Collection[str]
) -> Thresholds:
    """Returns the thresholds for the outcomes. `fitted_before` names the questions of the task's present fit."""
    thresholds = Thresholds({}, {}, {}, {})
    for question, outcome in outcomes.items():
        if question in targets.actions:
            thresholds.actions[question] = _for_act(outcome, targets.actions[question])
        if targets.escalate_share is not None and outcome.combination is not None:
            thresholds.escalate_below[question] = outcome.below
    for name, target in targets.triggers.items():
        trigger = (task.triggers or {})[name]
        promise = thresholds.triggers[name] = _for_trigger(outcomes[trigger.question], trigger.watched_option, target)
        if promise is None or trigger.clear_below is None or promise.threshold == trigger.above:
            continue
        if trigger.question in fitted_before or trigger.clear_below > promise.threshold:
            # It keeps its ratio to `above`, so that the trigger keeps its hysteresis.
            scaled = promise.threshold * trigger.clear_below / trigger.above
            thresholds.clear_below[name] = min(float(f"{scaled:.4g}"), promise.threshold)
    return thresholds


def _for_act(outcome: Outcome, target: float) -> Promise | None:
    probabilities, truth = outcome.tested()
    if not statistics.beats_majority(probabilities, truth):
        return None
    is_right = probabilities.argmax(1) == truth
    burst = confidence_bounds.burst_size(is_right, outcome.tested_streams())
    return confidence_bounds.for_precision(probabilities.max(1), is_right, target, burst)


def _for_trigger(outcome: Outcome, option_name: str, target: TriggerTarget) -> Promise | None:
    probabilities, truth = outcome.tested()
    option = outcome.options.index(option_name)
    scores = probabilities[:, option]
    if not statistics.beats_chance(scores, truth == option):
        return None
    burst = confidence_bounds.burst_size(truth == option, outcome.tested_streams())
    choose = confidence_bounds.for_precision if target.measure == "precision" else confidence_bounds.for_recall
    return choose(scores, truth == option, target.share, burst)
