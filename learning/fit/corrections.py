"""Decides which label counts where files disagree about an event, and lists the labels that a fit was given."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from riparian.engine.fitted.fitted_file import ExampleDigests, Provenance
from riparian.learning.fit import migrations
from riparian.learning.fit.cross_validation import equal_examples
from riparian.learning.labels.examples import Example
from riparian.learning.labels.identity import EventDigests, digest_of
from riparian.schemas.questions import label_names
from riparian.schemas.task import Task


class ResolvedLabels(NamedTuple):
    labels: dict[int, int]  # by row, the option that counts
    corrected: int  # the different events whose labels disagreed
    digests: ExampleDigests  # one row for each label, oldest first


class _Label(NamedTuple):
    """One label of one example. A greater one is newer."""

    age: tuple[int, int, int]
    row: int
    file: int
    option: int
    event: EventDigests
    digest: int


def stored_bits(digest: int) -> int:
    """Returns the 32 bits of a digest that a fitted file keeps."""
    return digest >> 32


def resolve_labels(task: Task, question: str, examples: Sequence[Example], present: Provenance) -> ResolvedLabels:
    """Gives each set of equal examples the newest label that any file has for it.

    The labels that the present fit learnt from are the oldest, and keep their order. So a correction wins wherever its
    file stands among the inputs. Of the other labels, a later file's are newer. Within one file, equal events have the
    first one's label, and a resent event has its last label.
    """
    labels = _in_order_of_age(task, question, examples, present)
    newest = {label.row: label for label in labels}
    same_fields: dict[int, list[int]] = {}  # A table's copy of a JSON event may look different to the model.
    for row in () if task.looks_back else sorted(newest):
        same_fields.setdefault(newest[row].event.read, []).append(row)

    corrected = set()
    for rows in (*same_fields.values(), *equal_examples(task, question, examples)):
        firsts = {newest[row].file: newest[row] for row in reversed(rows)}  # by file
        winner = max(firsts.values())
        newest |= {row: winner for row in rows if newest[row].file != winner.file}
        given = {label.option for label in examples[rows[0]].given if label.question == question}
        if len(given | {label.option for label in firsts.values()}) > 1:
            corrected.add(examples[rows[0]].digest)

    digests = np.array([[*map(stored_bits, label.event), label.digest] for label in labels], np.uint32).reshape(-1, 3)
    return ResolvedLabels({row: label.option for row, label in newest.items()}, len(corrected), digests)


def _in_order_of_age(task: Task, question: str, examples: Sequence[Example], present: Provenance) -> list[_Label]:
    names = label_names(task.questions[question])
    known = present.examples[question][:, 2].tolist() if question in present.examples else []
    positions = {digest: position for position, digest in enumerate(known)}
    old_file = migrations.earlier_file(examples, present) if present.is_unlisted(question) else None

    repeats: Counter[Hashable] = Counter()
    labels: list[_Label] = []
    for row, example in enumerate(examples):
        assert example.event_digests is not None
        for file, _, option in (label for label in example.given if label.question == question):
            # A label that is given once more is a new one, so that a correction can be taken back.
            content = (example.event_digests.read, names[option])
            repeats[content] += 1
            digest = stored_bits(digest_of([*content, repeats[content]]))
            age = (positions.get(digest, len(known)), -1 if file == old_file else file, len(labels))
            labels.append(_Label(age, row, file, option, example.event_digests, digest))
    return sorted(labels)
