"""The call by which the page tries records on a task. The page keeps its stream, and sends it whole each time."""

from typing import Annotated

import msgspec
from msgspec import Meta

from riparian.schemas.decision import Decision

MAX_TRIED_EVENTS = 100


class Paste(msgspec.Struct, forbid_unknown_fields=True):
    """What was pasted at one time: a record, or several as a file would hold them. `image` is base64 or a data URL."""

    text: str = ""
    image: str | None = None


class Pastes(msgspec.Struct):
    """A stream, oldest first. The body also takes a call's `model` and `questions`."""

    pastes: Annotated[list[Paste], Meta(max_length=2 * MAX_TRIED_EVENTS)] = []


class TriedEvent(msgspec.Struct):
    """`seen` is the event's window as the first model reads it, oldest first. `stages` says what gave each answer."""

    decision: Decision
    seen: list[str]
    stages: dict[str, str]


class Tried(msgspec.Struct):
    """The events of the last paste. If it `is_remembered`, later pastes depend on it, so it must be sent with them.

    `losses` says what the edits to the questions have cost the task, such as a fit.
    """

    events: list[TriedEvent]
    stream_events: int
    is_remembered: bool
    losses: list[str]
    warnings: list[str]
