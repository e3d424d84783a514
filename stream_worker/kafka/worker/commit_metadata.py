"""The format of the commit metadata, which is the text that Kafka stores beside a committed offset.

A worker writes `riparian/1 CRASHES PROCESS;input=ID;state=ID`. Older workers wrote no ids, and an offset that an
operator has set has neither part.
"""

import re
from typing import NamedTuple

from riparian.stream_worker.kafka.worker.gaps import TopicIds


class Crashes(NamedTuple):
    """How many workers started at the committed offset and never committed again."""

    total: int
    running_process: str = ""  # the id of a process that is counted in advance, in case it crashes


def encode(crashes: Crashes | None, ids: TopicIds) -> str:
    text = "" if crashes is None else f"riparian/1 {crashes.total} {crashes.running_process}".rstrip()
    return f"{text};input={ids.input};state={ids.state}"


def decode(text: str) -> tuple[Crashes | None, TopicIds]:
    ids = TopicIds()
    if found := re.fullmatch(r"(.*);input=(\w*);state=(\w*)", text):
        text, ids = found[1], TopicIds(found[2], found[3])
    if found := re.fullmatch(r"riparian/1 (\d+) ?(\w*)", text):
        return Crashes(int(found[1]), found[2]), ids
    return None, ids
