"""Hopping windows. They depend on the log alone: never on the clock, the batch or the cache."""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from riparian.engine.frames import Frame, frame_of, with_frame
from riparian.engine.tokenizer import Segment
from riparian.schemas.decision import WindowRange
from riparian.schemas.task import Window


def window_start(newest: int, size: int, hop: int) -> int:
    """First event of the window that ends at `newest`."""
    # A new start changes every position, and so every cached key and value. It moves only once per hop.
    return max(0, (newest - size + 1) // hop * hop)


class View(NamedTuple):
    """What one event's questions see."""

    events: tuple[Segment, ...]
    range: WindowRange | None = None
    next_start: int | None = None  # index into `events` at which the window after the next hop begins
    repeat_of: int | None = None  # the event whose frame stands in for the newest one's


@dataclass(slots=True)
class _Stream:
    events: tuple[Segment, ...] = ()  # the newest ones, as far back as a window may still reach
    count: int = 0
    time_ms: int | None = None  # the latest seen
    reference: tuple[int, Frame] | None = None  # the last event of this hop whose own frame was shown


class Windows:
    def __init__(self, window: Window, room: int) -> None:
        """`room` is how many tokens of events fit the model's context."""
        self._size, self._hop = window.size, window.hop or window.size
        self._expire_ms = window.expire_ms
        self._max_keys = window.max_keys
        self._still = window.still
        self._room = room
        self._partitions: defaultdict[Hashable, OrderedDict[str | None, _Stream]] = defaultdict(OrderedDict)

    def add(self, partition: Hashable, key: str | None, time_ms: int | None, event: Segment) -> View:
        stream = self._stream(partition, key, time_ms)
        newest = stream.count
        stream.count += 1
        event, repeat_of = self._steady(stream, newest, event)
        start = window_start(newest, self._size, self._hop)
        events = (*stream.events, event)[start - stream.count :]
        excess = sum(len(segment.tokens) for segment in events) - self._room
        dropped = 0
        while excess > 0:
            excess -= len(events[dropped].tokens)
            dropped += 1
        stream.events = events = events[dropped:]
        first = stream.count - len(events)
        after_hop = start + self._hop
        next_start = after_hop - first if first == start and after_hop <= newest else None
        return View(events, WindowRange(first, newest, shortened=first > start), next_start, repeat_of)

    def _steady(self, stream: _Stream, number: int, event: Segment) -> tuple[Segment, int | None]:
        """Shows the reference frame in place of one that is nearly the same."""
        if number % self._hop == 0:  # a window may begin here, and must not depend on what came before
            stream.reference = None
        if self._still is None or (frame := frame_of(event)) is None:
            return event, None
        if stream.reference is not None and frame.difference(stream.reference[1]) < self._still:
            return with_frame(event, stream.reference[1]), stream.reference[0]
        stream.reference = number, frame
        return event, None

    def _stream(self, partition: Hashable, key: str | None, time_ms: int | None) -> _Stream:
        streams = self._partitions[partition]
        stream = streams.pop(key, None) or _Stream()
        if time_ms is not None:
            latest = time_ms if stream.time_ms is None else stream.time_ms
            if self._expire_ms is not None and time_ms - latest > self._expire_ms:
                stream = _Stream()
            stream.time_ms = max(time_ms, latest)
        streams[key] = stream
        if len(streams) > self._max_keys:
            streams.popitem(last=False)
        return stream

    def forget(self, partition: Hashable) -> None:
        self._partitions.pop(partition, None)
