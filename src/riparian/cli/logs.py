"""Formats log lines. They hold locations, counts and causes, and never an event's content or a secret."""

import io
import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from riparian.cli.display import printable

_HANDLER = logging.StreamHandler()


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"riparian: {printable(record.getMessage())}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(line | getattr(record, "facts", {}))


class _StandardError(io.FileIO):
    """Drops a message that can't be written, so that a closed pipe or a full disk never changes the exit status."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def start() -> None:
    if sys.stderr is not None:
        raw = _StandardError(sys.stderr.fileno(), "w", closefd=False)
        sys.stderr = io.TextIOWrapper(
            io.BufferedWriter(raw), sys.stderr.encoding, "backslashreplace", line_buffering=True
        )
        _HANDLER.setStream(sys.stderr)
    use_json(False)
    log = logging.getLogger("riparian")
    log.addHandler(_HANDLER)
    log.setLevel(logging.INFO)
    # aiokafka logs each retry and each failed future. It also raises the error that matters, so its log is noise.
    for library in ("aiokafka", "asyncio", "aiohttp"):
        logging.getLogger(library).setLevel(logging.CRITICAL)


def use_json(is_on: bool) -> None:
    _HANDLER.setFormatter(_JsonFormatter() if is_on else _TextFormatter())
