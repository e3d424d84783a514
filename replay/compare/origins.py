"""Says what made each side's decisions, and in what the two sides differ."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from riparian.engine.scoring.fingerprint import part_in_words
from riparian.replay.compare.report import Origin
from riparian.replay.recording.entries import RanTask
from riparian.schemas.task import Task

_UNSET = "not set"
_NAMED_TABLES = ("questions", "triggers")  # Their members' own names say enough.
# These parts of a fingerprint follow from the task's keys, and so are named only if no key has changed.
_DERIVED_PARTS = ("task", "prompt", "none")
_PARTS_OF_WEIGHTS = ("config", "tokenizer", "reading")


def described(origin: Origin, ran_tasks: list[RanTask]) -> Origin:
    """Returns the origin with the models of the first of these tasks that has its fingerprint, if one has."""
    for ran in ran_tasks:
        if ran.fingerprint == origin.fingerprint:
            models = [stage.model for stage in ran.task.stages()]
            paths = ", then ".join(model.path for model in models)
            precisions = ", then ".join(str(model.precision) for model in models)
            return replace(origin, model=paths, precision=precisions)
    return origin


def differences(a: list[Origin], b: list[Origin], ran_in_a: list[RanTask], ran_in_b: list[RanTask]) -> list[str]:
    """Returns a line for each thing that is known to differ, such as "outage.above: 0.8 to 0.9".

    If a side had several tasks, its last is compared.
    """
    if ran_in_a and ran_in_b:
        found = _task_differences(ran_in_a[-1], ran_in_b[-1])
        if found or {one.fingerprint for one in a} == {one.fingerprint for one in b}:
            return found
    found = []
    for key, field in (("name", "task"), ("version", "version")):
        then, now = (" and ".join(dict.fromkeys(str(getattr(one, field)) for one in side)) for side in (a, b))
        if then != now:
            found.append(f"{key}: {then} to {now}")
    if {one.fingerprint for one in a} != {one.fingerprint for one in b}:
        found.append("the fingerprint, which covers all that can change an answer")
    return found


def _task_differences(a: RanTask, b: RanTask) -> list[str]:
    parts = [name for name in a.parts | b.parts if a.parts.get(name) != b.parts.get(name)]
    found = list(_changes(_table(a.task, parts), _table(b.task, parts), ()))
    keys = {line.partition(":")[0] for line in found}
    for part in parts:
        stage, _, kind = part.rpartition(".")
        prefix = f"{stage}." if stage else ""
        is_explained = (
            (kind in _DERIVED_PARTS and bool(keys))
            or (kind == "arithmetic" and f"{prefix}model.precision" in keys)
            or (kind in _PARTS_OF_WEIGHTS and f"{prefix}weights" in parts)
            or (bool(stage) and stage in keys)
        )
        if not is_explained:
            found.append(part_in_words(part))
    return found


def _table(task: Task, changed_parts: list[str]) -> dict[str, Any]:
    """Returns a task's keys. The same weights are the same model, wherever they lie."""
    if not any(part.endswith("weights") for part in changed_parts):
        task = task.with_models(lambda model: replace(model, path="", revision=None, digest=None))
    table: dict[str, Any] = msgspec.to_builtins(replace(task, fitted=None, student=None))
    return table


def _changes(then: Any, now: Any, path: tuple[str, ...]) -> Iterator[str]:
    name = ".".join(path[1:] if len(path) > 2 and path[0] in _NAMED_TABLES else path)
    if len(path) == 1 and path[0] in (*_NAMED_TABLES, "facts", "output", "history"):
        then, now = then or {}, now or {}
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then | now:
            if path[-1:] == ("criteria",) and (key in then) != (key in now):
                yield f"{name}.{key}: {'added' if key in now else 'removed'}"
            else:
                yield from _changes(then.get(key), now.get(key), (*path, key))
        if path[-1:] == ("criteria",) and then.keys() == now.keys() and list(then) != list(now):
            yield f"{name}: in another order"
    elif then != now:
        if None in (then, now) and isinstance(then or now, dict):
            yield f"{name}: {'added' if then is None else 'removed'}"
        else:
            yield f"{name}: {_shown(then)} to {_shown(now)}"


def _shown(value: Any) -> str:
    return _UNSET if value is None else json.dumps(value, ensure_ascii=False)
