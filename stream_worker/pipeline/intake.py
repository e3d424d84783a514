"""The first stage of the pipeline decodes a record, tokenises it, and adds it to its window. It needs no weights."""

import io
import logging
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec

from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.models.frames import frame_of
from riparian.engine.scoring.prompt import Prompt
from riparian.kernels.resize import Pixels
from riparian.schemas.decision import Failure
from riparian.schemas.errors import EventError
from riparian.schemas.event import Event
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Input
from riparian.stream_worker.events.carrying import named_fields, within_limit
from riparian.stream_worker.events.decoding import content_of, decode
from riparian.stream_worker.events.elapsed import Elapsed, exact_elapsed
from riparian.stream_worker.events.fields import shown_name
from riparian.stream_worker.events.mail import has_html_document
from riparian.stream_worker.events.masking import Masker
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.plugins import decoder_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import read_time
from riparian.stream_worker.pipeline.input_warnings import InputWarnings
from riparian.stream_worker.pipeline.refusals import Refusals, UnfitTable
from riparian.stream_worker.state.digests import window_digest
from riparian.stream_worker.state.facts import FactRule, Facts, in_words
from riparian.stream_worker.state.history import Cells, HistoryChange
from riparian.stream_worker.state.history_rule import HistoryPosition as HistoryPosition
from riparian.stream_worker.state.history_rule import HistoryRule
from riparian.stream_worker.state.identity import Identity, identity_of
from riparian.stream_worker.state.losses import Loss, Losses
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.windows import Content, Original, WindowRule, Windows, WindowSnapshot

log = logging.getLogger(__name__)

# These limits keep the segments that are remembered, with an encoder's vectors, to some tens of megabytes.
_REMEMBERED_STATES = 8192
_LONGEST_REMEMBERED_STATE = 1024

_LONG_HTML = 'the event is a long page of HTML, whose beginning may be all markup. Set [input] mask = "mail".'


class Skipped(NamedTuple):
    reason: str


@dataclass(slots=True)
class Admission:
    """What intake makes of a record. It has exactly one of `window`, `failure` and `skipped`."""

    event: Event
    window: WindowSnapshot | None = None  # what its questions see
    failure: Failure | None = None
    skipped: Skipped | None = None
    time_ms: int | None = None  # the event's own time, or else its record's
    elapsed: Elapsed = exact_elapsed  # how far that is from an earlier time
    has_exact_time: bool = True
    fields: dict[str, Any] | None = None  # those that its decision carries
    facts: Facts | None = None
    history_position: HistoryPosition | None = None  # if the task keeps a history
    history_change: HistoryChange | None = None
    losses: tuple[Loss, ...] = ()  # of the state that had to go for it


class Intake:
    def __init__(self, prompt: Prompt, fingerprint: str = "", remembers: bool = False) -> None:
        """If it `remembers`, a short state that came lately is looked up, and not tokenised again."""
        self.prompt = prompt
        task = prompt.task
        decoder_of(task.input)  # a missing plugin stops the command, and is no event's fault
        self._refusals = Refusals(task)
        self._warnings = InputWarnings(task)
        self.losses = Losses(task.name)
        self._escalates = task.escalate is not None
        self._keeps_state = task.keeps_state
        self._needs_time = task.window is not None and task.window.expire is not None
        self._carry = None if task.output is None else task.output.carry
        self._fact_rule = FactRule(task) if task.facts else None
        self.history_rule = HistoryRule(task) if task.keeps_history else None
        mask = task.input.masking
        self._masker = None if mask is None else Masker(mask, task.input.state)
        self._remembered = lru_cache(_REMEMBERED_STATES)(partial(_tokenise_json, prompt)) if remembers else None
        self.window_digest = window_digest(task)
        self._rule = None
        if task.window is not None:

            def segment_of(content: Content) -> Segment:
                return tokenise(prompt, content)[0]

            self._rule = WindowRule(
                task.window, prompt.window_room, fingerprint, self.window_digest, segment_of, self._escalates
            )

    def admit(
        self, record: Record, state: StreamState, mapping: Input | None = None, payload: Payload | None = None
    ) -> Admission:
        """Reads a record's event, and adds it to its key's history and window.

        Records must come in the order of the stream that `state` belongs to. `mapping` replaces the task's [input],
        and `payload` is the record's own, if a route has read it.
        """
        mapping = mapping or self.prompt.task.input
        payload = payload or Payload(record.value)
        admission = None
        try:
            event, error = decode(record, mapping, self.prompt.sees_frames, payload)
            admission = Admission(event)
            if self._carry:
                found = named_fields(record, mapping, payload, self._carry)
                content = content_of(record, mapping, payload) if found else None
                admission.fields = self._carried_fields(record, found, content)
            time_error = _add_time(admission, record, mapping)
            if self._needs_time:  # Otherwise it may be in any form.
                error = error or time_error
            if error is None:
                self._accept(admission, record, state, mapping, payload)
                return admission
        except EventError as refusal:
            error = refusal
        except UnfitTable:
            raise
        except Exception as fault:  # it would come again at every try, and stall the stream
            error = EventError("engine_failure", f"reading the event failed with {type(fault).__name__}")
        admission = admission or Admission(Event(id=record.id))
        admission.failure = Failure(error.code, error.message)
        return admission

    def _accept(
        self, admission: Admission, record: Record, state: StreamState, mapping: Input, payload: Payload
    ) -> None:
        """Fills in the facts and the window. If the model can't read the event, it raises before `state` changes."""
        event = admission.event
        content = content_of(record, mapping, payload)
        self._refusals.check(record, event, content, mapping)
        if mapping.state is None and not mapping.reads_text:
            self._warnings.check_fields(record, content, mapping)
        if self._keeps_state:
            self._warnings.check_key_and_time(record, event, admission.time_ms)

        values = []
        if self._fact_rule is not None:
            fields = named_fields(record, mapping, payload, self._fact_rule.paths)
            values = list(map(fields.get, self._fact_rule.paths))
        if self.history_rule is None:
            facts = None if self._fact_rule is None else self._fact_rule.facts(self._read(record, values), None)
            if state.histories.get(event.key) is not None:
                self._warnings.warn_of_unused_history(record)
            self._add_facts_and_window(admission, record, facts, state.windows)
        elif state.histories.has_counted(event.key, record.position):
            self._read(record, values)  # An event that was refused the first time is refused again.
            _pass_over(admission, record, state)
        else:
            self._add_with_history(admission, record, values, identity_of(record, event, content, mapping), state)
        self.losses.add(admission.losses)

    def _read(self, record: Record, values: list[Any]) -> Cells:
        cells, warning = ({}, None) if self._fact_rule is None else self._fact_rule.read(values, None)
        if warning:
            self._warnings.warn_of_number(record, warning)
        return cells

    def _add_with_history(
        self, admission: Admission, record: Record, values: list[Any], identity: Identity, state: StreamState
    ) -> None:
        rule, key = self.history_rule, admission.event.key
        assert rule is not None
        update = rule.prepare(
            state.histories, key, values, admission.time_ms, identity, record.is_resent, admission.elapsed
        )
        if update.warning:
            self._warnings.warn_of_number(record, update.warning)
        if update.is_duplicate:
            admission.skipped = Skipped("duplicate")
        else:
            self._add_facts_and_window(admission, record, update.facts, state.windows)
            admission.history_change = change = rule.store(state.histories, key, update)
            if change is not None:
                admission.losses += change.losses
        admission.history_position = update.position

    def _add_facts_and_window(
        self, admission: Admission, record: Record, facts: Facts | None, windows: Windows
    ) -> None:
        self._add_to_window(admission, record, facts, windows)
        if facts is not None:
            admission.facts = facts
            self._warnings.check_facts(record, facts)

    def facts_alone(self, fields: dict[str, Any]) -> Facts | None:
        """Returns the facts of an event that belongs to no stream, from its fields by path. None may need a history."""
        rule = self._fact_rule
        return None if rule is None else rule.facts_alone([fields.get(path) for path in rule.paths])

    def _carried_fields(self, record: Record, found: dict[str, Any], content: Any) -> dict[str, Any] | None:
        carried = within_limit(found, record)
        self._warnings.check_carried(record, found, carried)
        return {shown_name(path, content): value for path, value in carried.items()} or None

    def masked(self, state: Any) -> Any:
        """Returns a state as the model sees it."""
        return state if self._masker is None else self._masker.state(state)

    def _add_to_window(self, admission: Admission, record: Record, facts: Facts | None, windows: Windows) -> None:
        event = admission.event
        content = Content(self.masked(event.state), event.image, None if facts is None else facts.values)
        is_html = has_html_document(content.state)
        if is_html:
            self._warnings.warn_of_html(record)
        segment, truncated = self._tokenise(content)
        if is_html and truncated:
            raise EventError("overflow", _LONG_HTML)

        if self._rule is None:
            window = WindowSnapshot((segment,), departed=windows.drop(event.key))
            if window.departed:
                window.losses = (Loss("window", "edit"),)
            if self._escalates:
                window.originals = (Original(content),)
        else:
            window = windows.add(
                self._rule, event.key, admission.time_ms, segment, content, record.time_ms, admission.elapsed
            )
        window.state = content.state
        window.truncated = truncated
        if event.image is not None and (frame := frame_of(segment)) is not None:
            window.frame_digest = frame.digest
        admission.window = window
        admission.losses = window.losses

    def _tokenise(self, content: Content) -> tuple[Segment, bool]:
        if self._remembered is not None and content.image is None:
            state_json = msgspec.json.encode(with_facts(self.prompt, content.state, content.facts))
            if len(state_json) <= _LONGEST_REMEMBERED_STATE:
                return self._remembered(state_json)
        return tokenise(self.prompt, content)


def _pass_over(admission: Admission, record: Record, state: StreamState) -> None:
    """Skips an event that is already in the restored history. This happens after a crash in at-least-once mode.

    Its decision was published before that history was stored, and its facts can't be had again.
    """
    record.is_context = True
    admission.window = WindowSnapshot((), departed=state.windows.drop(admission.event.key))
    if admission.window.departed:
        log.warning("%s was stored in its history and not in its window, which begins again", record.location)


def _add_time(admission: Admission, record: Record, mapping: Input) -> EventError | None:
    """Fills in the event's own time, or else its record's. Returns the reason if it can't be read."""
    if admission.event.time is None:
        admission.time_ms = record.time_ms
        return None
    try:
        admission.time_ms, admission.elapsed, admission.has_exact_time = read_time(admission.event.time, mapping)
    except EventError as error:
        return error
    return None


def _tokenise_json(prompt: Prompt, state_json: bytes) -> tuple[Segment, bool]:
    return prompt.event(msgspec.json.decode(state_json))


def tokenise(prompt: Prompt, content: Content) -> tuple[Segment, bool]:
    """Returns an event's segment for a model, and whether it was truncated."""
    state = with_facts(prompt, content.state, content.facts)
    return prompt.event(state, None if content.image is None else _pixels(content.image))


def with_facts(prompt: Prompt, state: Any, facts: FactValues | None) -> Any:
    """Returns a state with its facts, if the model reads them. They come first, so that truncating can't cut them."""
    if not facts or not prompt.reads_facts:
        return state
    if state is None:
        return in_words(facts)
    if isinstance(state, str):
        return f"({in_words(facts)}) {state}"
    return {"facts": in_words(facts), "event": state}


def _pixels(image: bytes) -> Pixels:
    from riparian.stream_worker.events.images import read_pixels  # a text task needn't wait for Pillow to load

    return read_pixels(io.BytesIO(image))
