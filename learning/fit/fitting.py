"""The steps of a fit, from labelled events to the new task. The command and the Python function both take them."""

from typing import NamedTuple

from riparian.engine.runtime.pool import EnginePool
from riparian.learning.fit.fitted_task import fitted_task
from riparian.learning.fit.fitter import Fitter
from riparian.learning.fit.migrations import check_kept_thresholds
from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.fit.thresholds.choice import Thresholds, choose_thresholds
from riparian.learning.fit.thresholds.targets import TargetFlags
from riparian.learning.labels.example_reader import LabelledInputs
from riparian.learning.threads import one_blas_thread
from riparian.schemas.task import Task


class NewFit(NamedTuple):
    task: Task  # It doesn't name the fitted file yet.
    fitted: bytes
    questions: dict[str, QuestionFit]
    thresholds: Thresholds


class Fitting:
    def __init__(self, task: Task, labelled: LabelledInputs, flags: TargetFlags, may_forget: bool) -> None:
        """Reads and checks all that needs no weights."""
        self._task = task
        self.fitter = Fitter(task, labelled, may_forget)
        self.targets = flags.targets(task, self.fitter.labels)
        check_kept_thresholds(task, self.fitter.labels, self.targets, self.fitter.present)

    def run(self, engines: EnginePool) -> NewFit:
        with one_blas_thread():
            fitted, questions = self.fitter.fit(engines, self.targets.escalate_share)
        thresholds = choose_thresholds(self._task, questions, self.targets, self.fitter.present.questions)
        return NewFit(fitted_task(self._task, self.targets, thresholds), fitted, questions, thresholds)
