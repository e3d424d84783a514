"""What an encoder sees: each event alone, and each option's description alone."""

import logging
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from riparian.engine.checkpoint.encoder_tokenizer import EncoderTokenizer
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Segment, TokenIds
from riparian.engine.checkpoint.unknown_words import respelled
from riparian.engine.models.encoders.protocol import EncoderConfig
from riparian.engine.models.frames import FrameStore, frame_tokens
from riparian.engine.scoring.none_checks import covers_everything, none_check_setting
from riparian.engine.scoring.prompt import TEXT_ONLY, EventText, Prompt, ShownInput, text_within
from riparian.engine.scoring.similarity.descriptions import undescribed
from riparian.engine.scoring.similarity.reading import check_readable, state_text
from riparian.kernels.protocol import Floats
from riparian.kernels.resize import Pixels
from riparian.schemas.errors import EventError, Unanswerable
from riparian.schemas.task import Choice, Task

log = logging.getLogger(__name__)

# Raise this version when a change compares events with options differently. It is part of the fingerprint.
_METHOD = "similarity-1"
# Raise this version when a text encoder reads events differently. The fingerprint changes, but fits still load.
_READING = "fields-1"
# The most tokens of an event that is read in pieces. It bounds the time for which one event holds up the others.
# A change to it, or to the next two, needs a new version of the reading.
MOST_TOKENS = 8192
_MOST_FIELDS = 32
_FIELD_CHARACTERS = 4096
_BARE = (
    "the model has no sentence-transformers files, so nothing says that its vectors tell like texts from unlike ones. "
    "Run `riparian fit` on labelled events, or use a model such as sentence-transformers/all-MiniLM-L6-v2."
)
_FRAMES_ONLY = "the event has text, and the model reads only frames. Send the image alone, or use a vision model."


@dataclass(slots=True)
class KeptVectors:
    whole: Floats | None = None  # None until the scorer has encoded the text
    pieces: tuple[Floats, ...] = ()  # of a long text's first pieces, while the others wait
    fields: dict[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TextInput(Segment):
    """An event's text. It keeps its vectors, so that it is encoded once however many windows hold it.

    The tokens of a long text are those of its pieces end to end. All but the last fill the model's longest input.
    """

    fields: Mapping[str, str] = field(default_factory=dict, compare=False)  # the texts that a fitted head may read
    vectors: KeptVectors = field(default_factory=KeptVectors, compare=False)


class SimilarityPrompt(Prompt):
    config: EncoderConfig
    tokenizer: EncoderTokenizer

    def __init__(self, task: Task, checkpoint: Checkpoint, config: EncoderConfig) -> None:
        self.config = config
        self.tokenizer = config.tokenizer(checkpoint)
        self.sees_frames = config.frame_side is not None
        self.overflow = task.overflow or ("error" if self.sees_frames else "pieces")
        self.longest_piece = config.longest_input  # An event with more tokens is read in several pieces.
        self.piece_room = config.longest_input - len(self.tokenizer.opening) - len(self.tokenizer.closing)
        self.room = self.piece_room
        if self.overflow == "pieces" and config.longest_input < MOST_TOKENS:
            self.room = MOST_TOKENS
        self._compares_texts = config.compares_texts(checkpoint)
        self.reads_text = not self.sees_frames
        self.offers_none_check = self.reads_text
        self.reading = _READING if self.reads_text else None
        self._frames = FrameStore()
        self._prefix = task.model.prefix or ""
        if task.model.max_pixels:
            raise checkpoint.error("max_pixels can't be set, because an encoder takes no frames, or only one size")
        self._prefix_tokens = self.tokenizer.text(self._prefix.rstrip()).tokens
        if 2 * len(self.tokenizer.text(self._prefix).tokens) > self.piece_room:
            raise checkpoint.error(f"the prefix takes more than half of the {self.piece_room} tokens that it reads")
        if task.escalate is None:
            _check_language_model_keys(task)
        self._set_task(task)

    def _set_task(self, task: Task) -> None:
        self.task = task
        self.options: dict[str, dict[str, TokenIds]] = {}  # by question, the tokens of what stands for each option
        for name, question in task.questions.items():
            self.options[name] = {}
            for option, description in question.options.items():
                tokens = self.text_tokens(description or option)
                if len(tokens) > self.config.longest_input:
                    cause = f'"{option}" has {len(tokens)} tokens, and the model reads {self.config.longest_input}'
                    raise Unanswerable(task.name, cause, question=name)
                self.options[name][option] = tokens
        self.none_checked = frozenset(filter(self._checks_none_unfitted, task.questions))

    def _checks_none_unfitted(self, name: str) -> bool:
        question, setting = self.task.questions[name], none_check_setting(self.task, name)
        if not self.offers_none_check or not isinstance(question, Choice):
            return False
        return setting is True or (setting is None and not covers_everything(question))

    @property
    def window_room(self) -> int:
        return sys.maxsize  # each event is encoded alone

    @property
    def questions_stand_alone(self) -> bool:
        return True

    def sees_window(self, question: str) -> bool:
        return self.task.window is not None and self.task.questions[question].scope == "window"

    def text_tokens(self, text: str) -> TokenIds:
        """Returns the model's input for a text of the task's own, whatever its length."""
        tokens = self._tokens_as_written(text)
        readable = self._respelled(text, tokens)
        return tokens if readable == text else self._tokens_as_written(readable)

    def _tokens_as_written(self, text: str) -> TokenIds:
        return self.tokenizer.opening + self.tokenizer.text(self._prefix + text).tokens + self.tokenizer.closing

    def event(self, state: object, pixels: Pixels | None = None) -> tuple[Segment, bool]:
        side = self.config.frame_side
        if side is not None:
            if pixels is None or state is not None:
                raise EventError("text_unsupported", _FRAMES_ONLY)
            return Segment("", frame_tokens(self._frames.frame(pixels, side, side, token_side=side))), False
        if pixels is not None:
            raise EventError("image_unsupported", TEXT_ONLY)
        tokenizer = self.tokenizer
        segment, truncated = self._within_room(state_text(state, tokenizer.longest_text(self.room)))
        # Respelling comes after the first cut, so that it never works through a huge text.
        kept = segment.text[len(self._prefix) :]
        if (readable := self._respelled(kept, segment.tokens)) != kept:
            segment, is_cut_again = self._within_room(readable)
            truncated = truncated or is_cut_again
        if self.refuses_unreadable:
            check_readable(tokenizer, state, kept, segment.tokens)
        return TextInput(segment.text, self._in_pieces(segment.tokens), _field_texts(state)), truncated

    def _in_pieces(self, tokens: TokenIds) -> TokenIds:
        """Returns a text's tokens as the model's inputs, end to end. Each later piece gets the prefix again."""
        opening, closing, room = self.tokenizer.opening, self.tokenizer.closing, self.piece_room
        joined = opening + tokens[:room] + closing
        step = room - len(self._prefix_tokens)
        for start in range(room, len(tokens), step):
            joined += opening + self._prefix_tokens + tokens[start : start + step] + closing
        return joined

    def pieces(self, event: Segment) -> list[TokenIds]:
        length = self.longest_piece
        return [event.tokens[start : start + length] for start in range(0, len(event.tokens), length)]

    def field_tokens(self, event: TextInput, name: str) -> TokenIds:
        """Returns the model's input for the start of one field of an event. A missing field is an empty text."""
        tokens, closing = self.text_tokens(event.fields.get(name, "")), self.tokenizer.closing
        return tokens[: min(len(tokens), self.longest_piece) - len(closing)] + closing

    def _within_room(self, text: str) -> tuple[Segment, bool]:
        return text_within(self.tokenizer, EventText(self._prefix, text, ""), self.room, self.overflow)

    def _respelled(self, text: str, tokens: TokenIds) -> str:
        unknown = self.tokenizer.unknown_token
        if text.isascii() or self.sees_frames or (unknown is not None and unknown not in tokens):
            return text
        return respelled(self.tokenizer, text)

    def sample_event(self) -> Segment:
        segment, _ = self.event(None, np.zeros((1, 1, 3), np.uint8)) if self.sees_frames else self.event("...")
        return segment

    def shown(self, window: Sequence[Segment]) -> Iterator[ShownInput]:
        """Yields the newest event alone, because the earlier ones of its window are only read as their vectors."""
        newest = window[-1]
        for question, options in self.options.items():
            if self.sees_frames:
                yield ShownInput(question, "(a frame)", (), options)
            else:
                yield ShownInput(question, newest.text, newest.tokens, options)

    def wording(self) -> list[object]:
        return [_METHOD, self.options]

    def question_wording(self, question: str) -> object:
        # The model never reads the instructions, but they say what the labels of a fit meant.
        instructions = self.task.questions[question].instructions
        vectors = self._prefix, self.config.vector_settings
        # The options count as they are written, so that a fit doesn't depend on the rules of respelling.
        described = self.task.questions[question].options.items()
        options = {option: self._tokens_as_written(about or option) for option, about in described}
        return _METHOD, vectors, instructions, options, self.sees_window(question), self.prior

    def head_width(self, question: str) -> int:
        return self.config.vector_size * (2 if self.sees_window(question) else 1)

    def check_unfitted(self, questions: Collection[str]) -> None:
        for name in questions:
            if (cause := undescribed(self.task.questions[name]) if self._compares_texts else _BARE) is not None:
                raise Unanswerable(self.task.name, cause, question=name)
            first_options: dict[TokenIds, str] = {}
            for option, tokens in self.options[name].items():
                first = first_options.setdefault(tokens, option)
                if first != option:
                    cause = f'"{first}" and "{option}" are the same text to this model. Describe them apart, or fit.'
                    raise Unanswerable(self.task.name, cause, question=name)


def _field_texts(state: object) -> dict[str, str]:
    if not isinstance(state, dict):
        return {}
    return {name: text[:_FIELD_CHARACTERS] for name, text in islice(state.items(), _MOST_FIELDS) if type(text) is str}


def _check_language_model_keys(task: Task) -> None:
    """Warns of keys that do nothing, so that a task for a language model can be tried on an encoder as it is."""
    keys = {"system": task.system is not None, "layout": task.layout != "evidence-first"}
    keys["readout"] = task.readout != "words"
    if unused := [key for key, is_set in keys.items() if is_set]:
        log.warning("task %s: an encoder has no use for %s", task.name, " or ".join(unused))
