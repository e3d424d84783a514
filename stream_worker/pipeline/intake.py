"""Intake turns a batch of records into a batch of events, each with its answers or with a window for the model.

It decodes and masks them, moves their keys' histories and windows on, and asks the task's student and the answer cache.
Only what those don't answer is tokenised. It needs no model's weights.
"""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import msgspec

from riparian.engine.cascade.answered import Answered
from riparian.engine.cascade.student_stage import StudentStage
from riparian.engine.checkpoint.tokenizer import Segment
from riparian.engine.models.frames import frame_of
from riparian.engine.scoring.prompt import EventPrompt
from riparian.schemas.errors import EventError
from riparian.schemas.event import Event
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import Decoded, is_skipped
from riparian.stream_worker.events.kinds import kind_of
from riparian.stream_worker.events.mail import has_html_document
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.answer_cache import AnswerCache, state_key
from riparian.stream_worker.pipeline.batch import EventBatch, Skipped
from riparian.stream_worker.pipeline.event_reader import EventReader
from riparian.stream_worker.pipeline.input_warnings import InputWarnings
from riparian.stream_worker.pipeline.lookup import Lookup
from riparian.stream_worker.state.digests import window_digest
from riparian.stream_worker.state.facts.fact_rule import FactRule, Facts
from riparian.stream_worker.state.facts.history import Cells
from riparian.stream_worker.state.facts.history_rule import HistoryRule, HistoryUpdate
from riparian.stream_worker.state.facts.identity import identity_of
from riparian.stream_worker.state.losses import Loss, Losses
from riparian.stream_worker.state.masked_event import MaskedEvent, Original, Tokenised, tokenise, with_facts
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.windows import WindowRule, Windows, WindowSnapshot

log = logging.getLogger(__name__)

# These limits keep the segments that are remembered, with an encoder's vectors, to some tens of megabytes.
_REMEMBERED_SEGMENTS = 8192
_LONGEST_REMEMBERED_STATE = 1024

_LONG_HTML = 'the event is a long page of HTML, whose beginning may be all markup. Set [input] mask = "mail".'


@dataclass(slots=True)
class OpenBatch:
    """A batch that has been read, and whose rows are being admitted in their order."""

    batch: EventBatch
    decoded: Decoded
    masked: list[Any]
    state: StreamState
    lookup: Lookup
    of_student: Sequence[Answered | None]  # by row, if the task has a student


class Intake:
    def __init__(
        self,
        prompts: Sequence[EventPrompt],
        fingerprint: str = "",
        needs_model: bool = True,
        shares_segments: bool = False,
        student: StudentStage | None = None,
    ) -> None:
        """`prompts` are those of the task's stages. Trees that read only facts may leave the models nothing to do.

        If it `shares_segments`, equal states have one segment, and so one vector of an encoder. That helps where a
        known state misses the answer cache, as it does in another window.
        """
        self.prompt = prompt = prompts[0]
        task = prompt.task
        self._fingerprint = fingerprint
        self._needs_model = needs_model
        self._student = student
        self._keeps_originals = len(prompts) > 1
        self._models_read_facts = bool(task.facts) and any(one.reads_facts for one in prompts)
        self._warnings = InputWarnings(task)
        self.reader = EventReader(task, task.input, prompt.sees_frames, self._warnings)
        self.losses = Losses(task.name)
        self._fact_rule = FactRule(task) if task.facts else None
        self._fact_paths = [] if self._fact_rule is None else self._fact_rule.paths
        self.history_rule = HistoryRule(task) if task.keeps_history else None
        self._has_facts = self._fact_rule is not None or self.history_rule is not None
        self._shares_segments = shares_segments
        self._remembered_segment = lru_cache(_REMEMBERED_SEGMENTS)(partial(_tokenise_json, prompt))
        self.window_digest = window_digest(task)
        self._window_rule = None
        if task.window is not None:

            def segment_of(content: MaskedEvent) -> Segment:
                return tokenise(prompt, content).segment

            self._window_rule = WindowRule(
                task.window, prompt.window_room, fingerprint, self.window_digest, segment_of, self._keeps_originals
            )

    def with_mapping(self, mapping: Input) -> "Intake":
        """Returns an intake that finds an event's parts by another [input] than the task's."""
        other = copy.copy(self)
        other.reader = EventReader(self.prompt.task, mapping, self.prompt.sees_frames, self._warnings)
        return other

    def admit(self, records: list[Record], state: StreamState, cache: AnswerCache | None = None) -> EventBatch:
        """Admits the next records of the stream that `state` belongs to. A record with `each` must be split already.

        An event that is refused keeps its row, and leaves the state as it was. Without a cache, each event that is
        judged has a window of its own.
        """
        opened = self.open(records, state, cache)
        for row in range(len(records)):
            self.admit_row(opened, row)
        return self.close(opened, len(records))

    def open(self, records: list[Record], state: StreamState, cache: AnswerCache | None) -> OpenBatch:
        """Reads records, and changes no state yet."""
        batch, decoded, masked = self.reader.read(records)
        lookup = Lookup(batch, cache, self._fingerprint, self._needs_model)
        return OpenBatch(batch, decoded, masked, state, lookup, self._ask_student(batch, masked))

    def _ask_student(self, batch: EventBatch, masked: list[Any]) -> list[Answered | None]:
        if self._student is None:
            return []
        try:
            of_student = self._student.answer(masked)
        except Exception:  # One event is to blame, and the others' answers mustn't depend on it.
            of_student = [_answer_alone(self._student, state) for state in masked]
        for row, (event, answered) in enumerate(zip(batch.events, of_student, strict=True)):
            # These take the usual way, which refuses them.
            if answered and (event.image is not None or (answered.truncated and has_html_document(masked[row]))):
                of_student[row] = None
        return of_student

    def admit_row(self, opened: OpenBatch, row: int) -> None:
        if row in opened.batch.unjudged:
            return
        try:
            if self._has_facts:
                self._admit_with_facts(opened, row)
            else:
                self._find_answers(opened, row, None)
        except Exception as error:
            opened.batch.fail(row, error)

    def close(self, opened: OpenBatch, rows: int) -> EventBatch:
        """Returns the batch of the rows that were admitted. The records after those are for the next batch."""
        batch = opened.batch
        batch.keep_first(rows)
        self._let_go_of_unused_state(batch, opened.state)
        self.losses.add(batch.losses)
        for row, outcome in batch.unjudged.items():
            if not isinstance(outcome, Skipped) and is_skipped(outcome.code, self.prompt.task.input):
                batch.unjudged[row] = Skipped("empty")
        return batch

    def admit_to_student(self, record: Record, state: Any, facts: Facts | None) -> EventBatch | None:
        """Returns the batch of one event that belongs to no stream, if the task's student answers it."""
        batch = _batch_of_one(record, state, facts)
        batch.answers = self._ask_student(batch, [self.reader.masked(state)])
        return batch if any(batch.answers) else None

    def admit_for_models(self, record: Record, state: Any, cache: AnswerCache | None) -> EventBatch:
        """Returns the batch of one text that passes the student by. Raises EventError if the model can't read it."""
        batch = _batch_of_one(record, state, None)
        window = self._window_of(batch, 0, MaskedEvent(self.reader.masked(state), None), Windows())
        return self.admit_tokenised(record, window, None, cache)

    def admit_tokenised(
        self, record: Record, window: WindowSnapshot, facts: Facts | None, cache: AnswerCache | None
    ) -> EventBatch:
        """Returns the batch of one event that belongs to no stream, and that its caller has tokenised."""
        batch = _batch_of_one(record, None, facts)
        Lookup(batch, cache, self._fingerprint, self._needs_model).add(0, window, self.prompt.sees_frames)
        return batch

    def window_of_known(self, batch: EventBatch, row: int) -> WindowSnapshot:
        """Returns an admitted row's window. One whose answers were known by its state has none yet."""
        if row in batch.windows:
            return batch.windows[row]
        facts = batch.facts[row].values if row in batch.facts else None
        content = MaskedEvent(self.reader.masked(batch.events[row].state), None, facts)
        return self._window_of(batch, row, content, Windows())

    def facts_alone(self, fields: dict[str, Any]) -> Facts | None:
        """Returns the facts of an event that belongs to no stream, from its fields by path. None may need a history."""
        if self._fact_rule is None:
            return None
        return self._fact_rule.facts_alone([fields.get(path) for path in self._fact_paths])

    def _admit_with_facts(self, opened: OpenBatch, row: int) -> None:
        """Works out an event's facts first, and stores its history last, once the model is known to read it."""
        batch, decoded, state = opened.batch, opened.decoded, opened.state
        record, key = batch.records[row], batch.events[row].key
        values = list(map(decoded.named[row].get, self._fact_paths)) if self._fact_paths else []
        if self._fact_rule is not None and self._fact_rule.reads_kind:
            values.append(kind_of(opened.masked[row]))
        rule = self.history_rule
        if rule is None:
            cells = self._cells_of(record, values)
            facts = None if self._fact_rule is None else self._fact_rule.facts(cells, None)
            self._find_answers(opened, row, facts)
        elif state.histories.has_counted(key, record.position):
            self._cells_of(record, values)  # An event that was refused the first time is refused again.
            _pass_over(batch, row, state)
            return
        else:
            update = self._history_update(rule, batch, row, decoded, values, state)
            facts = update.facts
            if update.is_duplicate:
                batch.unjudged[row] = Skipped("duplicate")
            else:
                self._find_answers(opened, row, facts)
            batch.history_positions[row] = update.position
            if (change := rule.store(state.histories, key, update)) is not None:
                batch.history_changes[row] = change
                batch.losses += change.losses
        if facts is not None:
            batch.facts[row] = facts
            if facts.unreadable or facts.is_late:
                self._warnings.check_facts(record, facts)

    def _cells_of(self, record: Record, values: list[Any]) -> Cells:
        """Reads the fields of an event's facts. Raises EventError for one that is ambiguous."""
        cells, warning = ({}, None) if self._fact_rule is None else self._fact_rule.read(values, None)
        if warning:
            self._warnings.warn_of_number(record, warning)
        return cells

    def _history_update(
        self, rule: HistoryRule, batch: EventBatch, row: int, decoded: Decoded, values: list[Any], state: StreamState
    ) -> HistoryUpdate:
        record, event = batch.records[row], batch.events[row]
        time_ms, elapsed = batch.time_of(row)
        identity = identity_of(record, decoded, row, self.reader.mapping)
        update = rule.prepare(state.histories, event.key, values, time_ms, identity, record.is_resent, elapsed)
        if update.warning:
            self._warnings.warn_of_number(record, update.warning)
        return update

    def _find_answers(self, opened: OpenBatch, row: int, facts: Facts | None) -> None:
        """Gives a row its answers, or else a miss. If the model can't read it, this raises before a window changes."""
        if opened.of_student and (answered := opened.of_student[row]) is not None:
            opened.batch.answers[row] = answered
            return
        batch, masked, lookup = opened.batch, opened.masked[row], opened.lookup
        image = batch.events[row].image
        values = None if facts is None else facts.values
        key = None
        if lookup.has_cache and self._window_rule is None and image is None:
            key = state_key([masked, values] if self._models_read_facts else masked)
            if lookup.find(row, key):
                return
        window = self._window_of(batch, row, MaskedEvent(masked, image, values), opened.state.windows)
        lookup.add(row, window, self.prompt.sees_frames, key)

    def _window_of(self, batch: EventBatch, row: int, content: MaskedEvent, windows: Windows) -> WindowSnapshot:
        """Tokenises an event, and returns what its questions see: its key's window with it, or the event alone."""
        record = batch.records[row]
        is_html = has_html_document(content.state)
        if is_html:
            self._warnings.warn_of_html(record)
        segment, truncated = self._tokenise(content)
        if is_html and truncated:
            raise EventError("overflow", _LONG_HTML)

        if self._window_rule is None:
            window = WindowSnapshot((segment,), originals=(Original(content),) if self._keeps_originals else ())
        else:
            key = batch.events[row].key
            time_ms, elapsed = batch.time_of(row)
            window = windows.add(self._window_rule, key, time_ms, segment, content, record.time_ms, elapsed)
            batch.losses += window.losses
        window.state = content.state
        window.truncated = truncated
        if content.image is not None and (frame := frame_of(segment)) is not None:
            window.frame_digest = frame.digest
        return window

    def _tokenise(self, content: MaskedEvent) -> Tokenised:
        if self._shares_segments and content.image is None:
            state_json = msgspec.json.encode(with_facts(self.prompt, content.state, content.facts))
            if len(state_json) <= _LONGEST_REMEMBERED_STATE:
                return self._remembered_segment(state_json)
        return tokenise(self.prompt, content)

    def _let_go_of_unused_state(self, batch: EventBatch, state: StreamState) -> None:
        """After an edit, the events' keys may have a window or a history that the task no longer uses."""
        if self._window_rule is None and state.windows:
            for row in batch.judged_rows():
                dropped = state.windows.drop(batch.events[row].key)
                batch.dropped_windows += dropped
                batch.losses += [Loss("window", "edit")] * len(dropped)
        if self.history_rule is None and state.histories:
            for row in batch.judged_rows():
                if state.histories.get(batch.events[row].key) is not None:
                    self._warnings.warn_of_unused_history(batch.records[row])


def _answer_alone(student: StudentStage, state: Any) -> Answered | None:
    try:
        return student.answer([state])[0]
    except Exception:  # It goes on to the task's model, which answers it or refuses it.
        return None


def _batch_of_one(record: Record, state: Any, facts: Facts | None) -> EventBatch:
    batch = EventBatch([record], [Event(id=record.id, state=state)], times=[None], answers=[None])
    if facts is not None:
        batch.facts[0] = facts
    return batch


def _pass_over(batch: EventBatch, row: int, state: StreamState) -> None:
    """Skips an event that is already in the restored history. This happens after a crash in at-least-once mode.

    Its decision was published before that history was stored, and its facts can't be had again.
    """
    record = batch.records[row]
    record.is_context = True
    batch.unjudged[row] = Skipped("context")
    if dropped := state.windows.drop(batch.events[row].key):
        batch.dropped_windows += dropped
        log.warning("%s was stored in its history and not in its window, which begins again", record.location)


def _tokenise_json(prompt: EventPrompt, state_json: bytes) -> Tokenised:
    return Tokenised(*prompt.event(msgspec.json.decode(state_json)))
