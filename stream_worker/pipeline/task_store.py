"""Puts a task into the form in which topics and recordings keep it."""

import contextlib
from collections.abc import Sequence
from importlib.metadata import version

import msgspec
from msgspec.structs import replace

from riparian.engine.cascade.task_files import Learnt
from riparian.engine.scoring.fingerprint import fingerprint, first_fingerprint
from riparian.schemas.defaults import DEFAULTS_VERSION
from riparian.schemas.recording import KeptTask, stored_task
from riparian.schemas.task import Task
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.state.digests import trigger_digest, window_digest


def kept_task(task: Task, precisions: Sequence[str], parts: dict[str, str], learnt: Learnt) -> KeptTask:
    """Returns the kept form of a task whose models ran in these precisions. There are none if none was loaded."""
    as_it_ran = replace(task, fitted=None, student=None)
    if precisions:
        first, *later = (replace(one.model, precision=own) for one, own in zip(task.stages(), precisions, strict=True))
        escalations = [replace(one, model=model) for one, model in zip(task.escalations(), later, strict=True)]
        as_it_ran = replace(as_it_ran, model=first).with_escalations(escalations)
    return KeptTask(
        fingerprint=fingerprint(parts),
        edition=trigger_digest(task),
        window_basis=window_digest(task),
        parts=parts,
        task=msgspec.json.encode(as_it_ran),
        fitted=learnt.fitted,
        student=learnt.student,
        defaults=DEFAULTS_VERSION,
        release=version("riparian"),
    )


def kept_task_of(loaded_task: LoadedTask) -> KeptTask:
    precisions = [stage.engine.precision for stage in loaded_task.stages]
    return kept_task(loaded_task.task, precisions, loaded_task.fingerprint_parts, loaded_task.files.learnt)


def window_digests(loaded_tasks: Sequence[LoadedTask], kept_tasks: Sequence[KeptTask]) -> dict[str, str]:
    """Returns today's window digest for each fingerprint under which these tasks may have stored windows."""
    digests = {first_fingerprint(one.task, one.fingerprint_parts): one.intake.window_digest for one in loaded_tasks}
    for kept in kept_tasks:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):  # A later release may have kept it.
            digests[kept.fingerprint] = window_digest(stored_task(kept))
    return digests
