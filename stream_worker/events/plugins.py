"""Finds the plugins that packages offer through entry points, and runs decoders. docs/plugins.md has the protocol."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.events.python_values import value_bytes


def plugin_error(error: Exception) -> str:
    """Returns a plugin's error as a short text, which names the error's type if that is an unexpected one."""
    if isinstance(error, ValueError | OSError):
        return str(error)[:300]
    return f"{type(error).__name__}: {error!s:.300}"


def installed_plugins(kind: str) -> dict[str, Any]:
    """Returns the entry points of one kind, "decoder" or "source", by their names."""
    from importlib.metadata import entry_points  # The import is slow, and most commands need no plugin.

    return {point.name: point for point in entry_points(group=f"riparian.{kind}s")}


@lru_cache(maxsize=32)
def _decoder(name: str, options: bytes) -> Callable[[bytes], object]:
    """Builds a decoder. Its `options` come as JSON, because the cache needs a hashable key."""
    plugins = installed_plugins("decoder")
    if name not in plugins:
        raise RiparianError(f'input.decoder: no installed package offers "{name}". There are: {", ".join(plugins)}.')
    try:
        decoder: Callable[[bytes], object] = plugins[name].load()(**msgspec.json.decode(options))
    except Exception as error:
        raise RiparianError(f"input.decoder {name}: {plugin_error(error)}") from None
    return decoder


def decoder_of(mapping: Input) -> Callable[[bytes], object] | None:
    """Returns the decoder that a task names, if any. Raises RiparianError if it can't be built."""
    if not mapping.decoder:
        return None
    return _decoder(mapping.decoder, msgspec.json.encode(mapping.decoder_options or {}))


def decoded(value: bytes, mapping: Input) -> bytes:
    """Returns a record's value after the task's decoder, if any, has read it. Raises EventError if it can't."""
    if (decoder := decoder_of(mapping)) is None:
        return value
    try:
        content = decoder(value)
    except Exception as error:
        # Only a ValueError's message is meant for users. Another might quote the record, and logs hold no content.
        cause = str(error)[:300] if type(error) is ValueError else type(error).__name__
        raise EventError("invalid_record", f"the {mapping.decoder} decoder can't read the record ({cause})") from None
    if content is None:  # The decoder says that this record is not in its format.
        return value
    return value_bytes(content)
