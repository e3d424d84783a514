"""What a language model sees: a root, the events of a window, and a branch for each question.

This class fits events into the model's context. A subclass chooses the words.
"""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Segment, TokenIds, Tokenizer
from riparian.engine.models.config import Config, read_config
from riparian.engine.models.frames import Frames
from riparian.engine.scoring.prompt import TEXT_ONLY, EventText, Prompt, ShownInput, text_within
from riparian.kernels.resize import Pixels
from riparian.schemas.errors import EventError, Unanswerable
from riparian.schemas.task import Task

# Raise this version when a change wraps events differently, or turns logits into answers differently.
_METHOD = 1


@dataclass(frozen=True, slots=True)
class Branch:
    """One question's end of the prompt, and the tokens of each option that could follow it."""

    segment: Segment
    options: dict[str, TokenIds]
    sees_window: bool


class DecoderPrompt(Prompt):
    config: Config
    root: Segment
    branches: dict[str, Branch]
    reads_facts = True
    unsettled_tokens = 0  # about how many of an event's last tokens `close` may change

    def __init__(self, task: Task, checkpoint: Checkpoint) -> None:
        self.config = read_config(checkpoint)
        self.overflow = task.overflow or "error"
        self.tokenizer = Tokenizer(checkpoint)
        if self.tokenizer.largest_token >= self.config.vocab_size:
            raise checkpoint.error("its tokenizer has more tokens than vocab_size in config.json")
        self.frames: Frames | None = None
        if self.config.vision is not None:
            try:
                self.frames = Frames(self.config.vision, self.tokenizer, task.model.max_pixels)
            except ValueError as error:
                raise checkpoint.error(f"max_pixels can't be set, because {error}") from None
        elif task.model.max_pixels:
            raise checkpoint.error("max_pixels can't be set, because it reads only text")
        if task.model.prefix is not None:
            raise checkpoint.error("prefix can't be set, because it is no encoder. Use the task's system message.")
        self.sees_frames = self.frames is not None
        self._prepare(task, checkpoint)
        self._set_task(task)

    @property
    def window_room(self) -> int:
        return self.room

    @property
    def questions_stand_alone(self) -> bool:
        return self.task.layout == "evidence-first"

    def _set_task(self, task: Task) -> None:
        self.task = task
        context = self.config.max_position_embeddings
        longest_question = self._word_questions()
        # The room is the number of tokens that are left for events.
        self.room = context - len(self.root.tokens) - longest_question - self.unsettled_tokens
        least = len(self.tokenizer.text("".join(self.word_state("(none)", False))).tokens)
        if self.frames is not None:
            least += self.frames.longest
        if self.room < least:
            raise Unanswerable(
                task.name,
                f"the questions take {context - self.room} tokens, "
                f"which leaves no room for an event in the model's context of {context}",
            )

    @abstractmethod
    def _prepare(self, task: Task, checkpoint: Checkpoint) -> None:
        """Sets up the parts of the prompt that don't depend on the questions."""

    @abstractmethod
    def _word_questions(self) -> int:
        """Sets the root and the branches, and returns the most tokens that can follow a window."""

    @abstractmethod
    def word_state(self, state: object, follows_frame: bool) -> EventText:
        """Returns an event's state as the model reads it. The state of a bare frame is None."""

    def rounds(self, question: str) -> list[Branch]:
        """Returns the branches that are read first. If they are several, each has some of the options."""
        return [self.branches[question]]

    def close(self, event: TokenIds) -> TokenIds:
        """Returns an event's tokens for when a question comes next, and not another event."""
        return event

    def _close_text(self, text: str) -> str:
        return text

    def event(self, state: object, pixels: Pixels | None = None) -> tuple[Segment, bool]:
        """Returns an event's segment, and whether it was truncated. A frame comes before the event's text."""
        if pixels is None:
            return text_within(self.tokenizer, self.word_state(state, False), self.room, self.overflow)
        if self.frames is None:
            raise EventError("image_unsupported", TEXT_ONLY)
        frame = self.frames.segment(pixels)
        room = self.room - len(frame.tokens)
        text, truncated = text_within(self.tokenizer, self.word_state(state, True), room, self.overflow)
        return frame + text, truncated

    def beginning(self, events: Sequence[TokenIds]) -> TokenIds:
        """Returns the tokens that begin a window which has more events after these."""
        tokens = list(self.root.tokens)
        for event in events:
            tokens += event
        return tuple(tokens)

    def trunk(self, events: Sequence[TokenIds]) -> TokenIds:
        """Returns the tokens of a whole window, up to where its questions begin."""
        return self.beginning([*events[:-1], self.close(events[-1])])

    def whole(self, branch: Branch, window: Sequence[Segment]) -> Segment:
        """Returns a branch's full prompt. Its answer equals a plain forward pass over this."""
        seen = window if branch.sees_window else window[-1:]
        text = self.root.text + self._close_text("".join(event.text for event in seen))
        whole = Segment(text, self.trunk([event.tokens for event in seen])) + branch.segment
        return whole if self.frames is None else self.frames.with_placeholders(whole)

    def sample_event(self) -> Segment:
        segment, _ = self.event("...", np.zeros((1, 1, 3), np.uint8) if self.sees_frames else None)
        return segment

    def shown(self, window: Sequence[Segment]) -> Iterator[ShownInput]:
        for question in self.branches:
            for branch in self.rounds(question):
                whole = self.whole(branch, window)
                yield ShownInput(question, whole.text, whole.tokens, branch.options)

    def wording(self) -> list[object]:
        return [_METHOD, self.root, self.branches]

    def question_wording(self, question: str) -> object:
        branch = self.branches[question]
        return self.root.tokens, branch.segment.tokens, branch.options, branch.sees_window, self.prior

    def head_width(self, question: str) -> int:
        return self.config.hidden_size

    def check_unfitted(self, questions: Collection[str]) -> None:
        """Does nothing, because a language model can answer any question without a fit."""
