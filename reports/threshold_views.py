"""Says what became of each threshold on a fitted question: it met its target, it missed it, or it was kept."""

from collections.abc import Iterator

import numpy as np

from riparian.learning import statistics
from riparian.learning.arrays import Flags, Reals
from riparian.learning.evaluate import metrics
from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.fit.thresholds.choice import Thresholds
from riparian.learning.fit.thresholds.confidence_bounds import BoundedThreshold, fewest_labels
from riparian.learning.fit.thresholds.targets import Targets, TriggerTarget
from riparian.learning.statistics import CONFIDENCE
from riparian.reports.tables import number
from riparian.schemas.questions import NONE
from riparian.schemas.task import Choice, Question, Task
from riparian.schemas.triggers import Trigger

_CONFIDENT = f"with {CONFIDENCE:.0%} confidence"


def remarks(task: Task, question: str, fit: QuestionFit, targets: Targets, thresholds: Thresholds) -> Iterator[str]:
    if question in targets.actions:
        yield from _new_actions(fit, thresholds.actions[question], targets.actions[question])
    elif task.questions[question].actions is not None:
        yield _kept_actions(fit, task.questions[question])

    for name, trigger in (task.triggers or {}).items():
        if trigger.question != question:
            continue
        if (bounded := thresholds.triggers.get(name)) is not None:
            yield from _new_trigger(name, bounded, targets.triggers[name], thresholds.clear_below.get(name))
        elif name in targets.triggers:
            yield _unmet_trigger(name, trigger, fit, targets.triggers[name])
            yield _on_above(f"the trigger {name} has", trigger, fit)
        else:
            yield f"{_on_above(f'the trigger {name} keeps', trigger, fit)} --trigger {name} sets it for a target."

    has_precision = thresholds.actions.get(question) is not None or any(
        bounded is not None and (task.triggers or {})[name].question == question
        for name, bounded in thresholds.triggers.items()
        if targets.triggers[name].measure == "precision"
    )
    if has_precision and isinstance(task.questions[question], Choice):
        if share := (fit.published().truth == len(fit.options)).mean():
            yield f"a promised precision holds while at most {share:.0%} of the events fit no option, as in the labels"
        else:
            yield f"a promised precision holds only for events that fit an option, since no tested label is {NONE}"

    if fit.blend_fit is not None and targets.escalate_share is None:
        yield f"it still escalates under {fit.below:g}, which was set before this fit. --escalate-share sets it."


def _new_actions(fit: QuestionFit, bounded: BoundedThreshold | None, target: float) -> Iterator[str]:
    probabilities, truth = fit.tested()
    if bounded is not None:
        yield (
            f"`act` from a probability of {bounded.threshold} covered {bounded.coverage:.0%} of held-out events, "
            f"with a precision of {bounded.precision:.3f}: at least {target} {_CONFIDENT}"
        )
        counts = np.bincount(truth)
        if counts.max() >= target * len(truth):
            yield (
                f'always answering "{fit.options[counts.argmax()]}" has that precision too. '
                "To hold the rare answers to a precision, give the task a trigger and use --trigger."
            )
    elif not fit.labels.is_tested_fairly:
        yield "no precision is promised without labels that were drawn at random, so no actions are set"
    elif not statistics.beats_majority(probabilities, truth):
        yield "no precision is promised for answers that don't beat the commonest one, so no actions are set"
    else:
        yield (
            f"{len(truth):,} tested labels are too few to promise a precision of {target}, so no actions are set. "
            f"That takes {fewest_labels(target)} sure answers in a row with no mistake, or many more with some. "
            "Label more, and fit with --target-precision again."
        )


def _kept_actions(fit: QuestionFit, question: Question) -> str:
    assert question.actions is not None
    probabilities, truth, _ = fit.published()
    acted = metrics.action_metrics(question, probabilities, truth).get("act", metrics.GroupMetrics(0, None))
    return (
        f"it keeps act = {question.actions.act:g}, which was set before this fit. That now covers "
        f"{acted.events / len(truth):.0%} of held-out events, with a precision of {number(acted.precision)}. "
        "--target-precision sets it for a target."
    )


def _new_trigger(
    name: str, bounded: BoundedThreshold, target: TriggerTarget, clear_below: float | None
) -> Iterator[str]:
    yield (
        f"the trigger {name} now fires above {bounded.threshold}. Held-out events above that had a precision of "
        f"{bounded.precision:.3f} and a recall of {bounded.recall:.3f}: a {target.measure} of at least "
        f"{target.share} {_CONFIDENT}"
    )
    if clear_below is not None:
        yield f"the trigger {name} now clears below {clear_below}, which has the same ratio to that as before"


def _unmet_trigger(name: str, trigger: Trigger, fit: QuestionFit, wanted: TriggerTarget) -> str:
    scores, is_option = _watched(trigger, fit)
    count = int(is_option.sum())
    measure, target = wanted
    if count < fewest_labels(target):
        reason = f'that takes at least {fewest_labels(target)} tested examples of "{trigger.watched_option}"'
        reason += f", and there are {count}"
    elif not statistics.beats_chance(scores, is_option):
        reason = f'it ranks "{trigger.watched_option}" no better than chance'
    else:
        reason = "no threshold shows it on the held-out events. Ask for less, or label more"
    return f"no {measure} of {target} is promised for the trigger {name}: {reason}"


def _watched(trigger: Trigger, fit: QuestionFit) -> tuple[Reals, Flags]:
    """Returns what a trigger sees of each tested event, and whether the event has its option."""
    published = fit.published()
    option = fit.label_names.index(trigger.watched_option)
    return published.acted_on[:, option], published.truth == option


def _on_above(subject: str, trigger: Trigger, fit: QuestionFit) -> str:
    found = metrics.threshold_metrics(trigger.threshold, *_watched(trigger, fit))
    return (
        f"{subject} above = {trigger.threshold:g}, which was set before this fit. {found.events:,} held-out "
        f"events are above that, with a precision of {number(found.precision)} and a recall of {number(found.recall)}."
    )
