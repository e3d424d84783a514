"""Reads a TOML file into its type, and explains what is wrong with one."""

import codecs
import contextlib
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from riparian.schemas.errors import RiparianError
from riparian.schemas.spelling import unknown_word

_TOML_NAMES = {"`object`": "a table", "`array`": "a list", "`str`": "text", "`int`": "a whole number"}
_PASTED_CHARACTERS = {
    "\u00a0": "a no-break space, where TOML needs a plain one",
    "\u201c": 'a curly quote, where TOML needs a straight one (")',
}


def read_text(path: str | os.PathLike[str], errors: str = "strict") -> str:
    """Returns the text of a file in UTF-8, or in UTF-16 with a byte order mark, which PowerShell writes."""
    data = Path(path).read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors)


def path_beside(file: str | os.PathLike[str], path: str) -> Path:
    """Returns a path that is written in `file`. A relative one starts at that file's folder."""
    return Path(file).parent / os.path.expanduser(path)


def _parse(text: str) -> dict[str, Any]:
    """Parses TOML. If that fails, the error points out any odd character that pasting may have added."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        message = f"not valid TOML: {error}"
    for character, advice in _PASTED_CHARACTERS.items():
        # The character does harm only before any string or comment on its line.
        if found := re.search(rf"^[^\n\"'#]*{character}", text, re.MULTILINE):
            line = text.count("\n", 0, found.start()) + 1
            raise RiparianError(f"{message}. Line {line} has {advice}.")
    raise RiparianError(message)


@contextlib.contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[dict[str, Any]]:
    """Yields the file's table. A RiparianError raised inside the `with` block gets the file's name in front."""
    try:
        table = _parse(read_text(path))
        if table.get("schema", 1) != 1:
            raise RiparianError(f"schema: this release reads {kind} files of schema 1, not {table['schema']!r}")
        yield table
    except OSError as error:
        raise RiparianError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RiparianError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except RiparianError as error:
        raise RiparianError(f"{path}: {error}") from None


def convert(value: object, kind: Any, key_path: str = "") -> Any:
    """Returns `value` as the type `kind`, or raises a RiparianError in TOML's terms. `key_path` is the value's key."""
    _check_spelling(value, inspect.type_info(kind), key_path)
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        message, _, location = str(error).partition(" - at `")
        inner_path = location.partition("$")[2].rstrip("`")
        raise _error_at((key_path + inner_path).lstrip("."), _in_toml_terms(message)) from None


def _in_toml_terms(message: str) -> str:
    """Rewords a message of msgspec's for someone who is writing TOML."""
    message = message.replace(" | null", "")
    message = re.sub(r"Object missing required field `(.*)`", r'missing key "\1"', message)
    message = message.replace("length >=", "length at least").replace("length <=", "length at most")
    for name, plain in _TOML_NAMES.items():
        message = message.replace(name, plain)
    return message[0].lower() + message[1:]


def _error_at(key_path: str, message: str) -> RiparianError:
    return RiparianError(f"{key_path}: {message}" if key_path else message)


def _check_spelling(value: object, kind: inspect.Type, key_path: str) -> None:
    """Raises RiparianError for the first key, or word from a fixed list, that `kind` doesn't have."""
    if isinstance(kind, inspect.UnionType):
        _check_union_spelling(value, kind, key_path)
    elif isinstance(kind, inspect.LiteralType) and value not in kind.values:
        raise _error_at(key_path, unknown_word("value", value, kind.values))
    elif isinstance(kind, inspect.ListType) and isinstance(value, list):
        for index, item in enumerate(value):
            _check_spelling(item, kind.item_type, f"{key_path}[{index}]")
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        for key, item in value.items():
            _check_spelling(item, kind.value_type, f"{key_path}.{key}")
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key, item in value.items():
            if key in fields:
                _check_spelling(item, fields[key], f"{key_path}.{key}".lstrip("."))
            elif key != kind.tag_field:
                raise _error_at(key_path, unknown_word("key", key, fields))


def _check_union_spelling(value: object, union: inspect.UnionType, key_path: str) -> None:
    """Checks a value against the member that its `type` key names, or against every member of an untagged union."""
    tagged = {member.tag: member for member in union.types if isinstance(member, inspect.StructType) and member.tag}
    if any(isinstance(member, inspect.BoolType) for member in union.types):
        words = [word for member in union.types if isinstance(member, inspect.LiteralType) for word in member.values]
        if words and isinstance(value, str) and value not in words:
            raise _error_at(key_path, f'unknown value "{value}". Use true or false, without quotes.')
    elif not tagged:
        tables = [member for member in union.types if isinstance(member, inspect.StructType)]
        # Where either a word or a table is allowed, a table is checked only against the table types.
        for member in tables if tables and isinstance(value, dict) else union.types:
            _check_spelling(value, member, key_path)
    elif isinstance(value, dict) and isinstance(value.get("type"), str):
        if value["type"] not in tagged:
            raise _error_at(key_path, unknown_word("type", value["type"], tagged))
        _check_spelling(value, tagged[value["type"]], key_path)
