"""Reads a task file, and explains what is wrong with one."""

import codecs
import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Question, Task

_TOML_NAMES = {"`object`": "a table", "`array`": "a list", "`str`": "text", "`int`": "a whole number"}


def read_task(path: str | os.PathLike[str]) -> Task:
    try:
        data = Path(path).read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        task = _convert(tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig")))
        return _with_model_folder(task, Path(path).parent)
    except OSError as error:
        raise RiparianError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RiparianError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RiparianError(f"{path}: not valid TOML: {error}") from None
    except RiparianError as error:
        raise RiparianError(f"{path}: {error}") from None


def _convert(table: dict[str, Any]) -> Task:
    if table.get("schema", 1) != 1:
        raise RiparianError(f"schema: this release reads task files of schema 1, not {table['schema']!r}")
    _check_spelling(table, inspect.type_info(Task), "")
    # One at a time, because msgspec doesn't say under which key of a table it found a fault.
    if isinstance(table.get("questions"), dict):
        for name, question in table["questions"].items():
            _convert_at(question, Question, f"questions.{name}")
    task: Task = _convert_at(table, Task, "")
    return task


def _convert_at(value: object, kind: Any, place: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        message, _, inner = str(error).partition(" - at `")
        place = (place + inner.partition("$")[2].rstrip("`")).lstrip(".")
        message = re.sub(r"Object missing required field `(.*)`", r'missing key "\1"', message.replace(" | null", ""))
        message = message.replace("length >=", "length at least").replace("length <=", "length at most")
        for name, plain in _TOML_NAMES.items():
            message = message.replace(name, plain)
        raise _at(place, message[0].lower() + message[1:]) from None


def _at(place: str, message: str) -> RiparianError:
    return RiparianError(f"{place}: {message}" if place else message)


def _unknown(place: str, what: str, word: object, known: Iterable[object]) -> RiparianError:
    names = [str(name) for name in known]
    nearest = difflib.get_close_matches(str(word).lower(), names, n=1)
    advice = f'Did you mean "{nearest[0]}"?' if nearest else f"Use one of: {', '.join(names)}."
    return _at(place, f'unknown {what} "{word}". {advice}')


def _check_spelling(value: object, kind: inspect.Type, place: str) -> None:
    """Raises for the first key, or word from a fixed list, that `kind` doesn't have."""
    if isinstance(kind, inspect.UnionType):
        tagged = {member.tag: member for member in kind.types if isinstance(member, inspect.StructType) and member.tag}
        if not tagged:
            for member in kind.types:
                _check_spelling(value, member, place)
        elif isinstance(value, dict) and isinstance(value.get("type"), str):
            if value["type"] not in tagged:
                raise _unknown(place, "type", value["type"], tagged)
            _check_spelling(value, tagged[value["type"]], place)
    elif isinstance(kind, inspect.LiteralType) and value not in kind.values:
        raise _unknown(place, "value", value, kind.values)
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        for key, item in value.items():
            _check_spelling(item, kind.value_type, f"{place}.{key}")
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.name: field.type for field in kind.fields}
        for key, item in value.items():
            if key in fields:
                _check_spelling(item, fields[key], f"{place}.{key}".lstrip("."))
            elif key != kind.tag_field:
                raise _unknown(place, "key", key, fields)


def _with_model_folder(task: Task, beside: Path) -> Task:
    folder = beside / os.path.expanduser(task.model.path)
    if not folder.is_dir():
        return task
    return msgspec.structs.replace(task, model=msgspec.structs.replace(task.model, path=str(folder.absolute())))
