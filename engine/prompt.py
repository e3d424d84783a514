"""What the model sees: a root, the events of a window, and a branch for each question."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from string import ascii_uppercase

from riparian.engine.checkpoint import Checkpoint
from riparian.engine.config import read_config
from riparian.engine.frames import Frames
from riparian.engine.tokenizer import Segment, Tokenizer, Tokens
from riparian.kernels.resize import Pixels
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.task import Choice, Noul, Question, Task

_SYSTEM = "You classify messages."
_LABEL = "Message: "


@dataclass(frozen=True, slots=True)
class Branch:
    """One question's end of the prompt, and the tokens of each option that could follow it."""

    segment: Segment
    options: dict[str, Tokens]
    sees_window: bool


class Prompt:
    def __init__(self, task: Task, checkpoint: Checkpoint) -> None:
        self.task = task
        self.config = read_config(checkpoint)
        self.tokenizer = Tokenizer(checkpoint)
        if self.tokenizer.largest_token >= self.config.vocab_size:
            raise checkpoint.error("its tokenizer has more tokens than vocab_size in config.json")
        vision = self.config.vision
        self.frames = Frames(vision, self.tokenizer) if vision else None
        system = ("" if vision else _SYSTEM) if task.system is None else task.system
        self._turn = self.tokenizer.turn(system, vision.markup[1] if vision else "")
        text = self.tokenizer.text
        asked = {name: _ask(question, task.readout, bool(vision)) for name, question in task.questions.items()}
        if task.layout == "evidence-first":
            self.root = self._turn.before
            leads = {name: text(f"\n{words}") for name, words in asked.items()}
        else:
            self.root = self._turn.before + text("".join(f"{words}\n\n" for words in asked.values()))
            leads = dict.fromkeys(asked, Segment())
        cues = _cues(task, bool(vision))
        gap = " " * self._turn.after.text.endswith(":")  # as in "Assistant:"
        self.branches = {
            name: Branch(
                leads[name] + self._turn.after + text(cues[name] and gap + cues[name]),
                self._options(name, question, " " if cues[name] else gap),
                question.scope == "window",
            )
            for name, question in task.questions.items()
        }
        context = self.config.max_position_embeddings
        longest = max(len(b.segment.tokens) + max(map(len, b.options.values())) for b in self.branches.values())
        self.room = context - len(self.root.tokens) - longest  # for events
        if self.room < len(text(f'{_LABEL}"(none)"\n').tokens) + (self.frames.length if self.frames else 0):
            raise RiparianError(
                f"task {task.name}: its questions take {context - self.room} tokens, "
                f"which leaves no room for an event in the model's context of {context}"
            )

    def _options(self, name: str, question: Question, space: str) -> dict[str, Tokens]:
        place = f"task {self.task.name}: questions.{name}"
        words: Sequence[str] = list(question.options)
        if self.task.readout == "letters":
            if len(words) > len(ascii_uppercase):
                raise RiparianError(f'{place}: {len(words)} options are more than there are letters. Use "words".')
            words = ascii_uppercase[: len(words)]
        sequences = [self.tokenizer.text(space + word).tokens for word in words]
        beginnings = {tokens[:length] for tokens in sequences for length in range(len(tokens))}
        owners: dict[Tokens, str] = {}
        for option, tokens in zip(question.options, sequences, strict=True):
            if tokens in beginnings:
                if self._turn.end_of_turn is None:
                    raise RiparianError(f'{place}: "{option}" begins another option, and the model has no end token')
                tokens = (*tokens, self._turn.end_of_turn)
            if tokens in owners:
                raise RiparianError(f'{place}: "{owners[tokens]}" and "{option}" are the same tokens to this model')
            owners[tokens] = option
        return {option: tokens for tokens, option in owners.items()}

    def event(self, state: object, pixels: Pixels | None = None) -> tuple[Segment, bool]:
        """An event's segment, and whether it was truncated. A frame comes before the text beside it."""
        if pixels is None:
            return self._text(state, self.room)
        assert self.frames is not None
        text, truncated = (Segment(), False) if state is None else self._text(state, self.room - self.frames.length)
        return self.frames.segment(pixels) + text, truncated

    def _text(self, state: object, room: int) -> tuple[Segment, bool]:
        body, quote = (state, '"') if isinstance(state, str) else (json.dumps(state, ensure_ascii=False), "")
        # Past this length no text can fit, and tokenising all of it would take seconds.
        kept = body[: room * self.tokenizer.longest_token]
        while True:
            segment = self.tokenizer.text(f"{_LABEL}{quote}{kept}{quote}\n")
            excess = len(segment.tokens) - room
            truncated = len(kept) < len(body)
            if self.task.overflow == "error" and (excess > 0 or truncated):
                raise EventError(
                    "overflow",
                    f"the event has {'over ' * truncated}{len(segment.tokens)} tokens, and the model's context leaves "
                    f'room for {room}. Set overflow = "truncate" to judge its beginning.',
                )
            if excess <= 0:
                return segment, truncated
            fitting = self.tokenizer.characters_in(kept, max(0, len(self.tokenizer.text(kept).tokens) - excess))
            kept = kept[: min(fitting, len(kept) - 1)]

    def trunk(self, events: Sequence[Tokens]) -> Tokens:
        return tuple(chain(self.root.tokens, *events))

    def whole(self, question: str, window: Sequence[Segment]) -> Segment:
        """The full prompt that one question's answer equals a plain forward pass over."""
        branch = self.branches[question]
        whole = sum(window if branch.sees_window else window[-1:], self.root) + branch.segment
        return self.frames.with_placeholders(whole) if self.frames else whole


def _ask(question: Question, readout: str, sees_images: bool) -> str:
    lines = [name + (f": {about}" if about and about != name else "") for name, about in question.options.items()]
    if readout == "letters":
        lines = [f"{letter}) {line}" for letter, line in zip(ascii_uppercase, lines, strict=False)]
        lines.append("Answer with the letter.")
    elif isinstance(question, Noul) and not any(question.options.values()):
        # A vision model answers a bare question best. Told how to answer, or given a cue, it leans hard towards no.
        lines = [] if sees_images else ["Answer yes or no."]
    else:
        lines = [f"- {line}" for line in lines]
    return "\n".join([question.instructions, *lines])


def _cues(task: Task, sees_images: bool) -> dict[str, str]:
    """How the model's reply to each question begins."""
    cues = {}
    for name, question in task.questions.items():
        default = "Answer:"
        if task.readout == "words" and isinstance(question, Choice) and not sees_images:
            default = "The category is:"
        elif task.readout == "words" and isinstance(question, Noul) and sees_images:
            default = ""
        cues[name] = default if question.cue is None else question.cue.rstrip(" ")
    if task.layout == "evidence-first":
        return cues
    # The cue is all that tells one question's branch from another's, so one that isn't unique repeats its question.
    uses = Counter(cues.values())
    return {
        name: cue if uses[cue] == 1 else f"{task.questions[name].instructions} {cue}".rstrip(" ")
        for name, cue in cues.items()
    }
