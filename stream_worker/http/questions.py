"""Converts between the questions of a call and the questions of a task."""

import json
from weakref import WeakKeyDictionary

import msgspec
from cachetools import LRUCache
from msgspec.structs import replace

from riparian.schemas.errors import Unanswerable
from riparian.schemas.systemone import (
    AskedQuestion,
    Call,
    ChoiceQuestion,
    NoulQuestion,
    Outcomes,
    ScoreQuestion,
    TextOrJson,
)
from riparian.schemas.task import Choice, NoneCheckSetting, Noul, NoulCriteria, Question, Score
from riparian.stream_worker.http.refusal import Refusal
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

_DEFAULT_INSTRUCTIONS = "Which answer fits the evidence?"
# A served task keeps fewer sets of questions if they are large, since an encoder holds a vector for each option.
_CACHED_OPTIONS = 4096
# A call's questions are limited because a language model runs them in one batch, which nothing can overtake.
_MOST_BYTES = 128 << 10
_MOST_OPTIONS = 2048
_LONGEST_NAME = 500


def as_asked(question: Question) -> AskedQuestion:
    """Returns a task's question in the form that a call would give it."""
    if isinstance(question, Noul):
        true, false = question.options.values()
        criteria = Outcomes(true, false) if true or false else None
        return NoulQuestion(instructions=question.instructions, criteria=criteria)
    if isinstance(question, Score):
        return ScoreQuestion(instructions=question.instructions, criteria=[*question.criteria])
    return ChoiceQuestion(instructions=question.instructions, criteria={**question.options})


def _text(content: TextOrJson | None) -> str | None:
    if content is None or isinstance(content, str):
        return content
    return json.dumps(content, ensure_ascii=False)


def _question(asked: AskedQuestion) -> Question:
    instructions = _text(asked.instructions) or _DEFAULT_INSTRUCTIONS
    if isinstance(asked, NoulQuestion):
        outcomes = asked.criteria or Outcomes()
        return Noul(
            instructions=instructions, criteria=NoulCriteria(true=_text(outcomes.true), false=_text(outcomes.false))
        )
    if isinstance(asked, ScoreQuestion):
        return Score(instructions=instructions, criteria=[_text(level) or "" for level in asked.criteria])
    if isinstance(asked.criteria, list):
        return Choice(instructions=instructions, criteria=asked.criteria)
    return Choice(instructions=instructions, criteria={name: _text(about) for name, about in asked.criteria.items()})


def has_same_options(question: Question, other: Question, in_order: bool = False) -> bool:
    """Returns whether two questions differ in nothing that a call can give, apart from their instructions.

    White space at the ends of a text doesn't count, here or in `rewords`.
    """

    def options(one: Question) -> list[tuple[str, str | None]]:
        pairs = [(name, (about or "").strip() or None) for name, about in one.options.items()]
        return sorted(pairs) if isinstance(one, Choice) and not in_order else pairs

    return type(question) is type(other) and options(question) == options(other)


def rewords(asked: AskedQuestion, own: Question) -> bool:
    """Returns whether a call gives instructions, and they are not those of the task's question."""
    return (_text(asked.instructions) or own.instructions).strip() != own.instructions.strip()


def _question_to_ask(name: str, asked: AskedQuestion, served: LoadedTask) -> Question:
    """Returns the task's own question if the call means that one. It then has its cue, its actions and its fit.

    A fitted choice may list its options in any order, because many JSON libraries sort keys. Without the fit, the
    answer would be much worse.
    """
    question = checked_question(name, asked)
    own = served.task.questions.get(name)
    is_fitted = name in served.fitted.questions or served.cascade.student is not None
    if own is None or not has_same_options(question, own, in_order=not is_fitted):
        return question
    if not rewords(asked, own):
        return own
    if served.reads_instructions:
        return question
    # The fit says what the encoder's answers mean, and a blend is only right if both models answer the same question.
    if is_fitted or not served.cascade.escalates_to_language_model(name):
        return own
    return replace(own, instructions=question.instructions, cue=None)


def checked_question(name: str, asked: AskedQuestion) -> Question:
    try:
        question = _question(asked)
        if max(map(len, question.options)) > _LONGEST_NAME:
            raise ValueError(f"an option's name, or a level, is longer than {_LONGEST_NAME} characters")
    except ValueError as error:
        raise Refusal(422, "invalid_field", str(error)[:300], "questions", name, "criteria") from None
    return question


class QuestionCache:
    """Keeps the tasks made for recent calls' questions, so that a prior is computed once. It is not thread-safe."""

    most_tasks = 32  # for each served one

    def __init__(self) -> None:
        # The keys are weak, so that a task which a reload has replaced takes its entries with it.
        self._caches: WeakKeyDictionary[LoadedTask, LRUCache[bytes, LoadedTask]] = WeakKeyDictionary()

    def loaded_task(self, served: LoadedTask, call: Call) -> LoadedTask:
        """Returns a task that asks the call's questions. It is `served` itself if the call changes nothing."""
        task = served.task
        none_check = self._none_check(served, call)
        key = msgspec.json.encode([call.questions, none_check])
        if len(key) > _MOST_BYTES:
            raise Refusal(413, "too_large", f"the questions are larger than {_MOST_BYTES:,} bytes", "questions")

        if served not in self._caches:
            self._caches[served] = LRUCache(_CACHED_OPTIONS, getsizeof=self._cached_size)
        cache = self._caches[served]
        if key in cache:
            return cache[key]

        questions = task.questions
        if call.questions is not None:
            questions = {name: self._question(name, asked, served) for name, asked in call.questions.items()}
            if sum(len(question.options) for question in questions.values()) > _MOST_OPTIONS:
                message = f"the questions have more than {_MOST_OPTIONS:,} options in all"
                raise Refusal(422, "too_many", message, "questions")
        if list(questions.items()) == list(task.questions.items()) and none_check == task.none_check:
            return served
        try:
            cache[key] = self._make(served, questions, none_check)
        except Unanswerable as error:
            field_path = [] if error.question is None else [error.question]
            raise Refusal(422, "unanswerable", error.cause[:500], "questions", *field_path) from None
        return cache[key]

    def _cached_size(self, loaded_task: LoadedTask) -> int:
        options = sum(len(question.options) for question in loaded_task.task.questions.values())
        return min(max(options, _CACHED_OPTIONS // self.most_tasks), _CACHED_OPTIONS)

    def _question(self, name: str, asked: AskedQuestion, served: LoadedTask) -> Question:
        return _question_to_ask(name, asked, served)

    def _none_check(self, served: LoadedTask, call: Call) -> NoneCheckSetting | None:
        if call.none_check is not None and any(stage.prompt.offers_none_check for stage in served.stages):
            return call.none_check
        return served.task.none_check

    def _make(
        self, served: LoadedTask, questions: dict[str, Question], none_check: NoneCheckSetting | None
    ) -> LoadedTask:
        return served.asking(questions, none_check)
