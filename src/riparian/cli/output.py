"""Opens the places that a command's results go to, and writes decisions there."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, TextIO

import msgspec
import typer

from riparian.cli.display import Table
from riparian.cli.options import Format
from riparian.schemas.decision import Decision
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Task

if TYPE_CHECKING:
    from riparian.stream_worker.pipeline.job import Job

_OWNER_ONLY = 0o600


@contextlib.contextmanager
def open_output(path: str | None = None) -> Iterator[TextIO]:
    """Opens a file, or standard output, as UTF-8 whatever the locale.

    A closed pipe ends the command quietly, and a full disk ends it with a message.
    """
    try:
        if path is None or path == "-":
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")
            yield sys.stdout
            sys.stdout.flush()
        else:
            with open(path, "w", encoding="utf-8") as file:
                yield file
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Otherwise Python reports the error again as it exits.
        if isinstance(error, BrokenPipeError):
            raise typer.Exit from None
        raise RiparianError(f"{path or 'standard output'}: {error.strerror}") from None


def check_new(path: str | None, may_exist: bool, *inputs: str | None) -> None:
    """Raises before any work is done, if writing there is bound to fail or would destroy something."""
    if path is None or path == "-":
        return
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise RiparianError(f"{path}: No such file or directory")
    if os.path.isfile(path):
        if any(_is_same_file(path, input_file) for input_file in inputs if input_file):
            raise RiparianError(f"{path}: writing there would destroy the input")
        if not may_exist:
            raise RiparianError(f"{path} exists. Give --force to overwrite it.")


def _is_same_file(path: str, input_file: str) -> bool:
    if input_file == "-":
        return os.path.samestat(os.stat(path), os.stat(0))
    return os.path.exists(input_file) and os.path.samefile(path, input_file)


@contextlib.contextmanager
def new_file(path: str) -> Iterator[BinaryIO]:
    try:
        with open(path, "wb") as file:
            yield file
    except OSError as error:
        raise RiparianError(f"{path}: {error.strerror}") from None


@contextlib.contextmanager
def new_private_file(path: str) -> Iterator[BinaryIO]:
    """Opens a file that is to hold raw events. At no moment can anyone but its owner open it."""
    try:
        with open(path, "wb", opener=_open_privately) as file:
            yield file
    except OSError as error:
        raise RiparianError(f"{path}: {error.strerror}") from None


def _open_privately(path: str, flags: int) -> int:
    is_descriptor = os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"))
    if is_descriptor or (os.path.exists(path) and not os.path.isfile(path)):
        # A pipe, a device or a file that the shell has opened can't be replaced.
        descriptor = os.open(path, flags, _OWNER_ONLY)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.fchmod(descriptor, _OWNER_ONLY)
        return descriptor
    # An old file is replaced, because a new mode wouldn't stop those who have it open from reading on.
    target = os.path.realpath(path)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(target)
    return os.open(target, flags | os.O_EXCL, _OWNER_ONLY)


def write_json(file: TextIO, value: object) -> None:
    file.write(msgspec.json.encode(value).decode() + "\n")


class DecisionWriter:
    """Writes decisions as JSON Lines or as a table."""

    def __init__(self, file: TextIO, form: Format, task: Task | None = None) -> None:
        self._file = file
        self._table = Table(file, task) if form.is_table(file) else None

    def write(self, decision: Decision, state: object = None) -> None:
        if self._table is None:
            write_json(self._file, decision)
        else:
            self._table.add(decision, state)

    def write_jobs(self, jobs: "Sequence[Job]") -> None:
        """Writes the decisions of a batch, which as JSON takes one call."""
        if self._table is None:
            self._file.write(b"".join([job.encoded_decision() + b"\n" for job in jobs]).decode())
        else:
            for job in jobs:
                self._table.add(job.decided(), job.event.state or "")
