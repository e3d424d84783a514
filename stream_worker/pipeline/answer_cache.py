"""Remembers the answers to windows that were seen before, within a size and an age."""

import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence

import msgspec
from msgspec.structs import replace

from riparian.engine.cascade.answered import Answered
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.devices.settings import Settings
from riparian.engine.models.frames import FrameToken
from riparian.engine.scoring.similarity.prompt import TextInput
from riparian.schemas.decision import Usage
from riparian.stream_worker.state.masked_event import Tokenised
from riparian.stream_worker.state.windows import WindowSnapshot

_MOST_MB = 64
_ENTRY_BYTES = 800  # what an entry takes beside its answers
_BYTES_PER_JSON_BYTE = 4  # The answers are kept both as JSON and as objects.
_LONGEST_PLAIN_KEY = 256  # A longer one is replaced by its digest.

_encode = msgspec.json.Encoder().encode


class AnswerCache:
    """Any thread may call it. The answers that it returns are shared, so nobody may change them.

    It is a plain dict in the order of use, because a library's cache costs a sixth of a known event for each look.
    """

    def __init__(self, settings: Settings) -> None:
        megabytes = _MOST_MB if settings.cache_mb is None else min(_MOST_MB, settings.cache_mb / 16)
        self._most_bytes = megabytes * 2**20
        self._seconds = settings.result_seconds
        self._entries: OrderedDict[tuple[str, Hashable], tuple[Answered, float]] = OrderedDict()  # with its expiry
        self._lock = threading.Lock()
        self.bytes = 0

    def get(self, fingerprint: str, key: Hashable) -> Answered | None:
        name = (fingerprint, key)
        with self._lock:
            entry = self._entries.get(name)
            if entry is None or entry[1] <= time.monotonic():
                return None
            self._entries.move_to_end(name)
            return entry[0]

    def put(self, fingerprint: str, key: Hashable, answered: Answered) -> Answered:
        """Keeps a window's answers, and returns them with their JSON."""
        encoded = bytes(memoryview(_encode(answered.answers)))  # A copy has none of the encoder's spare room.
        answered = replace(answered, encoded=msgspec.Raw(encoded))
        if _size(answered) > self._most_bytes:
            return answered
        now = time.monotonic()
        with self._lock:
            self._remove((fingerprint, key))
            self._entries[fingerprint, key] = (without_work(answered), now + self._seconds)
            self.bytes += _size(answered)
            while self._entries:
                oldest, (_, expiry) = next(iter(self._entries.items()))
                if self.bytes <= self._most_bytes and now < expiry:
                    break
                self._remove(oldest)
        return answered

    def _remove(self, name: tuple[str, Hashable]) -> None:
        if (entry := self._entries.pop(name, None)) is not None:
            self.bytes -= _size(entry[0])


def without_work(answered: Answered) -> Answered:
    """Returns the same answers for an event for which nothing was computed."""
    return replace(answered, usage=Usage(answered.usage.input_tokens, computed_tokens=0))


def _size(answered: Answered) -> int:
    return _BYTES_PER_JSON_BYTE * len(answered.encoded or b"") + _ENTRY_BYTES


def state_key(state: object) -> Hashable:
    """Returns the key of a masked state that is judged alone. It is known before the state is tokenised."""
    if isinstance(state, str) and len(state) <= _LONGEST_PLAIN_KEY:
        return state
    encoded = _encode(state)
    return encoded if len(encoded) <= _LONGEST_PLAIN_KEY else hashlib.sha256(encoded).digest()


def window_key(window: WindowSnapshot, has_frames: bool) -> Hashable:
    """Returns the key of a window of events, or of a frame. Those are tokenised in any case."""
    parts: list[object] = [_shown(window.events, has_frames), window.truncated]
    if isinstance(newest := window.events[-1], TextInput):  # A fitted head may read a field that the text has lost.
        parts.append(newest.fields)
    # A later stage may tell apart events that the first can't, by a longer context or by more pixels.
    for original in window.originals:
        if original.content is not None:
            parts.append((_encode(original.content.state), original.content.image, original.content.facts))
        else:
            for one in original.by_stage.values():
                parts.append((_shown([one.segment], True), one.truncated) if isinstance(one, Tokenised) else one)
    return hashlib.sha256(msgspec.msgpack.encode(parts)).digest()


def _shown(events: Sequence[Segment], has_frames: bool) -> object:
    frames = []
    if has_frames:
        for position, token in enumerate(token for event in events for token in event.tokens):
            if isinstance(token, FrameToken) and token.row == 0:
                frames.append((position, token.frame.digest))
    return [event.text for event in events], frames
