"""A student's arithmetic. It sums a row for each feature of a text, normalises the sum, and has one hidden layer."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from riparian.engine.devices.backends import open_backend
from riparian.engine.devices.settings import Settings
from riparian.engine.student.pieces import PAIR_BITS, Pieces, sums_by_text
from riparian.kernels.protocol import Floats
from riparian.kernels.student import _native

WIDTH = 128  # of the table. kernels/student/arithmetic.c has the same number.
HIDDEN = 256

UNSEEN_PIECE_RARITY = 200
_UNSEEN_PAIR_RARITY = 50


class Weights(NamedTuple):
    pieces: NDArray[np.int32]  # the pieces that have the table's first rows
    pairs: NDArray[np.int32]  # the pairs that have the others
    table: NDArray[np.int8]  # [rows, WIDTH]
    scales: Floats  # of each row
    rarities: NDArray[np.uint8]  # for each piece of the vocabulary, as `piece_rarities` gives them
    hidden: Floats  # [HIDDEN, WIDTH]
    hidden_bias: Floats
    output: Floats  # [logits, HIDDEN]
    output_bias: Floats


def piece_rarities(counts: NDArray[np.int64]) -> NDArray[np.uint8]:
    """Returns how new each piece is to a student that has seen it in this many texts."""
    return np.asarray(UNSEEN_PIECE_RARITY // (1 + counts), np.uint8)


def novelties(rarities: NDArray[np.uint8], is_pair_unseen: NDArray[np.bool_], counts: NDArray[np.int64]) -> Floats:
    """Returns how unlike the taught texts each text is, from 0 up. One of unseen pieces alone has at least 1."""
    totals = sums_by_text(rarities.astype(np.int64) + _UNSEEN_PAIR_RARITY * is_pair_unseen, counts)
    return np.where(counts > 0, totals / (UNSEEN_PIECE_RARITY * np.maximum(counts, 1)), 1).astype(np.float32)


class Network:
    """It runs on the CPU whatever the device, in the thread that calls it. Any thread may."""

    def __init__(self, weights: Weights, isa: str) -> None:
        self._weights = weights
        self._piece_rows = np.full(len(weights.rarities), -1, np.int32)
        self._piece_rows[weights.pieces] = np.arange(len(weights.pieces))
        self._pair_rows = np.full(1 << PAIR_BITS, -1, np.int32)
        self._pair_rows[weights.pairs] = len(weights.pieces) + np.arange(len(weights.pairs))
        self._ops = open_backend(Settings(device="cpu", isa=isa, threads=1), "float32")
        self._hidden = self._ops.load_linear(weights.hidden, weights.hidden_bias)
        self._output = self._ops.load_linear(weights.output, weights.output_bias)
        self._is_portable = isa == "portable"
        self._ops_lock = threading.Lock()

    def run(self, pieces: Pieces) -> tuple[Floats, Floats]:
        """Returns a row of logits for each text, and each text's novelty."""
        weights, ops = self._weights, self._ops
        pair_rows = self._pair_rows.take(pieces.pairs())
        rows = np.column_stack([self._piece_rows.take(pieces.ids), pair_rows])
        vectors = np.empty((len(pieces.counts), WIDTH), np.float32)
        _native.unit_sums(weights.table, weights.scales, rows, 2 * np.cumsum(pieces.counts), vectors, self._is_portable)
        with self._ops_lock:
            hidden = np.maximum(ops.read(ops.linear(ops.write(vectors), self._hidden)), 0)
            logits = ops.read(ops.linear(ops.write(hidden), self._output))
        return logits, novelties(weights.rarities.take(pieces.ids), pair_rows < 0, pieces.counts)


def softmax_rows(logits: Floats) -> NDArray[np.float64]:
    probabilities = np.array(logits, np.float64, order="C")
    _native.softmax_rows(probabilities, logits.shape[1])
    return probabilities
