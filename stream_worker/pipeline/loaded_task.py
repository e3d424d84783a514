"""A task with its models loaded: the parts that take an event to its answers, and their fingerprint."""

import copy
from collections.abc import Sequence

from msgspec.structs import replace

from riparian.engine.cascade.asking import ServedCascade
from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.editing import edited
from riparian.engine.cascade.loading import check_unfitted, load_with_student
from riparian.engine.cascade.task_files import Learnt, TaskFiles
from riparian.engine.fitted import fitted_file
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.fingerprint import fingerprint
from riparian.engine.scoring.prompt import ModelFiles
from riparian.engine.scoring.stage import Stage
from riparian.schemas.task import Input, NoneCheckSetting, Question, Task
from riparian.stream_worker.pipeline.intake import Intake
from riparian.stream_worker.state.digests import trigger_digest


class LoadedTask:
    """`intake` makes windows of records, and `cascade` answers them."""

    def __init__(
        self, task: Task, engines: EnginePool, learnt: Learnt | None = None, is_recorded: bool = False
    ) -> None:
        """`learnt` stands in for the files that the task names.

        A task that `is_recorded` has run already, so its questions aren't refused for lacking a fit.
        """
        files = TaskFiles.open(task, learnt or Learnt.of(task))
        self.fitted = files.fit()
        if files.models and not is_recorded:
            check_unfitted(files.models, self.fitted)
        self._shares_segments = engines.settings.remembers_answers
        self._use(files, load_with_student(files, self.fitted, engines))

    def _use(self, files: TaskFiles, cascade: Cascade) -> None:
        self.files = files
        self.task = files.task
        self.cascade = cascade
        self.checks_none = any(map(cascade.checks_none, self.task.questions))
        self.fingerprint_parts = files.fingerprint_parts([stage.engine.arithmetic for stage in cascade.stages])
        self.fingerprint = fingerprint(self.fingerprint_parts)
        self.trigger_digest = trigger_digest(self.task)
        self.intake = Intake(
            cascade.prompts, self.fingerprint, cascade.needs_model, self._shares_segments, cascade.student
        )

    @property
    def stages(self) -> Sequence[Stage]:
        return self.cascade.stages

    @property
    def reads_instructions(self) -> bool:
        """Whether its first model is a language model."""
        return any(stage.reads_instructions for stage in self.stages[:1])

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

    def edited(self, questions: dict[str, Question]) -> "LoadedTask":
        """Returns the task that its file would be with these questions, and with what they leave of its fit."""
        task, cascade, fitted = edited(ServedCascade(self.task, self.cascade, self.fitted), questions)
        models = self._models_of(cascade)
        learnt = Learnt(fitted_file.encode(fitted, models) if fitted.questions else None)
        other = copy.copy(self)
        other.fitted = fitted
        other._use(TaskFiles(task, learnt, None, models), cascade)
        return other

    def _models_of(self, cascade: Cascade) -> list[ModelFiles]:
        stages = zip(self.files.models, cascade.stages, strict=False)  # Fewer stages may be reached.
        return [ModelFiles(model.checkpoint, stage.prompt) for model, stage in stages]

    def asking(self, questions: dict[str, Question], none_check: NoneCheckSetting | None) -> "LoadedTask":
        """Returns the same task with other questions, on the same engines. It doesn't use them yet."""
        asked = ServedCascade(self.task, self.cascade, self.fitted).asking(questions, none_check)
        fitted, student = self.files.learnt
        learnt = Learnt(fitted if asked.uses_fit else None, student if asked.cascade.student else None)
        other = copy.copy(self)
        other._use(TaskFiles(asked.task, learnt, self.files.student, self._models_of(asked.cascade)), asked.cascade)
        return other
