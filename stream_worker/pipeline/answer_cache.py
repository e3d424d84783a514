"""Remembers the answers to windows that were seen before, within a size and an age."""

import hashlib
import threading
import time
from collections.abc import Hashable, Sequence

import msgspec
from cachetools import TTLCache

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.devices.settings import Settings
from riparian.engine.models.frames import FrameToken
from riparian.schemas.decision import Usage
from riparian.stream_worker.pipeline.job import Answered, Job

_MOST_MB = 64
_ENTRY_BYTES = 600  # what an entry takes beside its answers
_BYTES_PER_JSON_BYTE = 4  # The answers are kept both as JSON and as objects.
_LONGEST_PLAIN_KEY = 256


class AnswerCache:
    """Any thread may call it. The answers that it returns are shared, so nobody may change them."""

    def __init__(self, settings: Settings) -> None:
        megabytes = _MOST_MB if settings.cache_mb is None else min(_MOST_MB, settings.cache_mb / 16)
        self._is_on = settings.remembers_answers
        self._entries: TTLCache[Hashable, Answered] = TTLCache(
            megabytes * 2**20, settings.result_seconds, timer=time.monotonic, getsizeof=_size
        )
        self._lock = threading.Lock()
        self.bytes = 0

    def get(self, job: Job) -> Answered | None:
        """Returns the answers to a job's window, if it has them. While the cache is on, the job gets a `cache_key`."""
        if not self._is_on or job.window is None or job.record.is_context or not job.loaded_task.needs_model:
            return None
        if job.cache_key is None:
            job.cache_key = _key(job)
        with self._lock:
            if job.cache_key not in self._entries:  # This is several times as fast as a KeyError from the cache.
                return None
            try:
                return self._entries[job.cache_key]
            except KeyError:  # It has just expired.
                return None

    def put(self, job: Job, answered: Answered) -> Answered:
        """Keeps the answers of a job that `get` has missed. Returns them with their JSON, unless the cache is off."""
        if job.cache_key is None:
            return answered
        encoded = bytes(
            memoryview(msgspec.json.encode(answered.answers))
        )  # a copy has none of the encoder's spare room
        answered = answered._replace(encoded=msgspec.Raw(encoded))
        if _size(answered) <= self._entries.maxsize:
            with self._lock:
                self._entries[job.cache_key] = without_work(answered)
                self.bytes = int(self._entries.currsize)
        return answered


def without_work(answered: Answered) -> Answered:
    """Returns the same answers for an event for which nothing was computed."""
    return answered._replace(usage=Usage(answered.usage.input_tokens, computed_tokens=0))


def _size(answered: Answered) -> int:
    return _BYTES_PER_JSON_BYTE * len(answered.encoded or b"") + _ENTRY_BYTES


def _key(job: Job) -> Hashable:
    """Returns what stands for all that the answers depend on: the fingerprint, and the window's texts and frames."""
    assert job.window is not None
    if len(job.window.events) == 1 and job.window.frame_digest is None and not job.window.originals:
        text = job.window.events[0].text
        if len(text) <= _LONGEST_PLAIN_KEY:  # This is the common case, and needs no digest.
            return job.loaded_task.fingerprint, text
    parts = [job.loaded_task.fingerprint, _content(job.window.events, job.loaded_task.stage.prompt.sees_frames)]
    # A second model may tell apart events that the first can't, by a longer context or by more pixels.
    for original in job.window.originals:
        if original.content is not None:
            parts.append((msgspec.json.encode(original.content.state), original.content.image, original.content.facts))
        elif original.segment is not None:
            parts.append(_content([original.segment], has_frames=True))
    return hashlib.sha256(msgspec.msgpack.encode(parts)).digest()


def _content(events: Sequence[Segment], has_frames: bool) -> object:
    frames = []
    if has_frames:
        for position, token in enumerate(token for event in events for token in event.tokens):
            if isinstance(token, FrameToken) and token.row == 0:
                frames.append((position, token.frame.digest))
    return [event.text for event in events], frames
