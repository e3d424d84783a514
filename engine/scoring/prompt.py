"""A prompt is what one model sees of a task: how an event becomes its input, and how the questions are put to it.

It needs the checkpoint's settings and tokenizer, and no weights.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Segment, TokenIds, Tokenizer
from riparian.engine.models.config import Config
from riparian.engine.models.encoders.protocol import EncoderConfig
from riparian.kernels.resize import Pixels
from riparian.schemas.errors import EventError
from riparian.schemas.task import Overflow, Prior, Task

TEXT_ONLY = "the event is an image, and the model reads only text. Use a vision model, such as SmolVLM."


class EventText(NamedTuple):
    """An event's state as text, with what the prompt puts around it. Only `body` is ever truncated."""

    before: str
    body: str
    after: str


class ShownInput(NamedTuple):
    """All that the model reads to answer one question, as `riparian prompt` prints it."""

    question: str
    text: str
    tokens: TokenIds
    options: dict[str, TokenIds]


class EventPrompt(ABC):
    """The part of a prompt that turns events into a model's input."""

    task: Task
    room: int  # the most tokens of one event
    sees_frames: bool
    reads_text = True
    reads_facts = False  # An encoder reads no facts, so that equal texts have equal vectors.
    takes_empty_state = False

    @property
    @abstractmethod
    def window_room(self) -> int:
        """The most tokens that the events of one window may have together."""

    @abstractmethod
    def event(self, state: object, pixels: Pixels | None = None) -> tuple[Segment, bool]:
        """Returns an event's segment, and whether it was truncated. Raises EventError if the model can't read it."""


class Prompt(EventPrompt):
    config: Config | EncoderConfig
    tokenizer: Tokenizer
    overflow: Overflow  # A language model takes "pieces" for "truncate".
    default_prior: Prior = "none"
    offers_none_check = False
    none_lowers_confidence = True
    none_checked: frozenset[str] = frozenset()  # the questions that have a none check without a fit
    refuses_unreadable = True  # It is turned off if no answer depends on the model.
    reading: str | None = None  # the version of the rules by which a text encoder reads an event
    # These settings are from files other than config.json, and are part of the fingerprint.
    checkpoint_settings: Mapping[str, object] = {}

    @property
    def prior(self) -> Prior:
        return self.task.prior or self.default_prior

    def asking(self, task: Task) -> Self:
        """Returns the prompt of a task that differs in its questions alone. The two share a tokenizer and frames."""
        other = copy.copy(self)
        other._set_task(task)
        return other

    def taking_unreadable(self) -> Self:
        """Returns a copy that accepts unreadable text. A part of a readable event may be unreadable by itself."""
        other = copy.copy(self)
        other.refuses_unreadable = False
        return other

    @abstractmethod
    def _set_task(self, task: Task) -> None:
        """Words the task's questions. Raises Unanswerable if the model can't be asked them."""

    @property
    @abstractmethod
    def questions_stand_alone(self) -> bool:
        """Whether a question's answer is the same whichever others are asked with it."""

    @abstractmethod
    def sample_event(self) -> Segment:
        """Returns a made-up event that takes the model through all its kernels."""

    @abstractmethod
    def shown(self, window: Sequence[Segment]) -> Iterator[ShownInput]:
        """Yields what the model reads of a window for each question."""

    @abstractmethod
    def wording(self) -> list[object]:
        """Returns the wording of the questions, for the fingerprint."""

    @abstractmethod
    def question_wording(self, question: str) -> object:
        """Returns all that a question's fitted read-out depends on, beside the model's weights."""

    @abstractmethod
    def head_width(self, question: str) -> int:
        """Returns the number of values that a question's fitted head reads."""

    @abstractmethod
    def check_unfitted(self, questions: Collection[str]) -> None:
        """Raises Unanswerable if one of these questions can't be answered without a fitted head."""


class ModelFiles(NamedTuple):
    """One stage's model before its weights are loaded."""

    checkpoint: Checkpoint
    prompt: Prompt


def text_within(tokenizer: Tokenizer, text: EventText, room: int, overflow: Overflow) -> tuple[Segment, bool]:
    """Returns a text in at most `room` tokens, and whether it was cut. Unless `overflow` allows that, it raises."""
    before, body, after = text
    kept = body[: tokenizer.longest_text(room)]
    if (abridged := tokenizer.abridge(kept, room)) is not None:
        if overflow == "error":
            raise overflow_error(f"over {room} tokens", room)
        kept = abridged
    if overflow == "error" and len(kept) < len(body):
        raise overflow_error(f"over {len(kept):,} characters", room)
    while True:
        segment = tokenizer.text(before + kept + after)
        count = len(segment.tokens)
        if count <= room:
            return segment, len(kept) < len(body)
        if overflow == "error":
            raise overflow_error(f"{count} tokens", room)
        body_tokens = max(0, len(tokenizer.text(kept).tokens) - (count - room))
        kept = kept[: min(tokenizer.characters_in(kept, body_tokens), len(kept) - 1)]


def overflow_error(length: str, room: int) -> EventError:
    return EventError(
        "overflow",
        f"the event has {length}, and the model's context leaves room for {room} tokens. "
        'Set overflow = "truncate" to judge its beginning, or "pieces" to let a text encoder read it all.',
    )
