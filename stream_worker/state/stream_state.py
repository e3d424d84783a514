"""All that one stream remembers of its keys. A stream is a file, a Kafka partition, a WebSocket or a Judge."""

from dataclasses import dataclass, field

from riparian.stream_worker.state.facts.history import Histories
from riparian.stream_worker.state.triggers import Triggers
from riparian.stream_worker.state.windows import Windows


@dataclass(slots=True)
class StreamState:
    """Windows and histories change as events are admitted, and triggers as decisions leave, on another thread."""

    windows: Windows = field(default_factory=Windows)
    histories: Histories = field(default_factory=Histories)
    triggers: Triggers = field(default_factory=Triggers)
