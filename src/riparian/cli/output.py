"""Opens a command's output, and writes decisions to it."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TextIO

import msgspec

from riparian.cli.display import DecisionTable
from riparian.cli.options import Format
from riparian.schemas.decision import Decision
from riparian.schemas.errors import RiparianError
from riparian.schemas.new_files import STANDARD_OUTPUT, NewFile, naming
from riparian.schemas.task import Task

if TYPE_CHECKING:
    from riparian.stream_worker.pipeline.job import Job


@contextlib.contextmanager
def open_output() -> Iterator[TextIO]:
    """Opens standard output, as UTF-8 whatever the locale. A closed pipe ends the block, but not the command."""
    with contextlib.closing(OutputFile(None)) as output, output.writing() as file:
        yield file


class OutputFile:
    """The file that the flag -o names, or else standard output. It takes text, as UTF-8 whatever the locale."""

    def __init__(self, path: str | None) -> None:
        self.has_reader = True
        self.new_file = None if path is None or path == "-" else NewFile(path, grows=True)
        # Unlike a pipe, a regular file never waits for a reader.
        self.is_file = os.path.isfile(STANDARD_OUTPUT if self.new_file is None else self.new_file.written_path)
        self.file: TextIO
        if self.new_file is not None:
            self.file = io.TextIOWrapper(self.new_file.file, encoding="utf-8")
        elif sys.stdout is None:
            raise RiparianError("standard output is closed. Send it to /dev/null instead.")
        else:
            self.file = sys.stdout
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8")

    @contextlib.contextmanager
    def writing(self) -> Iterator[TextIO]:
        """Flushes what the block writes. Once the reader of a pipe has gone, all that is written is dropped."""
        with naming("standard output" if self.new_file is None else self.new_file.path):
            try:
                yield self.file
                self.file.flush()
            except OSError as error:
                self.drop_pending()
                if not isinstance(error, BrokenPipeError):
                    raise
                self.has_reader = False

    def drop_pending(self) -> None:
        """Discards buffered output. Otherwise flushing it would fail or block again when the file is closed."""
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())

    def commit(self) -> None:
        if self.new_file is not None:
            self.new_file.commit()

    def close(self) -> None:
        if self.new_file is not None:
            self.new_file.close()


def write_json(file: TextIO, value: object) -> None:
    file.write(msgspec.json.encode(value).decode() + "\n")


class DecisionWriter:
    """Writes decisions as JSON Lines or as a table."""

    def __init__(self, file: TextIO, form: Format, task: Task | None = None) -> None:
        self._file = file
        self._table = DecisionTable(file, task) if form.is_table(file) else None

    def write(self, decision: Decision, state: object = None) -> None:
        if self._table is None:
            write_json(self._file, decision)
        else:
            self._table.add(decision, state)

    def write_job(self, job: "Job", rows: Sequence[int]) -> None:
        """Writes some of a batch's decisions, which as JSON takes one call."""
        if self._table is None:
            encoded = job.encoded_decisions()
            self._file.write(b"\n".join([*map(encoded.__getitem__, rows), b""]).decode())
        else:
            for row in rows:
                self._table.add(job.decisions[row], job.batch.events[row].state or "")
