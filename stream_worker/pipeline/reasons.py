"""Finds the facts and fields that made a trigger fire, by leaving each out in turn, as `riparian explain` does.

Triggers move after the models are done with a job. So the models answer an event's variants beforehand, if the event
is above a trigger's threshold. Trees answer them only once it has fired.
"""

from collections.abc import Iterable, Mapping
from math import isnan, nan
from typing import Literal, TypeAlias

from msgspec.structs import replace

from riparian.engine.cascade.answered import Answered
from riparian.schemas.decision import Answer, NoulAnswer, Reason
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Task
from riparian.schemas.triggers import Trigger
from riparian.stream_worker.pipeline.batch import EventBatch
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.omissions import NewestEvent, WithoutPart, student_without_fields
from riparian.stream_worker.state.triggers import level_of

_MOST_REASONS = 3

# What the models answer without a part of an event, by the part's kind and name.
Variants: TypeAlias = dict[tuple[Literal["field", "fact"], str], Answered]


def explained_triggers(task: Task) -> list[Trigger]:
    """Returns the triggers whose reasons depend on the answers."""
    return [trigger for trigger in task.question_triggers.values() if trigger.reasons]


def is_seen_in_parts(loaded_task: LoadedTask, batch: EventBatch, row: int) -> bool:
    """Returns whether the models read several fields or facts of a row, so that they can answer without one."""
    cascade, event = loaded_task.cascade, batch.events[row]
    has_parts = isinstance(event.state, dict) or (event.image is not None and event.state is not None)
    shows_facts = row in batch.facts and any(prompt.reads_facts for prompt in cascade.prompts)
    return cascade.needs_model and (has_parts or shows_facts)


def may_fire(task: Task, final: Answered) -> bool:
    """Returns whether the answers are above the threshold of a trigger that has reasons."""
    return any(_level(trigger, final) > trigger.threshold for trigger in explained_triggers(task))


def variants_of(loaded_task: LoadedTask, batch: EventBatch, row: int) -> Variants:
    """Runs the models, so only the engine's thread may call it."""
    cascade, given = loaded_task.cascade, batch.answers[row]
    if cascade.student is not None and given is not None and given.by_student:
        state = loaded_task.intake.reader.masked(batch.events[row].state)
        answers = student_without_fields(cascade.student, state)
        return {("field", name): one for name, one in answers.items() if one is not None}
    window = loaded_task.intake.window_of_known(batch, row)
    newest = NewestEvent(window, batch.facts[row].values if row in batch.facts else {})
    parts = list(newest.without_parts(0, cascade.stages[0].prompt))
    _, *outcomes = cascade.answer_variants([window, *(WithoutPart(newest, part) for part in parts)])
    return {(part.kind, part.name): one for part, one in zip(parts, outcomes, strict=True) if isinstance(one, Answered)}


def reasons_for(
    loaded_task: LoadedTask, fired: Iterable[str], facts: FactValues, of_models: Answered, variants: Variants
) -> list[Reason]:
    """Returns the reasons of those of the fired triggers that ask for them. `of_models` is before any trees."""
    reasons = []
    for name in fired:
        trigger = (loaded_task.task.triggers or {})[name]
        if trigger.reasons and trigger.fact is not None:
            reasons.append(Reason(trigger=name, kind="fact", name=trigger.fact))
        elif trigger.reasons:
            reasons += _strongest(loaded_task, name, facts, of_models, variants)
    return reasons


def _strongest(
    loaded_task: LoadedTask, name: str, facts: FactValues, of_models: Answered, variants: Variants
) -> list[Reason]:
    task = loaded_task.task
    without: Variants = {("fact", fact): of_models for fact in facts}
    without |= variants
    if not any(kind == "field" for kind, _ in without):
        # No model can answer an event without its only text. Trees can, and otherwise its effect is NaN.
        text_name = ", ".join(task.input.state_paths) or "state"
        without["field", text_name] = replace(of_models, answers=_unknown(of_models.answers))
    shown_facts = [facts | {part: None} if kind == "fact" else facts for kind, part in without]
    final = loaded_task.cascade.with_trees([facts, *shown_facts], [of_models, *without.values()])
    given, *varied = (_level(task.question_triggers[name], one) for one in final)
    reasons = [
        Reason(trigger=name, kind=kind, name=part, effect=None if isnan(level) else given - level)
        for (kind, part), level in zip(without, varied, strict=True)
        if level < given or isnan(level)
    ]
    return sorted(reasons, key=lambda reason: -(reason.effect or 0))[:_MOST_REASONS]


def _level(trigger: Trigger, answered: Answered) -> float:
    return level_of(trigger, answered.answers, None) or 0


def _unknown(answers: Mapping[str, Answer]) -> dict[str, Answer]:
    """Returns answers whose probabilities trees take as missing, as they take a null fact."""
    return {
        name: replace(answer, noul=nan)
        if isinstance(answer, NoulAnswer)
        else replace(answer, probabilities=dict.fromkeys(answer.probabilities, nan))
        for name, answer in answers.items()
    }
