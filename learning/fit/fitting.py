"""The steps of a fit, from labelled events to the new task. The command and the Python function both take them."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from riparian.engine.runtime.pool import EnginePool
from riparian.learning.fit.fitted_task import fitted_task
from riparian.learning.fit.fitter import Fitter
from riparian.learning.fit.migrations import check_kept_thresholds
from riparian.learning.fit.question_fit import QuestionFit
from riparian.learning.fit.thresholds.choice import Thresholds, choose_thresholds
from riparian.learning.fit.thresholds.targets import TargetFlags
from riparian.learning.fit.tuning.tuner import Tuner
from riparian.learning.fit.tuning.verdict import TuningVerdict, compare_fits
from riparian.learning.labels.example_reader import LabelledInputs
from riparian.learning.threads import one_blas_thread
from riparian.schemas.task import Task


class Tuning(NamedTuple):
    draft: Path  # an empty folder for the tuned checkpoint
    seed: int = 0


class NewFit(NamedTuple):
    task: Task  # It doesn't name the fitted file yet. If tuning paid, its model is the draft.
    fitted: bytes
    questions: dict[str, QuestionFit]
    thresholds: Thresholds
    verdict: TuningVerdict | None = None

    @property
    def is_tuned(self) -> bool:
        return self.verdict is not None and self.verdict.has_paid


class Fitting:
    def __init__(
        self, task: Task, labelled: LabelledInputs, flags: TargetFlags, may_forget: bool, tuning: Tuning | None = None
    ) -> None:
        """Reads and checks all that needs no weights."""
        self._task = task
        self.fitter = Fitter(task, labelled, may_forget)
        self.targets = flags.targets(task, self.fitter.labels)
        check_kept_thresholds(task, self.fitter.labels, self.targets, self.fitter.present)
        self._tuning = None if tuning is None else (Tuner(self.fitter), tuning)

    def run(self, engines: EnginePool) -> NewFit:
        task, verdict = self._task, None
        with one_blas_thread():
            fitted, questions = self.fitter.fit(engines, self.targets.escalate_share)
        if self._tuning is not None:
            tuner, (draft, seed) = self._tuning
            tuner.tune(seed, engines.settings, draft)
            tuned_model = replace(task.model, path=str(draft), revision=None, digest=None)
            with one_blas_thread():
                tuned = self.fitter.with_first_model(tuned_model).fit(engines, self.targets.escalate_share)
            verdict = compare_fits(questions, tuned[1])
            if verdict.has_paid:
                task, (fitted, questions) = replace(task, model=tuned_model), tuned
        thresholds = choose_thresholds(task, questions, self.targets, self.fitter.present.questions)
        return NewFit(fitted_task(task, self.targets, thresholds), fitted, questions, thresholds, verdict)
