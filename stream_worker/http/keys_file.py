"""Reads the API keys and their roles, from their file and from the environment. Errors never quote a line."""

import hashlib
import os
import re
from itertools import takewhile
from typing import NamedTuple

from riparian.schemas.errors import RiparianError
from riparian.schemas.toml_file import read_text
from riparian.stream_worker.http.settings import KEYS_VARIABLE

_LEAST_LENGTH = 16


class Roles(NamedTuple):
    """What a key may do. An admin sees others' decisions, and the served tasks' files."""

    is_admin: bool = False
    tasks: frozenset[str] | None = None  # None stands for all of them.

    def allows_task(self, name: str) -> bool:
        return self.tasks is None or name in self.tasks


class KeyEntry(NamedTuple):
    name: str
    roles: Roles

    def __str__(self) -> str:
        words = [self.name]
        if self.roles.is_admin:
            words.append("admin")
        if self.roles.tasks is not None:
            words.append(f"tasks={','.join(sorted(self.roles.tasks))}")
        return " ".join(words)


class ParsedKeys(NamedTuple):
    entries: dict[bytes, KeyEntry]  # by the key's digest
    faults: list[str]


class _Line(NamedTuple):
    location: str
    text: str
    may_have_roles: bool


def key_digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()


def read_keys(file: str | None) -> ParsedKeys:
    """Returns the keys of the good lines, and a fault for each bad one. Raises RiparianError if it can't read."""
    entries: dict[bytes, KeyEntry] = {}
    first_locations: dict[bytes, str] = {}
    disputed = set()
    faults = []
    for location, text, may_have_roles in _lines(file):
        words = list(takewhile(lambda word: not word.startswith("#"), text.split()))
        if not words:
            continue
        try:
            digest, entry = _entry(words, may_have_roles)
        except ValueError as error:
            faults.append(f"{location}: {error}")
            continue
        first_location = first_locations.setdefault(digest, location)
        if digest in entries and entries[digest].roles != entry.roles:
            faults.append(f"{location}: its key has other roles in {first_location}. Keep one of the two")
            disputed.add(digest)
        entries[digest] = entry
    return ParsedKeys({digest: entry for digest, entry in entries.items() if digest not in disputed}, faults)


def _lines(file: str | None) -> list[_Line]:
    try:
        texts = read_text(file, errors="replace").splitlines() if file else []
    except OSError as error:
        raise RiparianError(f"{file}: {error.strerror}") from None
    lines = []
    for number, text in enumerate(os.environ.get(KEYS_VARIABLE, "").split(","), 1):
        lines.append(_Line(f"{KEYS_VARIABLE}, entry {number}", text, may_have_roles=False))
    for number, text in enumerate(texts, 1):
        lines.append(_Line(f"{file}, line {number}", text, may_have_roles=True))
    return lines


def _entry(words: list[str], may_have_roles: bool) -> tuple[bytes, KeyEntry]:
    """Returns the digest of a line's key, and its name and roles. Raises ValueError."""
    key = words[0] if len(words) == 1 else words[1]
    # Without this check, "KEY tasks=support,payments" would have the key for its name, and its role for a key.
    is_a_role = re.match(r"tasks?[=:]", key, re.IGNORECASE) is not None
    if is_a_role or len(key) < _LEAST_LENGTH or not (key.isascii() and key.isprintable()):
        form = "KEY, or NAME KEY [admin] [tasks=a,b]" if may_have_roles else "KEY or NAME KEY"
        raise ValueError(f"write {form}. A key has {_LEAST_LENGTH} or more ASCII characters")
    if len(words) > 2 and not may_have_roles:
        raise ValueError("write KEY or NAME KEY. Only a key in the keys file can have roles")
    digest = key_digest(key)
    name = digest.hex()[:8] if len(words) == 1 else words[0]
    return digest, KeyEntry(name, _roles(words[2:]))


def _roles(words: list[str]) -> Roles:
    is_admin = False
    tasks = None
    for number, word in enumerate(words, 3):
        if word == "admin":
            is_admin = True
        elif word.startswith("tasks="):
            names = word.removeprefix("tasks=").split(",")
            if tasks is not None or not all(names):
                raise ValueError(f"word {number}: list the tasks once and without spaces, as in tasks=a,b")
            tasks = frozenset(names)
        else:
            raise ValueError(f"word {number} is no role. The roles are admin and tasks=a,b")
    return Roles(is_admin, tasks)
