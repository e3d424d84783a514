"""Names the kind of an event: the events whose states are equal after the mask have the same."""

import hashlib
from functools import lru_cache

import msgspec

_LONGEST_REMEMBERED = 512
_encode = msgspec.json.Encoder(order="sorted").encode


def kind_of(masked_state: object) -> str | None:
    if type(masked_state) is str and len(masked_state) <= _LONGEST_REMEMBERED:
        return _remembered_digest(masked_state)
    return None if masked_state is None else _digest(masked_state)


def _digest(masked_state: object) -> str:
    """Users keep these in their own systems, so it must never change."""
    return hashlib.blake2b(_encode(masked_state), digest_size=8).hexdigest()


_remembered_digest = lru_cache(4096)(_digest)
