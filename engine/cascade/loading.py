"""Loads a task's models as stages, and joins stages into a cascade."""

from collections.abc import Mapping, Sequence

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.escalation import Escalation
from riparian.engine.fitted.blends import Blend
from riparian.engine.fitted.fitted_file import Fitted
from riparian.engine.fitted.trees import FactAnswerer, Trees
from riparian.engine.models.config import Config
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.prompt import ModelFiles
from riparian.engine.scoring.readout import read_layers
from riparian.engine.scoring.stage import Stage, questions_without_head
from riparian.schemas.task import Task


def check_unfitted(models: Sequence[ModelFiles], fitted: Fitted, to_be_fitted: Sequence[str] = ()) -> None:
    """Raises Unanswerable if a model can't answer a question without a head, and has none. It needs no weights."""
    for (_, prompt), readouts in zip(models, fitted.readouts_by_stage, strict=True):
        without_head = questions_without_head(prompt.task, readouts)
        prompt.check_unfitted([name for name in without_head if name not in to_be_fitted])


def load_cascade(task: Task, models: Sequence[ModelFiles], fitted: Fitted, engines: EnginePool) -> Cascade:
    """Loads the weights of each of the task's models. A broken model fails here, and not at the first event."""
    stages = _load_stages(models, fitted, engines)
    cascade = cascade_of(task, stages, [escalation.blends for escalation in fitted.escalations], fitted.trees)
    for stage in stages:
        stage.prepare()
    return cascade


def cascade_of(
    task: Task, stages: Sequence[Stage], blends: Sequence[Mapping[str, Blend]], trees: Mapping[str, Trees]
) -> Cascade:
    """Joins a task's stages by its escalations. `blends` has an item for each of those."""
    escalations = [
        Escalation(escalate.thresholds(task.questions), own_blends, bool(escalate.overrule))
        for escalate, own_blends in zip(task.escalations(), blends, strict=True)
    ]
    cascade = Cascade(stages, escalations, FactAnswerer(task, trees) if trees else None)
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
