"""Labelled events, ready for the model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from riparian.engine.cascade.cascade import StageInput
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.scoring.prompt import Prompt
from riparian.learning.labels.identity import EventDigests
from riparian.schemas.event import Event
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.excerpts import excerpt_of
from riparian.stream_worker.state.masked_event import Original, later_input
from riparian.stream_worker.state.windows import WindowSnapshot


class GivenLabel(NamedTuple):
    file: int  # the index of its input, or of its file of labels if there are any
    question: str
    option: int


@dataclass(slots=True)
class Example:
    """Holds one labelled event, with its window and its facts."""

    id: str
    text: str
    labels: dict[str, int]  # by question, the right option's index, or the one after the last for (none)
    events: Sequence[Segment]  # its window
    key: str | None
    number: int  # its position among its key's events in the inputs
    digest: int  # a digest of its masked text, its frame and its facts
    originals: Sequence[Original] = ()  # its window for the later stages
    facts: FactValues | None = None
    state: object = None  # after its mask
    time_ms: int | None = None
    event_digests: EventDigests | None = None
    is_picked: bool = False  # It was chosen for labelling for what it is, and so is no fair sample.
    given: tuple[GivenLabel, ...] = ()  # every label that it got, in order

    def input_for(self, stage: int, prompt: Prompt) -> StageInput:
        """Returns its window as one stage's model reads it. Raises EventError if that can't read the event."""
        return StageInput(self.events) if stage == 0 else later_input(self.originals, stage, prompt)


def example_of(event: Event, window: WindowSnapshot, facts: FactValues | None) -> Example:
    """Returns an admitted event as an example that has no label yet."""
    text = excerpt_of(event.state) or "(a frame)"
    digest = _digest(window, facts)
    return Example(event.id or "", text, {}, window.events, event.key, 0, digest, window.originals, facts, window.state)


def _digest(window: WindowSnapshot, facts: FactValues | None) -> int:
    """Returns a 64-bit digest of the text, the frame and the facts of the window's newest event."""
    shown = f"{window.frame_digest} {window.events[-1].text}".encode()
    if facts:
        shown += msgspec.json.encode(facts)
    return int.from_bytes(hashlib.sha256(shown).digest()[:8])


class RefusedEvent(msgspec.Struct):
    """An event that could not be judged."""

    location: str = msgspec.field(name="place")
    cause: str


class Examples(NamedTuple):
    name: str  # the names of the inputs and of any files of labels, for messages
    labelled: list[Example]
    unlabelled: int
    refusals: list[RefusedEvent]
    is_model_labelled: bool = False
    duplicates: int = 0  # the records that repeat another event, which aren't counted again
    sample: Sequence[Example] = ()  # a fair sample of the unlabelled events


def labelled_input(task: Task) -> Input:
    """Returns how to read a task's labelled events. Plain lines can't hold labels, so JSON or a table replaces them."""
    mapping = task.input
    if mapping.pattern is not None and mapping.labels:  # Its labels are groups of the pattern.
        return mapping
    if mapping.pattern is not None:  # The table or the JSON names the fields that the pattern would find.
        mapping = replace(mapping, format="auto", pattern=None)
        if not task.looks_back:
            mapping = replace(mapping, id=None, key=None, time=None)
    if mapping.format == "text":
        return Input(labels=mapping.labels, time_format=mapping.time_format, timezone=mapping.timezone)
    return replace(mapping, starts=None)
