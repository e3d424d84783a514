"""The project's own prompt, inside the model's chat template."""

import json
from collections import Counter
from collections.abc import Sequence
from string import ascii_uppercase

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Segment, TokenIds
from riparian.engine.scoring.decoder_prompt import Branch, DecoderPrompt
from riparian.engine.scoring.prompt import EventText
from riparian.schemas.errors import Unanswerable
from riparian.schemas.task import Choice, Noul, Question, Task

_SYSTEM = "You classify messages."


class PlainPrompt(DecoderPrompt):
    def _prepare(self, task: Task, checkpoint: Checkpoint) -> None:
        vision = self.config.vision
        self._is_bare = vision is not None and vision.likes_bare_questions
        # A model that wasn't trained to decide favours some options whatever it reads, and the prior removes that bias.
        # The prior is measured on texts, so it makes a vision model's answers worse.
        self.default_prior = "none" if self._is_bare else "content-free"
        default_system = "" if self._is_bare else _SYSTEM
        system = default_system if task.system is None else task.system
        self._turn = self.tokenizer.turn(system, vision.template_mark if vision else "")

    def _word_questions(self) -> int:
        task = self.task
        tokenizer = self.tokenizer
        texts = {name: _text_of(question, task.readout, self._is_bare) for name, question in task.questions.items()}
        if task.layout == "evidence-first":
            self.root = self._turn.before
            leads = {name: tokenizer.text(f"\n{text}") for name, text in texts.items()}
        else:
            self.root = self._turn.before + tokenizer.text("".join(f"{text}\n\n" for text in texts.values()))
            leads = dict.fromkeys(texts, Segment())

        gap = " " if self._turn.after.text.endswith(":") else ""  # as after "Assistant:"
        self.branches = {}
        longest = 0
        for name, cue in _cues(task, self._is_bare).items():
            question = task.questions[name]
            segment = leads[name] + self._turn.after + tokenizer.text(gap + cue if cue else "")
            options = self._option_tokens(name, question, " " if cue else gap)
            self.branches[name] = Branch(segment, options, question.scope == "window")
            longest = max(longest, len(segment.tokens) + max(map(len, options.values())))
        return longest

    def word_state(self, state: object, follows_frame: bool) -> EventText:
        if state is None:
            return EventText("", "", "")
        if isinstance(state, str):
            return EventText('Message: "', state, '"\n')
        return EventText("Message: ", json.dumps(state, ensure_ascii=False), "\n")

    def _option_tokens(self, name: str, question: Question, space: str) -> dict[str, TokenIds]:
        """Returns each option's tokens. An option that is a prefix of another ends with the end-of-turn token."""

        def refusal(cause: str) -> Unanswerable:
            return Unanswerable(self.task.name, cause, question=name)

        words: Sequence[str] = list(question.options)
        if self.task.readout == "letters":
            if len(words) > len(ascii_uppercase):
                raise refusal(f'{len(words)} options are more than there are letters. Use "words".')
            words = ascii_uppercase[: len(words)]
        sequences = [self.tokenizer.text(space + word).tokens for word in words]
        beginnings = {tokens[:length] for tokens in sequences for length in range(len(tokens))}
        owners: dict[TokenIds, str] = {}
        for option, tokens in zip(question.options, sequences, strict=True):
            if tokens in beginnings:
                if self._turn.end_of_turn is None:
                    raise refusal(f'"{option}" begins another option, and the model has no end token')
                tokens = (*tokens, self._turn.end_of_turn)
            if tokens in owners:
                raise refusal(f'"{owners[tokens]}" and "{option}" are the same tokens to this model')
            owners[tokens] = option
        return {option: tokens for tokens, option in owners.items()}


def _text_of(question: Question, readout: str, is_bare: bool) -> str:
    """Returns a question with its options, as the model reads it."""
    options = [f"{name}: {about}" if about and about != name else name for name, about in question.options.items()]
    if readout == "letters":
        lines = [f"{letter}) {option}" for letter, option in zip(ascii_uppercase, options, strict=False)]
        lines.append("Answer with the letter.")
    elif isinstance(question, Noul) and not any(question.options.values()):
        # SmolVLM answers a bare question best. Told how to answer, or given a cue, it leans hard towards no.
        lines = [] if is_bare else ["Answer yes or no."]
    else:
        lines = [f"- {option}" for option in options]
    return "\n".join([question.instructions, *lines])


def _cues(task: Task, is_bare: bool) -> dict[str, str]:
    """Returns how the model's reply to each question begins."""
    cues = {}
    for name, question in task.questions.items():
        default = "Answer:"
        if task.readout == "words" and isinstance(question, Choice) and not is_bare:
            default = "The category is:"
        elif task.readout == "words" and isinstance(question, Noul) and is_bare:
            default = ""
        cues[name] = default if question.cue is None else question.cue.rstrip(" ")
    if task.layout == "evidence-first":
        return cues
    # Only the cue tells the questions' branches apart. So a cue that isn't unique also repeats its question.
    uses = Counter(cues.values())
    return {
        name: cue if uses[cue] == 1 else f"{task.questions[name].instructions} {cue}".rstrip(" ")
        for name, cue in cues.items()
    }
