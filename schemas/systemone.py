"""The HTTP protocol of decision models. A question's unknown fields are refused, and a call's are not."""

from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from riparian.schemas.decision import ChoiceAnswer, NoulAnswer
from riparian.schemas.limits import MAX_IMAGES, MAX_LEVELS, MAX_OPTIONS, MAX_QUESTIONS, MIN_LEVELS
from riparian.schemas.table import Name

TextOrJson: TypeAlias = str | dict[str, Any] | list[Any]


class _Strict(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A type that refuses unknown fields, because a misspelt one would silently ask another question."""


class ChoiceQuestion(_Strict, tag="choice", kw_only=True):
    """A question whose answer is one of several options.

    `criteria` maps the options' names to their descriptions, or is a list of names.
    """

    instructions: TextOrJson | None = None
    criteria: (
        Annotated[dict[str, TextOrJson | None], Meta(min_length=1, max_length=MAX_OPTIONS)]
        | Annotated[list[str], Meta(min_length=1, max_length=MAX_OPTIONS)]
    )


class Outcomes(_Strict):
    """Descriptions of what yes (`true`) and no (`false`) mean."""

    true: TextOrJson | None = None
    false: TextOrJson | None = None


class NoulQuestion(_Strict, tag="noul", kw_only=True):
    """A question whose answer is yes or no."""

    instructions: TextOrJson | None = None
    criteria: Outcomes | None = None


class ScoreQuestion(_Strict, tag="score", kw_only=True):
    """A question whose answer is one of a few levels. `criteria` lists them, lowest first."""

    instructions: TextOrJson | None = None
    criteria: Annotated[list[TextOrJson], Meta(min_length=MIN_LEVELS, max_length=MAX_LEVELS)]


AskedQuestion: TypeAlias = ChoiceQuestion | NoulQuestion | ScoreQuestion


class Asset(msgspec.Struct):
    """An image, given either in `data_base64` or in the part of a multipart body that `part` names."""

    type: Literal["image"] | None = None
    data_base64: str | None = None
    part: str | None = None


class Call(msgspec.Struct, kw_only=True):
    """A request to answer questions about a `state`. Without `questions`, the task's own are asked.

    `model` chooses a served task by its name. The fields that its facts read go beside `state`.

    `images` go at the state's `<image>` marks, and each of `assets` where its key is. Without marks they come first.
    """

    model: str | None = None
    state: TextOrJson | None = None
    questions: Annotated[dict[Name, AskedQuestion], Meta(min_length=1, max_length=MAX_QUESTIONS)] | None = None
    images: Annotated[list[str], Meta(max_length=MAX_IMAGES)] | None = None
    assets: Annotated[dict[Name, Asset], Meta(max_length=MAX_IMAGES)] | None = None
    none_check: bool | None = None


class LevelsAnswer(msgspec.Struct, tag="score", omit_defaults=True):
    """The answer to a score question.

    `score` is the expected level, counted from 0. `legend` has the levels as they were given.
    """

    score: float
    confidence: float
    legend: dict[str, TextOrJson]
    probabilities: dict[str, float]
    action: str | None = None
    escalated: bool = False
    student: bool = False


class Tokens(msgspec.Struct):
    """The number of tokens that a call used."""

    input_tokens: int
    output_tokens: int


class Reply(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The answers to a call, by the names of its questions."""

    model: str
    answers: dict[str, ChoiceAnswer | NoulAnswer | LevelsAnswer]
    usage: Tokens
    fingerprint: str
    truncated: bool = False
    warnings: list[str] = []


class ServedTask(msgspec.Struct):
    """A task that this server offers. A call chooses it by giving its `name` as `model`.

    `reads_instructions` is true if the task has a language model, since an encoder reads only the options'
    descriptions. `is_encoder` is true if its first model is an encoder. Its `fitted_questions` then keep their fit
    under any instructions.

    A call has no earlier events. So a task whose facts need them has `takes_calls` false, and the `stream_questions`,
    which were fitted to windows, can't be asked in a call. A call to a task with facts must give its `fact_fields`.
    `sample` is a made-up record that the task can read.
    """

    name: str
    description: str
    release_date: str
    questions: dict[str, AskedQuestion]
    reads_images: bool
    reads_instructions: bool
    is_encoder: bool
    fitted_questions: list[str]
    takes_calls: bool
    stream_questions: list[str]
    fact_fields: list[str]
    sample: str | None
    version: int
    fingerprint: str


class ServedTasks(msgspec.Struct):
    """The tasks that a key may use, the most bytes that a call's body may have, and whether the key is an admin's."""

    models: list[ServedTask]
    max_body_bytes: int
    is_admin: bool


class Problem(msgspec.Struct):
    """One thing that is wrong with a call: its location (`loc`), a message (`msg`) and its `type`."""

    loc: list[str | int]
    msg: str
    type: str


class Problems(msgspec.Struct):
    """The body of an error response."""

    detail: list[Problem]
