"""Collects an input's distinct texts with the teacher's answers to them."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.scoring.answers import AnswerForm
from riparian.engine.scoring.prompt import Prompt
from riparian.engine.scoring.similarity.reading import state_text
from riparian.engine.student.pieces import PieceReader
from riparian.learning import progress
from riparian.learning.inference import judge, option_probabilities
from riparian.learning.labels.examples import Example
from riparian.schemas.decision import Answer, Failure, none_probability_of
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch_size import MOST_RECORDS
from riparian.stream_worker.pipeline.event_reader import EventReader
from riparian.stream_worker.pipeline.input_warnings import InputWarnings
from riparian.stream_worker.pipeline.refusals import UnfitTable
from riparian.stream_worker.state.masked_event import MaskedEvent, Original, tokenise

log = logging.getLogger(__name__)

_LOGGED_REFUSALS = 5
_JUDGED_AT_ONCE = 128

RecordedAnswers = Mapping[str, Answer] | None  # None unless a recording has the teacher's


class TaughtInput(NamedTuple):
    name: str
    records: Iterable[tuple[Record, RecordedAnswers]]
    mapping: Input | None = None  # how it is read, if not by the task's [input]


@dataclass(slots=True)
class Lesson:
    """One text. `own` and `none` are by question, in the task's order, and are empty until the teacher has answered."""

    location: str
    state: object
    own: Sequence[np.ndarray] = ()  # the options' probabilities
    none: Sequence[float | None] = ()

    def learn(self, task: Task, answers: Mapping[str, Answer]) -> None:
        self.own = [np.array(option_probabilities(answers[name])) for name in task.questions]
        self.none = [none_probability_of(answers[name]) for name in task.questions]
        self.state = None

    def answers(self, forms: Mapping[str, AnswerForm]) -> dict[str, Answer]:
        by_question = zip(forms.items(), self.own, self.none, strict=True)
        return {name: form.answer(own.tolist(), none) for (name, form), own, none in by_question}


class Lessons:
    """Texts that have the same pieces are the same to a student, and count once."""

    def __init__(self, task: Task, reader: PieceReader) -> None:
        self._task = task
        self._pieces = reader
        self.by_pieces: dict[bytes, Lesson] = {}
        self.events = 0
        self.refused = 0
        self.teacher_rate: float | None = None  # in events a second, unless a recording had every answer

    def read(self, taught: TaughtInput) -> None:
        mapping = taught.mapping or self._task.input
        events = EventReader(self._task, mapping, sees_frames=False, warnings=InputWarnings(self._task))
        items = _items(taught.records, mapping)
        with progress.step(f"reading {taught.name}") as reading:
            while some := list(islice(items, MOST_RECORDS)):
                try:
                    self._add(taught.name, events, some)
                except UnfitTable as error:
                    raise RiparianError(f"{taught.name}: {error}") from None
                reading.done += len(some)

    def _add(self, name: str, events: EventReader, items: list[tuple[Record, RecordedAnswers]]) -> None:
        batch, _, masked = events.read([record for record, _ in items])
        pieces, _ = self._pieces.read([state_text(state, self._pieces.longest_text) for state in masked])
        for row, ((record, answers), text) in enumerate(zip(items, pieces.by_text(), strict=True)):
            location = f"{name}: {record.location}"
            outcome = batch.unjudged.get(row)
            if outcome is None and batch.events[row].image is not None:
                raise RiparianError(f"{location} is a frame, and a student reads only text. Distil on events of text.")
            if outcome is None:
                self.events += 1
                lesson = self.by_pieces.setdefault(text, Lesson(location, masked[row]))
                if answers is not None:
                    lesson.learn(self._task, answers)
            elif isinstance(outcome, Failure) and outcome.code != "empty":
                self._refuse(location, outcome.message)

    def ask(self, prompts: Sequence[Prompt], load_teacher: Callable[[], Cascade]) -> None:
        """Gets the answers that no recording had, and drops the texts that the teacher can't read."""
        waiting = [lesson for lesson in self.by_pieces.values() if not lesson.own]
        if not waiting:
            return
        teacher = load_teacher()
        began = time.perf_counter()
        with progress.step("asking the teacher", len(waiting)) as asking:
            for start in range(0, len(waiting), _JUDGED_AT_ONCE):
                self._ask_some(waiting[start : start + _JUDGED_AT_ONCE], prompts[0], teacher)
                asking.done = min(len(waiting), start + _JUDGED_AT_ONCE)
        self.teacher_rate = len(waiting) / (time.perf_counter() - began)
        self.by_pieces = {pieces: lesson for pieces, lesson in self.by_pieces.items() if lesson.own}

    def _ask_some(self, lessons: list[Lesson], prompt: Prompt, teacher: Cascade) -> None:
        examples = []
        for number, lesson in enumerate(lessons):
            content = MaskedEvent(lesson.state, None)
            try:
                segment, _ = tokenise(prompt, content)
            except EventError as error:
                self._refuse(lesson.location, error.message)
                continue
            examples.append(Example(lesson.location, "", {}, (segment,), None, number, 0, (Original(content),)))
        judged = judge(teacher, examples)
        self.refused += len(judged.refusals)
        for judgement in judged.judgements:
            lessons[judgement.example.number].learn(self._task, judgement.final)

    def _refuse(self, location: str, message: str) -> None:
        self.refused += 1
        if self.refused <= _LOGGED_REFUSALS:
            log.error("%s: %s", location, message)


def _items(
    records: Iterable[tuple[Record, RecordedAnswers]], mapping: Input
) -> Iterator[tuple[Record, RecordedAnswers]]:
    for record, answers in records:
        if not record.is_context:
            items = items_of(record, mapping)
            yield from ((item, answers if len(items) == 1 else None) for item in items)
