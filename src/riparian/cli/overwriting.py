"""Refuses, before any work is done, an output that can't be written or that would destroy another file."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias

from riparian.replay.recording.file import Recording
from riparian.schemas.errors import RiparianError
from riparian.schemas.new_files import STANDARD_INPUT, STANDARD_OUTPUT, cannot_be_replaced
from riparian.schemas.recording import TaskEntry
from riparian.schemas.task import ModelSpec, Task
from riparian.stream_worker.kafka.cluster import Cluster

# A model's folder may also hold tasks and their results, so its own files are told by their names.
_MODEL_FILES = (
    *("*config.json", "modules.json", "*.index.json", "model*.safetensors", "*/config.json", "*/model.safetensors"),
    *("tokenizer*", "special_tokens_map.json", "chat_template.*", "vocab.*", "merges.txt"),
)

_Identity: TypeAlias = tuple[int, int, str]


def check_outputs(outputs: Sequence[str | None], *inputs: Iterable[str | None]) -> None:
    """Raises RiparianError if an output can't be written, or is the same file as an input or as another output.

    An input is a path, or - for standard input. The inputs are listed only if some output exists already.
    """
    names: dict[_Identity, str] = {}
    paths = [path for path in outputs if path]
    for path in paths:
        name = "standard output" if path == STANDARD_OUTPUT else path
        if path != STANDARD_OUTPUT:
            _check_writable(path)
        if (identity := _identity(path)) in names:
            raise RiparianError(f"{names[identity]} and {name} are the same file. Give each output a file of its own.")
        if identity is not None:
            names[identity] = name
    if not any(map(os.path.isfile, paths)):
        return
    for group in inputs:
        for input_path in filter(None, group):
            source = STANDARD_INPUT if input_path == "-" else input_path
            if os.path.isfile(source) and (identity := _identity(source)) in names:
                raise RiparianError(
                    f"{names[identity]}: writing there would destroy the input {input_path}. Name another file."
                )


def check_may_overwrite(force: bool, *paths: str | None) -> None:
    for path in paths:
        if path and not force and os.path.isfile(path):
            raise RiparianError(f"{path} exists. Give --force to overwrite it.")


def decisions_path(output: str | None) -> str:
    """Returns the file that the flag -o names."""
    return STANDARD_OUTPUT if output in (None, "-") else str(output)


def files_of_inputs(*paths: str) -> Iterator[str]:
    """Yields the files of each INPUT, which for a folder are its images."""
    for path in paths:
        yield path
        if os.path.isdir(path):
            # This import is deferred, so that the program starts faster.
            from riparian.stream_worker.events.signatures import IMAGE_SUFFIXES

            yield from (str(file) for file in Path(path).glob("*") if file.suffix.lower() in IMAGE_SUFFIXES)


def files_of_task(task: Task | None) -> Iterator[str | None]:
    """Yields the files that a task names: its fit, its student, and those of its models."""
    if task is not None:
        yield task.fitted
        yield task.student
        yield from files_of_models(task)


def files_of_models(task: Task) -> Iterator[str]:
    for stage in task.stages():
        yield from files_of_model(stage.model)


def files_of_recorded_tasks(recording: Recording) -> Iterator[str | None]:
    for entry in takewhile(lambda entry: isinstance(entry, TaskEntry), recording):
        assert isinstance(entry, TaskEntry)
        yield from files_of_task(recording.task(entry))


def files_of_model(model: ModelSpec) -> Iterator[str]:
    """Yields those of a model's files that are on this machine. It downloads nothing."""
    # This import is deferred, so that the program starts faster.
    import huggingface_hub

    folder = Path(model.path)
    if not folder.is_dir():
        # The path is no valid name on the hub either. Loading the model reports that.
        with contextlib.suppress(ValueError):
            config = huggingface_hub.try_to_load_from_cache(model.path, "config.json", revision=model.revision)
            if isinstance(config, str):
                folder = Path(config).parent
    for pattern in _MODEL_FILES:
        yield from map(str, folder.glob(pattern))


def files_of_cluster(cluster: Cluster) -> list[str | None]:
    return [cluster.tls_ca, cluster.tls_cert, cluster.tls_key, cluster.sasl_password_file, cluster.sasl_token_file]


def _check_writable(path: str) -> None:
    if os.path.isdir(path):
        raise RiparianError(f"{path}: Is a directory")
    exists = os.path.exists(path)
    if exists and not os.access(path, os.W_OK):  # A rename would replace a read-only file.
        raise RiparianError(f"{path}: Permission denied")
    if cannot_be_replaced(path) or (exists and os.path.getsize(path) == 0):
        return
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder):
        raise RiparianError(f"{path}: No such file or directory")
    if not os.access(folder, os.W_OK):
        raise RiparianError(f"{path}: Permission denied. A new file is written in {folder}, which must be writable.")


def _identity(path: str) -> _Identity | None:
    """Returns an identity that all paths to one file share, even before it exists.

    A terminal or /dev/null has none, because several outputs may go there.
    """
    with contextlib.suppress(OSError):
        found = os.stat(path)
        return None if stat.S_ISCHR(found.st_mode) else (found.st_dev, found.st_ino, "")
    folder, name = os.path.split(os.path.realpath(path))
    with contextlib.suppress(OSError):
        found = os.stat(folder)
        return found.st_dev, found.st_ino, name
    return None
