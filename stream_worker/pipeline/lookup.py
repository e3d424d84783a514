"""Finds a batch's answers in the answer cache, and lists the distinct windows that it lacks."""

from collections.abc import Hashable

from msgspec.structs import replace

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.cascade import NO_ANSWERS
from riparian.stream_worker.pipeline.answer_cache import AnswerCache, window_key
from riparian.stream_worker.pipeline.batch import EventBatch, Miss
from riparian.stream_worker.state.windows import WindowSnapshot


class Lookup:
    """Serves one batch. Rows with the same key share one visit to the cache, or one miss."""

    def __init__(self, batch: EventBatch, cache: AnswerCache | None, fingerprint: str, needs_model: bool) -> None:
        self.has_cache = cache is not None
        self._batch = batch
        self._cache = cache
        self._fingerprint = fingerprint
        self._needs_model = needs_model
        self._found: dict[Hashable, Answered | Miss] = {}

    def find(self, row: int, key: Hashable) -> bool:
        """Gives a row what is known under this key. Returns whether there was anything."""
        found = self._found.get(key)
        if found is None:
            if self._cache is None or (found := self._cache.get(self._fingerprint, key)) is None:
                return False
            self._found[key] = found
        if isinstance(found, Miss):
            found.rows.append(row)
        else:
            self._batch.answers[row] = found
        return True

    def add(self, row: int, window: WindowSnapshot, has_frames: bool, missed_key: Hashable = None) -> None:
        """Takes a row that had to be tokenised. Unless it has `missed_key`, it is now looked up by its window."""
        self._batch.windows[row] = window
        if not self._needs_model:
            self._batch.answers[row] = answered = replace(NO_ANSWERS, truncated=window.truncated)
            if self._cache is not None and missed_key is not None:
                self._cache.put(self._fingerprint, missed_key, answered)
            return
        key = missed_key
        if self.has_cache and key is None:
            key = window_key(window, has_frames)
            if self.find(row, key):
                return
        miss = Miss(key, window, [row])
        self._batch.misses.append(miss)
        if key is not None:
            self._found[key] = miss
