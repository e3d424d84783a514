"""Keeps a poison record, which crashes the process, from doing so for ever.

The commit metadata counts the workers that started at the committed offset and crashed. After two crashes the partition
isolates its records: it admits one at a time, and commits the count before each. A record on which three more workers
crash gets an error without reaching the model. After one more crash it gets the error without being decoded.
"""

import uuid
from functools import cache

from riparian.stream_worker.kafka.worker.commit_metadata import Crashes

_CRASHES_TO_ISOLATE = 2
_CRASHES_TO_SKIP_MODEL = 5
_CRASHES_TO_SKIP_DECODING = 6
_ISOLATED_RECORDS = 64


@cache
def _process_id() -> str:
    """Returns this process's id. It isn't made at import, because processes that fork after that would share it."""
    return uuid.uuid4().hex[:12]


class CrashCount:
    """Starts from the committed count, and gives the count for each of a session's commits."""

    def __init__(self, committed: Crashes | None) -> None:
        self.was_committed = committed is not None  # If not, an operator or another program has set the offset.
        self._total = 0
        if committed is not None:
            self._total = committed.total
            if committed.running_process == _process_id():  # The count includes this process, which is still alive.
                self._total -= 1
        self._records_to_isolate = _ISOLATED_RECORDS if self._total >= _CRASHES_TO_ISOLATE else 0
        self._has_started = False

    @property
    def is_isolating(self) -> bool:
        return self._records_to_isolate > 0

    @property
    def must_count_this_process(self) -> bool:
        """A session commits the count before its first record, and before every record that it isolates."""
        return self.is_isolating or not self._has_started

    @property
    def skips_model(self) -> bool:
        return self._total >= _CRASHES_TO_SKIP_MODEL

    @property
    def skips_decoding(self) -> bool:
        return self._total >= _CRASHES_TO_SKIP_DECODING

    def count_this_process(self) -> Crashes:
        """Returns a count that includes this process. It stands as a crash unless a later commit replaces it."""
        self._has_started = True
        return Crashes(self._total + 1, _process_id())

    def without_this_process(self) -> Crashes:
        return Crashes(self._total)

    def count_success(self) -> Crashes:
        """Returns the count to commit with decisions, whose records have proved harmless."""
        self._records_to_isolate = max(0, self._records_to_isolate - 1)
        self._total = _CRASHES_TO_ISOLATE if self.is_isolating else 0
        return self.without_this_process()
