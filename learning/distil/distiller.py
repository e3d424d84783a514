"""Turns a task and unlabelled events into a student's file."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from riparian.engine.cascade.cascade import Cascade
from riparian.engine.cascade.loading import check_unfitted, load_cascade
from riparian.engine.cascade.student_stage import StudentStage
from riparian.engine.cascade.task_files import Learnt, TaskFiles, check_teachable
from riparian.engine.devices.backends import open_backend
from riparian.engine.fitted.fitted_file import read_fitted
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.answers import AnswerForm
from riparian.engine.student import student_file
from riparian.engine.student.margins import effect, trigger_cuts
from riparian.engine.student.pieces import PieceReader, Pieces
from riparian.engine.student.student_file import Student, Terms
from riparian.learning.distil.first_rows import first_rows
from riparian.learning.distil.lessons import Lessons, TaughtInput
from riparian.learning.distil.recorded import recorded_lessons
from riparian.learning.distil.teaching import none_checked, teach
from riparian.learning.distil.threshold import fewest_tested, least_margin
from riparian.learning.distil.training import FOR_ACCURACY, FOR_AGREEMENT
from riparian.learning.threads import one_blas_thread
from riparian.replay.recording.file import Recording
from riparian.schemas.decision import likeliest
from riparian.schemas.errors import RiparianError
from riparian.schemas.recording import TaskEntry
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch_size import MOST_RECORDS

AGREEMENT = 0.98
_FEWEST_EVENTS = 300
_TESTED_SHARE = 0.2
_LARGEST_TESTED_SHARE = 0.5
_TESTED_SHARE_ALONE = 0.05  # Without a promise, the tested events only give a figure.
_ENOUGH_TESTED = 5000
_FEWEST_OF_AN_ANSWER = 10


class WeakestAnswer(NamedTuple):
    """The teacher's answer that the task gives least often with its student."""

    question: str
    option: str
    events: int
    kept: float


class Report(NamedTuple):
    """The shares are of the tested events, which the student wasn't taught."""

    events: int
    refused: int
    taught: int
    tested: int
    answered: float
    novel: float
    agreement: float
    agreement_alone: float  # if the student answered every event
    weakest: WeakestAnswer | None
    teacher_rate: float | None  # in events a second, without reading and writing them
    student_rate: float


class Distiller:
    def __init__(self, task: Task, engines: EnginePool, agreement: float = AGREEMENT, seed: int = 0) -> None:
        """Loads no weights yet. Raises RiparianError if the task can't teach. A student that it has is left out."""
        if not 0 <= agreement < 1:
            raise RiparianError(f"the agreement is a share under 1, such as {AGREEMENT}, or 0 to hand nothing on")
        self.teacher = TaskFiles.open(replace(task, student=None), Learnt(read_fitted(task)))
        self._task = self.teacher.task
        self._fitted = self.teacher.fit()
        check_teachable(self.teacher.models, self._fitted)
        check_unfitted(self.teacher.models, self._fitted)
        self._engines = engines
        self._agreement = float(agreement)
        self._seed = seed
        self._prompt = self.teacher.models[0].prompt
        self._tokenizer = self._prompt.tokenizer.as_json()
        self._lessons = Lessons(self._task, PieceReader(self._tokenizer, self._prompt.room))
        self._cascade: Cascade | None = None
        self._names: list[str] = []

    def read(self, name: str, records: Iterable[Record], mapping: Input | None = None) -> None:
        """`mapping` replaces the task's [input] for these records."""
        self._names.append(name)
        self._lessons.read(TaughtInput(name, ((record, None) for record in records), mapping))

    def read_recording(self, recording: Recording) -> None:
        self._names.append(recording.path)
        self._lessons.read(TaughtInput(recording.path, recorded_lessons(recording, self._is_teacher)))

    def _is_teacher(self, entry: TaskEntry) -> bool:
        """Without a promise, the teacher may have run in another precision, or on a GPU that this machine lacks."""
        stages = self._task.stages()
        if self._agreement:
            arithmetics = [open_backend(self._engines.settings, stage.model.precision).arithmetic for stage in stages]
        else:
            arithmetics = [part for name, part in entry.parts.items() if name.endswith("arithmetic")]
        return len(arithmetics) == len(stages) and self.teacher.fingerprint_parts(arithmetics) == entry.parts

    def _load_teacher(self) -> Cascade:
        # It is kept, so that the pool keeps its engine for encoding the vocabulary.
        self._cascade = load_cascade(self._task, self.teacher.models, self._fitted, self._engines)
        return self._cascade

    def distil(self) -> tuple[bytes, Report]:
        """Returns the content of the student's file. Raises RiparianError if there are too few different events."""
        lessons = self._lessons
        self._tested_count()  # It fails now, before the teacher has taken its time.
        lessons.ask([model.prompt for model in self.teacher.models], self._load_teacher)
        texts = sorted(lessons.by_pieces)  # So the inputs' order changes nothing.
        random.Random(self._seed).shuffle(texts)
        count = self._tested_count()
        tested, taught = texts[:count], texts[count:]

        taught_lessons = [lessons.by_pieces[text] for text in taught]
        rows_of = partial(first_rows, self.teacher.models[0], self._engines)
        recipe = FOR_AGREEMENT if self._agreement else FOR_ACCURACY
        vocabulary = self._prompt.tokenizer.largest_token + 1
        with one_blas_thread():
            weights, most_novelty = teach(taught, taught_lessons, vocabulary, rows_of, recipe, self._seed)
        has_none = zip(self._task.questions, none_checked(taught_lessons), strict=True)
        terms = Terms(
            teacher=student_file.teacher_digest(self._task, self.teacher.learnt.fitted),
            teacher_models=student_file.models_digest(self.teacher.models),
            teacher_names=student_file.model_names(self._task),
            unknown_piece=self._prompt.tokenizer.unknown_token,
            room=self._prompt.room,
            refuses_longer=self._prompt.overflow == "error",
            none_checked=[name for name, is_checked in has_none if is_checked],
            trigger_cuts=trigger_cuts(self._task),
            agreement=self._agreement,
            least_margin=0,
            most_novelty=most_novelty,
        )
        student = Student(terms, weights, self._tokenizer)
        margin, report = self._test(StudentStage(self._task, student, self._engines.settings.isa), tested)
        return student_file.encode(student._replace(terms=replace(terms, least_margin=margin))), report

    def _tested_count(self) -> int:
        distinct, agreement = len(self._lessons.by_pieces), self._agreement
        fewest = fewest_tested(agreement) if agreement else 0
        needed = max(_FEWEST_EVENTS, math.ceil(fewest / _LARGEST_TESTED_SHARE))
        if distinct < needed:
            found = f"{', '.join(self._names)}: {distinct:,} of {self._lessons.events:,} readable events are different"
            advice = "Give more, best several thousand."
            if needed > _FEWEST_EVENTS:
                advice += " A lower --agreement needs fewer."
            elif self._lessons.events > 2 * needed:
                advice += " If the stream repeats itself this much, the answer cache is faster than a student."
            raise RiparianError(f"{found}, and a student takes at least {needed:,}. {advice}")
        if not agreement:
            return min(_ENOUGH_TESTED, round(_TESTED_SHARE_ALONE * distinct))
        # With only the fewest events, one loss would fail the bound.
        wanted = max(3 * fewest, min(_ENOUGH_TESTED, round(_TESTED_SHARE * distinct)))
        return min(wanted, math.floor(_LARGEST_TESTED_SHARE * distinct))

    def _test(self, stage: StudentStage, texts: Sequence[bytes]) -> tuple[float, Report]:
        """Returns the least margin that keeps the promise on these events, and how the student does with it."""
        lessons, cuts = self._lessons, stage.terms.trigger_cuts
        forms = {name: AnswerForm(question) for name, question in self._task.questions.items()}
        of_teacher = [lessons.by_pieces[text].answers(forms) for text in texts]
        opinions = stage.opinions(Pieces.joined(texts))
        of_student = stage.answers_of(opinions, np.arange(len(texts)))
        disagrees = np.array([effect(a, cuts) != effect(b, cuts) for a, b in zip(of_student, of_teacher, strict=True)])

        margin, is_novel = 0.0, np.zeros(len(texts), np.bool_)
        if self._agreement:
            is_novel = opinions.novelties > stage.terms.most_novelty
            margin = least_margin(opinions.margins, disagrees & ~is_novel, self._agreement)
        is_answered = (opinions.margins >= margin) & ~is_novel

        given: Counter[tuple[str, str]] = Counter()
        kept: Counter[tuple[str, str]] = Counter()
        for teachers, students, is_own in zip(of_teacher, of_student, is_answered, strict=True):
            for name, answer in teachers.items():
                option, _ = likeliest(answer)
                given[name, option] += 1
                kept[name, option] += not is_own or likeliest(students[name])[0] == option
        common = [
            WeakestAnswer(*key, count, kept[key] / count)
            for key, count in given.items()
            if count >= _FEWEST_OF_AN_ANSWER
        ]
        return margin, Report(
            events=lessons.events,
            refused=lessons.refused,
            taught=len(lessons.by_pieces) - len(texts),
            tested=len(texts),
            answered=float(is_answered.mean()),
            novel=float(is_novel.mean()),
            agreement=1 - float((is_answered & disagrees).mean()),
            agreement_alone=1 - float(disagrees.mean()),
            weakest=min(common, key=lambda one: one.kept, default=None),
            teacher_rate=lessons.teacher_rate,
            student_rate=_rate(stage, texts),
        )


def _rate(stage: StudentStage, texts: Sequence[bytes]) -> float:
    began = time.perf_counter()
    for start in range(0, len(texts), MOST_RECORDS):
        batch = texts[start : start + MOST_RECORDS]
        stage.answers_of(stage.opinions(Pieces.joined(batch)), np.arange(len(batch)))
    return len(texts) / (time.perf_counter() - began)
