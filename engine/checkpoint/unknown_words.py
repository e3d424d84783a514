"""Deals with text that an encoder's vocabulary lacks: emoji, full-width letters and other scripts.

WordPiece gives a whole word the unknown token if one character is unknown. Such a word is respelled, so that the model
reads the parts that it knows. Every other word keeps its tokens.
"""

import string
import unicodedata
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from riparian.engine.checkpoint.encoder_tokenizer import EncoderTokenizer

_FULL_WIDTH_OFFSET = ord("\N{FULLWIDTH LATIN CAPITAL LETTER A}") - ord("A")
_PLAIN_BY_FULL_WIDTH = {ord(plain) + _FULL_WIDTH_OFFSET: plain for plain in string.ascii_letters + string.digits}
_LONGEST_RESPELLED_WORD = 200  # A longer one stays unknown, which bounds the work for one event.


def respelled(tokenizer: EncoderTokenizer, text: str) -> str:
    """Returns a text in which each unknown word is respelled. It tokenises the whole text."""
    if text.isascii():
        return text
    if tokenizer.unknown_token is None:  # A vocabulary of bytes can spell a full-width word, but not read it.
        return text.translate(_PLAIN_BY_FULL_WIDTH)
    parts = []
    done = 0
    for start, end in tokenizer.unknown_spans(text):
        if done <= start and end - start <= _LONGEST_RESPELLED_WORD:
            parts += [text[done:start], _respelled_word(tokenizer, text[start:end])]
            done = end
    return "".join(parts) + text[done:]


def is_mostly_unknown(tokenizer: EncoderTokenizer, text: str) -> bool:
    """Returns whether the model can't read most of a text's letters and digits, even when it is respelled.

    An unknown word without foreign letters, such as a run of emoji or a long hash, counts as one letter.
    """
    text = respelled(tokenizer, text)
    known = sum(map(str.isalnum, text))
    unknown = 0
    for start, end in tokenizer.unknown_spans(text):
        letters = list(filter(str.isalnum, text[start:end]))
        known -= len(letters)
        unknown += max(1, sum(not letter.isascii() for letter in letters))
    return unknown > known


def _respelled_word(tokenizer: EncoderTokenizer, word: str) -> str:
    """Returns a word with plain letters for styled ones, and a space between its known and unknown parts."""
    is_known = partial(_is_known, tokenizer)
    runs = []
    for run in _runs(word):
        plain = unicodedata.normalize("NFKC", run)
        runs.append(plain if plain != run and not is_known(run) and is_known(plain) else run)
    return " ".join("".join(part) for _, part in groupby(runs, is_known))


def _is_known(tokenizer: EncoderTokenizer, text: str) -> bool:
    return tokenizer.unknown_token not in tokenizer.text(text).tokens


def _runs(word: str) -> Iterator[str]:
    """Yields the runs of a word's Latin letters, of its other letters, and of its symbols.

    A run is known or unknown as a whole. The few letters that a model may have of a foreign word tell it nothing.
    """
    start = 0
    current = None
    for index, character in enumerate(word):
        if unicodedata.category(character).startswith("M"):  # An accent or a vowel sign belongs to its letter.
            continue
        kind = _kind(character)
        if current not in (None, kind):
            yield word[start:index]
            start = index
        current = kind
    yield word[start:]


def _kind(character: str) -> str:
    if not character.isalnum():
        return "symbol"
    if character.isascii() or "LATIN" in unicodedata.name(unicodedata.normalize("NFKC", character)[0], ""):
        return "latin"
    return "other"
