"""Decisions as a table that grows a row at a time. Users' text never reaches the terminal as markup or escapes."""

import json
from typing import NamedTuple, TextIO

from riparian.schemas.decision import Decision, FrameFacts, likeliest, probabilities_of
from riparian.schemas.questions import label_names
from riparian.schemas.task import Task

_GAP = "  "
_PIPE_WIDTH = 120


class _Cell(NamedTuple):
    text: str
    style: str


def printable(text: str) -> str:
    """Returns the text with its control characters written as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _describe_change(decision: Decision, trigger: str) -> str:
    reasons = ", ".join(reason.name for reason in decision.reasons or () if reason.trigger == trigger)
    return f"[{trigger} {(decision.triggers or {})[trigger]}{': ' if reasons else ''}{reasons}] "


def _describe_frame(facts: FrameFacts) -> str:
    description = ""
    if facts.file:
        description = facts.file
    elif facts.seconds is not None:
        description = f"{facts.seconds:.1f} s"
    if facts.repeat_of is not None:
        description += " (still)"
    return description


class DecisionTable:
    """Shows each answer as its likeliest option and that option's probability. A new task brings a new heading."""

    def __init__(self, file: TextIO, task: Task | None = None) -> None:
        """With a task, the last column shows each event. Without one, it shows the latency and the carried fields."""
        # This import is deferred, so that the program starts faster.
        from rich.console import Console

        self._console = Console(file=file, width=None if file.isatty() else _PIPE_WIDTH, highlight=False)
        self._file = file
        self._shows_state = task is not None
        self._widths: dict[str, int] = {}  # the widths of the questions' columns
        self._name_widths = [0, 0]  # the widths of the id and key columns, which are hidden while they are 0
        if task is not None:
            self._set_questions({name: label_names(question) for name, question in task.questions.items()})

    def _set_questions(self, options_by_question: dict[str, list[str]]) -> None:
        self._widths = {}
        for question, options in options_by_question.items():
            widest_answer = len("0.00 ") + max(map(len, options), default=0)
            self._widths[question] = min(28, max(len(question), widest_answer))
        self._name_widths = [0, 0]

    def add(self, decision: Decision, state: object = None) -> None:
        answers = decision.answers or {}
        if answers and list(answers) != list(self._widths):
            self._set_questions({name: list(probabilities_of(answer)) for name, answer in answers.items()})
        names = [printable(decision.id), printable(decision.key or "")]
        self._make_room_for(names)
        changes = "".join(_describe_change(decision, name) for name in decision.triggers or ())
        if not answers:
            cause = decision.error.message if decision.error else decision.reason
            self._print(names, [], f"{changes}{decision.status}: {cause}", "red")
            return
        cells = []
        for option, probability in map(likeliest, answers.values()):
            cells.append(_Cell(f"{probability:.2f} {printable(option)}", "green" if probability >= 0.5 else "yellow"))
        escalated = "".join(f"[{question} escalated] " for question, answer in answers.items() if answer.escalated)
        student = "[student] " if any(answer.student for answer in answers.values()) else ""
        self._print(
            names, cells, self._last_column(decision, state, changes + student + escalated), "bold" if changes else ""
        )

    def _make_room_for(self, names: list[str]) -> None:
        """Widens the id's and the key's columns if either is too narrow, and then prints the heading again."""
        needed = [min(24, len(name)) for name in names]
        if all(need <= width for need, width in zip(needed, self._name_widths, strict=True)):
            return
        for column, need in enumerate(needed):
            if need > 0:
                self._name_widths[column] = max(self._name_widths[column], 6, need + 2)
        headings = [_Cell(printable(question), "bold") for question in self._widths]
        self._print(["id", "key"], headings, "event" if self._shows_state else "ms", "bold")

    def _last_column(self, decision: Decision, state: object, marks: str) -> str:
        if not self._shows_state:
            carried = json.dumps(decision.fields, ensure_ascii=False) if decision.fields else ""
            return f"{decision.latency.end_to_end_ms or decision.latency.total_ms:.0f} {marks}{carried}"
        text = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
        if decision.frame:
            return f"{marks}{_describe_frame(decision.frame)} {text}"
        return marks + text

    def _print(self, names: list[str], cells: list[_Cell], rest: str, style: str) -> None:
        # This import is deferred, so that the program starts faster.
        from rich.text import Text

        row = Text()
        fixed = [_Cell(name, style) for name in names] + cells
        for (text, cell_style), width in zip(fixed, [*self._name_widths, *self._widths.values()], strict=False):
            if width:
                cell = Text(text, cell_style)
                cell.truncate(width, overflow="ellipsis", pad=True)
                row += cell + _GAP
        last = Text(printable(" ".join(rest[:1000].split())), style)
        if cells:  # A row without cells is an error, whose message is never cut.
            last.truncate(max(12, self._console.width - row.cell_len), overflow="ellipsis")
        # The row is written here and not by rich, which would exit by itself on a closed pipe.
        with self._console.capture() as capture:
            self._console.print(row + last, soft_wrap=True)
        self._file.write(capture.get())
