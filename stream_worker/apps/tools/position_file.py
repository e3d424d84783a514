"""Stores the position that `send --follow` has reached in a log, so that a restart goes on from there."""

import hashlib
import logging
import os
from pathlib import Path

import msgspec
import platformdirs

from riparian.schemas.errors import RiparianError
from riparian.stream_worker.sources.files.following import Position

log = logging.getLogger(__name__)

_VERSION = 1
_MAX_BYTES = 32 << 20  # A position is small, but it holds a table's header.
_START_AGAIN = "Give --from-beginning to send the whole file again"


class _Versioned(msgspec.Struct):
    version: int


class _Saved(_Versioned):
    file: str
    topic: str
    position: Position


class PositionFile:
    """The file with the position of one log in one topic. Without a `path`, it is in the user's state folder."""

    def __init__(self, log_path: str, brokers: list[str], topic: str, path: Path | None = None) -> None:
        real_path = os.fsencode(os.path.realpath(log_path))
        self._log_path = real_path.decode(errors="backslashreplace")
        self._topic = topic
        self._is_named = path is not None
        self._has_warned = False
        key = hashlib.sha256(repr((real_path, sorted(brokers), topic)).encode()).hexdigest()[:32]
        self.path = path or platformdirs.user_state_path("riparian") / "positions" / f"{key}.json"

    def load(self) -> Position | None:
        """Returns the saved position, or None if there is none. Raises RiparianError if it can't be used."""
        if not os.path.exists(self.path):
            return None
        try:
            with self.path.open("rb") as file:
                data = file.read(_MAX_BYTES)
            version = msgspec.json.decode(data, type=_Versioned).version
            if version != _VERSION:
                raise RiparianError(
                    f"{self.path}: this position file has version {version}, and this Riparian reads {_VERSION}. "
                    f"{_START_AGAIN}."
                )
            saved = msgspec.json.decode(data, type=_Saved)
        except OSError as error:
            raise RiparianError(f"{self.path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RiparianError(f"{self.path}: this position file is damaged ({error}). {_START_AGAIN}.") from None
        if (saved.file, saved.topic) != (self._log_path, self._topic):
            raise RiparianError(
                f"{self.path}: this is the position of {saved.file} in the topic {saved.topic}. "
                "Give each file and topic a --position-file of its own."
            )
        return saved.position

    def save(self, position: Position) -> None:
        """Replaces the saved position in one step. Only a file that the user has named must be writable."""
        try:
            self._write(msgspec.json.encode(_Saved(_VERSION, self._log_path, self._topic, position)) + b"\n")
        except OSError as error:
            problem = f"{self.path}: the position can't be saved ({error.strerror})"
            if self._is_named:
                raise RiparianError(problem) from None
            if not self._has_warned:
                log.warning("%s, so a restart will send lines again. Name another place with --position-file.", problem)
                self._has_warned = True

    def _write(self, data: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.path.name}.tmp")
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)
