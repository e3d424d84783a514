"""Names the ways in which a partition's events or state can be gone, and detects a replaced topic by its id."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from aiokafka import TopicPartition

from riparian.schemas.errors import Unreachable
from riparian.stream_worker.service.metrics import GapCause, Metrics

log = logging.getLogger(__name__)

INPUT_HEADER = "riparian-input"  # on a record of the state topic: the id of the input that it came from


class Gap(NamedTuple):
    cause: GapCause
    message: str

    def report(self, partition: TopicPartition, metrics: Metrics) -> None:
        metrics.gaps.labels(self.cause).inc()
        log.error(
            "%s, partition %d: %s. Its windows, histories and triggers begin again.",
            *partition,
            self.message,
            extra={"facts": {"gap": self.cause}},
        )


INPUT_REPLACED = Gap("input_replaced", "the topic was deleted and made again, so it is read from its start")
STATE_LOST = Gap("state_lost", "its state topic was deleted")


def removed(offsets: range) -> Gap:
    return Gap("retention", f"the offsets {offsets[0]} to {offsets[-1]} were removed unread, and get no decision")


def truncated(offset: int, held: range) -> Gap:
    return Gap("truncated", f"it now ends at offset {held.stop}, before {offset}, so it is read from its start")


class TopicIds(NamedTuple):
    """The ids of an input topic and of its state topic. One that isn't known is ""."""

    input: str = ""
    state: str = ""

    def checked_against(self, now: "TopicIds") -> "TopicIds":
        """Returns `now`, which may know more. Raises Unreachable if one of these topics is no longer there."""
        if self.input and self.input != now.input:
            raise Unreachable("the topic was deleted")
        if self.state and self.state != now.state:
            raise Unreachable("its state topic was deleted")
        return now


def input_id_in(headers: Mapping[str, bytes | None]) -> str:
    """Returns the input's id that the headers of a state topic's records name, or "" if they name none."""
    return (headers.get(INPUT_HEADER) or b"").decode(errors="replace")


def differ(earlier_id: str, present_id: str) -> bool:
    """Returns whether two ids are both known, and are those of different topics."""
    return bool(earlier_id and present_id) and earlier_id != present_id
