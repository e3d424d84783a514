"""Defines the commands about how good answers are: `eval`, `fit` and `explain`."""

import logging
import os
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from riparian.cli.display import printable
from riparian.cli.options import (
    AsJson,
    Force,
    Format,
    FormatFlag,
    Fps,
    Html,
    InputFile,
    Key,
    LabelFiles,
    TaskFile,
    with_engine_flags,
)
from riparian.cli.output import open_output, write_json
from riparian.cli.overwriting import (
    check_may_overwrite,
    check_outputs,
    files_of_inputs,
    files_of_models,
    files_of_task,
)
from riparian.cli.reports import print_tables
from riparian.engine.devices.settings import Settings
from riparian.schemas.counts import counted
from riparian.schemas.errors import RiparianError
from riparian.schemas.new_files import STANDARD_OUTPUT, write_private_file
from riparian.schemas.task import Task
from riparian.schemas.task_saving import file_beside

log = logging.getLogger(__name__)

InputFiles = Annotated[
    list[str],
    typer.Argument(
        metavar="INPUT...", help="Labelled events, in any form that `run` takes, read in order.", show_default=False
    ),
]
Unlisted = Annotated[
    str | None, typer.Option(metavar="LABEL", help="The label of the events that --labels doesn't name.")
]


@with_engine_flags
def evaluate(
    task_file: TaskFile,
    input_files: InputFiles,
    label_paths: LabelFiles = None,
    unlisted: Unlisted = None,
    as_json: AsJson = False,
    html: Html = None,
    force: Force = False,
    fps: Fps = None,
    key: Key = None,
    *,
    settings: Settings,
) -> None:
    """Measure a task's answers on labelled events, and compare any events with those that it was fitted on."""
    from riparian.cli.labelled import open_labelled
    from riparian.engine.runtime.pool import EnginePool
    from riparian.learning.evaluate import evaluation
    from riparian.reports import evaluation_views as views
    from riparian.reports.evaluation_page import evaluation_page
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask

    task = Task.load(task_file)
    check_outputs(
        [html, STANDARD_OUTPUT], [task_file], files_of_inputs(*input_files, *label_paths or ()), files_of_task(task)
    )
    check_may_overwrite(force, html)
    labelled = open_labelled(task, input_files, label_paths or [], fps, key, unlisted)
    result = evaluation.evaluate_inputs(LoadedTask(task, EnginePool(settings)), labelled)
    if html:
        write_private_file(html, str(evaluation_page(result)).encode())
    with open_output() as file:
        if as_json:
            write_json(file, result)
        else:
            for name, quality in result.questions.items():
                print_tables(file, views.details(name, quality))
            print_tables(file, [*views.drift(result), *views.escalation(result)])
            if result.questions:
                print_tables(file, [views.overview(result)])
    for warning in views.warnings(result):
        log.warning("%s", warning)
    raise typer.Exit(1 if result.refused else 0)


@with_engine_flags
def fit(
    task_file: TaskFile,
    input_files: InputFiles,
    output: Annotated[str, typer.Option("-o", "--output", metavar="NEW_TASK", help="Its fitted file goes beside it.")],
    label_paths: LabelFiles = None,
    unlisted: Unlisted = None,
    target_precision: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Set thresholds so that this share of `act` answers, or of a trigger's, is right."
        ),
    ] = None,
    target_recall: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Set a trigger so that it finds this share of its option.")
    ] = None,
    triggers: Annotated[
        list[str] | None, typer.Option("--trigger", metavar="NAME", help="Set this trigger's `above` for the target.")
    ] = None,
    escalate_share: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Set thresholds so that this share of events escalates.")
    ] = None,
    forget: Annotated[
        bool, typer.Option("--forget", help="Allow a fit that lacks examples of the task's present one.")
    ] = False,
    tune: Annotated[
        bool, typer.Option("--tune", help="Also train the encoder, and keep that if it pays. Needs the tune extra.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The random seed for --tune.")] = 0,
    force: Force = False,
    fps: Fps = None,
    key: Key = None,
    *,
    settings: Settings,
) -> None:
    """Learn from labelled events, and write a task that answers better at no more cost."""
    from riparian.cli.labelled import open_labelled
    from riparian.engine.runtime.pool import EnginePool
    from riparian.learning.fit.doubts import doubtful_labels
    from riparian.learning.fit.fitter import ADVICE
    from riparian.learning.fit.fitting import Fitting, Tuning
    from riparian.learning.fit.forgetting import check_overwriting
    from riparian.learning.fit.thresholds.targets import TargetFlags
    from riparian.learning.fit.tuning.folders import draft_in, keep_tuned_model
    from riparian.reports import fit_views, threshold_views

    task = Task.load(task_file)
    flags = TargetFlags(target_precision, target_recall, triggers or (), escalate_share)
    flags.check(task, task_file)
    new_task = Path(output)
    fitted_path = Path(file_beside(output, "fitted"))
    # A task may be fitted in place, and only then may its own file and its fit be replaced.
    is_in_place = os.path.realpath(output) == os.path.realpath(task_file)
    check_outputs(
        [str(new_task), str(fitted_path), STANDARD_OUTPUT],
        [] if is_in_place else [task_file, task.fitted, task.student],
        files_of_inputs(*input_files, *label_paths or ()),
        files_of_models(task),
    )
    check_may_overwrite(force, str(new_task), str(fitted_path))

    labelled = open_labelled(task, input_files, label_paths or [], fps, key, unlisted)
    with draft_in(new_task.parent) if tune else nullcontext() as draft:
        fitting = Fitting(task, labelled, flags, forget, None if draft is None else Tuning(draft, seed))
        fitter, targets = fitting.fitter, fitting.targets
        for question, why in fitter.left_out.items():
            log.error("%s stays as it was: %s. %s", question, why, ADVICE)
        guards_output = not forget and not (task.fitted and Path(task.fitted).resolve() == fitted_path.resolve())
        if guards_output and not (targets.triggers or targets.actions):  # With a target, nothing may get written.
            check_overwriting(fitted_path, task, fitter.examples)

        new = fitting.run(EnginePool(settings))
        fitted_task, fitted, question_fits, thresholds, verdict = new
        if targets.escalate_share is not None:
            _warn_of_unfitted_escalation(task, {*question_fits, *fitter.present.questions}, new_task)

        writes_nothing = not thresholds.may_be_written(task, fitter.present.questions, overwrites=new_task.exists())
        if not writes_nothing:
            if guards_output:
                check_overwriting(fitted_path, task, fitter.examples)
            if new.is_tuned:
                fitted_task = keep_tuned_model(fitted_task, new_task.stem)
            fitted_task.save_with(output, {"fitted": fitted}, source=(task_file, task))
            if task.student is not None:
                log.warning("%s has no student, since the old fit taught that. Run `riparian distil` again.", new_task)
    with open_output() as file:
        for name, question_fit in question_fits.items():
            print_tables(file, fit_views.tables(name, question_fit, fitter.examples.is_model_labelled))
            print_tables(file, fit_views.doubts(name, doubtful_labels(question_fit, fitter.examples.labelled)))
        if fitter.examples.duplicates:
            duplicates = counted(fitter.examples.duplicates, "duplicate was", "duplicates were")
            print(f"{duplicates} skipped: a resent event counts once", file=file)
        for name, question_fit in question_fits.items():
            on_thresholds = threshold_views.remarks(task, name, question_fit, targets, thresholds)
            for remark in (*fit_views.remarks(question_fit), *on_thresholds):
                print(printable(f"{name}: {remark}"), file=file)
        for remark in () if verdict is None else fit_views.on_tuning(verdict):
            print(printable(remark), file=file)
        if writes_nothing:
            result = f"left {new_task} as it was" if new_task.exists() else "wrote nothing"
            print(f"{result}, since a target was not met", file=file)
        else:
            model = f", {new_task.with_name(Path(fitted_task.model.path).name)}/" if new.is_tuned else ""
            print(f"wrote {new_task}{model} and {fitted_path}", file=file)
    raise typer.Exit(1 if fitter.left_out or fitter.examples.refusals or not thresholds.are_all_met else 0)


def _warn_of_unfitted_escalation(task: Task, fitted_questions: Collection[str], new_task: Path) -> None:
    for name, below in task.escalation_thresholds().items():
        if below > 0 and name not in fitted_questions:
            log.warning(
                "%s wasn't fitted and still escalates under %g, so more events may escalate than the share that was "
                "asked for. Label it, or take it out of escalate.below in %s.",
                name,
                below,
                new_task,
            )


def _warn_of_another_recorded_task(input_file: str, fingerprint: str, task_file: str) -> None:
    from riparian.replay.recording.file import Recording, is_recording
    from riparian.schemas.recording import TaskEntry

    if is_recording(input_file):
        recorded = {entry.fingerprint for entry in Recording(input_file) if isinstance(entry, TaskEntry)}
        if recorded - {fingerprint}:
            message = "%s has decisions of another task or fit. These are the answers of %s, which may differ."
            log.warning(message, input_file, task_file)


@with_engine_flags
def explain(
    task_file: TaskFile,
    input_file: InputFile,
    only_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Only this event.")] = None,
    form: FormatFlag = Format.auto,
    fps: Fps = None,
    key: Key = None,
    *,
    settings: Settings,
) -> None:
    """Show how far each answer moves without each field, each fact and each earlier event of the window."""
    from riparian.cli.inputs import open_input
    from riparian.engine.runtime.pool import EnginePool
    from riparian.learning.evaluate.explanation import explain as explain_records
    from riparian.learning.labels.examples import labelled_input
    from riparian.reports import explanation_views
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask

    task = Task.load(task_file)
    check_outputs([STANDARD_OUTPUT], [task_file], files_of_inputs(input_file), files_of_task(task))
    mapping = task.input
    if input_file.lower().endswith((".csv", ".tsv")):
        mapping = labelled_input(task)  # as `eval` reads it
    records = open_input(input_file, mapping, fps, key, fact_fields=task.fact_fields)
    loaded_task = LoadedTask(task, EnginePool(settings))
    _warn_of_another_recorded_task(input_file, loaded_task.fingerprint, task_file)
    is_live = not os.path.isfile(input_file)  # The next record of a pipe or a camera may be long in coming.
    found = False
    failed = False
    with open_output() as file:
        for explanation in explain_records(loaded_task.with_mapping(mapping), records, only_id, is_live):
            found = True
            if explanation.error is not None:
                failed = True
            if form.is_table(file):
                print_tables(file, [explanation_views.omissions(explanation)])
            else:
                write_json(file, explanation)
            file.flush()
    if only_id is not None and not found:
        raise RiparianError(f'{input_file} has no event with the id "{only_id}"')
    raise typer.Exit(1 if failed else 0)
