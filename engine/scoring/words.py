"""Scores a text's options by which words it has, beside its vector. This is a linear model on TF-IDF features.

A term is a token or a pair of neighbouring ones, hashed so that a fitted file spells no phrase. The arithmetic is what
IEEE 754 defines exactly, in one fixed order, and it is part of the fitted file's format.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.kernels.protocol import Floats, Ints

TERM_BITS = 20
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # of Fibonacci hashing
_OPENING_TOKENS = 32


def terms_of(tokens: TokenIds) -> tuple[Ints, NDArray[np.float64]]:
    """Returns a text's distinct terms in order, and a weight for each.

    A term counts once however often it comes, and more the earlier it first does, since a text's start says most.
    """
    numbers = np.array(tokens, np.uint64) + np.uint64(1)
    pairs = numbers + (np.append(numbers[1:], np.uint64(0)) << np.uint64(32))
    hashes = (np.column_stack([numbers, pairs]).ravel() * _MULTIPLIER) >> np.uint64(64 - TERM_BITS)
    terms, firsts = np.unique(hashes.astype(np.int32), return_index=True)
    return terms, 1 / np.sqrt(np.sqrt(1 + firsts // 2 / _OPENING_TOKENS))


@dataclass(frozen=True)
class WordHead:
    terms: Ints  # in order
    rarities: Floats  # each term's inverse document frequency
    rows: Floats  # [terms, options]

    def scores(self, tokens: TokenIds) -> Floats:
        terms, weights = terms_of(tokens)
        found = np.searchsorted(self.terms, terms).clip(max=len(self.terms) - 1)
        is_known = self.terms[found] == terms
        if not is_known.any():
            return np.zeros(self.rows.shape[1], np.float32)
        found = found[is_known]
        values = weights[is_known] * self.rarities[found]
        length = np.sqrt(np.cumsum(values * values)[-1])
        scores: Floats = (np.cumsum(values[:, None] * self.rows[found], axis=0)[-1] / length).astype(np.float32)
        return scores
