"""Writes tables as TOML: afresh, or as the least change to a user's own file, comments and all."""

from collections.abc import Mapping
from typing import Any

import msgspec
import tomlkit


def without_defaults(value: Any) -> Any:
    """Returns a value as plain tables and lists, with only the keys that a file would have to give."""
    if isinstance(value, dict):
        # TOML has no null. Only an option's description can be one, and an empty text means the same.
        return {name: "" if member is None else without_defaults(member) for name, member in value.items()}
    if not isinstance(value, msgspec.Struct):
        return value
    tag = value.__struct_config__.tag
    table = {} if tag is None else {"type": tag}
    for field in msgspec.structs.fields(value):
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if (member := getattr(value, field.name)) != default:
            table[field.encode_name] = without_defaults(member)
    return table


def update(document: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Changes a parsed document that says `old` so that it says `new`."""
    for key in old.keys() - new.keys():
        document.pop(key, None)
    for key, value in new.items():
        if old.get(key) == value:
            continue
        if isinstance(value, dict) and isinstance(old.get(key), dict) and key in document:
            update(document[key], old[key], value)
        elif isinstance(value, dict):
            document.pop(key, None)
            table = tomlkit.inline_table()
            table.update(value)
            document[key] = table
        else:
            document[key] = value
