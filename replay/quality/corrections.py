"""Decides which label counts where files disagree about an event, and lists the labels that a fit was given."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from riparian.engine.scoring.fitted import ExampleDigests, Provenance
from riparian.replay.quality.examples import Example
from riparian.replay.quality.recognition import digest_of
from riparian.replay.quality.validation import equal_examples
from riparian.schemas.task import Task


class Settled(NamedTuple):
    labels: dict[int, int]  # by row, the option of each example that a correction may have changed
    corrected: int  # the different events whose labels disagreed
    digests: ExampleDigests  # of every label, oldest first


class _Label(NamedTuple):
    """One label of one example. A greater one is newer."""

    age: tuple[int, int, int]
    row: int
    file: int
    option: int
    digest: int


def short(digest: int) -> int:
    """Returns the 32 bits of a digest that a fitted file keeps."""
    return digest >> 32


def settle(task: Task, question: str, examples: Sequence[Example], present: Provenance) -> Settled:
    """Gives each set of equal examples the newest label that any file has for it.

    A label that the present fit was not given is newer than those that it was, and those keep their order. So a
    correction wins wherever its file stands. Otherwise, a later file's labels are newer. Within one file, equal events
    still have the first one's label, and a resent event its last.
    """
    labels = _in_order_of_age(task, question, examples, present)
    newest: dict[int, dict[int, _Label]] = {}  # by row, and then by file
    options: dict[int, set[int]] = {}  # by row
    for label in labels:
        newest.setdefault(label.row, {})[label.file] = label
        options.setdefault(label.row, set()).add(label.option)

    settled = {}
    corrected = 0
    for rows in equal_examples(task, question, examples):
        firsts: dict[int, _Label] = {}  # by file
        for row in rows:
            firsts = newest[row] | firsts
        winner = max(firsts.values())
        corrected += len(options[rows[0]] | {label.option for label in firsts.values()}) > 1
        for row in rows:
            settled[row] = newest[row].get(winner.file, winner).option

    digests = []
    for label in labels:
        event_digests = examples[label.row].event_digests
        assert event_digests is not None
        digests.append([*map(short, event_digests), label.digest])
    return Settled(settled, corrected, np.array(digests, np.uint32).reshape(-1, 3))


def _in_order_of_age(task: Task, question: str, examples: Sequence[Example], present: Provenance) -> list[_Label]:
    names = list(task.questions[question].options)
    known = present.examples[question][:, 2].tolist() if question in present.examples else []
    positions = {digest: position for position, digest in enumerate(known)}
    fitted_file = None if known else _fitted_file(question, examples, present)

    repeats: Counter[Hashable] = Counter()
    labels: list[_Label] = []
    for row, example in enumerate(examples):
        assert example.event_digests is not None
        for file, option in example.given.get(question, ()):
            # A label that is given once more is a new one, so that a correction can be taken back.
            content = (example.event_digests.read, names[option])
            repeats[content] += 1
            digest = short(digest_of([*content, repeats[content]]))
            age = (positions.get(digest, len(known)), -1 if file == fitted_file else file, len(labels))
            labels.append(_Label(age, row, file, option, digest))
    return sorted(labels)


def _fitted_file(question: str, examples: Sequence[Example], present: Provenance) -> int | None:
    """Returns the first file that has the most of the present fit's events, for a fit that lists no labels."""
    seen = set(present.seen.tolist()) if question in present.questions else set()
    found = {
        (label.file, example.digest)
        for example in examples
        if example.digest in seen
        for label in example.given.get(question, ())
    }
    counts = Counter(file for file, _ in found)
    return max(sorted(counts), key=counts.__getitem__, default=None)
