"""Turns a batch of texts into a student's features, which are their word pieces and the hashed pairs of those."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

PAIR_BITS = 20
_PIECE_BYTES = 4
_CHARACTERS_PER_PIECE = 32  # No ordinary text reaches this limit before it has too many pieces.

# These limits keep the cache of words under about 20 MB.
_CACHED_WORDS = 1 << 17
_LONGEST_CACHED_WORD = 32
# A word is cut into runs of letters, pairs of digits and single signs. So a new id or amount needs no tokenizer.
_PARTS = re.compile(r"[0-9]{1,2}|[!-/:-@\[-`{-~]|[^!-@\[-`{-~]+")


class Features(NamedTuple):
    """The features of some texts, end to end. Each piece has a pair with the one before it, or with the start."""

    pieces: NDArray[np.int32]
    pairs: NDArray[np.int32]
    counts: NDArray[np.int64]  # of each text's pieces


class _Words(dict[str, bytes]):
    """Maps a word to its pieces, as an array's bytes. A word that is missing is tokenised."""

    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer

    def __missing__(self, word: str) -> bytes:
        parts = _PARTS.findall(word)
        if len(parts) > 1:
            pieces = b"".join(map(self.__getitem__, parts))
        else:
            # Some vocabularies have a word's usual piece only after a space.
            pieces = np.array(self._tokenizer.encode(f" {word}", add_special_tokens=False).ids, np.int32).tobytes()
        if len(word) <= _LONGEST_CACHED_WORD:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[word] = pieces
        return pieces


class PieceReader:
    """Each word is tokenised alone, so a cache of words can't change a text's pieces. Any thread may call it."""

    def __init__(self, tokenizer_json: str, room: int) -> None:
        """It reads at most `room` pieces of a text."""
        tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json)
        tokenizer.encode_special_tokens = True
        self._words = _Words(tokenizer)
        self._most_bytes = room * _PIECE_BYTES
        self.longest_text = room * _CHARACTERS_PER_PIECE

    def read(self, texts: Sequence[str]) -> tuple[list[bytes], set[int]]:
        """Returns each text's pieces, and the indexes of the texts that were truncated."""
        pieces_of, longest = self._words.__getitem__, self.longest_text
        pieces = [b"".join(map(pieces_of, text[:longest].split())) for text in texts]
        truncated = set()
        if max(map(len, pieces), default=0) > self._most_bytes or max(map(len, texts), default=0) > longest:
            for index, text in enumerate(texts):
                if len(pieces[index]) > self._most_bytes or len(text) > longest:
                    pieces[index] = pieces[index][: self._most_bytes]
                    truncated.add(index)
        return pieces, truncated


def features_of(texts: Sequence[bytes]) -> Features:
    """Returns the features of texts that `PieceReader.read` has read."""
    pieces = np.frombuffer(b"".join(texts), np.int32)
    counts = np.fromiter(map(len, texts), np.int64, len(texts)) // _PIECE_BYTES
    before = np.roll(pieces, 1).astype(np.uint64) + np.uint64(1)
    before[(np.cumsum(counts) - counts)[counts > 0]] = 0
    # This is Fibonacci hashing, which keeps the top bits of a product with 2^64 over the golden ratio.
    both = before << np.uint64(24) | pieces.astype(np.uint64)
    pairs = both * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - PAIR_BITS)
    return Features(pieces, pairs.astype(np.int32), counts)


def sums_by_text(values: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sums a whole number of each piece over each text."""
    totals = np.concatenate([[0], np.cumsum(values)])
    ends = np.cumsum(counts)
    return np.asarray(totals[ends] - totals[ends - counts])
