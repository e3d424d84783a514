"""Decisions as a table that grows a row at a time. Users' text never reaches the terminal as markup or escapes."""

import json
from typing import TextIO

from riparian.schemas.decision import Decision, FrameFacts, likeliest, probabilities_of
from riparian.schemas.task import Task

_GAP = "  "
_PIPE_WIDTH = 120


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _frame(facts: FrameFacts) -> str:
    place = facts.file or ("" if facts.seconds is None else f"{facts.seconds:.1f} s")
    return place + " (still)" * (facts.repeat_of is not None)


class Table:
    """Each answer is its likeliest option and that option's probability. A new task brings a new heading."""

    def __init__(self, file: TextIO, task: Task | None = None) -> None:
        from rich.console import Console

        self._console = Console(file=file, width=None if file.isatty() else _PIPE_WIDTH, highlight=False)
        self._file = file
        self._shows_state = task is not None
        self._widths: dict[str, int] = {}
        self._name_widths = [0, 0]
        if task is not None:
            self._set_questions({name: list(question.options) for name, question in task.questions.items()})

    def _set_questions(self, options: dict[str, list[str]]) -> None:
        self._widths = {name: min(28, max(len(name), *(len(o) + 5 for o in some), 5)) for name, some in options.items()}
        self._name_widths = [0, 0]

    def add(self, decision: Decision, state: object = None) -> None:
        answers = decision.answers or {}
        if answers and list(answers) != list(self._widths):
            self._set_questions({name: list(probabilities_of(answer)) for name, answer in answers.items()})
        names = [printable(decision.id), printable(decision.key or "")]
        wanted = [min(24, len(name)) for name in names]
        if any(want > width for want, width in zip(wanted, self._name_widths, strict=True)):
            self._name_widths = [
                max(width, want and max(6, want + 2)) for want, width in zip(wanted, self._name_widths, strict=True)
            ]
            headings = [(printable(name), "bold") for name in self._widths]
            self._print(["id", "key"], headings, "event" if self._shows_state else "ms", "bold")
        if not answers:
            self._print(
                names, [], f"{decision.status}: {decision.error.message if decision.error else decision.reason}", "red"
            )
            return
        cells = []
        for option, probability in map(likeliest, answers.values()):
            cells.append((f"{probability:.2f} {printable(option)}", "green" if probability >= 0.5 else "yellow"))
        if self._shows_state:
            rest = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
            rest = f"{_frame(decision.frame)} {rest}" if decision.frame else rest
        else:
            rest = f"{decision.latency.end_to_end_ms or decision.latency.total_ms:.0f}"
        self._print(names, cells, rest, "")

    def _print(self, names: list[str], cells: list[tuple[str, str]], rest: str, style: str) -> None:
        from rich.text import Text

        row = Text()
        fixed = [(name, style) for name in names] + cells
        for (text, cell_style), width in zip(fixed, [*self._name_widths, *self._widths.values()], strict=False):
            if width:
                cell = Text(text, cell_style)
                cell.truncate(width, overflow="ellipsis", pad=True)
                row += cell + _GAP
        last = Text(printable(" ".join(rest[:1000].split())), style)
        if cells:  # an error's message is never cut
            last.truncate(max(12, self._console.width - row.cell_len), overflow="ellipsis")
        # Written here and not by rich, which would exit by itself on a closed pipe.
        with self._console.capture() as capture:
            self._console.print(row + last, soft_wrap=True)
        self._file.write(capture.get())
