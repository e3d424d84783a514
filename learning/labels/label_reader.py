"""Reads labels as people write them, and turns them into the indexes of options."""

import logging
import re
from collections import defaultdict

from riparian.schemas.errors import RiparianError
from riparian.schemas.event import PICKED
from riparian.schemas.questions import NONE, label_names
from riparian.schemas.task import Choice, Noul, Question, Score
from riparian.stream_worker.events.fields import column_name

log = logging.getLogger(__name__)

_YES = ("yes", "y", "true", "t", "1")
_NO = ("no", "n", "false", "f", "0")
# It never matches a part of a number, such as the 1 of 1,000.
_NUMBER = re.compile(r"[+-]?\d++(?:\.\d++)?+(?:[eE][+-]?\d++)?+(?![.,]\d)")


def _label_text(label: object) -> str:
    if label is None:
        return ""
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    return str(label).strip()


def option_index(label: object, question: Question) -> int | None:
    """Returns the option that a label means, or None for an empty cell. Raises ValueError if it means nothing.

    The index after a choice's last option stands for (none).
    """
    text = _label_text(label)
    names = list(question.options)
    if not text:
        return None
    if text in names:
        return names.index(text)
    if text.casefold() == NONE and NONE in label_names(question):
        return label_names(question).index(NONE)
    loose = column_name(text)
    whole = loose.removesuffix(".0")  # as a spreadsheet writes it
    if isinstance(question, Noul) and _NUMBER.fullmatch(text) and float(text) in (0, 1):
        return int(float(text) == 0)
    if isinstance(question, Noul) and whole in _YES + _NO:
        return int(whole in _NO)
    matches = [index for index, name in enumerate(names) if column_name(name) in (loose, whole)]
    if len(matches) == 1:
        return matches[0]
    if isinstance(question, Score) and _NUMBER.fullmatch(text):
        if (level := _level_named(float(text), names)) is not None:
            return level
        if _is_position(float(text), names):
            return int(float(text))
    known = ", ".join(names[:12])
    if len(names) > 12:
        known += ", ..."
    if isinstance(question, Score):
        known += f", or 0 to {len(names) - 1}"
    elif isinstance(question, Choice):
        known += f", or {NONE} if no option fits"
    raise ValueError(f'"{text[:80]}" is none of {known}')


def _level_named(number: float, levels: list[str]) -> int | None:
    """Returns the only level whose name is this number, or else begins with it: "1 star" for 1, not "10 stars"."""
    for match in (_NUMBER.fullmatch, _NUMBER.match):
        starts = [match(level.strip()) for level in levels]
        named = [index for index, start in enumerate(starts) if start and float(start.group()) == number]
        if len(named) == 1:
            return named[0]
    return None


def _is_position(number: float, levels: list[str]) -> bool:
    return number.is_integer() and 0 <= number < len(levels)


def _check_numbers(locations: dict[float, str], levels: list[str], name: str, question: str) -> None:
    """Raises RiparianError if a file's numbers for one score can be read in two ways.

    `locations` has each number's first use. The numbers must all begin a level's name, or all count the levels from 0.
    """
    named = {number: _level_named(number, levels) for number in locations}
    unnamed = [number for number, level in named.items() if level is None]
    if not unnamed:
        return
    clashes = [(number, level) for number, level in named.items() if level is not None and level != number]
    if clashes:
        number, level = clashes[0]
        doubt = f'begins no one level\'s name, while {number:g} ({locations[number]}) begins "{levels[level]}"'
    elif 0 not in locations:
        level = int(unnamed[0])
        doubt = f'is "{levels[level]}" if the levels count from 0, and "{levels[level - 1]}" if they count from 1'
    else:
        return
    raise RiparianError(
        f'{name}: {locations[unnamed[0]]}: the label of "{question}": {unnamed[0]:g} {doubt}. '
        f"Write the levels' names as the labels: {', '.join(levels)}."
    )


class LabelReader:
    """Turns the labels of one file into option indexes."""

    def __init__(self, questions: dict[str, Question], file_name: str) -> None:
        self._questions = questions
        self._file_name = file_name
        self._by_column = {column_name(name): name for name in questions}
        self._by_column.update((name, name) for name in questions)  # an exact spelling wins
        self._unknown_columns: set[str] = set()
        self._numbers: dict[str, dict[float, str]] = defaultdict(dict)  # by score, where each is first used

    def read(self, written: dict[str, object], location: str) -> dict[str, int]:
        """Returns one event's labels by question."""
        labels: dict[str, int] = {}
        for column, label in written.items():
            name = self._by_column.get(column, self._by_column.get(column_name(column)))
            if name is None:
                if column != PICKED:
                    self._unknown_columns.add(column)
                continue
            question = self._questions[name]
            try:
                index = option_index(label, question)
            except ValueError as error:
                raise RiparianError(f'{self._file_name}: {location}: the label of "{name}": {error}') from None
            if index is not None:
                labels[name] = index
            if isinstance(question, Score) and _NUMBER.fullmatch(_label_text(label)):
                self._numbers[name].setdefault(float(_label_text(label)), location)
        return labels

    def finish(self) -> None:
        """Refuses a score's ambiguous numbers, and warns of labels for questions that the task doesn't ask."""
        for name, locations in self._numbers.items():
            _check_numbers(locations, list(self._questions[name].options), self._file_name, name)
        if self._unknown_columns:
            columns = ", ".join(sorted(self._unknown_columns)[:5])
            log.warning("%s has labels for %s, which the task doesn't ask", self._file_name, columns)
