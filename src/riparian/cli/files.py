"""Defines the commands that read a file: `run` and `prompt`."""

import contextlib
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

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
from riparian.schemas.decision import Failure
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.new_files import STANDARD_OUTPUT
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
    from riparian.engine.cascade.task_files import Learnt
    from riparian.engine.runtime.pool import EnginePool
    from riparian.replay.recording.file import is_recording
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask
    from riparian.stream_worker.pipeline.ordered_run import admitted, decide_in_order
    from riparian.stream_worker.pipeline.pipeline import Pipeline

    task = Task.load(task_file)
    if triggered and not task.triggers:
        raise RiparianError(f"--triggered: {task_file} has no [triggers]")
    check_outputs([decisions_path(output), record], [task_file], files_of_inputs(input_file), files_of_task(task))
    check_may_overwrite(force, record, output if is_recording(output or "") else None)
    learnt = Learnt.of(task)  # Opening a pipe may wait, and meanwhile the task may be fitted again.
    records = open_input(input_file, task.input, fps, key, fact_fields=task.fact_fields)
    loaded_task = LoadedTask(task, EnginePool(settings), learnt)
    reads_stream = is_stream(input_file)
    with StopSignals() as signals, contextlib.closing(RunFiles(output, record, loaded_task, reads_stream)) as files:
        file = files.output.file
        writer = DecisionWriter(file, form, task)
        summary = Summary(shows_progress=not file.isatty(), counts_escalations=bool(loaded_task.cascade.escalations))
        pipeline = Pipeline(settings, owns_process=True)
        jobs = decide_in_order(pipeline, admitted(pipeline, loaded_task, records, may_wait=reads_stream))
        try:
            while files.output.has_reader:
                with signals.interruptible():
                    job = next(jobs, None)
                if job is None:
                    break
                files.add(job)
                rows = _rows_to_show(job, triggered, summary)
                # A pipe's reader may stop reading, so a signal must be able to interrupt a write to a pipe.
                waiting = contextlib.nullcontext() if files.output.is_file else signals.interruptible()
                with waiting, files.output.writing():
                    writer.write_job(job, rows)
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


def _rows_to_show(job: "Job", triggered: bool, summary: Summary) -> Sequence[int]:
    """Adds a batch to the summary, and returns the rows whose decisions are to be written."""
    rows = job.published_rows()
    earlier_errors = summary.errors
    summary.add(job, rows)
    if not triggered:
        return rows
    errors = [error for row in rows if (error := job.decisions[row].error) is not None]
    for error in errors[: max(0, _LOGGED_ERRORS - earlier_errors)]:
        log.error("%s", error.message)  # Its decision is not among those that are written.
    rows = [row for row in rows if job.decisions[row].triggers]
    for row in rows:  # These stand for the triggers' own messages.
        job.decisions[row].snapshot = next(job.snapshots(row, job.decisions[row].triggers or ()), None)
    return rows


def prompt(task_file: TaskFile, input_file: InputFile, fps: Fps = None, key: Key = None) -> None:
    """Show what the model sees: a JSON line per event, question and model."""
    # These imports are deferred, so that the program starts faster.
    from riparian.cli.inputs import open_input
    from riparian.engine.fitted.fitted_file import read_fitted, with_its_defaults
    from riparian.engine.scoring.kinds import open_models
    from riparian.stream_worker.events.items import each_item
    from riparian.stream_worker.pipeline.intake import Intake
    from riparian.stream_worker.state.stream_state import StreamState

    task = Task.load(task_file)
    check_outputs([STANDARD_OUTPUT], [task_file], files_of_inputs(input_file), files_of_task(task))
    task = with_its_defaults(task, read_fitted(task))
    records = open_input(input_file, task.input, fps, key, fact_fields=task.fact_fields)
    prompts = [model.prompt for model in open_models(task)]
    intake = Intake(prompts)
    state = StreamState()
    failed = False
    with open_output() as file:
        for record in each_item(records, task.input):
            batch = intake.admit([record], state)
            if record.is_context:
                continue
            try:
                if isinstance(failure := batch.unjudged.get(0), Failure):
                    raise EventError(failure.code, failure.message)
                for stage, stage_prompt in enumerate(prompts) if batch.windows else ():
                    labels = {"id": batch.events[0].id} | ({"escalated": True} if stage > 0 else {})
                    for shown in stage_prompt.shown(batch.windows[0].input_for(stage, stage_prompt).events):
                        write_json(file, labels | shown._asdict())
            except EventError as error:
                failed = True
                log.error("%s: %s", record.location, error.message)
            file.flush()
    raise typer.Exit(1 if failed else 0)
