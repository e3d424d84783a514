"""Finds a dotted path or a column in a user's record."""

import re
import unicodedata
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    """One spelling for " Account ID", "account-id" and "account_id"."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).replace("\ufeff", "").strip()).casefold()


def locate(record: Any, path: str) -> tuple[Any, str | int] | None:
    """The object or array that holds the field, and its name there. A name with a dot in it wins over a nested one."""
    if isinstance(record, list):
        first, _, rest = path.partition(".")
        if not first.isdecimal() or int(first) >= len(record):
            return None
        return locate(record[int(first)], rest) if rest else (record, int(first))
    if not isinstance(record, dict):
        return None
    for spelling in (path, column_name(path)):
        if spelling in record:
            return record, spelling
    for dot in re.finditer(r"\.", path):
        if found := locate(record.get(path[: dot.start()]), path[dot.end() :]):
            return found
    return None


def lookup(record: dict[str, Any], path: str) -> Any:
    """The field's value, or None."""
    found = locate(record, path)
    return None if found is None else found[0][found[1]]


def remove(record: dict[str, Any], path: str) -> Any:
    """As `lookup`, and the field is gone afterwards."""
    found = locate(record, path)
    if found is None:
        return None
    holder, name = found
    value, holder[name] = holder[name], None  # an array keeps its other items' places
    if isinstance(holder, dict):
        del holder[name]
    return value
