"""What a head on an encoder may read of each event: its vector, vectors of its fields, and its words."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.scoring.similarity.prompt import TextInput
from riparian.engine.scoring.words import TERM_BITS, terms_of
from riparian.kernels.protocol import Floats, Ints
from riparian.learning.arrays import Indexes, Reals

_MOST_FIELDS = 4
_MAIN_FIELD_SHARE = 2 / 3  # The event's own vector stands for a field that has more of the text than this.
_LEAST_FIELD_CHARACTERS = 12  # on average. Shorter values are codes and names, which the words cover.
_MOST_TERMS = 30_000
_MOST_TERM_WEIGHTS = 200_000  # This bounds the time of a fit, and the size of its file.


class Features(NamedTuple):
    """Each array has a row for each event."""

    vectors: Reals
    field_names: tuple[str, ...] = ()
    fields: Reals | None = None
    terms: csr_array | None = None  # with a column for every possible term

    def dense(self, rows: Indexes) -> Reals:
        return self.vectors[rows] if self.fields is None else np.hstack([self.vectors[rows], self.fields[rows]])


def telling_fields(events: Sequence[Segment]) -> tuple[str, ...]:
    """Returns the fields that may be worth a vector of their own, such as a title beside a long body."""
    characters: Counter[str] = Counter()
    for event in events:
        if isinstance(event, TextInput):
            characters.update({name: len(text) for name, text in event.fields.items()})
    least, most = _LEAST_FIELD_CHARACTERS * len(events), _MAIN_FIELD_SHARE * characters.total()
    return tuple([name for name, count in characters.most_common() if least <= count <= most][:_MOST_FIELDS])


def term_matrix(events: Sequence[Segment]) -> csr_array:
    terms, weights = zip(*(terms_of(event.tokens) for event in events), strict=True)
    ends = np.cumsum([0, *map(len, terms)])
    values = np.concatenate(weights).astype(np.float32)
    return csr_array((values, np.concatenate(terms), ends), shape=(len(events), 1 << TERM_BITS))


class Vocabulary(NamedTuple):
    """The terms that a head weighs. Each is in at least two of the events that it learns from."""

    terms: Ints
    rarities: Floats

    @classmethod
    def of(cls, matrix: csr_array, options: int) -> "Vocabulary":
        terms, counts = np.unique(matrix.indices, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: min(_MOST_TERMS, _MOST_TERM_WEIGHTS // options)]
        kept = np.sort(commonest[counts[commonest] >= 2])
        rarities = 1 + np.log((1 + matrix.shape[0]) / (1 + counts[kept]))
        return cls(terms[kept].astype(np.int32), rarities.astype(np.float32))

    def weighed(self, matrix: csr_array) -> csr_array:
        """Returns the values by which `WordHead` multiplies its rows."""
        values = matrix[:, self.terms].multiply(self.rarities)
        lengths = np.sqrt(values.multiply(values).sum(axis=1))
        return csr_array(values.multiply(1 / np.maximum(lengths, 1e-12)[:, None]), dtype=np.float32)
