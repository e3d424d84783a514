"""Migrates stored tasks. It lists the defaults that have changed, so that a task in a recording, in a topic or beside
a fit keeps its answers, and a fingerprint keeps its meaning.

To change a default, make the key's default None, add its old value to FIRST_DEFAULTS, raise DEFAULTS_VERSION, and write
the old value out in `with_defaults_of`. A test compares every key's first default with what the releases had.
"""

from typing import Any, TypeVar

from msgspec.structs import replace

from riparian.schemas.facts import History
from riparian.schemas.table import TomlTable
from riparian.schemas.task import Escalate, Task

_Table = TypeVar("_Table", bound=TomlTable)

DEFAULTS_VERSION = 2  # Fits, recordings and kept tasks store it. Those that don't are of version 1.

# What each of these keys meant in version 1 when a task left it out.
FIRST_DEFAULTS: dict[type, dict[str, Any]] = {
    Task: {"prior": "none", "overflow": "error", "none_check": "learnt"},
    Escalate: {"overrule": True},
    History: {"size": 100, "dedupe": False, "one_key": True},
}


def with_defaults_of(version: int, task: Task) -> Task:
    """Returns the task with that version's value for each key that it leaves out, and whose default has changed."""
    if version >= DEFAULTS_VERSION:
        return task
    if task.escalate is not None:
        task = replace(task, escalate=_with_first_defaults(task.escalate))
    if task.keeps_history or task.history is not None:
        task = replace(task, history=_with_first_defaults(task.history or History()))
    return _with_first_defaults(task)


def _with_first_defaults(table: _Table) -> _Table:
    unset = {key: value for key, value in FIRST_DEFAULTS[type(table)].items() if getattr(table, key) is None}
    return replace(table, **unset)
