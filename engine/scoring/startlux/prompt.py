"""The one prompt that StartLux-Decision checkpoints were trained on. It must come out token for token."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_uppercase

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.scoring.decoder_prompt import Branch, DecoderPrompt
from riparian.engine.scoring.none_checks import is_check_on
from riparian.engine.scoring.prompt import EventText
from riparian.engine.scoring.startlux import rounds
from riparian.engine.scoring.startlux.config import DecisionConfig
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Choice, Question, Score, Task

NONE_OPTION = "None of the above"

_SYSTEM = "Apply the criterion to the evidence. Choose exactly one listed option. Answer with its letter only."
_BEFORE = f"<|im_start|>system\n{_SYSTEM}<|im_end|>\n<|im_start|>user\nEvidence:\n"
_AFTER = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
_NUMBERED_FROM = 8  # An array with at least this many items has them numbered.
_GENERIC_NAME = re.compile(r"\(?([a-z]|\d{1,3})[).]?|opt(ion)?[_ ]?\d{1,3}", re.IGNORECASE)  # "B", "(2)", "option_3"
_SAMPLES = ("It is late.", '{"a": [1]}', "the card", "(7)", "é")


class StartLuxPrompt(DecoderPrompt):
    """An event is a line of the evidence, and a blank line follows the last.

    Each is tokenised alone, which gives the whole text's tokens because a line break always ends a token. Only the
    blank line can join what is before it, so the last event is tokenised once more.
    """

    unsettled_tokens = 8
    offers_none_check = True
    none_lowers_confidence = False  # Its protocol defines the confidence over the options alone.
    takes_empty_state = True

    def __init__(self, task: Task, checkpoint: Checkpoint, decision_config: DecisionConfig) -> None:
        self.decision_config = decision_config
        self.checkpoint_settings = {"decision": decision_config}
        super().__init__(task, checkpoint)

    def _prepare(self, task: Task, checkpoint: Checkpoint) -> None:
        tokenizer = self.tokenizer
        tokenizer.special("<|im_start|><|im_end|><think></think>")
        self.root = tokenizer.markup(_BEFORE)
        self._after = tokenizer.markup(_AFTER)
        self.letters = [tokenizer.text(letter).tokens for letter in ascii_uppercase]
        expected = self.decision_config.letter_token_ids or [tokens[0] for tokens in self.letters]
        if self.letters != [(token,) for token in expected]:
            raise checkpoint.error("its tokenizer's A to Z are not single tokens, or not letter_token_ids")
        self._with_blank_line = lru_cache(maxsize=256)(lambda last: tokenizer.text(f"{last}\n").tokens)
        self._check_line_breaks(checkpoint)

    def _check_line_breaks(self, checkpoint: Checkpoint) -> None:
        """Raises unless events that are tokenised one by one give the tokens of their whole text."""
        tokenizer = self.tokenizer
        for count in range(1, len(_SAMPLES) + 1):
            events = [f"{sample}\n" for sample in _SAMPLES[:count]]
            trunk = self.trunk([tokenizer.text(event).tokens for event in events])
            whole = tokenizer.markup(f"{_BEFORE}{''.join(events)}\nQuestion")
            if trunk + tokenizer.text("Question").tokens != whole.tokens:
                raise checkpoint.error("its tokenizer doesn't end a token at a line break, as Qwen's does")

    def _word_questions(self) -> int:
        task = self.task
        _refuse_other_wording(task)
        self.none_checked = frozenset(filter(self._checks_none, task.questions))
        self._rounds = {name: self._first_rounds(name, question) for name, question in task.questions.items()}
        self.branches = {}
        longest = 0
        for name, question in task.questions.items():
            first_rounds = self._rounds[name]
            letters = {option: tokens for branch in first_rounds for option, tokens in branch.options.items()}
            own_letters = {option: letters[option] for option in question.options}
            self.branches[name] = Branch(first_rounds[0].segment, own_letters, first_rounds[0].sees_window)

            described = question.options
            by_length = sorted(described, key=lambda option: len(option + (described[option] or "")))
            longest_final = self.final(name, by_length[-self.most_finalists(name) :])
            for branch in (*first_rounds, longest_final):
                longest = max(longest, len(branch.segment.tokens) + 1)
        return longest

    def _checks_none(self, name: str) -> bool:
        is_on = is_check_on(self.task, name, self.decision_config.none_check)
        return is_on and _lacks_none_option(self.task.questions[name])

    def _first_rounds(self, name: str, question: Question) -> list[Branch]:
        options = list(question.options)
        most = self.most_finalists(name)
        if len(options) <= most:
            return [self.final(name, options)]
        heats = rounds.heats(len(options), min(most, self.decision_config.wide_choice.group))
        return [self._branch(question, options[heat.start : heat.stop], offers_none=False) for heat in heats]

    def most_finalists(self, question: str) -> int:
        """Returns the most options that a question's last round can have. The none check takes one letter."""
        letters = self.decision_config.max_options_per_pass
        return letters - 1 if question in self.none_checked else letters

    def rounds(self, question: str) -> list[Branch]:
        return self._rounds[question]

    def final(self, question: str, options: Sequence[str]) -> Branch:
        """Returns the last round of a question, which for most questions is the only one."""
        return self._branch(self.task.questions[question], options, question in self.none_checked)

    def calibrated(self, question: str, logits: list[float]) -> list[float]:
        """Applies the checkpoint's bias and temperature to the logits of A, B and so on."""
        return self.decision_config.calibrated(self.task.questions[question].__struct_config__.tag, logits)

    def _branch(self, question: Question, options: Sequence[str], offers_none: bool) -> Branch:
        extra = [NONE_OPTION] if offers_none else []
        shown = _option_lines(question, options) + extra
        lines = [f"{letter}) {line}" for letter, line in zip(ascii_uppercase, shown, strict=False)]
        words = "\n".join([f"Question: {question.instructions.strip()}", "Options:", *lines]).rstrip()
        letters = dict(zip([*options, *extra], self.letters, strict=False))
        return Branch(self.tokenizer.text(words) + self._after, letters, question.scope == "window")

    def word_state(self, state: object, follows_frame: bool) -> EventText:
        if state is None and follows_frame:
            return EventText("", "", "\n")
        if state in (None, "", {}, []):
            text = "(none)"
        elif isinstance(state, str):
            text = state
        else:
            text = json.dumps(_numbered(state), ensure_ascii=False)
        return EventText("\n\n" if follows_frame else "", text, "\n")

    def close(self, event: TokenIds) -> TokenIds:
        start, text = self.tokenizer.last_text(event)
        return event[:start] + self._with_blank_line(text)

    def _close_text(self, text: str) -> str:
        return f"{text}\n"


def _refuse_other_wording(task: Task) -> None:
    keys = []
    if task.system is not None:
        keys.append("system")
    if task.layout != "evidence-first":
        keys.append("layout")
    keys += [f"questions.{name}.cue" for name, question in task.questions.items() if question.cue is not None]
    if keys:
        raise RiparianError(f"task {task.name}: {keys[0]} can't be set, because the model was trained on one prompt")


def _lacks_none_option(question: Question) -> bool:
    return isinstance(question, Choice) and _folded(NONE_OPTION) not in map(_folded, question.options)


def _numbered(value: object) -> object:
    """Gives each item of a long array its index, as the training data did."""
    if isinstance(value, dict):
        return {key: _numbered(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    items = list(map(_numbered, value))
    if len(items) < _NUMBERED_FROM:
        return items
    objects = [item if isinstance(item, dict) else {"value": item} for item in items]
    return [{"_index": index} | fields for index, fields in enumerate(objects)]


def _folded(text: str) -> str:
    return " ".join(re.sub("[_-]", " ", text).lower().split())


def _option_lines(question: Question, options: Sequence[str]) -> list[str]:
    if isinstance(question, Score):
        descriptions = {str(level): name.strip() for level, name in enumerate(options)}
    else:
        descriptions = {name: (question.options[name] or "").strip() for name in options}
    # Names like "C" would be taken for the answer's letter.
    has_generic_names = all(about and _GENERIC_NAME.fullmatch(name) for name, about in descriptions.items())
    if isinstance(question, Choice) and has_generic_names:
        return list(descriptions.values())
    return [
        f"{name}: {about}" if about and _folded(about) != _folded(name) else name
        for name, about in descriptions.items()
    ]
