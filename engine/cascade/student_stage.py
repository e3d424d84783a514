"""A cascade's first stage, if its task has a student. It answers a whole batch, and hands on what it is unsure of.

A student takes less time than handing an event to the engine's thread would. So it runs where the batch is read.
"""

import copy
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riparian.engine.cascade.answered import Answered
from riparian.engine.scoring.answers import AnswerForm
from riparian.engine.scoring.similarity.reading import state_text
from riparian.engine.student.margins import margins
from riparian.engine.student.network import Network, softmax_rows
from riparian.engine.student.pieces import PieceReader, Pieces
from riparian.engine.student.prompt import StudentPrompt
from riparian.engine.student.student_file import Student
from riparian.kernels.protocol import Floats
from riparian.schemas.decision import Answer, Usage
from riparian.schemas.task import Task

# A student has learnt nothing about a text whose words are nearly all new, so such a text fits no option.
_FOREIGN_NOVELTY = 0.9
_FOREIGN_NONE = 0.99


class Opinions(NamedTuple):
    """What a student makes of some texts, before it is asked whether it is sure."""

    own: dict[str, NDArray[np.float64]]  # by question, a row of the options' probabilities for each text
    none: dict[str, NDArray[np.float64]]  # by each question that has a none check
    margins: NDArray[np.float64]  # the least of the questions'
    novelties: Floats


class StudentStage:
    def __init__(self, task: Task, student: Student, isa: str) -> None:
        self.terms = student.terms
        self.answers_alone = student.answers_alone
        self.reader = PieceReader(student.tokenizer, self.terms.room)
        self.prompt = StudentPrompt(task, self.reader, self.terms)
        self.network = Network(student.weights, isa)
        self._task = task
        self._forms = {name: AnswerForm(question, is_of_student=True) for name, question in task.questions.items()}

    def asking(self, questions: Collection[str]) -> "StudentStage":
        """Returns a stage that answers only some of its questions. It hands on the same events."""
        other = copy.copy(self)
        other._forms = {name: self._forms[name] for name in questions}
        return other

    def answer(self, states: Sequence[object], however_unsure: bool = False) -> list[Answered | None]:
        """Returns the answers to each masked state, or None for one that goes on to the task's model."""
        longest = self.reader.longest_text
        texts = [state if type(state) is str else state_text(state, longest) for state in states]
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return []
        pieces, truncated = self.reader.read(distinct)
        opinions = self.opinions(pieces)

        is_taken = ~pieces.are_unreadable(self.terms.unknown_piece)
        if not (self.answers_alone or however_unsure):
            is_taken &= (opinions.margins >= self.terms.least_margin) & (opinions.novelties <= self.terms.most_novelty)
        if self.prompt.refuses_longer:
            is_taken &= ~truncated
        rows = np.flatnonzero(is_taken)
        tokens = pieces.counts[rows].tolist()
        usages = map(Usage, tokens, tokens)
        answered: list[Answered | None] = [
            Answered(answers, usage, is_truncated, by_student=True)
            for answers, usage, is_truncated in zip(
                self.answers_of(opinions, rows), usages, truncated[rows].tolist(), strict=True
            )
        ]
        if len(answered) == len(texts):
            return answered
        by_text = dict(zip(map(distinct.__getitem__, rows.tolist()), answered, strict=True))
        return list(map(by_text.get, texts))

    def opinions(self, pieces: Pieces) -> Opinions:
        logits, novelties = self.network.run(pieces)
        opinions = Opinions({}, {}, np.ones(len(logits)), novelties)
        start = 0
        for name, question in self._task.questions.items():
            end = start + len(question.options)
            own = opinions.own[name] = softmax_rows(logits[:, start:end])
            none = np.zeros(len(logits))
            if name in self.terms.none_checked:
                none = softmax_rows(np.column_stack([logits[:, end], none]))[:, 0]
                none = opinions.none[name] = np.maximum(none, _FOREIGN_NONE * (novelties > _FOREIGN_NOVELTY))
                end += 1
            own_margins = margins(name, question, own, none, self.terms.trigger_cuts)
            np.minimum(opinions.margins, own_margins, out=opinions.margins)
            start = end
        return opinions

    def answers_of(self, opinions: Opinions, rows: NDArray[np.intp]) -> list[dict[str, Answer]]:
        answers: list[dict[str, Answer]] = [{} for _ in range(len(rows))]
        for name, form in self._forms.items():
            none = opinions.none[name][rows] if name in opinions.none else None
            for of_text, answer in zip(answers, form.answers(opinions.own[name][rows], none), strict=True):
                of_text[name] = answer
        return answers
