"""Describes the served tasks to callers: all of them as a list, or one as a task file."""

import tomlkit
from msgspec.structs import replace

from riparian.schemas.systemone import ServedTask, ServedTasks
from riparian.schemas.task import Choice, Input, Question, Task
from riparian.schemas.toml_writing import without_defaults
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.history import fitted_to_windows
from riparian.stream_worker.http.keys import Caller
from riparian.stream_worker.http.questions import as_asked
from riparian.stream_worker.pipeline.loaded_task import LoadedTask


def served_tasks(gateway: Gateway, caller: Caller) -> ServedTasks:
    tasks = [_describe(loaded_task, gateway.start_date) for loaded_task in gateway.tasks(caller).values()]
    return ServedTasks(tasks, gateway.http_settings.max_body_bytes, caller.roles.is_admin)


def _describe(loaded_task: LoadedTask, start_date: str) -> ServedTask:
    task = loaded_task.task
    return ServedTask(
        name=task.name,
        description=f"Version {task.version} of a Riparian task, with the fingerprint {loaded_task.fingerprint}",
        release_date=start_date,
        questions={name: as_asked(question) for name, question in task.questions.items()},
        reads_images=loaded_task.intake.prompt.sees_frames,
        reads_instructions=any(stage.reads_instructions for stage in loaded_task.stages),
        is_encoder=not loaded_task.reads_instructions,
        fitted_questions=[name for name in task.questions if name in loaded_task.fitted.questions],
        takes_calls=not task.facts_look_back,
        stream_questions=fitted_to_windows(loaded_task),
        fact_fields=list(dict.fromkeys(task.fact_fields)),
        version=task.version,
        fingerprint=loaded_task.fingerprint,
    )


def task_file(served: Task, asked: Task) -> str:
    """Returns a task file with the models, wording and questions of `asked`, which is `served` changed by a call.

    What the served task does with its answers is left out, since it may not hold without the fit.
    """
    task = replace(
        asked,
        version=1,
        fitted=None,
        student=None,
        input=Input(mask=asked.input.mask),
        window=None,
        questions={name: _for_toml(question) for name, question in asked.questions.items()},
        history=None,
        facts=None,
        triggers=None,
        output=None,
    )
    document = tomlkit.document()
    if served.fitted is not None:
        document.add(tomlkit.comment("The served task is fitted, and this one isn't. Fit it with `riparian fit`."))
    if served.facts:
        document.add(tomlkit.comment("The served task has [facts], which this one lacks."))
    document.update(without_defaults(task))
    return tomlkit.dumps(document)


def _for_toml(question: Question) -> Question:
    """Returns a question without actions, and with no null among its descriptions, which TOML can't write."""
    question = replace(question, actions=None)
    if not isinstance(question, Choice):
        return question
    if not any(question.options.values()):
        return replace(question, criteria=list(question.options))
    return replace(question, criteria={name: about or "" for name, about in question.options.items()})
