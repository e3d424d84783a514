"""Hopping windows. They depend on the log alone: never on the clock, the batch or the cache."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from riparian.engine.cascade.cascade import StageInput
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.models.frames import Frame, frame_of, with_frame
from riparian.engine.scoring.prompt import Prompt
from riparian.schemas.decision import WindowRange
from riparian.schemas.errors import EventError
from riparian.schemas.task import Window
from riparian.stream_worker.events.elapsed import Elapsed, exact_elapsed
from riparian.stream_worker.state.expiry import NO_CLOCK, NO_TIMES, KeyTimes, StreamClock
from riparian.stream_worker.state.losses import Loss
from riparian.stream_worker.state.masked_event import MaskedEvent, Original, later_input

Departed: TypeAlias = tuple[tuple[str | None, range], ...]  # by key, the events that no window needs any more

_IDLE_EXPIRES = 2  # An idle window stays stored for this many times `expire`, since a late event may continue it.
_REMOVED_AT_ONCE = 64  # idle windows, for each event. After a jump in time, all at once would be too large a commit.


class _Reference(NamedTuple):
    """The last event of a hop whose own frame was shown."""

    number: int
    frame: Frame
    image: bytes | None  # for a second model


def window_start(newest: int, size: int, hop: int) -> int:
    """Returns the first event of the window that ends at `newest`."""
    # Moving the start changes every position, and so every cached key and value. It moves only once per hop.
    return max(0, (newest - size + 1) // hop * hop)


class WindowRule:
    """How one task makes windows. `room` is how many tokens of events fit the model's context.

    A window's events hold for every task with the same `window_digest`, and their segments for one `fingerprint`.
    """

    def __init__(
        self,
        window: Window,
        room: int,
        fingerprint: str,
        window_digest: str,
        tokenise: Callable[[MaskedEvent], Segment],
        escalates: bool = False,
    ) -> None:
        self.size = window.size
        self.hop = window.stride
        self.expire_ms = window.expire_ms
        self.max_keys = window.max_keys
        self.still = window.still
        self.room = room
        self.fingerprint = fingerprint
        self.window_digest = window_digest
        self.tokenise = tokenise  # for events that were restored from storage, or added by another task
        self.escalates = escalates


@dataclass(slots=True)
class WindowSnapshot:
    """What one event's questions see. Later events don't change it."""

    events: tuple[Segment, ...]  # oldest first, so the last is the event itself
    range: WindowRange | None = None  # None if the task has no window
    next_start: int | None = None  # the index into `events` at which the window after the next hop begins
    originals: tuple[Original, ...] = ()  # of the same events, if the task escalates

    # These describe the event itself.
    state: Any = None  # as the model sees it, after the task's mask
    truncated: bool = False
    frame_digest: str | None = None  # of its own frame, even if another is shown in its place
    repeat_of: int | None = None  # the event whose frame is shown in its place

    # These are what a transport stores, to restore the window later.
    start: int = 0  # the window's first event, before it was shortened
    times: KeyTimes = NO_TIMES
    clock: StreamClock = NO_CLOCK
    departed: Departed = ()
    returned: tuple[
        MaskedEvent, ...
    ] = ()  # its earlier events, if they had departed as idle and are to be stored again
    losses: tuple[Loss, ...] = ()  # the departed windows that were still of use

    def input_for(self, stage: int, prompt: Prompt) -> StageInput:
        """Returns the window as one stage's model reads it. Raises EventError if that can't read the newest event."""
        if stage == 0:
            return StageInput(self.events, self.next_start, self.truncated)
        return later_input(self.originals, stage, prompt)


@dataclass(slots=True)
class _KeyWindow:
    """The window of one key. Its events are numbered from 0."""

    fingerprint: str  # of the last task that added to it
    window_digest: str | None  # None if it was stored by a task of which only the fingerprint is known
    start: int = 0
    count: int = 0
    times: KeyTimes = NO_TIMES
    contents: tuple[MaskedEvent, ...] = ()  # of all its events, from which another task can make its own segments
    events: tuple[Segment, ...] = ()  # the newest ones, as far back as a window may still reach
    originals: tuple[Original, ...] = ()
    reference: _Reference | None = None
    clock: StreamClock = NO_CLOCK  # the stream's, after its last event

    def append(self, rule: WindowRule, event: Segment, content: MaskedEvent) -> WindowSnapshot:
        newest = self.count
        self.count += 1
        # After an edit of `size` or `hop`, it may lack the events from which its window would begin.
        self.start = max(self.start, window_start(newest, rule.size, rule.hop))
        self.contents = (*self.contents, content)[self.start - self.count :]
        repeated = self._repeated_frame(rule, newest, event, content)
        if repeated is not None:
            event = with_frame(event, repeated.frame)
            content = content._replace(image=repeated.image)
        events = (*self.events, event)[self.start - self.count :]

        # A window that is too long for the model loses its oldest events.
        excess = sum(len(segment.tokens) for segment in events) - rule.room
        dropped = 0
        while excess > 0:
            excess -= len(events[dropped].tokens)
            dropped += 1
        self.events = events[dropped:]
        if rule.escalates:
            self.originals = (*self.originals, Original(content))[-len(self.events) :]

        first = self.count - len(self.events)
        is_shortened = first > self.start
        next_start = None
        to_next_hop = rule.hop - self.start % rule.hop
        if not is_shortened and self.start + to_next_hop <= newest:
            next_start = to_next_hop
        seen = WindowRange(first, newest, is_shortened)
        snapshot = WindowSnapshot(self.events, seen, next_start, self.originals, start=self.start, times=self.times)
        if repeated is not None:
            snapshot.repeat_of = repeated.number
        return snapshot

    def _repeated_frame(self, rule: WindowRule, number: int, event: Segment, content: MaskedEvent) -> _Reference | None:
        """Returns the reference if the event's frame is nearly the same. Otherwise that frame becomes the reference."""
        if number % rule.hop == 0:  # a window may begin here, and must not depend on what came before
            self.reference = None
        if rule.still is None or (frame := frame_of(event)) is None:
            return None
        if self.reference is not None and frame.difference(self.reference.frame) < rule.still:
            return self.reference
        self.reference = _Reference(number, frame, content.image)
        return None

    def tokenised_for(self, rule: WindowRule) -> "_KeyWindow | None":
        """Returns the window with segments for this rule's model, or None if that can't read one of its events."""
        if self.fingerprint == rule.fingerprint and self.events:
            return self
        try:
            segments = [rule.tokenise(content) for content in self.contents]
        except EventError:
            return None
        first = self.count - len(self.contents)
        window = _KeyWindow(rule.fingerprint, rule.window_digest, self.start, first, self.times)
        for segment, content in zip(segments, self.contents, strict=True):
            window.append(rule, segment, content)
        return window


class Windows:
    """The windows of one stream, by key. A key's count begins again under a task with another window digest."""

    def __init__(self, outlast_tasks: bool = True) -> None:
        """Unless they `outlast_tasks`, any other fingerprint begins the count again, as older recordings need."""
        self._outlast_tasks = outlast_tasks
        self._by_key: OrderedDict[str | None, _KeyWindow] = OrderedDict()  # the key seen longest ago comes first
        self._active: OrderedDict[str | None, _KeyWindow] = OrderedDict()  # those that haven't departed as idle

    def __len__(self) -> int:
        return len(self._by_key)

    def add(
        self,
        rule: WindowRule,
        key: str | None,
        time_ms: int | None,
        event: Segment,
        content: MaskedEvent,
        sent_ms: int | None = None,
        elapsed: Elapsed = exact_elapsed,
    ) -> WindowSnapshot:
        """Adds an event to its key's window, and returns what its questions see. `sent_ms` is its record's time."""
        # The newest window has the stream's clock, so the stored windows are all that a restore needs.
        clock = next(reversed(self._active.values())).clock if self._active else NO_CLOCK
        stored = self._by_key.get(key)
        if stored is not None and elapsed is not exact_elapsed:
            stored.times = stored.times.next_to(time_ms, elapsed)
        earlier = stored if stored is not None and self._can_continue(stored, rule) else None
        is_expired = stored is not None and stored.times.is_expired(time_ms, rule.expire_ms)
        window = None if earlier is None or is_expired else earlier.tokenised_for(rule)

        was_idle = key not in self._active
        departed: Departed = ()
        losses: tuple[Loss, ...] = ()
        old_start = 0 if stored is None or window is None else stored.start
        if window is None:
            times = NO_TIMES if earlier is None else earlier.times
            departed = self.drop(key)
            if not (was_idle or is_expired):
                losses = (Loss("window", "edit"),)
            window = _KeyWindow(rule.fingerprint, rule.window_digest, times=times)

        # It is out of the table while it changes, so Ctrl-C can lose a window but can't leave half of one.
        self._by_key.pop(key, None)
        self._active.pop(key, None)
        if rule.expire_ms is not None:
            clock = clock.including(time_ms, sent_ms, elapsed)
            departed += self._idle_events(clock.now_ms, _IDLE_EXPIRES * rule.expire_ms, elapsed)
        while len(self._by_key) >= rule.max_keys:
            dropped = self.drop(next(iter(self._by_key)))
            departed += dropped
            losses += (Loss("window", "max_keys"),) * len(dropped)
        window.times = window.times.including(time_ms, begins_window=window.count == 0)
        window.clock = clock
        snapshot = window.append(rule, event, content)
        self._by_key[key] = self._active[key] = window

        if was_idle:
            snapshot.returned = window.contents[:-1]
        elif window.start > old_start:
            departed += ((key, range(old_start, window.start)),)
        snapshot.clock = clock
        snapshot.departed = departed
        snapshot.losses = losses
        return snapshot

    def _can_continue(self, window: _KeyWindow, rule: WindowRule) -> bool:
        return window.fingerprint == rule.fingerprint or (
            self._outlast_tasks and window.window_digest == rule.window_digest
        )

    def _idle_events(self, now_ms: int | None, idle_ms: float, elapsed: Elapsed) -> Departed:
        """Returns the events of the windows that the stream has left behind by more than this, which needn't be stored.

        The windows stay in memory, so that another key's times never change an answer. The stream's own progress
        counts too, since a key whose clock is behind the others' may not be idle at all.
        """
        if now_ms is None:
            return ()
        idle_keys = []
        for key, window in islice(self._active.items(), _REMOVED_AT_ONCE):
            if window.clock.now_ms is not None and elapsed(window.clock.now_ms, now_ms) <= idle_ms:
                break
            if window.times.latest_ms is not None and abs(elapsed(window.times.latest_ms, now_ms)) > idle_ms:
                idle_keys.append(key)
        return tuple(events for key in idle_keys for events in self._depart(key))

    def drop(self, key: str | None) -> Departed:
        self._by_key.pop(key, None)
        return self._depart(key)

    def _depart(self, key: str | None) -> Departed:
        window = self._active.pop(key, None)
        return () if window is None else ((key, range(window.start, window.count)),)

    def clear(self) -> Departed:
        return tuple(events for key in list(self._by_key) for events in self.drop(key))

    def restore(
        self,
        key: str | None,
        fingerprint: str,
        window_digest: str | None,
        start: int,
        times: KeyTimes,
        contents: Sequence[MaskedEvent],
        clock: StreamClock = NO_CLOCK,
    ) -> None:
        """Takes a stored window, whose events are numbered from `start`. Keys must come in the order last seen.

        `clock` is the stream's, after the window's last event.
        """
        window = _KeyWindow(fingerprint, window_digest, start, start + len(contents), times, tuple(contents))
        window.clock = clock
        self._by_key[key] = self._active[key] = window
