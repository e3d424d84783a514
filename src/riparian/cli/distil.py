"""Defines the command `distil`."""

from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from riparian.cli.display import printable
from riparian.cli.options import Force, TaskFile, with_engine_flags
from riparian.cli.output import open_output
from riparian.cli.overwriting import check_may_overwrite, check_outputs, files_of_inputs, files_of_models
from riparian.cli.reports import print_tables
from riparian.engine.devices.settings import Settings
from riparian.schemas.new_files import STANDARD_OUTPUT
from riparian.schemas.task import Task
from riparian.schemas.task_saving import FileKey, file_beside


@with_engine_flags
def distil(
    task_file: TaskFile,
    input_files: Annotated[
        list[str],
        typer.Argument(metavar="INPUT...", help="Events or recordings. They need no labels.", show_default=False),
    ],
    output: Annotated[str, typer.Option("-o", "--output", metavar="NEW_TASK", help="Its files go beside it.")],
    agreement: Annotated[
        float,
        typer.Option(
            metavar="SHARE", help="At least this share of events gets the task's own answer. 0 hands none on."
        ),
    ] = 0.98,
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the split and of the training.")] = 0,
    force: Force = False,
    *,
    settings: Settings,
) -> None:
    """Teach a tiny model the task's answers, and write a task in which that student answers first."""
    # These imports are deferred, so that the program starts faster.
    from riparian.cli.inputs import open_input
    from riparian.engine.runtime.pool import EnginePool
    from riparian.learning.distil.distiller import Distiller
    from riparian.replay.recording.file import Recording, is_recording
    from riparian.reports import student_views

    task = Task.load(task_file)
    written = [output, file_beside(output, "student"), *([file_beside(output, "fitted")] if task.fitted else [])]
    # A task may be distilled in place, and only then may its own files be replaced.
    is_in_place = Path(output).resolve() == Path(task_file).resolve()
    own_files = [] if is_in_place else [task_file, task.fitted, task.student]
    check_outputs([*written, STANDARD_OUTPUT], own_files, files_of_inputs(*input_files), files_of_models(task))
    check_may_overwrite(force, *written)

    distiller = Distiller(task, EnginePool(settings), agreement, seed)
    for path in input_files:
        if is_recording(path):
            distiller.read_recording(Recording(path))
        else:
            distiller.read(path, open_input(path, task.input, fps=None, key=None, fact_fields=task.fact_fields))
    student, report = distiller.distil()
    files: dict[FileKey, bytes] = {"student": student}
    if (fitted := distiller.teacher.learnt.fitted) is not None:
        files = {"fitted": fitted, "student": student}
    replace(task, version=task.version + 1).save_with(output, files, source=(task_file, task))

    with open_output() as file:
        print_tables(file, [student_views.table(report, agreement)])
        for remark in student_views.remarks(report, agreement):
            print(printable(remark), file=file)
        print(f"wrote {', '.join(written[:-1])} and {written[-1]}", file=file)
    raise typer.Exit(1 if report.refused else 0)
