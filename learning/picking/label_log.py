"""The file that the labelling page writes: JSON Lines of whole events with their labels."""

import fcntl
import logging
import os
from collections.abc import Mapping
from contextlib import closing
from typing import Any, BinaryIO, NamedTuple

import msgspec

from riparian.learning.labels.label_file import joining_id
from riparian.learning.labels.label_reader import LabelReader
from riparian.learning.labels.picked_files import is_unfair, mapping_of_lines, reads_own_fields
from riparian.learning.picking.pool import Candidate
from riparian.schemas.errors import RiparianError
from riparian.schemas.event import PICKED
from riparian.schemas.new_files import NewFile, naming
from riparian.schemas.task import Task
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.record import record_of_value

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    line: bytes
    id: str
    labels: dict[str, int]  # by question, the right option's index
    is_fair: bool


class LabelLog:
    """Each change is on the disk when its call returns. One process at a time may have the file."""

    def __init__(self, path: str, task: Task) -> None:
        self.path = path
        self._task = task
        self._mapping = mapping_of_lines(task.input)
        self._reader = LabelReader(task.questions, path)
        with naming(path):
            self._file = _locked(path)
            self._file.seek(0)
            *lines, rest = self._file.read().removeprefix(b"\xef\xbb\xbf").split(b"\n")
            self.entries = [self._entry(line, number) for number, line in enumerate(lines, 1) if line.strip()]
            if rest.strip():
                self._finish_last_line(rest, len(lines) + 1)
            self._stamp = _stamp_of(path)

    def _check_unchanged(self) -> None:
        """An editor may have replaced the file. Labels would then go to the old one, or overwrite the corrections."""
        with naming(self.path):
            if _stamp_of(self.path) != self._stamp:
                raise RiparianError(f"another program has changed {self.path}. Start `riparian label` again.")

    def _finish_last_line(self, line: bytes, number: int) -> None:
        try:
            self.entries.append(self._entry(line, number))
        except RiparianError:
            if not line.startswith(b'{"' + PICKED.encode()) or _is_json(line):
                raise
            log.warning("%s: line %d was cut off while it was written, and is removed", self.path, number)
            self._file.truncate(self._file.tell() - len(line))
        else:
            self._file.write(b"\n")

    def _entry(self, line: bytes, number: int) -> Entry:
        if not _is_json(line):
            raise RiparianError(
                f"{self.path}: line {number} is no JSON object. `label` keeps its labels in JSON Lines."
            )
        event, _ = decode(record_of_value(line, number), self._mapping)
        written = event.labels or {}
        labels = self._reader.read(written, f"line {number}")
        return Entry(line, joining_id(event.id), labels, not is_unfair(written.get(PICKED)))

    def add(self, candidate: Candidate, labels: Mapping[str, str], reason: str) -> None:
        line = msgspec.json.encode({PICKED: reason, **self._fields(candidate), "labels": labels})
        entry = self._entry(line, len(self.entries) + 1)
        self._check_unchanged()
        with naming(self.path):
            size = os.fstat(self._file.fileno()).st_size
            try:
                if self._file.write(line + b"\n") != len(line) + 1:
                    raise OSError(0, "there is no room for the label")
                os.fsync(self._file.fileno())
            except OSError:
                self._file.truncate(size)
                raise
            finally:
                self._stamp = _stamp_of(self.path)
        self.entries.append(entry)

    def _fields(self, candidate: Candidate) -> dict[str, Any]:
        """Returns the record's own fields if the task can read those from a line of JSON, and else a plain event's."""
        event, mapping = candidate.event, self._task.input
        if not (reads_own_fields(mapping) and isinstance(candidate.fields, dict)):
            return dict(msgspec.to_builtins(msgspec.structs.replace(event, labels=None)))
        fields = dict(candidate.fields)
        if mapping.id is None:
            fields["id"] = event.id
        if mapping.key is None and event.key is not None:
            fields["key"] = event.key
        return fields

    def remove(self, event_id: str) -> Entry | None:
        """Removes the newest line of an event, and returns it."""
        entry = next((entry for entry in reversed(self.entries) if entry.id == event_id), None)
        if entry is None:
            return None
        self._check_unchanged()
        kept = [other for other in self.entries if other is not entry]
        with closing(NewFile(self.path)) as new, naming(self.path):
            new.file.writelines(other.line + b"\n" for other in kept)
            successor = _locked(new.written_path)  # So no other process can take it once it has the file's name.
            new.commit()
        self._file.close()
        self._file, self.entries, self._stamp = successor, kept, _stamp_of(self.path)
        return entry

    def close(self) -> None:
        self._file.close()


def _stamp_of(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _locked(path: str) -> BinaryIO:
    """Opens a file for appending. It has raw events, so only its owner may read a new one."""
    file = open(path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise RiparianError(
            f"{path} is in use by another `riparian label`. Open its page, or name another file."
        ) from None
    return file


def _is_json(line: bytes) -> bool:
    try:
        return isinstance(msgspec.json.decode(line), dict)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
