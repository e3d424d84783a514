"""Opens the labelled events of `fit`, `eval` and `label`."""

from collections.abc import Sequence
from fractions import Fraction

from riparian.cli.inputs import open_input
from riparian.learning.labels import picked_files
from riparian.learning.labels.example_reader import LabelledInputs, NamedInput
from riparian.learning.labels.examples import labelled_input
from riparian.learning.labels.label_file import read_label_file
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Task


def open_labelled(
    task: Task,
    input_files: Sequence[str],
    label_paths: Sequence[str] = (),
    fps: Fraction | None = None,
    key: str | None = None,
    unlisted: str | None = None,
) -> LabelledInputs:
    """Opens each INPUT, and reads the files of --labels. With those, an INPUT is read just as `run` reads it."""
    if [*input_files, *label_paths].count("-") > 1:
        raise RiparianError("standard input can be only one INPUT, or one file of --labels")
    if unlisted is not None and not label_paths:
        raise RiparianError("--unlisted labels the events that --labels doesn't name, so give that too")
    mapping = task.input if label_paths else labelled_input(task)
    inputs = []
    for path in input_files:
        if not picked_files.is_picked_file(path):
            inputs.append(NamedInput(path, open_input(path, mapping, fps, key, fact_fields=task.fact_fields)))
        elif picked_files.needs_its_input(task, path):
            raise RiparianError(
                f"{path} has picked events, without the earlier events, facts or frames that the task reads. "
                f"Give the INPUT that they were picked from, and --labels {path}."
            )
        else:
            inputs.append(NamedInput(path, *picked_files.picked_records(path, task)))
    return LabelledInputs(inputs, [read_label_file(path, task) for path in label_paths], unlisted)
