"""Finds damage in a fitted file: by its checksum, or in a file that has none, by values that no fit can learn."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLANK_CHECKSUM = "sha256:" + "0" * 64


def with_checksum(data: bytes) -> bytes:
    """Returns a file whose blank checksum is filled in. That is the SHA-256 of all its bytes while it was blank."""
    return data.replace(BLANK_CHECKSUM.encode(), f"sha256:{hashlib.sha256(data).hexdigest()}".encode(), 1)


def check_checksum(data: bytes, checksum: str) -> None:
    """Raises ValueError unless the file is as it was written."""
    blank = data.replace(checksum.encode(), BLANK_CHECKSUM.encode(), 1)
    if checksum != f"sha256:{hashlib.sha256(blank).hexdigest()}":
        raise ValueError("its checksum is wrong")


def check_values(tensors: Mapping[str, NDArray[Any]]) -> None:
    """Raises ValueError if a tensor shows damage. A crash or an unfinished copy usually leaves a stretch of zeros."""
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
    """Each row is 64 bits of digests or more, so none is zero by chance."""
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
