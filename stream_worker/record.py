"""What every transport hands to the pipeline."""

from time import perf_counter

import msgspec

from riparian.schemas.decision import Failure, Source


class Record(msgspec.Struct, kw_only=True):
    """An event's bytes, and what its transport knows: `id`, `key` and `time_ms` apply where the bytes name none."""

    value: bytes
    source: Source
    id: str
    key: str | None = None
    time_ms: int | None = None
    failure: Failure | None = None  # set when the transport couldn't even read it
    created_ms: int | None = None  # by the producer's clock
    received: float = msgspec.field(default_factory=perf_counter)

    @property
    def partition(self) -> tuple[str | None, int | None]:
        """Windows never cross it. A file is one partition."""
        return self.source.topic, self.source.partition
