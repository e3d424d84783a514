"""Finds which parts of an event, or of its window, moved each answer. Each is left out in turn, all in one batch."""

import logging
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.cascade import Cascade, Evidence, StageInput
from riparian.engine.cascade.student_stage import StudentStage
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.models.frames import frame_of
from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.prompt import Prompt
from riparian.learning.labels.batches import record_batches
from riparian.schemas.decision import Answer, Failure, likeliest, probabilities_of
from riparian.schemas.errors import EventError
from riparian.schemas.facts import FactValues
from riparian.stream_worker.events.excerpts import excerpt_of
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch import EventBatch, Skipped
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.state.masked_event import Original, Tokenised, later_input, with_facts
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.windows import WindowSnapshot

log = logging.getLogger(__name__)

OmissionKind = Literal["field", "fact", "event"]


class Omission(msgspec.Struct):
    """Says how the answers move when one field, one fact or one earlier event is left out."""

    kind: OmissionKind
    name: str  # the name of the field or the fact, or the id of the event
    shown: str
    changes: dict[str, float]  # by question, what leaving it out adds to the given answer's probability


class Explanation(msgspec.Struct, kw_only=True, omit_defaults=True):
    schema: Literal[1]
    id: str
    key: str | None
    error: Failure | None = None
    answers: dict[str, Answer] | None = None
    without: list[Omission] = []


class _Part(NamedTuple):
    kind: OmissionKind
    name: str
    shown: str


class _SeenEvent(NamedTuple):
    id: str
    shown: str


def explain(
    loaded_task: LoadedTask, records: Iterable[Record], only_id: str | None, is_live: bool = False
) -> Iterator[Explanation]:
    """Yields each record's explanation. With `only_id`, the other records only fill the windows.

    If the input `is_live`, no record waits for the next one.
    """
    intake, state = loaded_task.intake, StreamState()
    window = loaded_task.task.window
    longest = window.size + window.stride if window else 1
    recent: defaultdict[str | None, deque[_SeenEvent]] = defaultdict(lambda: deque(maxlen=longest))
    duplicates = 0
    for some_records in record_batches(each_item(records, intake.reader.mapping), is_live):
        batch = intake.admit(some_records, state)
        for row, (record, event) in enumerate(zip(batch.records, batch.events, strict=True)):
            is_wanted = only_id in (None, event.id) and not record.is_context
            outcome = batch.unjudged.get(row)
            if isinstance(outcome, Skipped):
                if is_wanted and outcome.reason == "duplicate":
                    duplicates += 1
                continue
            if outcome is None and window:
                recent[event.key].append(_SeenEvent(event.id or "", excerpt_of(event.state) or "(a frame)"))
            if is_wanted:
                masked = None if outcome else intake.reader.masked(event.state)
                yield _explain_row(loaded_task.cascade, batch, row, masked, list(recent.get(event.key, ())))
    if duplicates:
        log.info("%s duplicates were skipped, as in a run", f"{duplicates:,}")


def _explain_row(cascade: Cascade, batch: EventBatch, row: int, state: Any, recent: list[_SeenEvent]) -> Explanation:
    event, location = batch.events[row], batch.records[row].location
    explanation = Explanation(schema=1, id=event.id or "", key=event.key)
    if isinstance(failure := batch.unjudged.get(row), Failure):
        explanation.error = Failure(failure.code, f"{location}: {failure.message}")
        return explanation
    if cascade.student is not None and (answered := batch.answers[row]) is not None and answered.by_student:
        explanation.answers, explanation.without = answered.answers, _explain_student(cascade.student, state, answered)
        return explanation
    facts = batch.facts[row].values if row in batch.facts else {}
    try:
        explanation.answers, explanation.without = _explain_window(cascade, batch.windows[row], facts, recent)
    except EventError as error:
        explanation.error = Failure(error.code, f"{location}: {error.message}")
    return explanation


def _explain_window(
    cascade: Cascade, window: WindowSnapshot, facts: FactValues, recent: list[_SeenEvent]
) -> tuple[dict[str, Answer], list[Omission]]:
    """Returns a window's answers, and how each part moves them. Raises EventError if it has no answers."""
    newest = _NewestEvent(window, facts)
    parts = list(newest.without_parts(0, cascade.stages[0].prompt))
    omissions = [Omission(*part, {}) for part in parts]
    variants: list[Evidence] = [_WithoutPart(newest, part) for part in parts]
    for index, seen in enumerate(recent[-len(window.events) : -1]):
        omissions.append(Omission("event", seen.id, seen.shown, {}))
        variants.append(_WithoutEvent(window, index))

    # The whole window comes first, and then one variant for each omission. A variant that fails has no changes.
    outcomes = cascade.answer_variants([window, *variants])
    shown_facts = [facts, *(facts | {one.name: None} if one.kind == "fact" else facts for one in omissions)]
    answered = {index: outcome for index, outcome in enumerate(outcomes) if isinstance(outcome, Answered)}
    given, *varied = cascade.with_trees([shown_facts[index] for index in answered], list(answered.values()))
    for index, variant in zip(list(answered)[1:], varied, strict=True):
        omissions[index - 1].changes = _changes(given, variant)
    return given.answers, omissions


def _explain_student(student: StudentStage, state: Any, given: Answered) -> list[Omission]:
    """Leaves out each field. The student answers every variant, so that no other model makes the difference."""
    omissions = []
    for name, value in state.items() if isinstance(state, dict) else ():
        (variant,) = student.answer([{field: state[field] for field in state if field != name}], however_unsure=True)
        omissions.append(Omission("field", name, excerpt_of(value), _changes(given, variant) if variant else {}))
    return omissions


def _changes(given: Answered, variant: Answered) -> dict[str, float]:
    changes = {}
    for question, answer in variant.answers.items():
        option, probability = likeliest(given.answers[question])
        changes[question] = probabilities_of(answer)[option] - probability
    return changes


class _NewestEvent:
    """The event that is explained. It is tokenised without each of its parts when a stage first needs that."""

    def __init__(self, window: WindowSnapshot, facts: FactValues) -> None:
        self.window = window
        self._facts = facts
        self._by_stage: dict[int, dict[_Part, Segment]] = {}

    def without_parts(self, stage: int, prompt: Prompt) -> dict[_Part, Segment]:
        if stage not in self._by_stage:
            whole = self.window.input_for(stage, prompt).events[-1]
            self._by_stage[stage] = dict(_without_parts(prompt, self.window.state, self._facts, whole))
        return self._by_stage[stage]


class _WithoutPart(NamedTuple):
    """A window whose newest event lacks one field or fact."""

    newest: _NewestEvent
    part: _Part

    def input_for(self, stage: int, prompt: Prompt) -> StageInput:
        window = self.newest.window
        segment = self.newest.without_parts(stage, prompt).get(self.part)
        if segment is None:  # This model isn't shown the part.
            return window.input_for(stage, prompt)
        if stage == 0:
            return StageInput([*window.events[:-1], segment])
        variant = Original(None, {stage: Tokenised(segment, truncated=False)})
        return later_input([*window.originals[:-1], variant], stage, prompt)


class _WithoutEvent(NamedTuple):
    """A window that lacks one of its earlier events."""

    window: WindowSnapshot
    position: int

    def input_for(self, stage: int, prompt: Prompt) -> StageInput:
        events, originals, position = self.window.events, self.window.originals, self.position
        if stage == 0:
            return StageInput(events[:position] + events[position + 1 :])
        return later_input(originals[:position] + originals[position + 1 :], stage, prompt)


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


def _without_parts(prompt: Prompt, state: Any, facts: FactValues, segment: Segment) -> Iterator[tuple[_Part, Segment]]:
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
        yield _Part("field", "image", "(the frame)"), Segment("", segment.tokens[len(frame.tokens) :])
        yield _Part("field", "state", excerpt_of(state)), showing(None, facts) if facts else frame
    if isinstance(state, dict):
        unchanged = showing(reachable, facts)
        for name in state:
            variant = unchanged
            if name in reachable:
                variant = showing({field: value for field, value in reachable.items() if field != name}, facts)
            part = _Part("field", name, excerpt_of(state[name]))
            yield part, unchanged if variant is unchanged or variant.tokens == unchanged.tokens else variant
    for name, value in facts.items():
        part = _Part("fact", name, msgspec.json.encode(value).decode())
        yield part, showing(reachable, facts | {name: None}) if prompt.reads_facts else segment
