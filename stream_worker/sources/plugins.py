"""Reads records from a source that another package offers. docs/plugins.md has the protocol."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from riparian.schemas.decision import Failure, Source
from riparian.schemas.errors import RiparianError
from riparian.stream_worker.events.plugins import installed_plugins, plugin_error
from riparian.stream_worker.events.record import Record, record_of_value

_END = object()


def source_records(path: str) -> Iterator[Record] | None:
    """Returns a plugin's records if `path` is NAME:ADDRESS and a source of that name is installed, or else None."""
    name, _, address = path.partition(":")
    if not re.match(r"[\w+.-]+:", path) or os.path.exists(path):
        return None
    plugins = installed_plugins("source")
    if name not in plugins:
        return None
    try:
        values = iter(plugins[name].load()(address))
    except Exception as error:
        raise RiparianError(f"source {name}: {plugin_error(error)}") from None
    return _records(name, values)


def _records(name: str, values: Iterator[Mapping[str, Any] | str | bytes]) -> Iterator[Record]:
    """Yields a source's values as records. If the source raises, the last record has the failure."""
    for item in count(1):
        try:
            value = next(values, _END)
        except Exception as error:
            failure = Failure(
                "invalid_record", f"source {name} failed, and nothing after this was read: {plugin_error(error)}"
            )
            yield Record(value=b"", source=Source(item=item), id=str(item), failure=failure)
            return
        if value is _END:
            return
        yield record_of_value(value, item)
