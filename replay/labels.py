"""Labelled events, with their labels as people write them."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from riparian.engine.questionnaire import Asked, ask
from riparian.engine.tokenizer import Tokens
from riparian.replay.sides import shown_text
from riparian.schemas.decision import probabilities_of
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Input, Noul, Question, Score, Task
from riparian.stream_worker.decider import Decider
from riparian.stream_worker.fields import column_name
from riparian.stream_worker.intake import Intake
from riparian.stream_worker.record import Record
from riparian.stream_worker.windows import Windows

log = logging.getLogger(__name__)

_YES, _NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")
BATCH_EVENTS = 32


def option_index(label: object, question: Question) -> int | None:
    """None for an empty cell. Raises ValueError for what names no option, or several."""
    text = (
        "" if label is None else str(int(label) if isinstance(label, float) and label.is_integer() else label).strip()
    )
    names = list(question.options)
    if not text:
        return None
    if text in names:
        return names.index(text)
    loose = column_name(text)
    whole = loose.removesuffix(".0")  # as a spreadsheet writes it
    if isinstance(question, Noul) and whole in _YES + _NO:
        return int(whole in _NO)
    matches = [index for index, name in enumerate(names) if column_name(name) in (loose, whole)]
    if len(matches) == 1:
        return matches[0]
    if isinstance(question, Score) and not matches and whole in map(str, range(len(names))):
        return int(whole)
    known = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
    raise ValueError(f'"{text[:80]}" is none of {known}' + f", or 0 to {len(names) - 1}" * isinstance(question, Score))


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    text: str
    labels: dict[str, int]  # by question, the right option's index
    events: list[Tokens]  # its window
    key: str | None
    number: int  # among its key's events in the file
    digest: int  # of what it shows


class Examples(NamedTuple):
    labelled: list[Example]
    unlabelled: int
    refused: int


def labelled_input(task: Task) -> Input:
    """Plain lines have no place for labels, so a task that reads those takes its labelled events as JSON or a table."""
    return Input(labels=task.input.labels) if task.input.format == "text" else task.input


def read_examples(intake: Intake, records: Iterable[Record], name: str) -> Examples:
    """All of them, before any is judged, so that a wrong label shows at once. Unlabelled events still enter windows."""
    questions, windows, numbers = intake.prompt.task.questions, Windows(), Counter[str | None]()
    spellings = {column_name(question): question for question in questions} | dict(
        zip(questions, questions, strict=True)
    )
    labelled, unlabelled, refused, strangers = [], 0, 0, set()
    mapping = labelled_input(intake.prompt.task)
    for record in records:
        job = intake.admit(record, windows, mapping)
        if job.view is None:
            refused += 1
            log.error("%s: %s", record.place, job.failure and job.failure.message)
            continue
        labels = {}
        for column, label in (job.event.labels or {}).items():
            if (question := spellings.get(column, spellings.get(column_name(column)))) is None:
                strangers.add(column)
                continue
            try:
                if (index := option_index(label, questions[question])) is not None:
                    labels[question] = index
            except ValueError as error:
                raise RiparianError(f'{name}: {record.place}: the label of "{question}": {error}') from None
        event, tokens = job.event, [segment.tokens for segment in job.view.events]
        numbers[event.key] += 1
        unlabelled += not labels
        if labels:
            digest = int.from_bytes(hashlib.sha256(f"{job.pixels} {job.view.events[-1].text}".encode()).digest()[:8])
            text = shown_text(event.state) or "(a frame)"
            labelled.append(Example(event.id or "", text, labels, tokens, event.key, numbers[event.key], digest))
    if strangers:
        log.warning("%s has labels for %s, which the task doesn't ask", name, ", ".join(sorted(strangers)[:5]))
    if not labelled:
        raise RiparianError(
            f'{name} has no labelled event. Labels go in "labels": {{"QUESTION": ...}}, a column labels.QUESTION, or '
            f"where the task's [input] labels says. Its questions are {', '.join(list(questions)[:12])}."
        )
    return Examples(labelled, unlabelled, refused)


def judge(decider: Decider, examples: list[Example]) -> list[dict[str, list[float]]]:
    """For each, every question's probabilities."""
    judged = []
    for start in range(0, len(examples), BATCH_EVENTS):
        some = examples[start : start + BATCH_EVENTS]
        for example, verdict in zip(some, ask([Asked(decider.questionnaire, one.events) for one in some]), strict=True):
            if verdict.answers is None:
                raise RiparianError(f"the model's output for the event {example.id} is not a finite number")
            judged.append({name: list(probabilities_of(answer).values()) for name, answer in verdict.answers.items()})
    return judged
