"""Digests of the parts of a task that give its stored state a meaning.

A task may go on from another task's state if both have the same digest for that kind of state.
"""

from riparian.engine.scoring.fingerprint import json_digest, without_unset
from riparian.schemas.task import Task


def window_digest(task: Task) -> str:
    """Returns a digest of the keys of [input] that say what a window holds."""
    mapping = task.input
    keys = [mapping.key_paths, mapping.each, mapping.pattern, mapping.state, mapping.image, mapping.masking]
    return _short(keys if mapping.crop is None else [*keys, mapping.crop])


def history_digest(task: Task) -> str:
    """Returns a digest of what ties an event to a history, which is its key."""
    return _short(task.input.key_paths)


def first_history_digest(task: Task) -> str:
    """Returns the digest that version 1 of a stored history has for this task."""
    return _short([task.input.key_paths, task.input.time, task.input.time_format])


def trigger_digest(task: Task) -> str:
    """Returns a digest of [triggers] and [output], which the fingerprint leaves out, or "" if the task has neither."""
    if not task.triggers and task.output is None:
        return ""
    return _short([without_unset(task.triggers), without_unset(task.output)])


def _short(value: object) -> str:
    return json_digest(value)[:16]
