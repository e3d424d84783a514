"""Loads a task's models as stages, and joins stages into a cascade."""

import logging
from collections.abc import Mapping, Sequence

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.escalation import Escalation
from riparian.engine.cascade.student_stage import StudentStage
from riparian.engine.cascade.task_files import TaskFiles
from riparian.engine.fitted.blends import Blend
from riparian.engine.fitted.fitted_file import Fitted
from riparian.engine.fitted.trees import FactAnswerer, Trees
from riparian.engine.models.config import Config
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.none_checks import covers_everything, is_none_watched, none_check_setting
from riparian.engine.scoring.prompt import ModelFiles
from riparian.engine.scoring.readout import read_layers
from riparian.engine.scoring.stage import Stage, questions_without_head
from riparian.schemas.errors import RiparianError
from riparian.schemas.questions import NONE
from riparian.schemas.task import Choice, Task

log = logging.getLogger(__name__)


def check_unfitted(models: Sequence[ModelFiles], fitted: Fitted, to_be_fitted: Sequence[str] = ()) -> None:
    """Raises Unanswerable if a model can't answer a question without a head, and has none. It needs no weights."""
    for (_, prompt), readouts in zip(models, fitted.readouts_by_stage, strict=True):
        without_head = questions_without_head(prompt.task, readouts)
        prompt.check_unfitted([name for name in without_head if name not in to_be_fitted])


def load_cascade(task: Task, models: Sequence[ModelFiles], fitted: Fitted, engines: EnginePool) -> Cascade:
    """Loads the weights of each of the task's models. A broken model fails here, and not at the first event."""
    stages = _load_stages(models, fitted, engines)
    cascade = cascade_of(task, stages, [escalation.blends for escalation in fitted.escalations], fitted.trees)
    _check_none_checks(task, cascade, fitted)
    for stage in stages:
        stage.prepare()
    return cascade


def load_with_student(files: TaskFiles, fitted: Fitted, engines: EnginePool) -> Cascade:
    """Returns a task's whole cascade, with its student if it has one."""
    cascade = load_cascade(files.task, files.models, fitted, engines) if files.models else Cascade([], [])
    if files.student is not None:
        cascade.student = StudentStage(files.task, files.student, engines.settings.isa)
    for name in files.task.questions:
        if is_none_watched(files.task, name) and not cascade.checks_none(name):
            raise _lacks_check(files.task, name)
    return cascade


def _lacks_check(task: Task, question: str) -> RiparianError:
    return RiparianError(
        f'task {task.name}: a trigger watches {NONE}, and "{question}" has no none check. '
        "With a text encoder, set none_check = true."
    )


def _check_none_checks(task: Task, cascade: Cascade, fitted: Fitted) -> None:
    """Raises RiparianError if the task relies on a none check that it doesn't have. Says where a fit lacks one."""
    first = cascade.stages[0]
    is_text_encoder = first.prompt.offers_none_check and not first.reads_instructions
    for name, question in task.questions.items():
        if cascade.checks_none(name) or not isinstance(question, Choice):
            continue
        setting, is_watched = none_check_setting(task, name), is_none_watched(task, name)
        # A fit of 0.1.0 stored no read-out where the plain one won.
        readout = first.readouts.get(name)
        lacks_threshold = fitted.defaults == 1 if readout is None else readout.none_check is None
        if is_text_encoder and lacks_threshold and setting is not False:
            lack = f'task {task.name}: the fit of "{name}" has no none check. Fitting again adds one'
            if setting is True or is_watched:
                raise RiparianError(f"{lack}, which the task needs.")
            if not covers_everything(question):
                log.warning("%s. Until then, every event gets one of its options.", lack)
        if is_watched:
            raise _lacks_check(task, name)


def cascade_of(
    task: Task, stages: Sequence[Stage], blends: Sequence[Mapping[str, Blend]], trees: Mapping[str, Trees]
) -> Cascade:
    """Joins a task's stages by its escalations. `blends` has an item for each of those."""
    escalations = [
        Escalation(escalate.thresholds(task.questions), own_blends, bool(escalate.overrule))
        for escalate, own_blends in zip(task.escalations(), blends, strict=True)
    ]
    cascade = Cascade(stages, escalations, FactAnswerer(task, trees, stages[0].scorer) if trees else None)
    stages[0].prompt.refuses_unreadable = cascade.needs_model
    return cascade


def _load_stages(models: Sequence[ModelFiles], fitted: Fitted, engines: EnginePool) -> list[Stage]:
    # Language models divide the KV cache's memory. Encoders need none, and load first, since on a GPU that cache
    # takes what is free.
    decoders = [index for index, model in enumerate(models) if isinstance(model.prompt.config, Config)]
    encoders = [index for index in range(len(models)) if index not in decoders]
    cache_share = 1 / max(1, len(decoders))
    loaded = {}
    for index in encoders + decoders:
        checkpoint, prompt = models[index]
        readouts = fitted.readouts_by_stage[index]
        layers = read_layers(prompt, readouts)
        engine = engines.open(checkpoint, prompt.config, prompt.task.model.precision, layers, cache_share)
        loaded[index] = Stage(prompt, engine, readouts)
    return [loaded[index] for index in range(len(models))]
