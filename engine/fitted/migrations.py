"""Reads the fitted files of earlier releases, which have other defaults and no checksum.

Those files also list no examples and no targets. That matters only to a new fit: see `learning/fit/migrations.py`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.registry import read_encoder_config
from riparian.schemas.defaults import FIRST_DEFAULTS, with_defaults_of
from riparian.schemas.facts import History
from riparian.schemas.task import Task


def with_fitted_defaults(task: Task, version: int, stage_count: int, has_trees: bool) -> Task:
    """Returns the task with the defaults of its fit's version written out.

    The fit was made with `stage_count` stages. A table that it doesn't depend on may have been added since, so that
    keeps today's defaults.
    """
    as_fitted = with_defaults_of(version, task)
    fitted_stages = task.stages()[:stage_count]
    escalations = as_fitted.escalations()[: stage_count - 1] + task.escalations()[stage_count - 1 :]
    as_fitted = as_fitted.with_escalations(escalations)
    if as_fitted.history != task.history and not has_trees and all(map(_has_encoder, fitted_stages)):
        as_fitted = replace(as_fitted, history=task.history)  # An encoder is not shown the facts.
    return as_fitted


def _has_encoder(stage: Task) -> bool:
    return read_encoder_config(Checkpoint(stage.model)) is not None


def stored_history_size(task: Task) -> int | None:
    """Returns the history's size for the facts' digest. A task without a history stores the first default."""
    size = (task.history or History()).size
    if size is None and not task.keeps_history:
        size = FIRST_DEFAULTS[History]["size"]
    return size


def check_values(tensors: Mapping[str, NDArray[Any]]) -> None:
    """Raises ValueError if a file without a checksum has values that no fit can learn.

    A crash or an unfinished copy usually leaves a stretch of zeros.
    """
    for name, tensor in tensors.items():
        kind, _, question = name.removeprefix("escalate/").partition("/")
        if kind in ("head", "bias") and not np.isfinite(tensor).all():
            raise ValueError(f"{name} has a value that is no finite number")
        if kind in ("seen", "examples"):
            is_zeroed = _has_blank_digest(tensor)
        elif kind == "head":
            is_zeroed = _is_zeroed_head(tensor, has_trees=f"trees/leaves/{question}" in tensors)
        elif name.startswith("trees/thresholds/"):
            is_zeroed = _are_zeroed_trees(tensors, name.removeprefix("trees/thresholds/"))
        else:
            is_zeroed = False
        if is_zeroed:
            raise ValueError(f"{name} has zeros in place of its values")


def _has_blank_digest(digests: NDArray[Any]) -> bool:
    """Returns whether a row is all zeros. A row has at least 64 bits of digests, so that doesn't happen by chance."""
    return digests.size > 0 and not digests.reshape(len(digests), -1).any(axis=1).all()


def _is_zeroed_head(head: NDArray[Any], has_trees: bool) -> bool:
    if head.ndim != 2:
        raise ValueError("a head is no matrix")
    if not head.any():
        return not has_trees  # Events that differ in their facts alone leave a head nothing to learn.
    # An option without labels may have a row of zeros. The other rows of a softmax regression then add up to zero.
    columns = head[:, (head == 0).any(axis=0)].astype(np.float64)
    may_be_chance = np.count_nonzero(head == 0) <= 1
    return not may_be_chance and bool(np.abs(columns.sum(axis=0)).sum() > 0.01 * np.abs(columns).sum())


def _are_zeroed_trees(tensors: Mapping[str, NDArray[Any]], question: str) -> bool:
    """Returns whether the trees' last arrays end in zeros, though the last tree's leaves show that it splits."""
    thresholds, missing_left, leaves = (
        tensors[f"trees/{part}/{question}"] for part in ("thresholds", "missing_left", "leaves")
    )
    return bool(thresholds.any() and not thresholds[-1].any() and not missing_left.any() and np.ptp(leaves[-1]) > 0)
