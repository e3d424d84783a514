"""Defines the commands that choose events to label: `pick` and `label`."""

import contextlib
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from riparian.cli.display import printable
from riparian.cli.options import Force, Fps, InputFile, Key, TaskFile, with_engine_flags
from riparian.cli.output import open_output
from riparian.cli.overwriting import check_may_overwrite, check_outputs, files_of_inputs, files_of_task
from riparian.engine.devices.settings import Settings
from riparian.schemas.errors import RiparianError
from riparian.schemas.input import Crop
from riparian.schemas.new_files import STANDARD_OUTPUT, naming, write_private_file
from riparian.schemas.task import Task

if TYPE_CHECKING:
    from riparian.learning.picking.choice import Pick
    from riparian.learning.picking.pool import Pool

log = logging.getLogger(__name__)

_LABEL_PORT = 8081
_MOST_TEXTS_ON_PAGE = 20_000  # The page judges its pool again after each fit.
_THUMBNAIL_SIDE = 480
_SWITCH_SECONDS = 0.0005  # A key press then waits little for the thread that fits.

AllRandom = Annotated[bool, typer.Option("--random", help="Draw every event at random, for a test set.")]


@with_engine_flags
def pick(
    task_file: TaskFile,
    input_file: InputFile,
    output: Annotated[str, typer.Option("-o", "--output", metavar="TABLE", help="A .csv or .tsv file.")],
    count: Annotated[int, typer.Option("-n", min=1, metavar="N", help="How many events.")] = 100,
    label_paths: Annotated[
        list[str] | None, typer.Option("--labels", metavar="FILE", help="Leave out the events that this labels.")
    ] = None,
    all_random: AllRandom = False,
    force: Force = False,
    fps: Fps = None,
    key: Key = None,
    *,
    settings: Settings,
) -> None:
    """Write the events most worth labelling as a table, with an empty column for each question."""
    # These imports are deferred, so that the program starts faster.
    from riparian.cli.inputs import open_input
    from riparian.engine.runtime.pool import EnginePool
    from riparian.learning.labels.label_file import read_label_file
    from riparian.learning.labels.picked_files import needs_its_input
    from riparian.learning.picking.choice import RANDOM_SHARE
    from riparian.learning.picking.picker import Picker
    from riparian.learning.picking.table import table_of

    task = Task.load(task_file)
    if not output.lower().endswith((".csv", ".tsv")):
        raise RiparianError(f"{output}: `pick` writes a table, so name a .csv or .tsv file")
    inputs = files_of_inputs(input_file, *label_paths or ())
    check_outputs([output, STANDARD_OUTPUT], [task_file], inputs, files_of_task(task))
    check_may_overwrite(force, output)
    files = [read_label_file(path, task, may_be_empty=True) for path in label_paths or ()]
    records = open_input(input_file, task.input, fps, key, fact_fields=task.fact_fields)
    picker = Picker(task, EnginePool(settings), input_file, records)
    if not all_random:
        picker.judge()
    labels = {event_id: own for file in files for event_id, own in file.by_id.items()}
    picks = picker.pick(count, labels, random_share=1 if all_random else RANDOM_SHARE)
    if not picks:
        raise RiparianError(f"{input_file}: every event is labelled already, or is nearly the same as one that is")

    thumbnails = _write_thumbnails(picker.pool, picks, Path(output), task.input.crop)
    delimiter = "\t" if output.lower().endswith(".tsv") else ","
    write_private_file(output, table_of(task, picker.pool, picks, thumbnails, delimiter))
    _warn_of_refusals(picker.pool)
    with open_output() as file:
        if len(picks) < count:
            print("the other events are labelled, or are nearly the same as one that is labelled or picked", file=file)
        print(
            f"wrote {len(picks):,} of {picker.pool.events:,} events to {output}. Fill in its labels, and then:",
            file=file,
        )
        events = input_file if needs_its_input(task, output) else None
        print(_next_command(task_file, task, events, [*(label_paths or ()), output], all_random), file=file)
    raise typer.Exit(1 if picker.pool.refused else 0)


def _write_thumbnails(pool: "Pool", picks: "list[Pick]", table: Path, crop: Crop | None) -> dict[int, str]:
    """Writes each picked frame into a folder beside the table, and returns their paths from there by row."""
    from riparian.stream_worker.events.images import small_jpeg

    folder = Path(f"{table.stem}-frames")
    paths = {}
    for number, (row, _) in enumerate(picks, start=2):  # A file has the number of its row in a spreadsheet.
        if (image := pool.candidates[row].event.image) is not None:
            with naming(str(table.parent / folder)):
                (table.parent / folder).mkdir(mode=0o700, exist_ok=True)
            paths[row] = str(folder / f"{number:04}.jpg")
            write_private_file(str(table.parent / paths[row]), small_jpeg(image, _THUMBNAIL_SIDE, crop))
    return paths


def _next_command(task_file: str, task: Task, events: str | None, label_paths: list[str], is_test_set: bool) -> str:
    """The last of `label_paths` is the new one. `events` is their input, if the labels can't be read without it."""
    if is_test_set:
        label_paths = label_paths[-1:]
    elif task.fitted and len(label_paths) == 1:
        label_paths = ["EARLIER_LABELS", *label_paths]
    inputs = " ".join(label_paths) if events is None else " --labels ".join([events, *label_paths])
    command = f"eval {task_file} {inputs}" if is_test_set else f"fit {task_file} {inputs} -o NEW_TASK"
    return printable(f"  riparian {command}")


def _warn_of_refusals(pool: "Pool") -> None:
    if pool.refused:
        log.error("%s events can't be read, and are left out. The first: %s", f"{pool.refused:,}", pool.first_refusal)


@with_engine_flags
def label(
    task_file: TaskFile,
    input_file: InputFile,
    label_path: Annotated[str, typer.Option("--labels", metavar="FILE", help="JSON Lines, to which it adds.")],
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = _LABEL_PORT,
    all_random: AllRandom = False,
    fps: Fps = None,
    key: Key = None,
    *,
    settings: Settings,
) -> None:
    """Label the events most worth labelling, on a local page that fits as you go."""
    # These imports are deferred, so that the program starts faster.
    from riparian.cli.inputs import open_input
    from riparian.cli.labelled import open_labelled
    from riparian.cli.service import run_until_signal
    from riparian.engine.runtime.pool import EnginePool
    from riparian.learning.labels.picked_files import lines_need_input
    from riparian.learning.picking import server
    from riparian.learning.picking.desk import Desk
    from riparian.learning.picking.label_log import LabelLog
    from riparian.learning.picking.picker import Picker
    from riparian.learning.picking.refitting import Refitter
    from riparian.stream_worker.http.server import check_port

    task = Task.load(task_file)
    if label_path.lower().endswith((".csv", ".tsv", ".gz")):
        raise RiparianError(f"{label_path}: `label` keeps its labels in JSON Lines, so name a .jsonl file")
    check_outputs([label_path, STANDARD_OUTPUT], [task_file], files_of_inputs(input_file), files_of_task(task))
    needs_input = lines_need_input(task)
    if needs_input and not os.path.exists(input_file):
        raise RiparianError(
            f"{input_file} can't be read again, which each fit of this task must do. Save it as a file."
        )
    check_port(server.HOST, port)
    fit_inputs, fit_labels = ([input_file], [label_path]) if needs_input else ([label_path], [])

    records = open_input(input_file, task.input, fps, key, fact_fields=task.fact_fields)
    with contextlib.closing(LabelLog(label_path, task)) as labels:
        engines = EnginePool(settings)
        picker = Picker(task, engines, input_file, records, _MOST_TEXTS_ON_PAGE)
        _warn_of_refusals(picker.pool)
        picker.judge()
        refitter = Refitter(picker, engines, lambda: open_labelled(task, fit_inputs, fit_labels, fps, key))
        sys.setswitchinterval(_SWITCH_SECONDS)
        run_until_signal(server.serve(Desk(picker, refitter, labels, all_random), port))
    with open_output() as file:
        print(f"{label_path} has {len(labels.entries):,} labelled events. Next:", file=file)
        print(_next_command(task_file, task, input_file if needs_input else None, [label_path], all_random), file=file)
