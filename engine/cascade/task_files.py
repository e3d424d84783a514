"""Opens all that a task names, short of loading a model's weights: its fit, its student and its checkpoints."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.fitted_file import Fitted
from riparian.engine.scoring.fingerprint import fingerprint_parts
from riparian.engine.scoring.kinds import open_models
from riparian.engine.scoring.prompt import ModelFiles
from riparian.engine.student import student_file
from riparian.engine.student.student_file import Student
from riparian.kernels.cpu.backend import ARITHMETIC
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Task


class Learnt(NamedTuple):
    """The contents of a task's fitted file and of its student's file."""

    fitted: bytes | None = None
    student: bytes | None = None

    @classmethod
    def of(cls, task: Task) -> "Learnt":
        return cls(fitted_file.read_fitted(task), student_file.read_student(task))


class TaskFiles(NamedTuple):
    task: Task  # with the defaults of its fit
    learnt: Learnt
    student: Student | None
    models: list[ModelFiles]  # There are none if the student answers alone.

    @classmethod
    def open(cls, task: Task, learnt: Learnt) -> "TaskFiles":
        task = fitted_file.with_its_defaults(task, learnt.fitted)
        student = None if learnt.student is None else student_file.decode(learnt.student, task, learnt.fitted)
        return cls(task, learnt, student, [] if student and student.answers_alone else open_models(task))

    def fit(self) -> Fitted:
        """Reads the fit. Raises RiparianError unless it and the student were made with these models."""
        if not self.models:
            made_from = fitted_file.provenance(self.learnt.fitted, self.task)
            return Fitted(seen=made_from.seen, summaries=made_from.summaries)
        fitted = fitted_file.decode(self.learnt.fitted, self.models)
        if self.student is not None:
            student_file.check_teacher(self.student, self.models)
            check_teachable(self.models, fitted)
        return fitted

    def fingerprint_parts(self, arithmetics: Sequence[str]) -> dict[str, str]:
        """`arithmetics` are those of the models' back ends."""
        parts = fingerprint_parts(self.task, self.models, arithmetics, self.learnt.fitted)
        if self.learnt.student is not None:
            parts["student"] = hashlib.sha256(self.learnt.student).hexdigest()
            parts["student.arithmetic"] = ARITHMETIC["float32"]
        return parts


def check_teachable(models: Sequence[ModelFiles], fitted: Fitted) -> None:
    """Raises RiparianError unless the task's answers depend on an event's text alone, which is all a student reads."""
    task = models[0].prompt.task
    if not all(prompt.reads_text for _, prompt in models):
        fault = "its model sees frames. To judge fewer frames, set --fps or [window] still."
    elif task.window is not None:
        fault = "it has a [window]. Distil a copy without one, and check with `riparian eval` what that loses."
    elif fitted.trees or (task.facts and any(prompt.reads_facts for _, prompt in models)):
        fault = "its answers depend on [facts]. Distil a copy that has only the questions about the text."
    else:
        return
    raise RiparianError(f"task {task.name}: a student reads the text of one event, and {fault}")
