"""Works out what a fit sets thresholds for: the targets that the task keeps, and the flags that replace those."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from riparian.engine.fitted.fitted_file import Provenance
from riparian.schemas.errors import RiparianError
from riparian.schemas.spelling import unknown_word
from riparian.schemas.task import Task


class TriggerTarget(NamedTuple):
    measure: Literal["precision", "recall"]
    share: float


class Targets(NamedTuple):
    """The targets of the questions that are being fitted."""

    actions: dict[str, float]  # by question, the precision of `act`
    triggers: dict[str, TriggerTarget]  # by trigger
    escalate_share: float | None


class TargetFlags(NamedTuple):
    """What the command asks of thresholds. A precision is for the `triggers` if there are any, and else for `act`."""

    precision: float | None = None
    recall: float | None = None
    triggers: Sequence[str] = ()
    escalate_share: float | None = None

    def check(self, task: Task, task_file: str) -> None:
        """Raises RiparianError if the flags don't suit each other or the task."""
        shares = {
            "--target-precision": (self.precision, 0.95),
            "--target-recall": (self.recall, 0.9),
            "--escalate-share": (self.escalate_share, 0.2),
        }
        for flag, (share, example) in shares.items():
            if share is not None and not 0 < share < 1:
                raise RiparianError(f"{flag} is a share between 0 and 1, such as {example}")
        if self.escalate_share is not None and task.escalate is None:
            raise RiparianError(f"--escalate-share needs a second model. Name it under [escalate] in {task_file}.")
        if self.recall is not None and not self.triggers:
            raise RiparianError("--target-recall is for a trigger. Name it with --trigger.")
        if self.triggers and (self.precision is None) == (self.recall is None):
            raise RiparianError("--trigger needs one of --target-precision and --target-recall")
        for name in self.triggers:
            if not task.triggers:
                raise RiparianError(f"--trigger {name}: {task_file} has no [triggers]")
            if name not in task.triggers:
                raise RiparianError(f"--trigger: {unknown_word('trigger', name, task.triggers)}")

    def targets(self, task: Task, questions: Collection[str]) -> Targets:
        """Returns the targets for a fit of these questions."""
        actions = {}
        for name in questions:
            kept = task.questions[name].actions
            if self.precision is not None and not self.triggers:
                actions[name] = self.precision
            elif kept is not None and kept.precision is not None:
                actions[name] = kept.precision

        triggers = {}
        for name, trigger in (task.triggers or {}).items():
            if trigger.question not in questions:
                if name in self.triggers:
                    raise RiparianError(f'--trigger {name} needs enough labels for "{trigger.question}"')
                continue
            asked = self if name in self.triggers else trigger
            if asked.precision is not None:
                triggers[name] = TriggerTarget("precision", asked.precision)
            elif asked.recall is not None:
                triggers[name] = TriggerTarget("recall", asked.recall)
        return Targets(actions, triggers, self.escalate_share or (task.escalate.share if task.escalate else None))


def check_kept_thresholds(task: Task, questions: Collection[str], targets: Targets, present: Provenance) -> None:
    """Raises RiparianError if a threshold was chosen for the present fit's probabilities, and its target is unknown.

    Only a fit of 0.1.0 can leave one, since it wrote no targets. It chose thresholds to three decimals or more, so one
    with fewer is taken for the user's own. That one stays, and the report shows what it does to the new probabilities.
    """
    # A fit of 0.1.0 doesn't name a question whose plain read-out won, so any question may have such a threshold.
    is_of_first_release = len(present.seen) > 0 and not present.examples
    unlisted = [name for name in questions if is_of_first_release or present.is_unlisted(name)]
    if stale := list(_chosen_without_target(task, unlisted, targets)):
        raise RiparianError(
            f"task {task.name}: these thresholds seem chosen for the probabilities of its present fit, and don't hold "
            f"for a new one. Say what each is for: {'; '.join(stale)}. "
            "To keep them as they are, take the line `fitted` out of the task."
        )


def _chosen_without_target(task: Task, questions: list[str], targets: Targets) -> Iterator[str]:
    for name in questions:
        actions = task.questions[name].actions
        if name not in targets.actions and actions and round(actions.act, 2) != actions.act:
            yield f'act = {actions.act} of "{name}" needs --target-precision, or `precision` in its actions'
        below = task.escalation_thresholds().get(name, 0)
        if targets.escalate_share is None and round(below, 2) != below:
            yield f'below = {below} of "{name}" needs --escalate-share, or `share` in [escalate]'
    for name, trigger in (task.triggers or {}).items():
        if trigger.question in questions and name not in targets.triggers and round(trigger.above, 2) != trigger.above:
            yield f"above = {trigger.above} needs --trigger {name} and a target, or `precision` or `recall` beside it"
