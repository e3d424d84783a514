"""Reads a task file."""

import os
from pathlib import Path

from msgspec.structs import replace

from riparian.schemas.task import Question, Task
from riparian.schemas.toml_file import convert, reading


def read_task(path: str | os.PathLike[str]) -> Task:
    with reading(path, "task") as table:
        # One at a time, because msgspec doesn't say under which key of a table it found a fault.
        if isinstance(table.get("questions"), dict):
            for name, question in table["questions"].items():
                convert(question, Question, f"questions.{name}")
        task: Task = convert(table, Task)
        if task.fitted is not None:
            task = replace(task, fitted=str((Path(path).parent / os.path.expanduser(task.fitted)).absolute()))
        folder = Path(path).parent / os.path.expanduser(task.model.path)
        return replace(task, model=replace(task.model, path=str(folder.absolute()))) if folder.is_dir() else task
