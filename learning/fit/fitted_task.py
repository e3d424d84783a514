"""Makes the task that a fit returns: the user's own, with the next version and the new thresholds."""

from msgspec.structs import replace

from riparian.learning.fit.thresholds.choice import Thresholds
from riparian.learning.fit.thresholds.targets import Targets
from riparian.schemas.task import Actions, Task

_REVIEW = 0.5


def fitted_task(task: Task, targets: Targets, thresholds: Thresholds) -> Task:
    """Returns the task without its old fit, and without the student that the old fit taught.

    Each threshold has its target beside it, for the next fit. If a first fit can't reach a question's
    target precision, the question loses its actions, since those were set for its unfitted probabilities.
    """
    escalate = task.escalate
    if escalate is not None and thresholds.escalate_below:
        below = task.escalation_thresholds() | thresholds.escalate_below
        escalate = replace(escalate, below=below, share=targets.escalate_share)

    questions = dict(task.questions)
    for name, bounded in thresholds.actions.items():
        actions = None
        if bounded is not None:
            review = min(bounded.threshold, _review(questions[name].actions))
            actions = Actions(act=bounded.threshold, review=review, precision=targets.actions[name])
        questions[name] = replace(questions[name], actions=actions)

    triggers = dict(task.triggers or {})
    for name, bounded in thresholds.triggers.items():
        trigger, (measure, share) = triggers[name], targets.triggers[name]
        triggers[name] = replace(
            trigger,
            above=trigger.threshold if bounded is None else bounded.threshold,
            clear_below=thresholds.clear_below.get(name, trigger.clear_below),
            precision=share if measure == "precision" else None,
            recall=share if measure == "recall" else None,
        )
    return replace(
        task,
        version=task.version + 1,
        fitted=None,
        student=None,
        escalate=escalate,
        questions=questions,
        triggers=triggers or task.triggers,
    )


def _review(actions: Actions | None) -> float:
    """Returns the user's own `review` where it stands beside a target, and otherwise the usual one."""
    if actions is None or actions.precision is None or actions.review == min(actions.act, _REVIEW):
        return _REVIEW
    return actions.review
