"""Defines the commands that read a file: `run` and `prompt`."""

import contextlib
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from riparian.cli.new_files import STANDARD_OUTPUT
from riparian.cli.options import Force, Format, FormatFlag, Fps, InputFile, Key, TaskFile, with_engine_flags
from riparian.cli.output import DecisionWriter, open_output, write_json
from riparian.cli.overwriting import (
    check_may_overwrite,
    check_outputs,
    decisions_path,
    files_of_inputs,
    files_of_task,
)
from riparian.cli.stopping import Stopped, StopSignals
from riparian.cli.summary import Summary
from riparian.engine.devices.settings import Settings
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.task import Task

if TYPE_CHECKING:
    from riparian.stream_worker.pipeline.job import Job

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
        bool, typer.Option("--triggered", help="Write only decisions that fire or clear a trigger.")
    ] = False,
    force: Force = False,
    *,
    settings: Settings,
) -> None:
    """Judge the events in a file. Decisions come in input order."""
    # These imports are deferred, so that the program starts faster.
    from riparian.cli.inputs import is_stream, open_input
    from riparian.cli.run_files import RunFiles
    from riparian.engine.fitted.fitted_file import read_fitted
    from riparian.engine.runtime.pool import EnginePool
    from riparian.replay.recording.file import is_recording
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask
    from riparian.stream_worker.pipeline.ordered_run import admitted, decide_in_order

    task = Task.load(task_file)
    if triggered and not task.triggers:
        raise RiparianError(f"--triggered: {task_file} has no [triggers]")
    check_outputs([decisions_path(output), record], [task_file], files_of_inputs(input_file), files_of_task(task))
    check_may_overwrite(force, record, output if is_recording(output or "") else None)
    fitted_file = read_fitted(task)  # Opening a pipe may wait, and meanwhile the task may be fitted again.
    records = open_input(input_file, task.input, fps, key, fact_fields=task.fact_fields)
    loaded_task = LoadedTask(task, EnginePool(settings), fitted_file)
    reads_stream = is_stream(input_file)
    with StopSignals() as signals, contextlib.closing(RunFiles(output, record, loaded_task, reads_stream)) as files:
        file = files.output.file
        writer = DecisionWriter(file, form, task)
        summary = Summary(shows_progress=not file.isatty(), counts_escalations=task.escalate is not None)
        batches = decide_in_order(admitted(loaded_task, records), settings)
        try:
            while files.output.has_reader:
                with signals.interruptible():
                    jobs = next(batches, None)
                if jobs is None:
                    break
                files.add(jobs)
                shown = _jobs_to_show(jobs, triggered, summary)
                # A pipe's reader may stop reading, so a signal must be able to interrupt a write to a pipe.
                waiting = contextlib.nullcontext() if files.output.is_file else signals.interruptible()
                with waiting, files.output.writing():
                    writer.write_jobs(shown)
        except Stopped:
            if not files.output.is_file:
                files.output.drop_pending()
            # A signal is the usual end of a stream. Any other interrupted run is incomplete, and replaces no file.
            if not (reads_stream and files.has_decisions):
                files.report_cut("the run was stopped")
                raise
        if not files.output.has_reader:
            files.report_cut("the reader of the decisions closed its pipe")
            raise typer.Exit(1 if record or summary.errors else 0)
        files.commit()
    summary.close()
    raise typer.Exit(1 if summary.errors else 0)


def _jobs_to_show(jobs: "Sequence[Job]", triggered: bool, summary: Summary) -> "list[Job]":
    """Adds a batch to the summary, and returns the jobs whose decisions are to be written."""
    decided = [job for job in jobs if not job.record.is_context]
    for job in decided:
        decision = job.decided()
        summary.add(job)
        if triggered and decision.error is not None and summary.errors <= _LOGGED_ERRORS:
            log.error("%s", decision.error.message)  # Its decision is not among those that are written.
    return [job for job in decided if job.decided().triggers] if triggered else decided


def prompt(task_file: TaskFile, input_file: InputFile, fps: Fps = None, key: Key = None) -> None:
    """Show what the model sees: a JSON line per event, question and model."""
    # These imports are deferred, so that the program starts faster.
    from riparian.cli.inputs import open_input
    from riparian.engine.fitted.fitted_file import read_fitted, with_its_defaults
    from riparian.engine.scoring.kinds import open_models
    from riparian.stream_worker.events.decoding import is_skipped
    from riparian.stream_worker.events.items import each_item
    from riparian.stream_worker.pipeline.escalation import second_window
    from riparian.stream_worker.pipeline.intake import Intake
    from riparian.stream_worker.state.stream_state import StreamState

    task = Task.load(task_file)
    check_outputs([STANDARD_OUTPUT], [task_file], files_of_inputs(input_file), files_of_task(task))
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
                log.error("%s: %s", record.location, admission.failure.message)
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
                    log.error("%s: %s", record.location, error.message)
            file.flush()
    raise typer.Exit(1 if failed else 0)
