"""Reads a call's facts, which are plain values, from the same paths as in a record."""

from typing import Any

from riparian.stream_worker.events.fields import steps_to, value_at
from riparian.stream_worker.events.numbers import has_two_readings, two_readings
from riparian.stream_worker.http.refusal import Refusal
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.state.facts.fact_rule import Facts


def facts_of_call(served: LoadedTask, content: dict[str, Any]) -> Facts | None:
    """Returns the facts of a call whose whole body is `content`. Refuses one that would be judged without a fact.

    Clients of decision models send a state and nothing else, so a fact is null only if the call says so.
    """
    task = served.task
    fields = {path: _field(content, path, task.input.state_paths) for path in task.fact_fields}
    facts = served.intake.facts_alone(fields)
    if facts is None:
        return None
    for name, fact in (task.facts or {}).items():
        if name in facts.unreadable and fact.field is not None and fields[fact.field] is not None:
            value = fields[fact.field]
            message = f"the fact {name} needs a number here, or null"
            if has_two_readings(value):
                message = two_readings(value, fact.field)
            raise Refusal(422, "invalid_field", message, fact.field)
    return facts


def _field(content: dict[str, Any], path: str, state_paths: list[str]) -> Any:
    """Returns a field from beside the state, or from inside it if the model reads that field in a stream too."""
    holders = [content]
    if state_paths in ([], ["state"]) or path in state_paths:
        holders.append(content["state"] if isinstance(content.get("state"), dict) else {})
    for holder in holders:
        if (steps := steps_to(holder, path)) is not None:
            return value_at(holder, steps)
    message = f'the task\'s facts read the field "{path}". Give it beside "state", as a number, or as null if unknown'
    raise Refusal(422, "missing", message, path)
