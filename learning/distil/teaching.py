"""Makes a student's weights from lessons: it chooses the features, trains, and rounds the table to int8."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from riparian.engine.student.network import WIDTH, Weights, novelties, piece_rarities
from riparian.engine.student.pieces import PAIR_BITS, Pieces
from riparian.kernels.protocol import Floats
from riparian.learning.distil.first_rows import pieces_to_keep
from riparian.learning.distil.lessons import Lesson
from riparian.learning.distil.training import Recipe, Target, none_target, options_target, train

_MOST_PAIRS = 65_536
_NOVEL_SHARE = 0.01  # of texts like the taught ones, which are handed on as novel
_NOVELTY_LIMITS = (0.1, 0.5)


class Taught(NamedTuple):
    weights: Weights
    most_novelty: float


def teach(
    texts: Sequence[bytes],
    lessons: Sequence[Lesson],
    vocabulary: int,
    first_rows: Callable[[NDArray[np.int32]], Floats],
    recipe: Recipe,
    seed: int,
) -> Taught:
    """`texts` are the lessons' pieces, and `first_rows` returns the rows with which some pieces begin."""
    taught = Pieces.joined(texts)
    all_pairs = taught.pairs()
    text_of_piece = np.repeat(np.arange(len(texts)), taught.counts)
    piece_counts = _texts_with_each(taught.ids, text_of_piece, vocabulary)
    pair_counts = _texts_with_each(all_pairs, text_of_piece, 1 << PAIR_BITS)
    pieces = pieces_to_keep(piece_counts)
    commonest = np.argsort(-pair_counts, kind="stable")[:_MOST_PAIRS]
    pairs = np.sort(commonest[pair_counts[commonest] >= recipe.fewest_texts_of_pair]).astype(np.int32)

    has_pair = np.isin(all_pairs, pairs)
    rows = np.append(np.searchsorted(pieces, taught.ids), len(pieces) + np.searchsorted(pairs, all_pairs[has_pair]))
    bags = sparse.csr_array(
        (np.ones(len(rows), np.float32), (np.append(text_of_piece, text_of_piece[has_pair]), rows)),
        shape=(len(texts), len(pieces) + len(pairs)),
    )
    table = np.vstack([first_rows(pieces), np.zeros((len(pairs), WIDTH), np.float32)])
    table, *layers = train(bags, table, _targets(lessons, recipe.temperature), recipe, seed)
    scales = (np.abs(table).max(1) / 127).clip(1e-12).astype(np.float32)
    rounded = np.rint(table / scales[:, None]).astype(np.int8)

    # Each text's novelty is measured as if it hadn't been taught, which shows how novel the next ones will be.
    is_pair_unseen = ~has_pair | (pair_counts[all_pairs] <= recipe.fewest_texts_of_pair)
    left_out = novelties(piece_rarities(piece_counts[taught.ids] - 1), is_pair_unseen, taught.counts)
    most_novelty = float(np.clip(np.quantile(left_out, 1 - _NOVEL_SHARE), *_NOVELTY_LIMITS))
    return Taught(Weights(pieces, pairs, rounded, scales, piece_rarities(piece_counts), *layers), most_novelty)


def _texts_with_each(features: NDArray[np.int32], texts: NDArray[np.intp], kinds: int) -> NDArray[np.int64]:
    return np.bincount(np.unique(texts * kinds + features) % kinds, minlength=kinds)


def none_checked(lessons: Sequence[Lesson]) -> list[bool]:
    """Returns, for each question, whether the teacher gave it a none probability."""
    return [any(lesson.none[index] is not None for lesson in lessons) for index in range(len(lessons[0].none))]


def _targets(lessons: Sequence[Lesson], temperature: float) -> list[Target]:
    targets = []
    for index, has_none in enumerate(none_checked(lessons)):
        targets.append(options_target(np.array([lesson.own[index] for lesson in lessons]), temperature))
        if has_none:
            targets.append(none_target(np.array([lesson.none[index] or 0.0 for lesson in lessons]), temperature))
    return targets
