"""Defines the commands that read a file: `run` and `prompt`."""

import contextlib
import logging
from typing import Annotated

import typer

from riparian.cli.options import Force, Format, FormatFlag, Fps, InputFile, Key, TaskFile, with_engine_flags
from riparian.cli.output import DecisionWriter, check_new, new_private_file, open_output, write_json
from riparian.cli.summary import Summary
from riparian.engine.runtime.settings import Settings
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.task import Task

log = logging.getLogger(__name__)

_LOGGED_ERRORS = 10


@with_engine_flags
def run(
    task_file: TaskFile,
    input_file: InputFile,
    output: Annotated[str | None, typer.Option("-o", "--output", metavar="FILE", help="Write decisions here.")] = None,
    form: FormatFlag = Format.auto,
    fps: Fps = None,
    key: Key = None,
    record: Annotated[str | None, typer.Option(metavar="FILE", help="Keep a recording, for `replay`.")] = None,
    triggered: Annotated[
        bool, typer.Option("--triggered", help="Only decisions that fire or clear a trigger.")
    ] = False,
    force: Force = False,
    *,
    settings: Settings,
) -> None:
    """Judge the events in a file. Decisions come in input order."""
    from riparian.cli.inputs import open_input
    from riparian.engine.runtime.pool import EnginePool
    from riparian.replay.recording.entries import job_entry, task_entry, tensor_checksums
    from riparian.replay.recording.file import Writer, is_recording
    from riparian.stream_worker.pipeline.keeping import kept_task_of
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask
    from riparian.stream_worker.sources.transport import admitted, decide_in_order

    task = Task.load(task_file)
    if triggered and not task.triggers:
        raise RiparianError(f"--triggered: {task_file} has no [triggers]")
    records = open_input(input_file, task.input, fps, key, fact_fields=task.fact_fields)
    check_new(output, force or not is_recording(output or ""), task_file, input_file)
    check_new(record, force, task_file, input_file, output)
    if record is not None and record == output:
        raise RiparianError(f"{record} can't hold both the decisions and the recording")
    loaded_task = LoadedTask(task, EnginePool(settings))
    with contextlib.ExitStack() as stack:
        recording = None
        if record:
            recording_file = stack.enter_context(new_private_file(record))
            recording = stack.enter_context(Writer(recording_file))
            recording.write(task_entry(kept_task_of(loaded_task), tensor_checksums(task)))
        file = stack.enter_context(open_output(output))
        writer = DecisionWriter(file, form, task)
        summary = Summary(shows_progress=not file.isatty(), counts_escalations=task.escalate is not None)
        for jobs in decide_in_order(admitted(loaded_task, records), settings):
            if recording:
                for job in jobs:
                    recording.write(job_entry(job))
            decided = [job for job in jobs if not job.record.is_context]
            for job in decided:
                decision = job.decided()
                summary.add(job)
                if triggered and decision.error is not None and summary.errors <= _LOGGED_ERRORS:
                    log.error("%s", decision.error.message)  # Its decision is not among those that are written.
            writer.write_jobs([job for job in decided if job.decided().triggers] if triggered else decided)
            file.flush()
    summary.close()
    raise typer.Exit(1 if summary.errors else 0)


def prompt(task_file: TaskFile, input_file: InputFile, fps: Fps = None, key: Key = None) -> None:
    """Show what the model sees: a JSON line per event, question and model."""
    from riparian.cli.inputs import open_input
    from riparian.engine.scoring.fitted import read_fitted, with_its_defaults
    from riparian.engine.scoring.kinds import open_models
    from riparian.stream_worker.events.decoding import is_skipped
    from riparian.stream_worker.events.items import each_item
    from riparian.stream_worker.events.stream_state import StreamState
    from riparian.stream_worker.pipeline.escalation import second_window
    from riparian.stream_worker.pipeline.intake import Intake

    task = Task.load(task_file)
    task = with_its_defaults(task, read_fitted(task))
    records = open_input(input_file, task.input, fps, key, fact_fields=task.fact_fields)
    prompts = [model.prompt for model in open_models(task)]
    intake = Intake(prompts[0])
    state = StreamState()
    failed = False
    with open_output() as file:
        for record in each_item(records, task.input):
            admission = intake.admit(record, state)
            if record.is_context:
                continue
            if admission.failure is not None and not is_skipped(admission.failure.code, task.input):
                failed = True
                log.error("%s: %s", record.place, admission.failure.message)
            if (window := admission.window) is None:
                continue
            event = admission.event
            for shown in prompts[0].shown(window.events):
                write_json(file, {"id": event.id, **shown._asdict()})
            if len(prompts) > 1:
                try:
                    for shown in prompts[1].shown(second_window(prompts[1], window.originals)):
                        write_json(file, {"id": event.id, "escalated": True, **shown._asdict()})
                except EventError as error:
                    failed = True
                    log.error("%s: %s", record.place, error.message)
            file.flush()
    raise typer.Exit(1 if failed else 0)
