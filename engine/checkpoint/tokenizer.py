"""A checkpoint's tokenizer. Only markup can yield special tokens, so an event's text can't pose as part of a prompt."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import msgspec
import tokenizers

from riparian.engine.checkpoint.chat_template import SYSTEM_MARK, ChatTemplate
from riparian.engine.checkpoint.files import Checkpoint
from riparian.schemas.errors import RiparianError

TokenIds: TypeAlias = tuple[int, ...]

# A long text is counted in pieces of this many characters. Tokenizers cut a run of one character into twos, threes,
# fours and so on, so leaving out whole pieces doesn't change how the run's end is cut.
_PIECE = 3 << 13

# Runs of spaces and overlong words have few tokens, and still take time and memory. So a text has a limit in characters
# too, which no ordinary text reaches before it runs out of tokens.
_MOST_CHARACTERS_PER_TOKEN = 16
_LEAST_CHARACTER_LIMIT = 1 << 18

# These limits keep the cache of words under about 20 MB.
_CACHED_WORDS = 1 << 15
_LONGEST_CACHED_WORD = 32
_LONGEST_TEXT_BY_WORDS = 4096
# GPT-2's pattern always begins a new piece at a single space between two printable ASCII characters.
_WORD_START = re.compile(r"(?= [!-~])(?<=[!-~])")
# Some tokenizers split off each digit. Digits are then cached in pairs, so times and ids don't flood the cache.
_WORD_START_OR_DIGITS = re.compile(r"([0-9]{1,2})|" + _WORD_START.pattern)


@dataclass(frozen=True, slots=True)
class Segment:
    """A piece of a prompt. It is tokenised alone, so its tokens don't depend on what follows it."""

    text: str = ""
    tokens: TokenIds = ()

    def __add__(self, other: "Segment") -> "Segment":
        return Segment(self.text + other.text, self.tokens + other.tokens)


class Turn(NamedTuple):
    """What a chat template puts around the user's message, up to the start of the model's reply."""

    before: Segment
    after: Segment
    end_of_turn: int | None


class Tokenizer:
    """Turns text and markup into segments of a prompt.

    `largest_token` is the highest token number, and `longest_token` is the most characters that one token has.
    """

    # An encoder's tokenizer puts these around each whole text, such as [CLS] and [SEP].
    opening: TokenIds = ()
    closing: TokenIds = ()
    unknown_token: int | None = None  # It is None for a vocabulary of bytes, which can spell any text.
    _tokens_per_cut = 8  # Cutting a text in two adds fewer tokens than this to its count.

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._template = ChatTemplate(checkpoint)
        self._words_are_independent = False  # no token depends on anything beyond its own word
        self._digits_are_apart = False
        spec = self._read_spec()
        self.digest = hashlib.sha256(msgspec.json.encode(spec)).hexdigest()
        try:
            added = msgspec.json.decode(spec.get("added_tokens", b"[]"))
            self._special_by_text: dict[str, int] = {token["content"]: token["id"] for token in added}
            self._text_tokenizer = self._build_text_tokenizer(spec)
        except RiparianError:
            raise
        except Exception as error:  # tokenizers raises the bare class
            raise checkpoint.error(f"tokenizer.json: {error}") from None
        vocabulary = self._text_tokenizer.get_vocab()
        self._special_ids = set(self._special_by_text.values())
        self.largest_token: int = max(*vocabulary.values(), *self._special_ids)
        self.longest_token = max(map(len, vocabulary))
        self._tokenise = self._build_tokenise()
        self._word_tokens = lru_cache(_CACHED_WORDS)(self._tokenise)

    def _read_spec(self) -> dict[str, msgspec.Raw]:
        spec: dict[str, msgspec.Raw] = self._checkpoint.json("tokenizer.json", dict[str, msgspec.Raw])
        return spec

    def _build_tokenise(self) -> Callable[[str], TokenIds]:
        """Returns the function from a text to its tokens.

        It must not refer to this object. That cycle would keep the tokenizer of a replaced task in memory.
        """
        # Windows hold many tokens for a long time. Sharing the int objects makes each a pointer and no more.
        shared_ints = list(range(self.largest_token + 1))
        return partial(_tokenise, self._text_tokenizer, shared_ints)

    def _build_text_tokenizer(self, spec: dict[str, Any]) -> tokenizers.Tokenizer:
        """Returns the tokenizer for plain text. `spec` has each field of tokenizer.json as undecoded JSON."""
        # Without its added tokens the tokenizer reads "<|im_end|>" as text. Nor may it cut or pad anything.
        spec = spec | {"added_tokens": [], "truncation": None, "padding": None, "post_processor": None}
        for stage in ("normalizer", "pre_tokenizer"):
            spec[stage] = _without_leading_space(msgspec.json.decode(spec.get(stage, b"null")))
        self._words_are_independent = spec["normalizer"] is None and _splits_as_gpt2(spec["pre_tokenizer"])
        self._digits_are_apart = _first_sets_each_digit_apart(spec["pre_tokenizer"])
        return tokenizers.Tokenizer.from_buffer(msgspec.json.encode(spec))

    def text(self, text: str) -> Segment:
        """Tokenises plain text, in which the name of a special token stays text."""
        # Most words of a stream have come before, and looking them up is several times as fast as tokenising them.
        if self._words_are_independent and len(text) <= _LONGEST_TEXT_BY_WORDS:
            words = self._words_of(text)
            if max(map(len, words), default=0) <= _LONGEST_CACHED_WORD:
                return Segment(text, tuple(chain.from_iterable(map(self._word_tokens, words))))
        return Segment(text, self._tokenise(text))

    def _words_of(self, text: str) -> list[str]:
        if self._digits_are_apart:
            return [word for word in _WORD_START_OR_DIGITS.split(text) if word]
        return _WORD_START.split(text)

    def as_json(self) -> str:
        """Returns the tokenizer of plain text, in the form that the library reads."""
        return str(self._text_tokenizer.to_str())

    def characters_in(self, text: str, tokens: int) -> int:
        """Returns how many characters of `text` its first `tokens` tokens cover."""
        offsets = self._text_tokenizer.encode_batch([text], add_special_tokens=False)[0].offsets
        return int(offsets[tokens][0]) if tokens < len(offsets) else len(text)

    def longest_text(self, room: int) -> int:
        """Returns the most characters that a text may have where there is room for `room` tokens."""
        limit = max(_LEAST_CHARACTER_LIMIT, room * _MOST_CHARACTERS_PER_TOKEN)
        return min(limit, room * self.longest_token)

    def abridge(self, text: str, room: int) -> str | None:
        """Returns None if a text may fit in `room` tokens. Otherwise returns it without the middle that can't matter.

        Tokenising takes about a second and 300 MB for each megabyte, so this counts a piece at a time, and stops once
        the count exceeds `room`. The result is still too long, and has the same start and end as the text.
        """
        if len(text) <= max(_PIECE, room):
            return None
        counts: dict[str, int] = {}  # A run of one character has few tokens, so many equal pieces are counted.
        total = 0
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE]
            if piece not in counts:
                counts[piece] = len(self.text(piece).tokens)
            total += counts[piece] - self._tokens_per_cut
            if total > room:
                head_end = start + 2 * _PIECE
                tail_start = (len(text) // _PIECE - 1) * _PIECE
                return text[:head_end] + text[max(head_end, tail_start) :]
        return None

    def last_text(self, tokens: TokenIds) -> tuple[int, str]:
        """Returns the index after the last special token, and the text from there on."""
        start = len(tokens)
        while start > 0 and tokens[start - 1] not in self._special_ids:
            start -= 1
        return start, self._text_tokenizer.decode(tokens[start:])

    def special(self, markup: str) -> Segment:
        """Tokenises markup that must consist of special tokens alone."""
        segment = self.markup(markup)
        if not self._special_ids.issuperset(segment.tokens):
            raise self._checkpoint.error(f"its tokenizer lacks a special token of {markup}")
        return segment

    def turn(self, system: str, image: str = "") -> Turn:
        """Returns what the chat template puts around the user's message, with the given system text.

        `image` is what a vision model's template writes for an image. The message then begins where an image would.
        """
        before, after = self._template.around_user_message(has_system=bool(system), image_mark=image)
        closing = self.markup(after, system)
        end_of_turn = next((token for token in closing.tokens if token in self._special_ids), None)
        if end_of_turn is None:
            end_of_turn = self._special_by_text.get(self._template.named_token("eos_token"))
        return Turn(self.markup(before, system), closing, end_of_turn)

    def markup(self, markup: str, system: str = "") -> Segment:
        """Tokenises Riparian's or the template's own text, in which special tokens count.

        The system text takes the place of its mark, as plain text.
        """
        longest_first = sorted(self._special_by_text, key=len, reverse=True)
        pattern = "|".join(map(re.escape, longest_first))
        parts = re.split(f"({pattern})", markup) if pattern else [markup]
        segment = Segment()
        for part in parts:
            if part in self._special_by_text:
                segment += Segment(part, (self._special_by_text[part],))
            else:
                segment += self.text(part.replace(SYSTEM_MARK, system))
        return segment


def _tokenise(tokenizer: tokenizers.Tokenizer, shared_ints: list[int], text: str) -> TokenIds:
    # Only the batch calls release the GIL. A long text needs that, or Kafka's heartbeats would stop. For a short
    # one, handing the GIL over costs more than the tokenising.
    if len(text) < _PIECE:
        ids = tokenizer.encode(text, add_special_tokens=False).ids
    else:
        ids = tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
    return tuple(map(shared_ints.__getitem__, ids))


def _splits_as_gpt2(pre_tokenizer: Any) -> bool:
    """Returns whether a pre-tokenizer splits by GPT-2's pattern, with at most a split of digits before that."""
    if pre_tokenizer is None:
        return False
    steps = [step for step in pre_tokenizer.get("pretokenizers", [pre_tokenizer]) if step["type"] != "Digits"]
    return len(steps) == 1 and steps[0]["type"] == "ByteLevel" and bool(steps[0].get("use_regex", True))


def _first_sets_each_digit_apart(pre_tokenizer: Any) -> bool:
    steps = (pre_tokenizer or {}).get("pretokenizers", [])
    return bool(steps) and steps[0] == {"type": "Digits", "individual_digits": True}


def _without_leading_space(stage: Any) -> Any:
    """Returns a stage of tokenizer.json without the steps that put a space before every text.

    That space would land in the middle of a prompt that is made of segments.
    """
    if isinstance(stage, list):
        return [part for part in map(_without_leading_space, stage) if part is not None]
    if not isinstance(stage, dict):
        return stage
    match stage.get("type"):
        case "Prepend":
            return None
        case "Metaspace":
            kept = {key: value for key, value in stage.items() if key != "add_prefix_space"}
            return kept | {"prepend_scheme": "never"}
        case "ByteLevel":
            return stage | {"add_prefix_space": False}
    return {key: _without_leading_space(value) for key, value in stage.items()}
