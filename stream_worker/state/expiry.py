"""The rules by which a gap in a key's times begins a new window, and by which a stream's clock advances."""

from typing import NamedTuple

from riparian.stream_worker.events.elapsed import Elapsed, exact_elapsed, shift_ms


class KeyTimes(NamedTuple):
    """What `expire` remembers of a key's times, in milliseconds. They are None until an event has one."""

    latest_ms: int | None = None
    previous_ms: int | None = None
    has_advanced: bool = False  # an event of this window was later than all before it, so the stream runs forwards

    def is_expired(self, time_ms: int | None, expire_ms: float | None) -> bool:
        """Returns whether an event at this time begins a new window.

        A gap counts in both directions, so that neither a time in the future nor an export sorted newest first turns
        `expire` off. The exception is a straggler: one late event in a stream that runs forwards joins its window.
        """
        if time_ms is None or expire_ms is None or self.latest_ms is None or self.previous_ms is None:
            return False
        if min(abs(time_ms - self.latest_ms), abs(time_ms - self.previous_ms)) <= expire_ms:
            return False
        previous_was_on_time = self.latest_ms - self.previous_ms <= expire_ms
        is_straggler = time_ms < self.latest_ms and self.has_advanced and previous_was_on_time
        return not is_straggler

    def next_to(self, time_ms: int | None, elapsed: Elapsed) -> "KeyTimes":
        """Returns both times shifted equally, so that `time_ms` minus the previous time is the true gap."""
        if self.latest_ms is None or self.previous_ms is None:
            return self
        shift = shift_ms(elapsed, self.previous_ms, time_ms)
        return KeyTimes(self.latest_ms + shift, self.previous_ms + shift, self.has_advanced)

    def including(self, time_ms: int | None, begins_window: bool) -> "KeyTimes":
        """Returns the times after one more event."""
        if time_ms is None:
            return self
        if self.latest_ms is None:
            return KeyTimes(time_ms, time_ms)
        has_advanced = not begins_window and (self.has_advanced or time_ms > self.latest_ms)
        return KeyTimes(max(time_ms, self.latest_ms), time_ms, has_advanced)


NO_TIMES = KeyTimes()


class StreamClock(NamedTuple):
    """A stream's event-time watermark, in milliseconds. It follows the events of all keys, and never goes back."""

    now_ms: int | None = None  # the latest time that two events in a row have reached, so one wrong time moves nothing
    previous_ms: int | None = None

    def including(self, time_ms: int | None, sent_ms: int | None, elapsed: Elapsed = exact_elapsed) -> "StreamClock":
        """Returns the clock after one more event. No event can have happened after it was sent."""
        if time_ms is None:
            return self
        if sent_ms is not None:
            time_ms = min(time_ms, sent_ms)
        if self.previous_ms is None:
            return StreamClock(None, time_ms)
        reached_ms = self.previous_ms if elapsed(self.previous_ms, time_ms) >= 0 else time_ms
        has_moved_on = self.now_ms is None or elapsed(self.now_ms, reached_ms) > 0
        return StreamClock(reached_ms if has_moved_on else self.now_ms, time_ms)


NO_CLOCK = StreamClock()
