"""Lets a task be fitted again if release 0.1.0 made its present fit. That release stored no labels and no targets."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from riparian.engine.fitted.fitted_file import Provenance
from riparian.learning.fit.thresholds.targets import Targets
from riparian.learning.labels.examples import Example, Examples
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Task


def earlier_file(examples: Sequence[Example], present: Provenance) -> int | None:
    """Guesses which file the present fit learnt from: the one that labels the most of its events."""
    seen = set(present.seen.tolist())
    files = Counter(label.file for example in examples if example.digest in seen for label in example.given)
    return max(sorted(files), key=files.__getitem__, default=None)


def count_missing(present: Provenance, examples: Examples) -> tuple[int, int]:
    """Returns at least how many of the present fit's examples are missing, and how many it had.

    Its digests change with every edit of the task, so only their number can be compared.
    """
    total = len(present.seen)
    return total - len(examples.labelled) - examples.duplicates, total


def check_kept_thresholds(task: Task, questions: Collection[str], targets: Targets, present: Provenance) -> None:
    """Raises RiparianError if a threshold was chosen for the present fit's probabilities, and its target is unknown.

    Release 0.1.0 wrote thresholds with three decimals or more, so one with fewer is taken for the user's own. Such a
    threshold stays, and the report shows its effect on the new probabilities.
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
    for name, trigger in task.question_triggers.items():
        above = trigger.threshold
        if trigger.question in questions and name not in targets.triggers and round(above, 2) != above:
            yield f"above = {above} needs --trigger {name} and a target, or `precision` or `recall` beside it"
