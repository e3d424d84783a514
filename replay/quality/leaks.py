"""Finds label leakage: a field that the task reads, and that holds the label of one of its questions.

A field that says the label, or numbers its options, is always refused. One that only goes with the label, such as a
one-to-one code in other words, could be honest. It is refused unless the task names it under [input] state.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

import msgspec

from riparian.replay.quality.examples import Example
from riparian.replay.quality.labels import option_index
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Noul, Question, Task
from riparian.stream_worker.events.facts import read_number
from riparian.stream_worker.events.fields import column_name, scalar_text

_LONGEST_VALUE = 200  # in characters
_MOST_ITEMS = 20  # of a list, that are looked at
_MOST_WORDS_OF_CODE = 3  # A longer value is a text.
_FEWEST_FOR_NAMES = 6  # events whose field has the name of their option
_FEWEST_FOR_CODE = 20  # different events
_CHANCE = 0.005  # that an unrelated field would agree as well
_MISMATCHES = 0.05  # of the labels other than the commonest. A copy of the labels may lack a few later corrections.


class Fields(NamedTuple):
    """What a task reads of one event."""

    state: Any  # after masking
    state_path: str  # of the one field that is the state, or else empty
    of_facts: dict[str, Any]  # by path


class _Row(NamedTuple):
    values: dict[str, str]  # by path
    label: int
    event: int  # a digest that equal events share


class _Finding(Enum):
    LABEL = "holds the label"
    NEAR_COPY = "nearly always holds the label"
    NUMBERING = "numbers the options"
    CODE = "is a one-to-one code for the label"


_CERTAIN = (_Finding.LABEL, _Finding.NUMBERING)


def check(task: Task, name: str, examples: Sequence[tuple[Fields, Example]]) -> None:
    """Raises RiparianError if a field of the state, or one that a fact reads, gives a label away."""
    values = [_values(fields) for fields, _ in examples]
    named_paths = {column_name(path) for path in task.input.state_paths}
    for question_name, question in task.questions.items():
        for rows in _samples(question_name, values, [example for _, example in examples]):
            for path, filled in _rows_by_path(rows).items():
                is_named_like_question = column_name(path.rpartition(".")[2]) == column_name(question_name)
                finding = _examine(path, rows, filled, question, is_named_like_question)
                if finding in _CERTAIN or (finding is not None and column_name(path) not in named_paths):
                    raise RiparianError(f"{name}: {_refusal(task, path, question_name, finding, len(rows))}")


def _samples(question: str, values: list[dict[str, str]], examples: list[Example]) -> list[list[_Row]]:
    """Returns the rows of all labels, and of each file's alone, since another file may correct those."""
    together = []
    by_file: dict[int, list[_Row]] = {}
    for own, example in zip(values, examples, strict=True):
        if question in example.labels:
            together.append(_Row(own, example.labels[question], example.digest))
            for file, option in dict(example.given[question]).items():
                by_file.setdefault(file, []).append(_Row(own, option, example.digest))
    return [together, *by_file.values()] if len(by_file) > 1 else [together]


def _rows_by_path(rows: list[_Row]) -> dict[str, list[_Row]]:
    by_path: dict[str, list[_Row]] = {}
    for row in rows:
        for path in row.values:
            by_path.setdefault(path, []).append(row)
    return by_path


def _values(fields: Fields) -> dict[str, str]:
    """Returns the short values that the task reads, by their paths."""
    values = dict(_leaves(fields.state, fields.state_path))
    for path, value in fields.of_facts.items():
        values.update(_leaves(value, path))
    return values


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value.startswith("{"):  # A field, or a line of text, can hold JSON.
        value = _parsed(value)
    if isinstance(value, list):
        value = dict(_entry(index, item) for index, item in enumerate(value[:_MOST_ITEMS]))
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _leaves(inner, f"{path}.{name}" if path else name)
    elif value is not None and 0 < len(text := scalar_text(value).strip()) <= _LONGEST_VALUE:
        yield path or "state", text


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _entry(index: int, item: Any) -> tuple[str, Any]:
    """Returns the name that a path has for a list's item, and its value."""
    if isinstance(item, dict) and isinstance(item.get("key"), str) and "value" in item:
        return item["key"], item["value"]
    return str(index), item


def _examine(
    path: str, rows: list[_Row], filled: list[_Row], question: Question, is_named_like_question: bool
) -> _Finding | None:
    """Finds how one field gives the label away, if it does. `filled` are those of the rows that have it."""
    pairs = Counter((row.values[path], row.label) for row in filled)
    labels = Counter(row.label for row in filled)
    mismatches = _mismatches(pairs, question, allowed=int(_MISMATCHES * (len(filled) - max(labels.values()))))
    if mismatches is not None:
        if isinstance(question, Noul) or all(read_number(value) is not None for value, _ in pairs):
            is_telling = _chance(labels) < _CHANCE  # Flags and small numbers are common, and can agree by luck.
        else:
            is_telling = len(labels) > 1 and len(filled) >= _FEWEST_FOR_NAMES
        if is_telling or is_named_like_question:
            return _Finding.NEAR_COPY if mismatches else _Finding.LABEL
    if len(filled) == 1:
        return None
    # An empty cell may be the code of one option, or may only mean that the field is missing.
    return _as_code(path, rows, question) or _as_code(path, filled, question)


def _mismatches(pairs: Counter[tuple[str, int]], question: Question, allowed: int) -> int | None:
    """Returns how many values, read as labels, are not their event's label, or None if more than `allowed` are not."""
    mismatches = 0
    for (value, label), count in pairs.items():
        try:
            is_label = option_index(value, question) == label
        except ValueError:
            is_label = False
        mismatches += 0 if is_label else count
        if mismatches > allowed:
            return None
    return mismatches


def _as_code(path: str, rows: list[_Row], question: Question) -> _Finding | None:
    """Finds whether each label has one value, which no other label has."""
    codes: dict[int, str] = {}
    for row in rows:
        value = row.values.get(path, "").casefold()
        if codes.setdefault(row.label, value) != value or len(value.split()) > _MOST_WORDS_OF_CODE:
            return None
    labels = Counter({row.event: row.label for row in rows}.values())
    if len(set(codes.values())) < len(codes) or labels.total() < _FEWEST_FOR_CODE:
        return None
    # Labels that are equally common could swap their codes, so each such order would have agreed too.
    if _chance(labels, orders=math.prod(map(math.factorial, Counter(labels.values()).values()))) >= _CHANCE:
        return None
    is_numbering = all(read_number(code) in range(-1, len(question.options) + 1) for code in codes.values())
    return _Finding.NUMBERING if is_numbering or set(codes.values()) == {"true", "false"} else _Finding.CODE


def _chance(labels: Counter[int], orders: int = 1) -> float:
    """Returns the probability that these labels, shuffled, fall into one of so many given orders."""
    log_arrangements = math.lgamma(labels.total() + 1) - sum(math.lgamma(count + 1) for count in labels.values())
    return math.exp(math.log(orders) - log_arrangements)


def _refusal(task: Task, path: str, question: str, finding: _Finding, count: int) -> str:
    facts = [name for name, fact in (task.facts or {}).items() if fact.field == path]
    reader = f"the fact {facts[0]} reads" if facts else "the model reads"
    message = (
        f'{reader} the field "{path}", which {finding.value} of "{question}" in {count:,} labelled events. '
        "That gives the answer away, and the figures would mean nothing. "
    )
    if facts:
        message += f"Take {facts[0]} out of [facts], and keep the field out of the state."
    elif task.input.state is None and finding in (_Finding.LABEL, _Finding.NEAR_COPY):
        message += f'Under [input], hide it with labels = {{ "{question}" = "{path}" }}, or name the state without it.'
    else:
        message += "Under [input] state, name only the other fields."
    if finding not in _CERTAIN:
        message += " If events really have it before they are judged, name it under [input] state."
    return message
