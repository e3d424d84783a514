"""Shows an event to the models without one of its fields or facts, to find how much that part matters."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.cascade import StageInput
from riparian.engine.cascade.student_stage import StudentStage
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.models.frames import frame_of
from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.prompt import Prompt
from riparian.schemas.facts import FactValues
from riparian.stream_worker.events.excerpts import excerpt_of
from riparian.stream_worker.state.masked_event import Original, Tokenised, later_input, with_facts
from riparian.stream_worker.state.windows import WindowSnapshot


class Part(NamedTuple):
    kind: Literal["field", "fact"]
    name: str
    shown: str


def student_without_fields(student: StudentStage, state: Any) -> dict[str, Answered | None]:
    """Returns a student's answers without each field. It hands none on, so that no other model makes the difference."""
    names = list(state) if isinstance(state, dict) else []
    states = [{field: state[field] for field in names if field != name} for name in names]
    return dict(zip(names, student.answer(states, however_unsure=True), strict=True))


class NewestEvent:
    """The event that is explained. It is tokenised without each of its parts when a stage first needs that."""

    def __init__(self, window: WindowSnapshot, facts: FactValues) -> None:
        self.window = window
        self._facts = facts
        self._by_stage: dict[int, dict[Part, Segment]] = {}

    def without_parts(self, stage: int, prompt: Prompt) -> dict[Part, Segment]:
        if stage not in self._by_stage:
            whole = self.window.input_for(stage, prompt).events[-1]
            self._by_stage[stage] = dict(_without_parts(prompt, self.window.state, self._facts, whole))
        return self._by_stage[stage]


class WithoutPart(NamedTuple):
    """A window whose newest event lacks one field or fact."""

    newest: NewestEvent
    part: Part

    def input_for(self, stage: int, prompt: Prompt) -> StageInput:
        window = self.newest.window
        segment = self.newest.without_parts(stage, prompt).get(self.part)
        if segment is None:  # This model isn't shown the part.
            return window.input_for(stage, prompt)
        if stage == 0:
            return StageInput([*window.events[:-1], segment])
        variant = Original(None, {stage: Tokenised(segment, truncated=False)})
        return later_input([*window.originals[:-1], variant], stage, prompt)


def _within_reach(prompt: Prompt, state: dict[str, Any]) -> dict[str, Any]:
    """Drops the fields that truncation would hide from the model, even if any one other field were left out."""
    fields = list(state.items())

    def end_of_overflow(start: int) -> int:
        """Returns the end of a run of fields that is too long by itself, or else the end of the state."""
        count = 1
        while start + count < len(fields) and not prompt.event(dict(fields[start : start + count]))[1]:
            count *= 2
        return start + count

    if not prompt.event(state)[1]:
        return state
    # Two overflowing runs are kept, so one stays whole whichever field is left out. The last fields stay too, because
    # the tokens at a text's end affect where it is cut.
    return dict(fields[: end_of_overflow(end_of_overflow(0))] + fields[-2:])


def _without_parts(prompt: Prompt, state: Any, facts: FactValues, segment: Segment) -> Iterator[tuple[Part, Segment]]:
    """Yields an event's segment without each of its parts. Its frame comes first, and stays as it was shown."""
    prompt = prompt.taking_unreadable()
    reachable: Any = _within_reach(prompt, state) if isinstance(state, dict) else state
    frame = None
    if isinstance(prompt, DecoderPrompt) and prompt.frames and (shown_frame := frame_of(segment)):
        frame = Segment("", segment.tokens[: prompt.frames.length_of(shown_frame)])

    def showing(own_state: object, own_facts: FactValues) -> Segment:
        text, _ = prompt.event(with_facts(prompt, own_state, own_facts))
        return text if frame is None else frame + Segment("", text.tokens[: prompt.room - len(frame.tokens)])

    if frame is not None and state is not None:
        yield Part("field", "image", "(the frame)"), Segment("", segment.tokens[len(frame.tokens) :])
        yield Part("field", "state", excerpt_of(state)), showing(None, facts) if facts else frame
    if isinstance(state, dict):
        unchanged = showing(reachable, facts)
        for name in state:
            variant = unchanged
            if name in reachable:
                variant = showing({field: value for field, value in reachable.items() if field != name}, facts)
            part = Part("field", name, excerpt_of(state[name]))
            yield part, unchanged if variant is unchanged or variant.tokens == unchanged.tokens else variant
    for name, value in facts.items():
        part = Part("fact", name, msgspec.json.encode(value).decode())
        yield part, showing(reachable, facts | {name: None}) if prompt.reads_facts else segment
