"""Chooses the events of a pool that are most worth labelling."""

import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from riparian.engine.scoring.similarity.reading import state_text
from riparian.learning.arrays import Indexes
from riparian.learning.labels.picked_files import AT_RANDOM
from riparian.learning.picking.pool import Opinion, Pool

RANDOM_SHARE = 0.2
_LIKELIEST_SHARE = 0.08
_NO_OPTION_SHARE = 0.06
# The closest calls are often one confusion in many wordings. So this many are clustered for each that is taken.
_CALLS_PER_PICK = 10
_MOST_CLUSTERED = 10_000
_MOST_CLUSTERS = 500  # at a time
_TRIED_PER_OPTION = 100

# Two events are nearly the same from these cosines up. Events with facts are refused less readily.
_NEARLY_SAME = 0.9
_ALL_BUT_EQUAL = 0.98
_COMPARED_CHARACTERS = 2000


class Pick(NamedTuple):
    row: int  # in the pool
    reason: str


class Chooser:
    """Makes one round's picks. It chooses no event that is nearly the same as one that is labelled or picked."""

    def __init__(self, pool: Pool, labelled: Collection[int], seed: int) -> None:
        self._pool = pool
        self._labelled = np.array(sorted(labelled), np.intp)
        self._random = np.random.default_rng([seed, len(labelled)])
        self._is_free = np.ones(len(pool.candidates), np.bool_)
        self._is_free[self._labelled] = False
        self._taken = pool.vectors[self._labelled]
        self._wordings = set(map(self._wording, labelled))
        self._nearly_same = _ALL_BUT_EQUAL if pool.candidates[0].example.facts else _NEARLY_SAME

    def at_random(self, count: int) -> list[Pick]:
        """It refuses no event for being like another, since the sample would then lack the commonest kinds."""
        rows = self._random.permutation(self._free())[:count]
        self._is_free[rows] = False
        self._wordings.update(map(self._wording, rows))
        self._taken = np.vstack([self._taken, self._pool.vectors[rows]])
        return [Pick(int(row), AT_RANDOM) for row in rows]

    def best(self, count: int, opinions: Mapping[str, Opinion], label_counts: Counter[tuple[str, int]]) -> list[Pick]:
        """Without opinions it spreads its picks. `label_counts` are by question and option."""
        picks: list[Pick] = []
        if opinions:
            picks += self._take(self._likeliest(opinions, label_counts), round(_LIKELIEST_SHARE * count), "likeliest")
            is_turned_away = np.any([opinion.is_turned_away for opinion in opinions.values()], axis=0)
            strangers = np.flatnonzero(is_turned_away & self._is_free)
            picks += self._take_centres(strangers, round(_NO_OPTION_SHARE * count), "fits no option")
            # Where most events are off-topic, they would also be all of the closest calls.
            margins = np.min([_margins(opinion) for opinion in opinions.values()], axis=0)
            while len(picks) < count:
                free = np.flatnonzero(self._is_free & ~is_turned_away)
                wanted = min(_MOST_CLUSTERS, count - len(picks))
                closest = free[np.argsort(margins[free], kind="stable")[: _CALLS_PER_PICK * wanted]]
                if not len(closest):
                    break
                picks += self._take_centres(closest, wanted, "close call")
        while len(picks) < count and self._is_free.any():
            picks += self._spread(min(_MOST_CLUSTERS, count - len(picks)))
        return picks

    def _free(self) -> Indexes:
        return np.flatnonzero(self._is_free)

    def _spread(self, count: int) -> list[Pick]:
        """Takes typical events of the kinds that are least like what is labelled."""
        free = self._random.permutation(self._free())[:_MOST_CLUSTERED]
        if len(self._labelled):
            likeness = (self._pool.vectors[free] @ self._taken.T).max(1)
            free = free[np.argsort(likeness, kind="stable")[: max(count, len(free) // 2)]]
        return self._take_centres(free, count, "spread")

    def _likeliest(self, opinions: Mapping[str, Opinion], label_counts: Counter[tuple[str, int]]) -> Iterator[int]:
        """Yields each option's likeliest events in turn, from the option with the fewest labels or answers."""
        ranked = []
        for question, (probabilities, is_turned_away) in opinions.items():
            answered = np.bincount(probabilities.argmax(1), minlength=probabilities.shape[1])
            free = np.flatnonzero(self._is_free & ~is_turned_away)
            for option, column in enumerate(probabilities.T):
                tried = min(_TRIED_PER_OPTION, len(free))
                best = free[np.argpartition(-column[free], tried - 1)[:tried]] if tried else free
                rows = best[np.argsort(-column[best], kind="stable")].tolist()
                ranked.append(((label_counts[question, option], answered[option]), rows))
        for rows in zip(*(rows for _, rows in sorted(ranked, key=lambda pair: pair[0])), strict=False):
            yield from rows

    def _take_centres(self, rows: Indexes, count: int, reason: str) -> list[Pick]:
        """Takes the most central event of each of `count` clusters, the largest cluster's first."""
        rows = rows if len(rows) <= _MOST_CLUSTERED else self._random.choice(rows, _MOST_CLUSTERED, replace=False)
        if count == 0 or len(rows) <= count:
            return self._take(rows, count, reason)
        vectors = self._pool.vectors[rows]
        with warnings.catch_warnings(action="ignore"):  # It warns if there are fewer kinds than clusters.
            clusters = KMeans(count, n_init=1, max_iter=15, random_state=0).fit(vectors)
        distances = np.linalg.norm(vectors - clusters.cluster_centers_[clusters.labels_], axis=1)
        picks = []
        for cluster, _ in Counter(clusters.labels_.tolist()).most_common():
            members = np.flatnonzero(clusters.labels_ == cluster)
            picks += self._take(rows[members[np.argsort(distances[members], kind="stable")]], 1, reason)
        return picks

    def _take(self, rows: Iterable[int], count: int, reason: str) -> list[Pick]:
        """Takes the first of these rows that are free and new. Those that it passes over are no longer free."""
        picks: list[Pick] = []
        for row in rows:
            if len(picks) == count:
                break
            if not self._is_free[row]:
                continue
            self._is_free[row] = False
            vector, wording = self._pool.vectors[row], self._wording(row)
            if wording in self._wordings or (self._taken @ vector >= self._nearly_same).any():
                continue
            self._wordings.add(wording)
            self._taken = np.vstack([self._taken, vector])
            picks.append(Pick(int(row), reason))
        return picks

    def _wording(self, row: int) -> object:
        """Returns what two texts share if they differ only in numbers, punctuation or letter case."""
        example, event, _, earlier = self._pool.candidates[row]
        words = re.findall(
            r"[^\W\d_]+", state_text(example.state, _COMPARED_CHARACTERS)[:_COMPARED_CHARACTERS].casefold()
        )
        return row if example.facts or earlier or event.image or not words else tuple(words)


def _margins(opinion: Opinion) -> np.ndarray:
    """Returns the gap between each event's two likeliest options."""
    probabilities = opinion.probabilities
    if probabilities.shape[1] == 1:
        return np.ones(len(probabilities), np.float32)
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return np.asarray(first - second)


def choose(
    pool: Pool,
    count: int,
    labelled: Collection[int],
    opinions: Mapping[str, Opinion],
    label_counts: Counter[tuple[str, int]],
    random_share: float = RANDOM_SHARE,
    seed: int = 0,
) -> list[Pick]:
    """Returns at most `count` picks. Each kind is spaced evenly, so that any first part has its share of them."""
    chooser = Chooser(pool, labelled, seed)
    drawn = chooser.at_random(round(random_share * count))
    best = chooser.best(count - len(drawn), opinions, label_counts) if random_share < 1 else []
    by_reason: dict[str, list[Pick]] = {}
    for pick in (*best, *drawn):
        by_reason.setdefault(pick.reason, []).append(pick)
    places = {pick: (index + 0.5) / len(own) for own in by_reason.values() for index, pick in enumerate(own)}
    return sorted(places, key=places.__getitem__)
