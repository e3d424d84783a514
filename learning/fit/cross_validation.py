"""Removes duplicates from one question's examples, and splits the rest into folds for cross-validation."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from riparian.engine.models.frames import frame_of
from riparian.learning.arrays import Indexes, Reals
from riparian.learning.labels.examples import Example
from riparian.schemas.task import Task

Folds: TypeAlias = list[tuple[Indexes, Indexes]]  # each has the rows to fit on, and the rows to test on
# "forward" tests on later events. The last two say why a stream was shuffled all the same.
Method = Literal["forward", "shuffled", "too few for forward", "sorted by label"]

FEWEST_FOR_FORWARD = 60
_FOLDS = 5
_ENOUGH_KEYS = 10
_MOST_GROUPS = 5000
_EARLY_SHARE = 0.4  # This first part of a stream is fitted on, and its results aren't reported.
_BLOCKS = 4  # The early part and the rest are each split into this many test blocks.


class OffTopic(NamedTuple):
    """Holds the distinct examples that are labelled (none). No read-out learns from them."""

    rows: Sequence[int] = ()
    positions: Sequence[int] = ()  # for each, the number of other distinct examples that came before it
    streams: Sequence[int] = ()
    is_fair: Sequence[bool] = ()


class QuestionLabels(NamedTuple):
    """Holds one question's distinct examples, and the folds that every read-out is tried on.

    The folds test each example once, since trees and blends learn from held-out answers. But only those in
    `comparable` count when read-outs are compared, and only the fair ones of those in a report or a confidence bound.
    """

    rows: list[int]  # These index all the examples. The other fields index these rows.
    truth: Indexes
    folds: Folds
    comparable: Indexes
    method: Method = "shuffled"
    copies: int = 0  # the labelled events that were left out as equal to another
    disagreeing: int = 0  # those of them whose label isn't the one that was kept
    streams: Indexes | None = None  # a number for each example's key, if their order is that of a stream
    off_topic: OffTopic = OffTopic()
    picked: Sequence[int] = ()  # the examples that were chosen for labelling for what they are
    tuned_on: Sequence[int] = ()  # the examples that a model's own weights have learnt, so that no fold holds them out

    @property
    def untuned(self) -> Indexes:
        return np.setdiff1d(np.arange(len(self.rows)), self.tuned_on)

    @property
    def fair(self) -> Indexes:
        return np.setdiff1d(self.untuned, self.picked)

    def without_tuned(self, tuned_on: Sequence[int]) -> "QuestionLabels":
        """Returns the labels with these examples left out of every comparison and figure."""
        return self._replace(tuned_on=tuned_on, comparable=np.setdiff1d(self.comparable, tuned_on))

    @property
    def is_tested_fairly(self) -> bool:
        return not np.isin(self.comparable, self.picked).all()

    @property
    def tested(self) -> Indexes:
        """The examples that figures rest on. If all were picked, they are those, and nothing may be promised."""
        return np.setdiff1d(self.comparable, self.picked) if self.is_tested_fairly else self.comparable


class Distinct(NamedTuple):
    """Holds one example of each set of equal ones."""

    rows: list[int]
    truth: Indexes
    copies: int
    disagreeing: int


def equal_examples(task: Task, question: str, examples: Sequence[Example]) -> list[list[int]]:
    """Returns the rows of each set of equal examples that have a label for the question, oldest first."""
    sets: dict[Hashable, list[int]] = {}
    for row in _oldest_first([row for row, example in enumerate(examples) if question in example.labels], examples):
        sets.setdefault(_shown(examples[row], _sees_window(task, question)), []).append(row)
    return list(sets.values())


def distinct_examples(task: Task, question: str, examples: Sequence[Example]) -> Distinct:
    """Returns the first of each set of equal examples.

    It keeps its own label. A vote would leak later labels into it, and hide that equal examples can disagree.
    """
    sets = equal_examples(task, question, examples)
    labels = [[examples[row].labels[question] for row in rows] for rows in sets]
    return Distinct(
        rows=[rows[0] for rows in sets],
        truth=np.array([own[0] for own in labels], np.intp),
        copies=sum(len(rows) - 1 for rows in sets),
        disagreeing=sum(len(own) - own.count(own[0]) for own in labels),
    )


def _oldest_first(rows: list[int], examples: Sequence[Example]) -> list[int]:
    """Sorts the rows by their times. One without a time stays after the row before it."""
    times = {}
    latest = 0
    for row in rows:
        own = examples[row].time_ms
        times[row] = latest = latest if own is None else own
    return sorted(rows, key=times.__getitem__)


def _sees_window(task: Task, question: str) -> bool:
    return task.window is not None and task.questions[question].scope == "window"


def _shown(example: Example, sees_window: bool) -> Hashable:
    """Returns a key that two examples share if the question sees the same in both."""
    earlier = []
    for event in example.events[:-1] if sees_window else ():
        frame = frame_of(event)
        earlier.append((event.text, None if frame is None else frame.digest))
    return example.digest, *earlier


def plan(task: Task, question: str, examples: Sequence[Example], distinct: Distinct) -> QuestionLabels | None:
    """Returns the folds for a question's distinct examples, or None if they depend on each other too much for any."""
    is_off_topic = distinct.truth == len(task.questions[question].options)
    rows, truth = np.array(distinct.rows)[~is_off_topic].tolist(), distinct.truth[~is_off_topic]
    own = [examples[row] for row in rows]
    method = _method(own, truth)
    if method == "forward":
        folds, tested = forward_folds(len(rows))
    else:
        groups, windows = _dependence(task, question, own)
        if len(set(groups)) < 2:
            return None
        folds, tested = make_folds(truth, groups, windows), np.arange(len(rows))
    _, keys = np.unique([examples[row].key or "" for row in distinct.rows], return_inverse=True)
    streams = keys[~is_off_topic] if method in ("forward", "too few for forward") else None
    off_topic = OffTopic(
        rows=np.array(distinct.rows)[is_off_topic].tolist(),
        positions=np.cumsum(~is_off_topic)[is_off_topic].tolist(),
        streams=keys[is_off_topic].tolist(),
        is_fair=[not examples[row].is_picked for row in np.array(distinct.rows)[is_off_topic]],
    )
    picked = [index for index, example in enumerate(own) if example.is_picked]
    return QuestionLabels(
        rows, truth, folds, tested, method, distinct.copies, distinct.disagreeing, streams, off_topic, picked
    )


def _method(examples: list[Example], truth: Indexes) -> Method:
    keys = [example.key for example in examples if example.key is not None]
    is_stream = len(set(keys)) < len(keys) or any(example.time_ms is not None for example in examples)
    if not is_stream:
        return "shuffled"
    if len(examples) < FEWEST_FOR_FORWARD:
        return "too few for forward"
    changes = np.count_nonzero(np.diff(truth))
    return "sorted by label" if changes < len(np.unique(truth)) else "forward"


def forward_folds(count: int) -> tuple[Folds, Indexes]:
    """Returns folds for examples in the order of their stream, and the examples that are tested on earlier ones alone.

    Each later block is tested by a fit on all that came before it. The early blocks test each other.
    """
    early, later = np.split(np.arange(count), [round(_EARLY_SHARE * count)])
    folds = [(np.setdiff1d(early, block), block) for block in np.array_split(early, _BLOCKS)]
    folds += [(np.arange(block[0]), block) for block in np.array_split(later, _BLOCKS)]
    return folds, later


def _dependence(task: Task, question: str, examples: list[Example]) -> tuple[list[Hashable], list[set[Hashable]]]:
    """Returns each example's group, which stays together in one fold, and the events that its window shows.

    With a window or a history, a group is a key, or a stretch of a key if keys are few.
    """
    windows: list[set[Hashable]] = [set() for _ in examples]
    if _sees_window(task, question):
        for example, window in zip(examples, windows, strict=True):
            window.update((example.key, example.number - back) for back in range(len(example.events)))
    elif not task.keeps_history:
        return list(range(len(examples))), windows
    if len({example.key for example in examples}) >= _ENOUGH_KEYS:
        return [example.key for example in examples], windows
    longest_window = max(1, *map(len, windows))
    longest_stream = max(example.number for example in examples)
    stretch = max(2 * longest_window, longest_stream // (2 * _ENOUGH_KEYS))
    return [(example.key, example.number // stretch) for example in examples], windows


def make_folds(truth: Indexes, groups: Sequence[Hashable], windows: Sequence[set[Hashable]], seed: int = 0) -> Folds:
    """Splits the examples into shuffled folds.

    No group is split, and an example isn't fitted on if its window shares an event with one that is tested.
    """
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    count = min(_FOLDS, len(numbers), np.bincount(truth).max())
    splitter: StratifiedKFold | StratifiedGroupKFold = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    if len(numbers) == len(groups) > _MOST_GROUPS:  # Placing groups one by one would take minutes.
        splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
    folds = []
    with warnings.catch_warnings(action="ignore"):  # It warns of an option with fewer labels than folds.
        for train, test in splitter.split(truth, truth, [numbers[group] for group in groups]):
            tested = set().union(*(windows[row] for row in test))
            kept = np.array([row for row in train if tested.isdisjoint(windows[row])], np.intp)
            if len(test):
                folds.append((kept, test))
    return folds


def outer_hold_out(task: Task, question: str, examples: Sequence[Example], labels: QuestionLabels) -> Indexes:
    """Returns the examples that tuning may not see: the end of a stream, and otherwise a fifth from all the folds."""
    rows = np.arange(len(labels.rows))
    if labels.method == "forward":
        return rows[len(rows) - len(rows) // _FOLDS :]
    groups, windows = _dependence(task, question, [examples[row] for row in labels.rows])
    train, _ = make_folds(labels.truth, groups, windows, seed=1)[0]
    return np.setdiff1d(rows, train)


def folds_within(folds: Folds, rows: Indexes) -> Folds:
    """Returns the folds of only these sorted examples, which they then index."""
    within = [tuple(np.flatnonzero(np.isin(rows, part)) for part in fold) for fold in folds]
    return [(train, test) for train, test in within if len(test)]


def folds_of_off_topic(labels: QuestionLabels) -> Folds:
    """Returns a fold of the off-topic examples for each fold of the others. In a stream, they go by time."""
    rows = np.arange(len(labels.off_topic.rows))
    if labels.method != "forward":
        return [(np.setdiff1d(rows, test), test) for test in np.array_split(rows, len(labels.folds))]
    neighbours = np.minimum(labels.off_topic.positions, len(labels.rows) - 1)
    return [(rows[np.isin(neighbours, train)], rows[np.isin(neighbours, test)]) for train, test in labels.folds]


def out_of_fold(folds: Folds, predict: Callable[[Indexes, Indexes], Reals]) -> Reals:
    """Returns each example's prediction from the fold that tests it, in the examples' order."""
    order = np.argsort(np.concatenate([test for _, test in folds]))
    return np.concatenate([predict(train, test) for train, test in folds])[order]
