"""A post is a record that a client sends over HTTP to a stream. This remembers recent ones, for their retries."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from riparian.schemas.decision import Decision
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.loaded_task import LoadedTask

REMEMBERED_SECONDS = 300
_MOST_POSTS = 100_000
_MOST_BYTES = 128 << 20


class PostName(NamedTuple):
    digest: bytes
    events: int
    may_be_retry: bool  # Each of its events has an id of its own.


def name_of(loaded_task: LoadedTask, record: Record, caller: str) -> PostName:
    """Returns what a post shares with its retries. The caller is a part, so that none can get another's decisions."""
    task = loaded_task.task
    items = items_of(record, task.input)
    events = [decode(item, task.input)[0] for item in items]
    names = msgspec.json.encode([caller, task.name, [(event.key, event.id) for event in events]])
    has_ids = all(event.id != item.id for event, item in zip(events, items, strict=True))
    return PostName(hashlib.blake2b(names, digest_size=16).hexdigest().encode(), len(items), has_ids)


class Post:
    """Has an attempt for each time that the record entered its stream. Only a failed one is followed by another."""

    __slots__ = ("_attempts", "_waiting", "bytes", "is_sending", "noted_at")

    def __init__(self) -> None:
        self.noted_at = time.monotonic()
        self.is_sending = False
        self.bytes = 0
        self._attempts: dict[tuple[int, int], dict[int, bytes]] = {}  # decisions, by partition and offset, and by item
        self._waiting: list[asyncio.Future[None]] = []

    def add_attempt(self, position: tuple[int, int]) -> dict[int, bytes]:
        return self._attempts.setdefault(position, {})

    def end_sending(self) -> None:
        self.is_sending = False
        self.wake()

    def wake(self) -> None:
        for waiting in self._waiting:
            if not waiting.done():
                waiting.set_result(None)
        self._waiting.clear()

    def needs_sending(self, events: int) -> bool:
        decisions = self._decisions(events)
        return decisions is not None and _have_failed(decisions)

    async def decisions(self, events: int) -> list[Decision]:
        """Waits for those of the first attempt that didn't fail, or else of the last. There are none without any."""
        while (decisions := self._decisions(events)) is None:
            self._waiting.append(asyncio.get_running_loop().create_future())
            await self._waiting[-1]
        return decisions

    def _decisions(self, events: int) -> list[Decision] | None:
        """Returns None while they aren't known."""
        decisions: list[Decision] = []
        for _, by_item in sorted(self._attempts.items()):
            if len(by_item) < events:
                return None
            decisions = [msgspec.json.decode(by_item[item], type=Decision) for item in sorted(by_item)]
            if not _have_failed(decisions):
                return decisions
        return None if self.is_sending else decisions


def _have_failed(decisions: Sequence[Decision]) -> bool:
    """Returns whether they are errors that left their key's state as it was, so that a retry counts only once."""
    return all(
        one.error is not None and one.error.code != "too_large" and not (one.facts or one.window) for one in decisions
    )


class RecentPosts:
    """Only the event loop uses it."""

    def __init__(self) -> None:
        self._by_digest: OrderedDict[bytes, Post] = OrderedDict()  # the oldest comes first
        self._bytes = 0

    def get(self, digest: bytes) -> Post:
        """Returns a post, which has no attempt if it is new."""
        self._forget_old()
        if digest not in self._by_digest:
            self._by_digest[digest] = Post()
        return self._by_digest[digest]

    def add_decision(self, digest: bytes, position: tuple[int, int], item: int | None, decision: bytes) -> None:
        post = self.get(digest)
        post.add_attempt(position).setdefault(item or 0, decision)
        post.bytes += len(decision)
        self._bytes += len(decision)
        post.wake()

    def _forget_old(self) -> None:
        too_old = time.monotonic() - REMEMBERED_SECONDS
        while self._by_digest:
            oldest = next(iter(self._by_digest.values()))
            if oldest.noted_at > too_old and len(self._by_digest) < _MOST_POSTS and self._bytes < _MOST_BYTES:
                return
            self._bytes -= self._by_digest.popitem(last=False)[1].bytes
