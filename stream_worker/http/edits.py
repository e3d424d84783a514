"""The served task with a call's questions in place of its own, as the page tries it and downloads it."""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping

import tomlkit
from msgspec.structs import replace

from riparian.schemas.systemone import AskedQuestion, Call
from riparian.schemas.task import Choice, NoneCheckSetting, Question
from riparian.schemas.task_saving import FileKey, file_beside
from riparian.schemas.toml_writing import without_defaults
from riparian.stream_worker.http.questions import QuestionCache, checked_question, has_same_options, rewords
from riparian.stream_worker.pipeline.loaded_task import LoadedTask


class EditCache(QuestionCache):
    most_tasks = 4  # Each has a copy of the fit.

    def _question(self, name: str, asked: AskedQuestion, served: LoadedTask) -> Question:
        """Returns the question with the keys that a call can't give, such as its scope, taken from the task's."""
        question, own = checked_question(name, asked), served.task.questions.get(name)
        if own is None:
            return question
        if has_same_options(question, own, in_order=name not in served.fitted.questions):
            return replace(own, instructions=question.instructions, cue=None) if rewords(asked, own) else own
        if isinstance(question, Choice) and isinstance(own, Choice):
            question = replace(question, none_check=own.none_check)
        if not rewords(asked, own):
            question = replace(question, instructions=own.instructions, cue=own.cue)
        return replace(question, scope=own.scope, actions=own.actions)

    def _none_check(self, served: LoadedTask, call: Call) -> NoneCheckSetting | None:
        return served.task.none_check

    def _make(
        self, served: LoadedTask, questions: dict[str, Question], none_check: NoneCheckSetting | None
    ) -> LoadedTask:
        return served.edited({name: _as_a_file_has_it(question, served) for name, question in questions.items()})


def _as_a_file_has_it(question: Question, served: LoadedTask) -> Question:
    """TOML has no null, so a file writes an empty text for an option without a description, or lists bare names."""
    if not isinstance(question, Choice) or question in served.task.questions.values():
        return question
    if not any(question.options.values()):
        return replace(question, criteria=list(question.options))
    return replace(question, criteria={name: about or "" for name, about in question.options.items()})


def losses(served: LoadedTask, edited: LoadedTask) -> Iterator[str]:
    """Yields a sentence for each thing that the edits have cost the task."""
    if lost := [name for name in served.task.questions if _lost_part(served, edited, name)]:
        names = ", ".join(f"“{name}”" for name in lost)
        yield f"No longer fitted: {names}. Expect worse answers until you fit the task again."
        if not all(stage.prompt.questions_stand_alone for stage in served.stages):
            yield "The task's language model reads all the questions together, so an edit to one changes the others."
    if served.cascade.student is not None and edited.cascade.student is None:
        yield "The student is left out, since it was taught the task's own questions."
    if dropped := [name for name in served.task.triggers or {} if name not in (edited.task.triggers or {})]:
        yield f"These triggers are left out, since their question or option is gone: {', '.join(dropped)}."
    escalating = served.task.escalate.thresholds(edited.task.questions) if served.task.escalate else {}
    if stopped := [name for name in escalating if name not in edited.task.escalation_thresholds()]:
        names = ", ".join(f"“{name}”" for name in stopped)
        yield f"The second model isn't asked {names}, since it was fitted to other questions."
    if served.task.escalate is not None and edited.task.escalate is None:
        yield "So the download has no [escalate]. Copy that from the task before you fit again."


def _lost_part(served: LoadedTask, edited: LoadedTask, name: str) -> bool:
    """Returns whether a question has lost a part of its fit. One that is gone counts if another took its place."""
    if name not in edited.task.questions:
        is_replaced = not edited.task.questions.keys() <= served.task.questions.keys()
        return is_replaced and name in served.fitted.questions
    return _fitted_parts(edited, name) < _fitted_parts(served, name)


def _fitted_parts(loaded_task: LoadedTask, name: str) -> int:
    fitted = loaded_task.fitted
    tables: list[Mapping[str, object]] = [
        *fitted.readouts_by_stage,
        *(one.blends for one in fitted.escalations),
        fitted.trees,
    ]
    return sum(name in table for table in tables)


def task_text(loaded_task: LoadedTask) -> str:
    """Returns the task's file alone, which so names no fit and no student."""
    text = tomlkit.dumps(without_defaults(replace(loaded_task.task, fitted=None, student=None)))
    remark = "# The served task is fitted, and this one isn't. Fit it with `riparian fit`.\n"
    return text if loaded_task.files.learnt.fitted is None else remark + text


def task_archive(loaded_task: LoadedTask) -> bytes:
    """Returns a zip file with the task's file, its fit and its student."""
    name = re.sub(r"[^\w-]", "_", loaded_task.task.name)[:100] + ".toml"
    learnt = loaded_task.files.learnt
    contents: dict[FileKey, bytes | None] = {"fitted": learnt.fitted, "student": learnt.student}
    paths = {key: None if content is None else file_beside(name, key) for key, content in contents.items()}
    task = replace(loaded_task.task, fitted=paths["fitted"], student=paths["student"])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, tomlkit.dumps(without_defaults(task)))
        for key, content in contents.items():
            if content is not None:
                archive.writestr(file_beside(name, key), content)
    return buffer.getvalue()
