"""Chooses the prompt and the scorer that suit a checkpoint."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.registry import read_encoder_config
from riparian.engine.runtime.pool import AnyEngine
from riparian.engine.scoring.classifier.prompt import ClassifierPrompt
from riparian.engine.scoring.classifier.scorer import ClassifierScorer
from riparian.engine.scoring.none_checks import none_check_setting
from riparian.engine.scoring.plain.prompt import PlainPrompt
from riparian.engine.scoring.plain.scorer import PlainScorer
from riparian.engine.scoring.prompt import ModelFiles, Prompt
from riparian.engine.scoring.readout import Readout
from riparian.engine.scoring.scorer import Scorer
from riparian.engine.scoring.similarity.prompt import SimilarityPrompt
from riparian.engine.scoring.similarity.scorer import SimilarityScorer
from riparian.engine.scoring.startlux.config import read_decision_config
from riparian.engine.scoring.startlux.prompt import StartLuxPrompt
from riparian.engine.scoring.startlux.scorer import StartLuxScorer
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Task, doubts_about

log = logging.getLogger(__name__)

_SCORERS: dict[type[Prompt], Callable[[Any, Any, Mapping[str, Readout]], Scorer]] = {
    PlainPrompt: PlainScorer,
    StartLuxPrompt: StartLuxScorer,
    SimilarityPrompt: SimilarityScorer,
    ClassifierPrompt: ClassifierScorer,
}


def open_models(task: Task) -> list[ModelFiles]:
    """Returns the checkpoint and the prompt of each of the task's stages. No weights are read yet."""
    for doubt in doubts_about(task.questions):
        log.warning("task %s: %s", task.name, doubt)
    models: list[ModelFiles] = []
    for stage_task in task.stages():
        if models:  # What the first model takes is not refused later for its length.
            stage_task = replace(stage_task, overflow=models[0].prompt.overflow)
        checkpoint = Checkpoint(stage_task.model)
        models.append(ModelFiles(checkpoint, load_prompt(stage_task, checkpoint)))
    prompts = [model.prompt for model in models]
    if not (all(prompt.reads_text for prompt in prompts) or all(prompt.sees_frames for prompt in prompts)):
        raise RiparianError(f"task {task.name}: one of its models reads only text, and the other only frames")
    asks_for_none_check = any(none_check_setting(task, name) is True for name in task.questions)
    if asks_for_none_check and not any(prompt.offers_none_check for prompt in prompts):
        raise RiparianError(
            f"task {task.name}: none_check needs a text encoder that is no classifier, or StartLux-Decision"
        )
    return models


def load_prompt(task: Task, checkpoint: Checkpoint) -> Prompt:
    encoder_config = read_encoder_config(checkpoint)
    if encoder_config is not None:
        return (ClassifierPrompt if encoder_config.labels else SimilarityPrompt)(task, checkpoint, encoder_config)
    decision_config = read_decision_config(checkpoint)
    if decision_config is not None:
        return StartLuxPrompt(task, checkpoint, decision_config)
    return PlainPrompt(task, checkpoint)


def scorer_for(prompt: Prompt, engine: AnyEngine, readouts: Mapping[str, Readout]) -> Scorer:
    return _SCORERS[type(prompt)](prompt, engine, readouts)
