"""Describes the served tasks to callers."""

from riparian.schemas.systemone import ServedTask, ServedTasks
from riparian.stream_worker.http.gateway import Gateway
from riparian.stream_worker.http.history import fitted_to_windows
from riparian.stream_worker.http.keys import Caller
from riparian.stream_worker.http.questions import as_asked
from riparian.stream_worker.http.samples import sample_record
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
        sample=sample_record(task),
        version=task.version,
        fingerprint=loaded_task.fingerprint,
    )
