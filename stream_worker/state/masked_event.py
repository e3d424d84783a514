"""What the models see of an event, and how it becomes their tokens."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from riparian.engine.cascade.cascade import StageInput
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.scoring.prompt import EventPrompt
from riparian.engine.scoring.stage import model_name
from riparian.kernels.resize import Pixels
from riparian.schemas.errors import ErrorCode, EventError
from riparian.schemas.facts import FactValues
from riparian.schemas.input import Crop
from riparian.stream_worker.state.facts.fact_rule import in_words


class MaskedEvent(NamedTuple):
    """An event after its mask, and before it is tokenised."""

    state: Any
    image: bytes | None
    facts: FactValues | None = None


class Tokenised(NamedTuple):
    segment: Segment
    truncated: bool


class Unreadable(NamedTuple):
    """The reason why a later stage's model can't read an event."""

    code: ErrorCode
    message: str


@dataclass(slots=True, eq=False)
class Original:
    """An event that a task keeps for its later stages. Each tokenises it when it first needs it.

    An HTTP call is tokenised for every stage at once, and keeps no content.
    """

    content: MaskedEvent | None
    by_stage: dict[int, Tokenised | Unreadable] = field(default_factory=dict)

    def for_stage(self, stage: int, prompt: EventPrompt) -> Tokenised | Unreadable:
        if stage not in self.by_stage:
            assert self.content is not None
            try:
                self.by_stage[stage] = tokenise(prompt, self.content)
            except EventError as error:
                self.by_stage[stage] = Unreadable(error.code, error.message)
            except Exception as fault:  # It would come again at every try, and stall the stream.
                message = f"reading the event failed with {type(fault).__name__}"
                self.by_stage[stage] = Unreadable("engine_failure", message)
        return self.by_stage[stage]


def later_input(window: Sequence[Original], stage: int, prompt: EventPrompt) -> StageInput:
    """Tokenises a window for a later stage, leaving out the earlier events that it can't read or has no room for."""
    *earlier, newest = (original.for_stage(stage, prompt) for original in window)
    if isinstance(newest, Unreadable):
        raise EventError(newest.code, f"for {model_name(stage)}, {newest.message}")
    events = [one.segment for one in (*earlier, newest) if isinstance(one, Tokenised)]
    excess = sum(len(event.tokens) for event in events) - prompt.window_room
    while excess > 0:
        excess -= len(events.pop(0).tokens)
    return StageInput(events, truncated=newest.truncated, shortened=len(events) < len(window))


def tokenise(prompt: EventPrompt, content: MaskedEvent) -> Tokenised:
    """Returns an event's segment for a model. Raises EventError if the model can't read the event."""
    state = with_facts(prompt, content.state, content.facts)
    pixels = None if content.image is None else _pixels(content.image, prompt.task.input.crop)
    return Tokenised(*prompt.event(state, pixels))


def with_facts(prompt: EventPrompt, state: Any, facts: FactValues | None) -> Any:
    """Returns a state with its facts, if the model reads them. They come first, so that truncating can't cut them."""
    if not facts or not prompt.reads_facts:
        return state
    if state is None:
        return in_words(facts)
    if isinstance(state, str):
        return f"({in_words(facts)}) {state}"
    return {"facts": in_words(facts), "event": state}


def _pixels(image: bytes, crop: Crop | None) -> Pixels:
    from riparian.stream_worker.events import images  # A text task needn't wait for Pillow to load.

    return images.cropped(images.read_pixels(io.BytesIO(image)), crop)
