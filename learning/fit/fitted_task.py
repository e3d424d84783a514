"""Makes the task file that `fit` writes: the user's own, comments and all, with what was learnt."""

import os
from pathlib import Path
from typing import Any

import tomlkit

from riparian.learning.fit.thresholds.choice import Thresholds
from riparian.learning.fit.thresholds.targets import Targets
from riparian.schemas.task import Actions, ModelSpec, Task
from riparian.schemas.toml_file import read_text

_REVIEW = 0.5


def fitted_task(
    source: str, task: Task, new_path: Path, fitted_name: str, targets: Targets, thresholds: Thresholds
) -> str:
    """Returns the text of the task file at `source`, changed to use the fitted file and to lie at `new_path`.

    Each threshold has its target beside it, for the next fit. If a first fit can't reach a question's
    target precision, the question loses its actions, since those were set for its unfitted probabilities.
    """
    document: Any = tomlkit.parse(read_text(source).replace("\r\n", "\n"))
    document["version"] = task.version + 1
    document["fitted"] = fitted_name
    _keep_folder(document["model"], task.model, new_path)
    if task.escalate is not None:
        _keep_folder(document["escalate"]["model"], task.escalate.model, new_path)
    if thresholds.escalate_below:
        below = tomlkit.inline_table()
        below.update(task.escalation_thresholds() | thresholds.escalate_below)
        document["escalate"].pop("below", None)
        document["escalate"]["below"] = below
        document["escalate"]["share"] = targets.escalate_share
    for question, bounded in thresholds.actions.items():
        document["questions"][question].pop("actions", None)
        if bounded is not None:
            review = min(bounded.threshold, _review(task.questions[question].actions))
            actions = tomlkit.inline_table()
            actions.update(act=bounded.threshold, review=review, precision=targets.actions[question])
            document["questions"][question]["actions"] = actions
    for name, bounded in thresholds.triggers.items():
        trigger = document["triggers"][name]
        measure, share = targets.triggers[name]
        trigger.pop("recall" if measure == "precision" else "precision", None)
        trigger[measure] = share
        if bounded is not None:
            trigger["above"] = bounded.threshold
        if name in thresholds.clear_below:
            trigger["clear_below"] = thresholds.clear_below[name]
    return tomlkit.dumps(document)


def _review(actions: Actions | None) -> float:
    """Returns the user's own `review` where it stands beside a target, and otherwise the usual one."""
    if actions is None or actions.precision is None or actions.review == min(actions.act, _REVIEW):
        return _REVIEW
    return actions.review


def _keep_folder(table: Any, model: ModelSpec, new_path: Path) -> None:
    """Makes a model's relative path lead to the same folder from the new task file."""
    if os.path.isdir(model.path) and not os.path.isabs(os.path.expanduser(str(table["path"]))):
        table["path"] = os.path.relpath(os.path.realpath(model.path), new_path.parent.resolve())
