"""Makes a cascade for other questions than its task's, on the same engines."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.loading import cascade_of
from riparian.engine.cascade.student_stage import StudentStage
from riparian.engine.fitted.fitted_file import Fitted
from riparian.engine.scoring.stage import Stage
from riparian.schemas.errors import Unanswerable
from riparian.schemas.task import Escalate, Input, NoneCheckSetting, Question, Task


class Asked(NamedTuple):
    task: Task
    cascade: Cascade
    uses_fit: bool


class ServedCascade(NamedTuple):
    """A task's own cascade, from which those for other questions are made."""

    task: Task
    cascade: Cascade
    fitted: Fitted

    def asking(self, questions: dict[str, Question], none_check: NoneCheckSetting | None) -> Asked:
        """Returns the task and the cascade for these questions. It doesn't use the engines yet."""
        task = replace(
            self.task.for_answers().with_escalations([]),
            questions=questions,
            input=Input(mask=self.task.input.mask, crop=self.task.input.crop),
            none_check=none_check,
        ).with_escalations(self._escalations_for(questions))
        student = self._student_for(questions, none_check)
        if not self.cascade.stages:
            if student is None:
                raise Unanswerable(
                    task.name, f"task {task.name} has a student alone, which answers only its own questions"
                )
            return Asked(task, Cascade([], [], student=student), uses_fit=True)
        stages = [self.cascade.stages[0].asking(task)]
        for index, escalate in enumerate(task.escalations(), start=1):
            escalating = {name: questions[name] for name in escalate.thresholds(questions)}
            stages.append(self._later_stage(self.cascade.stages[index], task.stages()[index], escalating))

        unblended = cascade_of(task, stages, [{} for _ in task.escalations()], {})
        kept = {name for name in self.fitted.questions if self.cascade.keeps_fit(name, unblended)}
        blends = []
        for index, escalation in enumerate(unblended.escalations):
            own = self.fitted.escalations[index].blends
            blends.append({name: own[name] for name in own if name in kept and name in escalation.thresholds})
        trees = {name: own for name, own in self.fitted.trees.items() if name in kept}
        uses_fit = any(blends) or bool(trees) or any(stage.readouts for stage in stages)
        cascade = cascade_of(task, stages, blends, trees)
        cascade.student = student
        return Asked(task, cascade, uses_fit)

    def _student_for(self, questions: dict[str, Question], none_check: NoneCheckSetting | None) -> StudentStage | None:
        """Returns the task's student, if it was taught all of these questions."""
        student = self.cascade.student
        are_own = all(question == self.task.questions.get(name) for name, question in questions.items())
        return student.asking(questions) if student and are_own and none_check == self.task.none_check else None

    def _escalations_for(self, questions: dict[str, Question]) -> list[Escalate]:
        """Returns the escalations that any of these questions can reach, each with the thresholds of those that can.

        A new question can't reach a model that lacks the layers for it, or would lose another's fit by reading it.
        """
        escalations = []
        reaching = list(questions)
        for escalate, stage in zip(self.task.escalations(), self.cascade.stages[1:], strict=bool(self.cascade.stages)):
            thresholds = escalate.thresholds(questions)
            reaching = [name for name in reaching if thresholds.get(name, 0) > 0]
            own = [name for name in reaching if questions[name] == self.task.questions.get(name)]
            if not stage.runs_all_layers or self._needs_served_prompt(stage, own):
                reaching = own
            if not reaching:
                break
            escalations.append(replace(escalate, below={name: thresholds[name] for name in reaching}, questions=None))
        return escalations

    def _needs_served_prompt(self, stage: Stage, own_questions: Sequence[str]) -> bool:
        """Returns whether one of these has a fit that holds only in the stage's prompt for the whole task."""
        return not stage.prompt.questions_stand_alone and not self.fitted.questions.isdisjoint(own_questions)

    def _later_stage(self, served: Stage, stage_task: Task, questions: dict[str, Question]) -> Stage:
        """Returns a stage for the questions that escalate to the model of `served`."""
        own = [name for name, question in questions.items() if question == self.task.questions.get(name)]
        changes_nothing = len(own) == len(questions) and stage_task.none_check == self.task.none_check
        if changes_nothing or self._needs_served_prompt(served, own):
            return served  # Each query names the questions that it wants.
        return served.asking(replace(stage_task.with_escalations([]), questions=questions))
