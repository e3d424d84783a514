"""The compacted topic that holds an input's state. Each of window_state.py, history_state.py and trigger_state.py owns
the format of one kind of its records, with the older versions of that format.

Offsets alone wouldn't do, because retention and compaction remove the input. The KV cache is never stored: it is
computed again, to the same bits.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from riparian.schemas.errors import RiparianError
from riparian.stream_worker.kafka.topics import roomy_configs
from riparian.stream_worker.kafka.worker import history_state, trigger_state, window_state
from riparian.stream_worker.service.routing import PartitionState
from riparian.stream_worker.state.stream_state import StreamState

# Only closed segments are compacted, and a restore reads all the rest.
_SMALL_SEGMENTS = {"segment.bytes": str(64 << 20), "segment.ms": str(3_600_000)}
TOPIC_CONFIGS = roomy_configs({"cleanup.policy": "compact"}, _SMALL_SEGMENTS)


def name_for(group: str, input_topic: str) -> str:
    return f"{re.sub(r'[^a-zA-Z0-9._-]', '-', group)}.{input_topic}.state"


def forget(state: PartitionState) -> list[bytes]:
    """Empties a partition's state, and returns the keys of the records that held it."""
    keys: list[bytes] = []
    for owner, stream in state.items():
        keys += window_state.keys_of(owner, stream.windows.clear())
        keys += [history_state.key_of(owner, event_key) for event_key in stream.histories.clear()]
        keys += [trigger_state.key_of(owner.task, event_key) for event_key in stream.triggers.clear()]
    return keys


class StoredState:
    """Decodes one partition of the state topic. `source` names the topic in errors."""

    def __init__(self, records: Mapping[bytes, bytes], source: str) -> None:
        self.windows = window_state.StoredWindows()
        self._triggers = trigger_state.StoredTriggers()
        self._histories = history_state.StoredHistories()
        for key, value in records.items():
            kind: window_state.StoredWindows | trigger_state.StoredTriggers | history_state.StoredHistories
            if trigger_state.is_trigger_key(key):
                kind, is_known = self._triggers, value.startswith(trigger_state.VERSION)
            elif history_state.is_history_key(key):
                kind, is_known = self._histories, value.startswith(history_state.VERSIONS)
            else:
                kind, is_known = self.windows, value.startswith(window_state.VERSION)
            if not is_known:
                raise RiparianError(f"{source} has state of an unknown version. Is this release too old?")
            try:
                kind.add(key, value)
            except (msgspec.DecodeError, ValueError) as error:
                raise RiparianError(f"{source} has a record that is no window state: {error}") from None
        # This is the input's offset after the last event that has changed any kind of state.
        self.end = max(self.windows.end, self._triggers.end, self._histories.end)

    def state(self, window_digests: Mapping[str, str], offset: int = 0) -> tuple[PartitionState, list[bytes]]:
        """Returns the state for going on at `offset`, and the keys of the orphans, which belong to no whole window."""
        state: PartitionState = defaultdict(StreamState)
        self._triggers.restore_into(state)
        self._histories.restore_into(state, offset)
        orphan_keys = self.windows.restore_into(state, window_digests)
        return state, orphan_keys
