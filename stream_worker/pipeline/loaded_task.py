"""A task with its models loaded: the parts that take an event to its answers, and their fingerprint."""

import copy

from msgspec.structs import replace

from riparian.engine.cascade.asking import ServedCascade
from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.loading import check_unfitted, load_cascade
from riparian.engine.fitted import fitted_file
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.fingerprint import fingerprint, fingerprint_parts
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.prompt import ModelFiles
from riparian.schemas.task import Input, NoneCheckSetting, Question, Task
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
        models = open_models(self.task)
        self._checkpoints = [model.checkpoint for model in models]
        self.fitted = fitted_file.decode(self.fitted_file, models)
        if not is_recorded:
            check_unfitted(models, self.fitted)
        self._shares_segments = engines.settings.remembers_answers
        self._use(load_cascade(self.task, models, self.fitted, engines))

    def _use(self, cascade: Cascade) -> None:
        self.cascade = cascade
        self.stages = cascade.stages
        self.stage = cascade.stages[0]
        self.checks_none = any(map(cascade.checks_none, self.task.questions))
        models = [ModelFiles(self._checkpoints[index], stage.prompt) for index, stage in enumerate(self.stages)]
        arithmetics = [stage.engine.arithmetic for stage in self.stages]
        self.fingerprint_parts = fingerprint_parts(models, arithmetics, self.fitted_file)
        self.fingerprint = fingerprint(self.fingerprint_parts)
        self.trigger_digest = trigger_digest(self.task)
        prompts = [stage.prompt for stage in self.stages]
        self.intake = Intake(prompts, self.fingerprint, cascade.needs_model, self._shares_segments)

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

    def asking(self, questions: dict[str, Question], none_check: NoneCheckSetting | None) -> "LoadedTask":
        """Returns the same task with other questions, on the same engines. It doesn't use them yet."""
        asked = ServedCascade(self.task, self.cascade, self.fitted).asking(questions, none_check)
        other = copy.copy(self)
        other.task = asked.task
        other.fitted_file = self.fitted_file if asked.uses_fit else None
        other._use(asked.cascade)
        return other
