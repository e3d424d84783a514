"""Saves a task with its fit and its student, so that at every moment the task file names its own."""

import contextlib
import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tomlkit

from riparian.schemas.new_files import NewFile, naming
from riparian.schemas.toml_file import read_text
from riparian.schemas.toml_writing import update

FileKey = Literal["fitted", "student"]
_ENDINGS: dict[FileKey, str] = {"fitted": ".safetensors", "student": ".student.safetensors"}


class Source(NamedTuple):
    """The file that a task was made from, and the table that it was read as."""

    path: str
    table: Mapping[str, Any]


def file_beside(task_path: str, key: FileKey) -> str:
    return task_path.removesuffix(".toml") + _ENDINGS[key]


def save(table: Mapping[str, Any], path: str, files: Mapping[FileKey, bytes], source: Source | None) -> None:
    """Writes a task's table to `path`, and the contents of its files beside that."""

    def text_naming(paths: Mapping[FileKey, str]) -> str:
        names = {key: os.path.basename(own) for key, own in paths.items()}
        new: dict[str, Any] = {key: value for key, value in table.items() if key not in _ENDINGS} | names
        if source is None:
            return tomlkit.dumps(new)
        document: Any = tomlkit.parse(read_text(source.path).replace("\r\n", "\n"))
        update(document, source.table, new)
        if new["model"]["path"] != source.table["model"]["path"]:  # A tuned model moves with its task.
            document["model"]["path"] = os.path.basename(new["model"]["path"])
        _keep_folder(document["model"], new["model"]["path"], path)
        if "escalate" in new:
            _keep_folder(document["escalate"]["model"], new["escalate"]["model"]["path"], path)
        return tomlkit.dumps(document)

    _replace_together(path, files, text_naming)


def _keep_folder(model: Any, folder: str, new_path: str) -> None:
    """Makes a model's relative path lead to the same folder from the new task file."""
    if os.path.isdir(folder) and not os.path.isabs(os.path.expanduser(str(model["path"]))):
        model["path"] = os.path.relpath(os.path.realpath(folder), Path(new_path).parent.resolve())


def _replace_together(
    task_path: str, files: Mapping[FileKey, bytes], text_naming: Callable[[Mapping[FileKey, str]], str]
) -> None:
    """Several files can't be renamed atomically. So a task that replaces another first points at spare copies of its
    files. It points at their usual names only after those are replaced too.
    """
    usual = {key: file_beside(task_path, key) for key in files}
    spare: dict[FileKey, str] = {}
    if os.path.isfile(task_path):
        spare = {
            key: f"{own.removesuffix('.safetensors')}.{secrets.token_hex(4)}.safetensors" for key, own in usual.items()
        }
    steps = []
    for paths in (spare, usual) if spare else (usual,):
        steps += [(paths[key], content, usual[key]) for key, content in files.items()]
        steps.append((task_path, text_naming(paths).encode(), task_path))
    with contextlib.ExitStack() as stack:
        drafts = []
        for path, content, like in steps:  # All are on the disk before the first rename.
            new = stack.enter_context(contextlib.closing(NewFile(path, like=like)))
            with naming(like):
                new.file.write(content)
                new.file.flush()
            new.sync()
            drafts.append(new)
        for new in drafts:
            new.commit()
    for path in spare.values():
        with naming(path):
            os.unlink(path)
