"""Refuses a fit that lacks examples of the one before it. A fit learns from its inputs alone, so it would lose them."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from riparian.engine.fitted import fitted_file
from riparian.engine.fitted.fitted_file import ExampleDigests, Provenance
from riparian.learning.fit import migrations
from riparian.learning.fit.corrections import stored_bits
from riparian.learning.labels.examples import Examples
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Task

_ADVICE = "Give the earlier inputs too, as in `riparian fit TASK old.csv new.csv`, or --forget to do without them."


def check_refit(present: Provenance, examples: Examples, questions: Collection[str]) -> None:
    """Raises RiparianError if fitting these questions again would lose examples of the task's present fit."""
    for question in questions:
        if question in present.examples:
            missing, total = _missing(present.examples[question], examples, question)
            count = f"{missing:,}"
        elif question in present.questions:
            missing, total = migrations.count_missing(present, examples)
            count = f"at least {missing:,}"
        else:
            continue
        if missing > 0:
            raise RiparianError(
                f'{examples.name}: {count} of the {total:,} examples that "{question}" was fitted on are missing, '
                f"and a new fit would forget them. {_ADVICE}"
            )


def check_overwriting(path: Path, task: Task, examples: Examples) -> None:
    """Raises RiparianError if a fit from scratch would overwrite one that learnt from over twice as many events.

    A similar number of other events is allowed, so that a task can be fitted anew on each month's events.
    """
    try:
        replaced = fitted_file.provenance(path.read_bytes(), task)
    except (OSError, RiparianError):
        return  # There is no fit to lose.
    count = len({example.digest for example in examples.labelled})
    if replaced.questions and 2 * count < len(replaced.seen):
        raise RiparianError(
            f"{path} was fitted on {len(replaced.seen):,} examples, and a fit on the {count:,} of {examples.name} "
            f"would take its place and forget the others. {_ADVICE}"
        )


def _missing(stored: ExampleDigests, examples: Examples, question: str) -> tuple[int, int]:
    """Returns how many different events of a question's fit have no label for it now, and how many it had."""
    digests = [example.event_digests or () for example in examples.labelled if question in example.labels]
    read, whole = np.array([list(map(stored_bits, own)) for own in digests], np.uint32).T
    is_here = np.isin(stored[:, 0], read) | np.isin(stored[:, 1], whole)
    total = len(np.unique(stored[:, 0]))
    return total - len(np.unique(stored[is_here, 0])), total
