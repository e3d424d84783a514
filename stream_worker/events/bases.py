"""Names what a task's stored state means, so that another task can tell whether it may continue that state."""

import hashlib

import msgspec

from riparian.schemas.task import Task


def window_basis(task: Task) -> str:
    """Returns a name for what a task's windows hold. Tasks with the same basis can continue each other's windows."""
    mapping = task.input
    return _digest([mapping.key_paths, mapping.each, mapping.pattern, mapping.state, mapping.image, mapping.masking])


def history_basis(task: Task) -> str:
    """Returns a name for what ties a task's events to a history, which is their key."""
    return _digest(task.input.key_paths)


def first_history_basis(task: Task) -> str:
    """Returns the basis that version 1 of a stored history has for this task."""
    return _digest([task.input.key_paths, task.input.time, task.input.time_format])


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]
