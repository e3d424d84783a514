"""`riparian.fit`, `riparian.evaluate` and `riparian.distil`, which do what the commands do, in memory."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

from msgspec.structs import replace

from riparian.engine.devices.settings import Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.learning.distil.distiller import AGREEMENT, Distiller
from riparian.learning.evaluate import evaluation
from riparian.learning.evaluate.evaluation import Evaluation
from riparian.learning.fit.fitter import ADVICE
from riparian.learning.fit.fitting import Fitting, Tuning
from riparian.learning.fit.thresholds.targets import TargetFlags
from riparian.learning.fit.tuning.folders import draft_in, keep_tuned_model
from riparian.learning.labels.example_reader import LabelledInputs, NamedInput
from riparian.schemas.errors import RiparianError
from riparian.schemas.event import Event
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.record import Record, record_of_value
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

log = logging.getLogger(__name__)

Events: TypeAlias = Iterable[Event | Mapping[str, Any] | str | bytes]

_NAME = "the events"


def fit(
    task: Task,
    events: Events,
    *,
    target_precision: float | None = None,
    target_recall: float | None = None,
    triggers: Sequence[str] = (),
    escalate_share: float | None = None,
    forget: bool = False,
    tune: str | os.PathLike[str] | None = None,
    seed: int = 0,
    settings: Settings | None = None,
) -> Task:
    """Returns the task fitted to labelled events. The keywords are the flags of `riparian fit`.

    Raises RiparianError if the labels can't be fitted, or don't reach a target. The fit lasts as long as this process
    does, so keep it with `Task.save`. `tune` names the folder in which a tuned model is kept, if tuning pays.
    """
    flags = TargetFlags(target_precision, target_recall, triggers, escalate_share)
    flags.check(task, f"task {task.name}")
    with nullcontext() if tune is None else draft_in(Path(tune)) as draft:
        fitting = Fitting(task, _labelled(events), flags, forget, None if draft is None else Tuning(draft, seed))
        for question, why in fitting.fitter.left_out.items():
            log.warning("%s stays as it was: %s. %s", question, why, ADVICE)
        new = fitting.run(EnginePool(settings or Settings()))
        if not new.thresholds.are_all_met:
            missed = [name for name, own in (new.thresholds.actions | new.thresholds.triggers).items() if own is None]
            raise RiparianError(
                f"the labels don't show that {', '.join(missed)} reaches its target. Ask for less, or label more."
            )
        if new.verdict is not None and not new.is_tuned:
            log.warning("tuning didn't pay on the held-out events, so this is the plain fit")
        return replace(keep_tuned_model(new.task, "model") if new.is_tuned else new.task, fitted=_kept(new.fitted))


def evaluate(task: Task, events: Events, *, settings: Settings | None = None) -> Evaluation:
    """Returns what `riparian eval --json` prints, as an object: `.questions[NAME].accuracy` and so on."""
    return evaluation.evaluate_inputs(LoadedTask(task, EnginePool(settings or Settings())), _labelled(events))


def distil(
    task: Task, events: Events, *, agreement: float = AGREEMENT, seed: int = 0, settings: Settings | None = None
) -> Task:
    """Returns the task with a student that the unlabelled events have taught. Keep it with `Task.save`."""
    distiller = Distiller(task, EnginePool(settings or Settings()), agreement, seed)
    records, mapping = _records(events)
    distiller.read(_NAME, records, mapping)
    student, _ = distiller.distil()
    return replace(task, version=task.version + 1, student=_kept(student))


def _labelled(events: Events) -> LabelledInputs:
    return LabelledInputs([NamedInput(_NAME, *_records(events))])


def _records(events: Events) -> tuple[Iterator[Record], Input | None]:
    """Returns the records, and the [input] that replaces the task's if they are Events, which are taken as they are."""
    if isinstance(events, Event | Mapping | str | bytes) or hasattr(events, "columns"):
        raise TypeError('give a list of events. For a DataFrame, that is its to_dict("records").')
    values = list(events)
    kinds = {isinstance(value, Event) for value in values}
    if len(kinds) > 1:
        raise TypeError("give either Events alone, or dicts and texts")
    return map(record_of_value, values, count(1)), Input() if kinds == {True} else None


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """Returns a private folder, which is removed when the process ends."""
    return tempfile.TemporaryDirectory(prefix="riparian-")


def _kept(content: bytes) -> str:
    path = Path(_scratch().name, f"{hashlib.sha256(content).hexdigest()[:32]}.safetensors")
    path.write_bytes(content)
    return str(path)
