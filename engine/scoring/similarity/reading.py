"""How a text encoder reads a state, and which states it can't read."""

import json
import unicodedata
from collections.abc import Iterator

from riparian.engine.checkpoint.encoder_tokenizer import EncoderTokenizer
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.checkpoint.unknown_words import is_mostly_unknown
from riparian.schemas.errors import EventError

_UNKNOWN = (
    "most of the text is unknown to the model, such as emoji or another script. "
    "For other languages use a multilingual model, such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
)
_INVISIBLE = "the text has only invisible or undecodable characters. Check the producer and its encoding."


def state_text(state: object, limit: int, with_names: bool = True) -> str:
    """Returns a state as text, with a line of `name: value` for each field. It may end once it is over the limit.

    JSON won't do, because the `n` of an escaped line break would join the next word.
    """
    if isinstance(state, str):
        return state
    parts = []
    length = 0
    for part in _parts(state, with_names):
        parts.append(part)
        length += len(part)
        if length > limit:
            break
    return "".join(parts)


def _parts(value: object, with_names: bool) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for index, (name, member) in enumerate(value.items()):
            if index:
                yield "\n"
            if with_names:
                yield f"{name}: "
            yield from _parts(member, with_names)
    elif isinstance(value, list | tuple):
        for index, member in enumerate(value):
            if index:
                yield "\n"
            yield from _parts(member, with_names)
    elif value is not None or with_names:
        yield json.dumps(value)


def check_readable(tokenizer: EncoderTokenizer, state: object, text: str, tokens: TokenIds) -> None:
    """Raises EventError if an answer would say nothing about the state. `text` and `tokens` are what is read of it."""
    has_unknown = tokenizer.unknown_token in tokens
    if not has_unknown and text.isascii() and text.isprintable():
        return
    # Only the values are checked. The fields' names are the same in every event, so they tell the model nothing.
    values = state_text(state, len(text), with_names=False)[: len(text)]
    if values.strip() and not any(map(_is_visible, values)):
        raise EventError("unreadable", _INVISIBLE)
    if has_unknown and is_mostly_unknown(tokenizer, values):
        raise EventError("unreadable", _UNKNOWN)


def _is_visible(character: str) -> bool:
    is_blank = unicodedata.category(character) in ("Cc", "Cf", "Co", "Mn", "Zl", "Zp", "Zs")
    return not is_blank and character != "\N{REPLACEMENT CHARACTER}"
