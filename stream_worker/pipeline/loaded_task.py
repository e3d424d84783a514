"""A task with its models loaded: the parts that take an event to its answers, and their fingerprint."""

import copy

from msgspec.structs import replace

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.escalation import Escalation
from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.blends import Blend
from riparian.engine.fitted.trees import FactAnswerer, Trees
from riparian.engine.models.config import Config
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.fingerprint import fingerprint, fingerprint_parts
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.prompt import ModelFiles
from riparian.engine.scoring.readout import Readout, read_layers
from riparian.engine.scoring.stage import Stage, questions_without_head
from riparian.schemas.task import Input, Question, Task
from riparian.stream_worker.pipeline.intake import Intake
from riparian.stream_worker.state.digests import trigger_digest


class LoadedTask:
    """`intake` makes windows of records, and `cascade` answers them."""

    def __init__(self, task: Task, engines: EnginePool, fit: bytes | None = None, is_recorded: bool = False) -> None:
        """`fit` stands in for the fitted file that the task names.

        A task that `is_recorded` has run already, so its questions aren't refused for lacking a fit.
        """
        self.fitted_file = fit or fitted_file.read_fitted(task)
        self.task = fitted_file.with_its_defaults(task, self.fitted_file)
        self._models = open_models(self.task)
        self.fitted = fitted_file.decode(self.fitted_file, self._models)
        if not is_recorded:  # This comes before any weights are loaded.
            for model, readouts in zip(self._models, self.fitted.readouts_by_stage, strict=False):
                model.prompt.check_unfitted(questions_without_head(self.task, readouts))
        self.stages = _load_stages(self._models, self.fitted.readouts_by_stage, engines)
        self._assemble(self.fitted.blends, self.fitted.trees)
        for stage in self.stages:
            stage.prepare()

    def _assemble(self, blends: dict[str, Blend], trees: dict[str, Trees]) -> None:
        self.stage = self.stages[0]
        may_overrule = self.task.escalate is not None and bool(self.task.escalate.overrule)
        escalations = [Escalation(self.task.escalation_thresholds(), blends, may_overrule) for _ in self.stages[1:]]
        self.cascade = Cascade(self.stages, escalations, FactAnswerer(self.task, trees) if trees else None)
        self.stage.prompt.refuses_unreadable = self.cascade.needs_model
        arithmetics = [stage.engine.arithmetic for stage in self.stages]
        self.fingerprint_parts = fingerprint_parts(self._models, arithmetics, self.fitted_file)
        self.fingerprint = fingerprint(self.fingerprint_parts)
        self.trigger_digest = trigger_digest(self.task)
        self.intake = Intake([stage.prompt for stage in self.stages], self.fingerprint, self.cascade.needs_model)

    def warm_up(self) -> None:
        for stage in self.stages:
            stage.warm_up()

    def with_mapping(self, mapping: Input) -> "LoadedTask":
        """Returns the same task for records whose parts are found by another [input]."""
        other = copy.copy(self)
        other.intake = self.intake.with_mapping(mapping)
        return other

    def as_shadow(self) -> "LoadedTask":
        """Returns the same task without its triggers."""
        shadow = copy.copy(self)
        shadow.task = replace(self.task, triggers=None)
        shadow.trigger_digest = trigger_digest(shadow.task)
        return shadow

    def asking(self, questions: dict[str, Question], none_check: bool | None) -> "LoadedTask":
        """Returns the same task with other questions, on the same engines. It doesn't use them yet."""
        other = copy.copy(self)
        thresholds = self._thresholds_for(questions)
        escalate = None
        if self.task.escalate is not None and thresholds:
            escalate = replace(self.task.escalate, below=thresholds)
        mapping = Input(mask=self.task.input.mask)
        other.task = replace(
            self.task.for_answers(), questions=questions, input=mapping, none_check=none_check, escalate=escalate
        )
        other.stages = [self.stage.asking(other.task)]
        if escalate is not None:
            other.stages.append(self._second_stage_for(other.task))
        other._models = [
            ModelFiles(model.checkpoint, stage.prompt) for model, stage in zip(self._models, other.stages, strict=False)
        ]
        kept = {name for name in self.fitted.questions if self.keeps_fit(name, other)}
        blends = {name: blend for name, blend in self.fitted.blends.items() if name in kept and name in thresholds}
        trees = {name: own for name, own in self.fitted.trees.items() if name in kept}
        if not blends and not trees and not any(stage.readouts for stage in other.stages):
            other.fitted_file = None
        other._assemble(blends, trees)
        return other

    def keeps_fit(self, question: str, other: "LoadedTask") -> bool:
        """Returns whether a task that `asking` has made puts one of these questions to each model as this one does."""
        count = 2 if question in other.task.escalation_thresholds() else 1
        pairs = zip(self.stages[:count], other.stages, strict=False)
        return all(own.keeps(question, asked.prompt) for own, asked in pairs)

    def escalates_to_language_model(self, question: str) -> bool:
        return self.task.escalation_thresholds().get(question, 0) > 0 and self.stages[1].reads_instructions

    def _thresholds_for(self, questions: dict[str, Question]) -> dict[str, float]:
        """Returns the threshold of each of these questions that can escalate.

        A new question can't, if the second model lacks the layers for it, or would lose another's fit by reading it.
        """
        if self.task.escalate is None:
            return {}
        below = self.task.escalate.below
        named = below if isinstance(below, dict) else dict.fromkeys(questions, below)
        thresholds = {name: named[name] for name in questions if named.get(name, 0) > 0}
        own = [name for name in thresholds if questions[name] == self.task.questions.get(name)]
        if not self.stages[1].runs_all_layers or self._needs_served_second_stage(own):
            return {name: thresholds[name] for name in own}
        return thresholds

    def _needs_served_second_stage(self, own_questions: list[str]) -> bool:
        """Returns whether one of these has a fit that holds only in the second model's prompt for the whole task."""
        if self.stages[1].prompt.questions_stand_alone:
            return False
        return not self.fitted.questions.isdisjoint(own_questions)

    def _second_stage_for(self, task: Task) -> Stage:
        """Returns a second stage for the questions that escalate in a task which `asking` has made."""
        served = self.stages[1]
        questions = {name: task.questions[name] for name in task.escalation_thresholds()}
        own = [name for name, question in questions.items() if question == self.task.questions.get(name)]
        changes_nothing = len(own) == len(questions) and task.none_check == self.task.none_check
        if changes_nothing or self._needs_served_second_stage(own):
            return served  # each query names the questions that it wants
        return served.asking(replace(task.stages()[1], questions=questions))


def _load_stages(
    models: list[ModelFiles], readouts_by_stage: list[dict[str, Readout]], engines: EnginePool
) -> list[Stage]:
    stages = list(zip(models, readouts_by_stage, strict=False))

    # Language models divide the KV cache's memory. Encoders need none, and load first, since on a GPU that cache
    # takes what is free.
    decoders = [index for index, model in enumerate(models) if isinstance(model.prompt.config, Config)]
    encoders = [index for index in range(len(models)) if index not in decoders]
    loaded = {}
    for index in encoders + decoders:
        (checkpoint, prompt), readouts = stages[index]
        layers = read_layers(prompt, readouts)
        cache_share = 1 / max(1, len(decoders))
        engine = engines.open(checkpoint, prompt.config, prompt.task.model.precision, layers, cache_share)
        loaded[index] = Stage(prompt, engine, readouts)
    return [loaded[index] for index in range(len(models))]
