"""Turns a batch of texts into a student's features, which are their word pieces and the hashed pairs of those."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from riparian.kernels.student import _native

PAIR_BITS = 20
_BYTES_PER_PIECE = 32  # No ordinary text reaches this limit before it has too many pieces.


class Pieces(NamedTuple):
    """The pieces of some texts, end to end."""

    ids: NDArray[np.int32]
    counts: NDArray[np.int64]  # of each text's pieces

    @classmethod
    def joined(cls, texts: Sequence[bytes]) -> "Pieces":
        """Undoes `by_text`."""
        return cls(np.frombuffer(b"".join(texts), np.int32), np.array([len(text) // 4 for text in texts], np.int64))

    def by_text(self) -> list[bytes]:
        return [own.tobytes() for own in np.split(self.ids, np.cumsum(self.counts))[:-1]]

    def are_unreadable(self, unknown_piece: int | None) -> NDArray[np.bool_]:
        """Returns whether each text has no piece, or more unknown ones than others."""
        unknown = sums_by_text((self.ids == unknown_piece).astype(np.int64), self.counts)
        return np.asarray((self.counts == 0) | (2 * unknown > self.counts))

    def pairs(self) -> NDArray[np.int32]:
        """Returns a hash of each piece with the one before it, or with the start of its text."""
        ids = self.ids.astype(np.uint64)
        before = np.zeros_like(ids)
        before[1:] = ids[:-1] + np.uint64(1)
        before[(np.cumsum(self.counts) - self.counts)[self.counts > 0]] = 0
        # This is Fibonacci hashing, which keeps the top bits of a product with 2^64 over the golden ratio.
        hashes = (before << np.uint64(24) | ids) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - PAIR_BITS)
        return hashes.astype(np.int32)


class PieceReader:
    """Each word is tokenised alone, so the cache of words can't change a text's pieces. Any thread may call it."""

    def __init__(self, tokenizer_json: str, room: int) -> None:
        """It reads at most `room` pieces of a text."""
        self._tokenizer = tokenizers.Tokenizer.from_str(tokenizer_json)
        self._tokenizer.encode_special_tokens = True
        self._words = _native.WordCache()
        self._room = room
        self.longest_text = room * _BYTES_PER_PIECE

    def read(self, texts: Sequence[str]) -> tuple[Pieces, NDArray[np.bool_]]:
        """Returns the texts' pieces, and whether each was truncated."""
        counts, truncated = np.empty(len(texts), np.int64), np.empty(len(texts), np.bool_)
        ids = self._words.read(tuple(texts), self._tokenise, self._room, self.longest_text, counts, truncated)
        return Pieces(np.frombuffer(ids, np.int32), counts), truncated

    def _tokenise(self, word: str) -> bytes:
        # Some vocabularies have a word's usual piece only after a space.
        return array("i", self._tokenizer.encode(f" {word}", add_special_tokens=False).ids).tobytes()


def sums_by_text(values: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Sums a whole number of each piece over each text."""
    totals = np.concatenate([[0], np.cumsum(values)])
    ends = np.cumsum(counts)
    return np.asarray(totals[ends] - totals[ends - counts])
