"""Makes a task whose questions were edited, with all else kept, on the engines of the task that it came from.

It answers as its own file would, once that is saved with what is left of the fit.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from riparian.engine.cascade.asking import ServedCascade
from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.loading import cascade_of
from riparian.engine.fitted.fitted_file import Fitted, FittedEscalation
from riparian.engine.scoring.stage import Stage
from riparian.schemas.errors import Unanswerable
from riparian.schemas.task import Escalate, Question, Task
from riparian.schemas.triggers import Trigger


class Edited(NamedTuple):
    task: Task
    cascade: Cascade
    fitted: Fitted


class _EditedStage(NamedTuple):
    stage: Stage
    changed: set[str]  # the questions that it now words otherwise than the fit did


def edited(served: ServedCascade, questions: dict[str, Question]) -> Edited:
    """Raises Unanswerable if the first model can't be asked these questions. It doesn't use the engines yet."""
    if not served.cascade.stages:
        raise Unanswerable(served.task.name, "the task has a student alone, which answers only its own questions")
    choices = []
    for escalate in _escalations(served.task, questions):
        task = _task_with(served.task, questions, escalate)
        try:
            pairs = zip(served.cascade.stages, task.stages(), strict=False)  # It may have lost its second model.
            choices.append((task, [_edited_stage(stage, stage_task) for stage, stage_task in pairs]))
        except Unanswerable:
            if escalate is None and not choices:
                raise
    escalating = [choice for choice in choices if choice[0].escalate is not None]
    task, stages = min(escalating or choices, key=lambda choice: len(choice[1][-1].changed & served.fitted.questions))
    fitted = _what_is_left(served.fitted, task, stages)
    blends = [escalation.blends for escalation in fitted.escalations]
    return Edited(task, cascade_of(task, [one.stage for one in stages], blends, fitted.trees), fitted)


def _escalations(task: Task, questions: dict[str, Question]) -> Iterator[Escalate | None]:
    """Yields the ways to escalate, from the least changed.

    In `questions-first` a model's fit holds only for the questions that it was shown together. So the second way shows
    it no new one.
    """
    if (escalate := task.escalate) is not None:
        if isinstance(escalate.below, dict):
            escalate = replace(escalate, below={name: own for name, own in escalate.below.items() if name in questions})
        shown = [name for name in escalate.questions or task.questions if name in questions]
        unedited = [name for name in shown if questions[name] == task.questions[name]]
        for names in (None if escalate.questions is None else shown, unedited):
            if names != [] and (limited := replace(escalate, questions=names)).thresholds(questions):
                yield limited
    yield None


def _task_with(task: Task, questions: dict[str, Question], escalate: Escalate | None) -> Task:
    def is_valid(trigger: Trigger) -> bool:
        with suppress(ValueError):
            trigger.check_against(questions, task.facts or {})
            return True
        return False

    return replace(
        task,
        version=task.version + 1,
        student=None,
        escalate=escalate,
        input=replace(task.input, labels={name: own for name, own in task.input.labels.items() if name in questions}),
        questions=questions,
        triggers={name: trigger for name, trigger in (task.triggers or {}).items() if is_valid(trigger)} or None,
    )


def _edited_stage(served: Stage, task: Task) -> _EditedStage:
    questions, own = dict(task.questions), served.prompt.task.questions
    if not served.reads_instructions:  # An encoder's fit outlasts other instructions.
        questions |= {
            name: replace(questions[name], instructions=own[name].instructions) for name in own.keys() & questions
        }
    asked = served.asking(replace(task, questions=questions))
    changed = {name for name in questions if not served.keeps(name, asked.prompt)}
    return _EditedStage(Stage(asked.prompt.asking(task), asked.engine, asked.readouts), changed)


def _what_is_left(fitted: Fitted, task: Task, stages: list[_EditedStage]) -> Fitted:
    unchanged = [name for name in task.questions if not any(name in one.changed for one in stages)]
    escalations = []
    for (stage, _), earlier in zip(stages[1:], fitted.escalations, strict=False):
        blended = [name for name in unchanged if name in earlier.blends and name in stage.prompt.task.questions]
        escalations.append(FittedEscalation(dict(stage.readouts), {name: earlier.blends[name] for name in blended}))
    trees = {name: fitted.trees[name] for name in unchanged if name in fitted.trees}
    left = dataclasses.replace(fitted, readouts=dict(stages[0].stage.readouts), escalations=escalations, trees=trees)
    left.examples = {name: own for name, own in fitted.examples.items() if name in left.questions}
    left.summaries = {name: own for name, own in fitted.summaries.items() if name in unchanged}
    return left
