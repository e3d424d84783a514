"""Finds the task that made a published decision, among the files that a user gave and those that workers kept."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from riparian.engine.cascade.task_files import Learnt, TaskFiles
from riparian.engine.devices.backends import open_backend
from riparian.engine.devices.settings import Settings
from riparian.engine.scoring.kinds import open_models
from riparian.replay.recording.entries import task_entry, tensor_checksums
from riparian.schemas.decision import Decision
from riparian.schemas.errors import RiparianError
from riparian.schemas.recording import KeptTask, TaskEntry, stored_task
from riparian.schemas.task import Task
from riparian.stream_worker.pipeline.intake import Intake
from riparian.stream_worker.pipeline.task_store import kept_task
from riparian.stream_worker.state.windows import window_start

log = logging.getLogger(__name__)


class KnownTask(NamedTuple):
    entry: TaskEntry
    task: Task
    frame_intake: Intake | None  # gives the digest of a frame's pixels, if the model sees frames

    def window_start(self, number: int) -> int:
        window = self.task.window
        return number if window is None else window_start(number, window.size, window.stride)


class KnownTasks:
    """Holds tasks by their fingerprint and their triggers' digest. `used` has those that were asked for."""

    def __init__(self, given: Sequence[Task], settings: Settings) -> None:
        self._kept: dict[tuple[str, str], KeptTask] = {}
        self.used: dict[tuple[str, str], KnownTask] = {}
        for written in given:
            files = TaskFiles.open(written, Learnt.of(written))
            backends = [open_backend(settings, model.prompt.task.model.precision) for model in files.models]
            parts = files.fingerprint_parts([ops.arithmetic for ops in backends])
            # A file may have gained its [triggers] and [output] since it decided.
            for variant in (files.task, files.task.for_answers()):
                self.add(kept_task(variant, [ops.precision for ops in backends], parts, files.learnt))

    def add(self, kept: KeptTask) -> None:
        """Adds a task, unless it is known. So a given file, which says where the model is here, comes first."""
        self._kept.setdefault((kept.fingerprint, kept.edition), kept)

    def of(self, decision: bytes, fingerprint: str, edition: str) -> KnownTask:
        """Returns the task that made a decision, which is given as JSON."""
        name = (fingerprint, edition)
        if name not in self.used:
            if name not in self._kept:
                raise _unknown(msgspec.json.decode(decision, type=Decision), edition)
            self.used[name] = _opened(self._kept[name])
        return self.used[name]


def _opened(kept: KeptTask) -> KnownTask:
    try:
        task = stored_task(kept)
    except msgspec.DecodeError as error:
        raise RiparianError(
            f"the kept task {kept.fingerprint} can't be read ({error}). Is this release too old?"
        ) from None
    if "weights" not in kept.parts:  # Its student answered alone.
        return KnownTask(task_entry(kept, tensors={}), task, None)
    try:
        models = open_models(task)
    except RiparianError as error:
        log.warning("the model of the task %s isn't here, so give `replay` its place: %s", kept.fingerprint, error)
        return KnownTask(task_entry(kept, tensors={}), task, None)
    has_same_weights = models[0].checkpoint.digest == kept.parts["weights"]
    entry = task_entry(kept, tensor_checksums(models) if has_same_weights else {})
    return KnownTask(entry, task, Intake([models[0].prompt]) if models[0].prompt.sees_frames else None)


def _unknown(decision: Decision, edition: str) -> RiparianError:
    name = f"the fingerprint {decision.fingerprint}"
    if edition:
        name += f" and the edition {edition} of its [triggers] and [output]"
    return RiparianError(
        f"{decision.source} was decided by task {decision.task}, version {decision.task_version}, with {name}, "
        "which no worker has kept and no given task has. Add its file with --also, and use the workers' --device."
    )
