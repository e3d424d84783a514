"""Works out what a fit sets thresholds for: the targets that the task keeps, and the flags that replace those."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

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
            if name not in task.question_triggers:
                raise RiparianError(f"--trigger {name} is a rule on a fact, whose threshold is yours to set")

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
        for name, trigger in task.question_triggers.items():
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
