"""Finds label leakage: a field that the task reads, and that holds the label of one of its questions.

A field that spells the label is always refused. So is one whose value tells which events have some option, such as a
code, a queue's name or a one-hot column. That kind could be honest, so naming it under [input] state allows it.
"""

import math
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from riparian.learning.labels.examples import Example
from riparian.learning.labels.label_reader import option_index
from riparian.schemas.errors import RiparianError
from riparian.schemas.questions import label_names
from riparian.schemas.task import Noul, Question, Task
from riparian.stream_worker.events.fields import column_name
from riparian.stream_worker.events.numbers import plain_number

_LONGEST_VALUE = 200  # in characters
_FEWEST_FOR_NAMES = 6  # events whose field has the name of their option
_CHANCE = 0.005  # A flag counts as a leak if an unrelated one would match the labels less often than this.

# With fewer than these, a field could tell an option by luck.
_FEWEST_EVENTS = 20
_FEWEST_ON_EACH_SIDE = 5  # events with the option, and events without it
_FEWEST_OF_VALUE = 3
_MOST_WORDS_OF_CODE = 3  # A longer value is a text.
_MOST_CODES_PER_OPTION = 5  # With more, the values are taken for names, such as those of stolen devices.

_Pairs: TypeAlias = Counter[tuple[str, int]]  # the number of events with each value and option


class Columns:
    """Holds the short values that a task reads of its examples, by path."""

    def __init__(self) -> None:
        self.rows: defaultdict[str, array[int]] = defaultdict(lambda: array("I"))
        self.values: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, row: int, values: Mapping[str, str]) -> None:
        for path, value in values.items():
            if len(value) <= _LONGEST_VALUE:
                self.rows[path].append(row)
                self.values[path].append(sys.intern(value))

    def pairs(self, path: str, labels: Mapping[int, int]) -> _Pairs:
        """Counts a field's values with the options of these rows."""
        cells = zip(self.rows[path], self.values[path], strict=True)
        return Counter((value, labels[row]) for row, value in cells if row in labels)


def check(task: Task, name: str, examples: Sequence[Example], columns: Columns) -> None:
    """Raises RiparianError if a field of the state, or one that a fact reads, gives a label away."""
    named_paths = {column_name(path) for path in task.input.state_paths}
    for question_name, question in task.questions.items():
        for labels in _labellings(question_name, examples):
            distinct = {row: labels[row] for row in {examples[row].digest: row for row in labels}.values()}
            totals = Counter(distinct.values())
            for path in columns.rows:
                is_named_like_question = column_name(path.rpartition(".")[2]) == column_name(question_name)
                if _spells_label(columns.pairs(path, labels), question, is_named_like_question):
                    raise RiparianError(f"{name}: {_refusal(task, path, question_name, None)}")
                if column_name(path) in named_paths:
                    continue
                filled = columns.pairs(path, distinct)
                empty = Counter({("", option): count for option, count in (totals - _by_option(filled)).items()})
                # An empty cell may be the code of one option, or may only mean that the field is missing.
                for pairs in (filled + empty, filled) if empty else (filled,):
                    if (option := _told_option(pairs)) is not None:
                        told = label_names(question)[option]
                        raise RiparianError(f"{name}: {_refusal(task, path, question_name, told)}")


def _labellings(question: str, examples: Sequence[Example]) -> Iterator[dict[int, int]]:
    """Yields each file's labels by row, and then the final labels. Corrections could hide a leak in one file."""
    by_file: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for row, example in enumerate(examples):
        for label in example.given:
            if label.question == question:
                by_file[label.file][row] = label.option
    yield from by_file.values()
    if len(by_file) > 1:
        yield {row: example.labels[question] for row, example in enumerate(examples) if question in example.labels}


def _by_option(pairs: _Pairs) -> Counter[int]:
    options: Counter[int] = Counter()
    for (_, option), count in pairs.items():
        options[option] += count
    return options


def _allowed_mistakes(events: int) -> int:
    """Returns one in twenty, rounded to the nearest. A copy of the labels may lack a few later corrections."""
    return (events + 10) // 20


def _told_option(pairs: _Pairs) -> int | None:
    """Returns an option that the field's value predicts for nearly every event, if there is one."""
    by_value: Counter[str] = Counter()
    for (value, _), count in pairs.items():
        by_value[value] += count
    codes = {
        value
        for value, count in by_value.items()
        if count >= _FEWEST_OF_VALUE and len(value.split()) <= _MOST_WORDS_OF_CODE
    }
    options, total = _by_option(pairs), pairs.total()
    if total < _FEWEST_EVENTS or len(codes) > _MOST_CODES_PER_OPTION * len(options):
        return None
    mistakes: Counter[int] = Counter()
    for (value, option), count in pairs.items():
        # A code predicts the option or the rest, whichever is more often right. Other values predict the rest.
        mistakes[option] += min(count, by_value[value] - count) if value in codes else count
    for option, count in options.items():
        smaller_side = min(count, total - count)
        if smaller_side >= _FEWEST_ON_EACH_SIDE and mistakes[option] <= _allowed_mistakes(smaller_side):
            return option
    return None


def _spells_label(pairs: _Pairs, question: Question, is_named_like_question: bool) -> bool:
    """Returns whether nearly every value, read as a label, is its event's label, and more often than by luck."""
    if not pairs:
        return False
    options = _by_option(pairs)
    allowed = _allowed_mistakes(options.total() - max(options.values()))
    for (value, option), count in pairs.items():
        if _option_of(value, question) != option:
            allowed -= count
        if allowed < 0:
            return False
    if is_named_like_question:
        return True
    if isinstance(question, Noul) or all(plain_number(value) is not None for value, _ in pairs):
        return _chance(options) < _CHANCE  # Flags and small numbers are common, and can agree by luck.
    return len(options) > 1 and options.total() >= _FEWEST_FOR_NAMES


def _option_of(value: str, question: Question) -> int | None:
    try:
        return option_index(value, question)
    except ValueError:
        return None


def _chance(options: Counter[int]) -> float:
    """Returns the probability that these labels, shuffled, fall into one given order."""
    return math.exp(sum(math.lgamma(count + 1) for count in options.values()) - math.lgamma(options.total() + 1))


def _refusal(task: Task, path: str, question: str, told_option: str | None) -> str:
    facts = [name for name, fact in (task.facts or {}).items() if fact.field == path]
    reader = f"the fact {facts[0]} reads" if facts else "the model reads"
    finding = "holds the label" if told_option is None else f'tells which events have the label "{told_option}"'
    message = (
        f'{reader} the field "{path}", which {finding} of "{question}". '
        "That gives the answer away, and the figures would mean nothing. "
    )
    if facts:
        message += f"Take {facts[0]} out of [facts], and keep the field out of the state."
    elif task.input.state is None and told_option is None:
        message += f'Under [input], hide it with labels = {{ "{question}" = "{path}" }}, or name the state without it.'
    else:
        message += "Under [input] state, name only the other fields."
    if told_option is not None:
        message += " If events really have it before they are judged, name it under [input] state."
    return message
