"""Defines the commands about how good answers are: `eval`, `fit` and `explain`."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
    TaskFile,
    with_engine_flags,
)
from riparian.cli.output import check_new, new_file, new_private_file, open_output, write_json
from riparian.cli.reports import print_tables
from riparian.engine.runtime.settings import Settings
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Task

if TYPE_CHECKING:
    from riparian.replay.quality.label_file import LabelFile
    from riparian.stream_worker.events.record import Record

log = logging.getLogger(__name__)

LabelsFile = Annotated[
    str | None,
    typer.Option("--labels", metavar="FILE", help="Labels by id: a table, JSON Lines, or another task's decisions."),
]


@with_engine_flags
def evaluate(
    task_file: TaskFile,
    input_file: InputFile,
    labels_file: LabelsFile = None,
    as_json: AsJson = False,
    html: Html = None,
    force: Force = False,
    fps: Fps = None,
    key: Key = None,
    *,
    settings: Settings,
) -> None:
    """Measure a task's answers on labelled events."""
    from riparian.engine.runtime.pool import EnginePool
    from riparian.replay.quality import evaluation
    from riparian.replay.quality.examples import read_examples
    from riparian.replay.reports import evaluation_views as views
    from riparian.replay.reports.evaluation_page import evaluation_page
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask

    task = Task.load(task_file)
    check_new(html, force, task_file, input_file, labels_file or input_file)
    records, label_file = _open_labelled(task, input_file, labels_file, fps, key)
    loaded_task = LoadedTask(task, EnginePool(settings))
    result = evaluation.evaluate(loaded_task, read_examples(loaded_task.intake, records, input_file, label_file))
    if html:
        with new_private_file(html) as page:
            page.write(str(evaluation_page(result)).encode())
    with open_output() as file:
        if as_json:
            write_json(file, result)
        else:
            for name, quality in result.questions.items():
                print_tables(file, views.details(name, quality))
            print_tables(file, [*views.escalation(result), views.overview(result)])
    for warning in views.warnings(result):
        log.warning("%s", warning)
    raise typer.Exit(1 if result.refused else 0)


@with_engine_flags
def fit(
    task_file: TaskFile,
    input_file: InputFile,
    output: Annotated[str, typer.Option("-o", "--output", metavar="NEW_TASK", help="Its fitted file goes beside it.")],
    labels_file: LabelsFile = None,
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
    force: Force = False,
    fps: Fps = None,
    key: Key = None,
    *,
    settings: Settings,
) -> None:
    """Learn from labelled events, and write a task that answers better at no more cost."""
    from riparian.engine.runtime.pool import EnginePool
    from riparian.replay.quality.fitted_task import fitted_task
    from riparian.replay.quality.fitting import ADVICE, Fitter
    from riparian.replay.quality.thresholds import Targets, choose_thresholds
    from riparian.replay.reports import fit_views, threshold_views

    task = Task.load(task_file)
    targets = Targets(target_precision, target_recall, triggers or (), escalate_share)
    targets.check(task, task_file)
    new_task = Path(output)
    fitted_path = Path(f"{output.removesuffix('.toml')}.safetensors")
    for path in (new_task, fitted_path):
        check_new(str(path), force, input_file, labels_file or input_file)

    records, label_file = _open_labelled(task, input_file, labels_file, fps, key)
    fitter = Fitter(task, records, input_file, label_file)
    for question, why in fitter.left_out.items():
        log.error("%s stays as it was: %s. %s", question, why, ADVICE)
    for name in targets.triggers:
        if (question := (task.triggers or {})[name].question) not in fitter.labels:
            raise RiparianError(f'--trigger {name} needs enough labels for "{question}"')
    fitted, outcomes = fitter.fit(EnginePool(settings), escalate_share)
    thresholds = choose_thresholds(task, outcomes, targets)
    if escalate_share is not None:
        _warn_of_unfitted_escalation(task, thresholds.escalate_below, new_task)

    text = fitted_task(task_file, task, new_task, fitted_path.name, thresholds)
    # A worker may be following the file, and would then act on a threshold that nothing supports.
    keeps_old_task = new_task.exists() and None in thresholds.triggers.values()
    if not keeps_old_task:
        for path, content in ((fitted_path, fitted), (new_task, text.encode())):
            with new_file(str(path)) as new:
                new.write(content)
    with open_output() as file:
        for name, outcome in outcomes.items():
            print_tables(file, fit_views.tables(name, outcome, fitter.examples.is_model_labelled))
        for name, outcome in outcomes.items():
            on_thresholds = threshold_views.remarks(task, name, outcome, targets, thresholds)
            for remark in (*fit_views.remarks(outcome), *on_thresholds):
                print(printable(f"{name}: {remark}"), file=file)
        if keeps_old_task:
            print(f"left {new_task} as it was, since a trigger's target was not met", file=file)
        else:
            print(f"wrote {new_task} and {fitted_path}", file=file)
    raise typer.Exit(1 if fitter.left_out or fitter.examples.refusals or not thresholds.are_all_met else 0)


def _open_labelled(
    task: Task, input_file: str, labels_file: str | None, fps: Fraction | None, key: str | None
) -> "tuple[Iterator[Record], LabelFile | None]":
    """Returns the records of INPUT, and the labels of --labels. With those, INPUT is read just as `run` reads it."""
    from riparian.cli.inputs import open_input
    from riparian.replay.quality.examples import labelled_input
    from riparian.replay.quality.label_file import read_label_file

    if labels_file is None:
        return open_input(input_file, labelled_input(task), fps, key, fact_fields=task.fact_fields), None
    if labels_file == input_file == "-":
        raise RiparianError("INPUT and --labels can't both be standard input")
    return open_input(input_file, task.input, fps, key, fact_fields=task.fact_fields), read_label_file(
        labels_file, task
    )


def _warn_of_unfitted_escalation(task: Task, new_thresholds: dict[str, float], new_task: Path) -> None:
    for name, below in task.escalation_thresholds().items():
        if below > 0 and name not in new_thresholds:
            log.warning(
                "%s wasn't fitted and still escalates under %g, so more events may escalate than --escalate-share "
                "asks for. Label it, or take it out of escalate.below in %s.",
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
    from riparian.replay.quality.examples import labelled_input
    from riparian.replay.quality.explanation import explain as explain_records
    from riparian.replay.reports import explanation_views
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask

    task = Task.load(task_file)
    mapping = task.input
    if input_file.lower().endswith((".csv", ".tsv")):
        mapping = labelled_input(task)  # as `eval` reads it
    records = open_input(input_file, mapping, fps, key, fact_fields=task.fact_fields)
    loaded_task = LoadedTask(task, EnginePool(settings))
    _warn_of_another_recorded_task(input_file, loaded_task.fingerprint, task_file)
    found = False
    failed = False
    with open_output() as file:
        for explanation in explain_records(loaded_task, records, mapping, only_id):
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
