"""The task file, which holds everything that can change an answer."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from riparian.schemas import task_saving
from riparian.schemas.durations import duration_ms
from riparian.schemas.facts import Fact, History
from riparian.schemas.input import Input, Mask
from riparian.schemas.limits import DEFAULT_MAX_KEYS, MAX_FACTS, MAX_QUESTIONS
from riparian.schemas.new_files import naming
from riparian.schemas.questions import Actions, Choice, Noul, NoulCriteria, Question, Score, doubts_about
from riparian.schemas.table import Count, Name, Share, Target, TomlTable
from riparian.schemas.task_saving import FileKey, Source
from riparian.schemas.toml_file import convert, path_beside, reading
from riparian.schemas.toml_writing import without_defaults
from riparian.schemas.triggers import Output, Trigger

__all__ = [
    "Actions",
    "Choice",
    "Escalate",
    "Input",
    "Mask",
    "ModelSpec",
    "Name",
    "NoneCheckSetting",
    "Noul",
    "NoulCriteria",
    "Overflow",
    "Prior",
    "Question",
    "Score",
    "Task",
    "Window",
    "doubts_about",
]

Prior = Literal["none", "content-free"]
Overflow = Literal["error", "truncate", "pieces"]
NoneCheckSetting = bool | Literal["learnt"]  # "learnt" keeps only the checks that a checkpoint or a fit has learnt.


class ModelSpec(TomlTable, frozen=True, kw_only=True):
    """The model that answers the questions.

    `path` is a name on the Hugging Face hub, or a folder. `precision` defaults to float32, or to bfloat16 on a GPU.
    `max_pixels` limits the size of a frame, for a model that takes frames of any size. `prefix` goes before every text
    that an encoder reads, for a model that was trained with one.
    """

    path: Name
    revision: Name | None = None
    digest: Name | None = None
    precision: Literal["float32", "bfloat16", "int8"] | None = None
    max_pixels: Annotated[int, Meta(ge=1, le=1 << 24)] | None = None
    prefix: str | None = None


class Escalate(TomlTable, frozen=True, kw_only=True):
    """A second model, which is asked only what the first is unsure of.

    An answer is unsure if its likeliest option has a probability under `below`. That is one number, or a table by
    question, in which case the questions that it leaves out are never escalated. Until `fit` has weighed the two
    models, the second may change the likeliest option only with `overrule`. With `questions`, the second model is shown
    only those, so that others can be added without changing its prompt. The other keys default to the task's.
    """

    below: Share | dict[Name, Share] = 0.9
    share: Target | None = None  # Each fit sets `below` so that this share of the events escalates.
    model: ModelSpec
    system: str | None = None
    layout: Literal["evidence-first", "questions-first"] | None = None
    readout: Literal["words", "letters"] | None = None
    prior: Prior | None = None
    overrule: bool | None = None
    questions: Annotated[list[Name], Meta(min_length=1)] | None = None

    def thresholds(self, questions: Iterable[str]) -> dict[str, float]:
        """Returns, for each question that can escalate, the probability under which it does."""
        below = self.below if isinstance(self.below, dict) else dict.fromkeys(questions, self.below)
        return {name: own for name, own in below.items() if self.questions is None or name in self.questions}


class Window(TomlTable, frozen=True, kw_only=True):
    """The earlier events of a key that the model sees with each new one.

    A decision sees at least the last `size` events of its key, and at most `size + hop - 1`. `hop` defaults to `size`.
    A frame that differs from its key's last encoded one by less than `still` levels of 255 is taken for a repeat of it.
    """

    size: Count
    hop: Count | None = None
    expire: str | None = None
    max_keys: Count = DEFAULT_MAX_KEYS
    still: Annotated[int, Meta(ge=1, le=255)] | None = None

    def __post_init__(self) -> None:
        if self.expire is not None:
            duration_ms(self.expire, "expire")

    @property
    def stride(self) -> int:
        """Returns `hop`, or `size` if the task gives no hop."""
        return self.hop or self.size

    @property
    def expire_ms(self) -> float | None:
        return None if self.expire is None else duration_ms(self.expire, "expire")


class Task(TomlTable, frozen=True, kw_only=True):
    """A model, and the questions to ask it about each event."""

    schema: Literal[1] = 1
    name: Name
    version: int = 1
    system: str | None = None
    layout: Literal["evidence-first", "questions-first"] = "evidence-first"
    readout: Literal["words", "letters"] = "words"
    prior: Prior | None = None  # None leaves it to the kind of model.
    overflow: Overflow | None = None  # None leaves it to the first model.
    none_check: NoneCheckSetting | None = None  # None leaves it to the model and the question.
    fitted: Name | None = None
    student: Name | None = None
    model: ModelSpec
    escalate: Escalate | None = None
    input: Input = msgspec.field(default_factory=Input)
    window: Window | None = None
    questions: Annotated[dict[Name, Question], Meta(min_length=1, max_length=MAX_QUESTIONS)]
    history: History | None = None
    facts: Annotated[dict[Name, Fact], Meta(max_length=MAX_FACTS)] | None = None
    triggers: dict[Name, Trigger] | None = None
    output: Output | None = None

    def __post_init__(self) -> None:
        for name, trigger in (self.triggers or {}).items():
            try:
                trigger.check_against(self.questions, self.facts or {})
            except ValueError as error:
                raise ValueError(f"triggers.{name}: {error}") from None
        for name, fact in (self.facts or {}).items():
            if fact.field in (*self.input.labels.values(), *(f"labels.{question}" for question in self.questions)):
                raise ValueError(f'facts.{name}: "{fact.field}" is a label, which would give the answer away')
        for name in self.input.labels:
            if name not in self.questions:
                raise ValueError(f'input.labels: there is no question "{name}"')
        for escalate in self.escalations():
            named = {
                "below": escalate.below if isinstance(escalate.below, dict) else (),
                "questions": escalate.questions,
            }
            for key, names in named.items():
                for name in names or ():
                    if name not in self.questions:
                        raise ValueError(f'escalate.{key}: there is no question "{name}"')

    def escalations(self) -> list[Escalate]:
        """Returns how each stage after the first is reached. Only this and `with_escalations` count them."""
        return [] if self.escalate is None else [self.escalate]

    def with_escalations(self, escalations: Sequence[Escalate]) -> "Task":
        """Returns the task with these in place of its own escalations."""
        if len(escalations) > 1:
            raise ValueError("a task file has only one [escalate]")
        return replace(self, escalate=escalations[0] if escalations else None)

    def stages(self) -> "list[Task]":
        """Returns the task, followed by the task as each later model sees it."""
        later = [
            replace(
                self if escalate.questions is None else self._shown_to(escalate, escalate.questions),
                model=escalate.model,
                system=self.system if escalate.system is None else escalate.system,
                layout=escalate.layout or self.layout,
                readout=escalate.readout or self.readout,
                prior=escalate.prior or self.prior,
            )
            for escalate in self.escalations()
        ]
        return [self, *later]

    def _shown_to(self, escalate: Escalate, names: list[str]) -> "Task":
        """Returns the task with only these questions, and without the keys that could name another."""
        return replace(
            self,
            questions={name: question for name, question in self.questions.items() if name in names},
            escalate=replace(escalate, below=escalate.thresholds(names)),
            input=replace(self.input, labels={}),
            triggers=None,
        )

    def escalation_thresholds(self) -> dict[str, float]:
        """Returns, for each question that can go on from the first stage, the probability under which it does."""
        return {} if self.escalate is None else self.escalate.thresholds(self.questions)

    def for_answers(self) -> "Task":
        """Returns the task without its [triggers] and [output], which change no answer."""
        return replace(self, triggers=None, output=None)

    @property
    def max_keys(self) -> int:
        """The most keys of one stream for which a history or a trigger's state is kept."""
        if self.history is not None and self.history.max_keys is not None:
            return self.history.max_keys
        return DEFAULT_MAX_KEYS if self.window is None else self.window.max_keys

    @property
    def question_triggers(self) -> dict[str, Trigger]:
        """The triggers that watch an answer, and not a fact."""
        return {name: trigger for name, trigger in (self.triggers or {}).items() if trigger.question is not None}

    @property
    def hides_probabilities(self) -> bool:
        return self.output is not None and not self.output.probabilities

    @property
    def fact_fields(self) -> list[str]:
        return [fact.field for fact in (self.facts or {}).values() if fact.field is not None]

    @property
    def keeps_history(self) -> bool:
        return self.facts_look_back or (self.history is not None and self.history.dedupe is True)

    @property
    def facts_look_back(self) -> bool:
        return any(fact.op != "value" for fact in (self.facts or {}).values())

    @property
    def looks_back(self) -> bool:
        """Whether an answer can depend on the earlier events of its key."""
        return self.window is not None or self.keeps_history

    @property
    def keeps_state(self) -> bool:
        """Whether a decision can depend on the earlier events of its key."""
        return self.looks_back or any(trigger.has_state for trigger in (self.triggers or {}).values())

    def with_models(self, change: Callable[[ModelSpec], ModelSpec]) -> "Task":
        """Returns the task with a change made to each of its models."""
        escalations = [replace(escalate, model=change(escalate.model)) for escalate in self.escalations()]
        return replace(self, model=change(self.model)).with_escalations(escalations)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Task":
        """Reads a task file. Raises RiparianError if it is wrong."""
        with reading(path, "task") as table:
            _check_each(table, "questions", Question)
            _check_each(table, "facts", Fact)
            _check_each(table, "triggers", Trigger)
            task: Task = convert(table, Task)
            return _with_absolute_paths(task, path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a task file, with a copy of its fit and of its student beside it. It replaces what is there."""
        paths: dict[FileKey, str | None] = {"fitted": self.fitted, "student": self.student}
        files = {}
        for key, own_path in paths.items():
            if own_path is not None:
                with naming(own_path), open(own_path, "rb") as file:
                    files[key] = file.read()
        self.save_with(os.fspath(path), files)

    def save_with(self, path: str, files: Mapping[FileKey, bytes], source: "tuple[str, Task] | None" = None) -> None:
        """Saves it with these files' contents. It keeps the comments of a `source` file, given with its task."""
        made_from = None if source is None else Source(source[0], without_defaults(source[1]))
        task_saving.save(without_defaults(self), path, files, made_from)


def _check_each(table: dict[str, Any], key: str, kind: object) -> None:
    """Converts a table's members one at a time, because msgspec doesn't say under which name it found a fault."""
    if isinstance(members := table.get(key), dict):
        for name, member in members.items():
            convert(member, kind, f"{key}.{name}")


def _with_absolute_paths(task: Task, task_file: str | os.PathLike[str]) -> Task:
    """Returns the task with the paths of its fit, its student and its models' folders resolved against the file."""
    if task.fitted is not None:
        task = replace(task, fitted=str(path_beside(task_file, task.fitted).absolute()))
    if task.student is not None:
        task = replace(task, student=str(path_beside(task_file, task.student).absolute()))

    def located(model: ModelSpec) -> ModelSpec:
        folder = path_beside(task_file, model.path)
        # A path that is no folder is a name on the hub.
        return replace(model, path=str(folder.absolute())) if folder.is_dir() else model

    return task.with_models(located)
