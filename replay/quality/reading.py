"""Reads labelled events from one or more inputs, with their windows and facts, as a run of the task would see them."""

import dataclasses
import hashlib
import logging
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from riparian.replay.compare.sides import shown_text
from riparian.replay.quality import leaks, progress
from riparian.replay.quality.examples import Example, Examples, GivenLabel, Refusal, labelled_input
from riparian.replay.quality.joining import Join
from riparian.replay.quality.label_file import LabelFile
from riparian.replay.quality.labels import LabelReader
from riparian.replay.quality.recognition import Arrival, Identified, identify
from riparian.schemas.errors import RiparianError
from riparian.schemas.facts import FactValues
from riparian.stream_worker.events.decoding import is_skipped
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.refusals import UnfitTable
from riparian.stream_worker.events.stream_state import StreamState
from riparian.stream_worker.events.windows import WindowSnapshot
from riparian.stream_worker.pipeline.intake import Admission, Intake

log = logging.getLogger(__name__)


class NamedInput(NamedTuple):
    name: str  # for messages
    records: Iterable[Record]


class _EventLabels(NamedTuple):
    """The labels that one record, or one file of labels, gives an event."""

    identity: Hashable
    file: int
    options: dict[str, int]  # by question


def read_examples(intake: Intake, inputs: Sequence[NamedInput], label_files: Sequence[LabelFile] = ()) -> Examples:
    """Reads the inputs as one stream, before any event is judged, so that a wrong label shows at once.

    Unlabelled events still enter windows and histories. An event that comes again counts once, with its last label.
    With `label_files`, the events' own labels aren't used. Raises RiparianError if the task reads a label.
    """
    return _Reader(intake, inputs, label_files).read()


class _Reader:
    def __init__(self, intake: Intake, inputs: Sequence[NamedInput], label_files: Sequence[LabelFile]) -> None:
        self._intake = intake
        self._task = intake.prompt.task
        self._mapping = self._task.input if label_files else labelled_input(self._task)
        self._inputs = inputs
        self._names = [name for name, _ in inputs]
        self._label_files = label_files
        self._join = Join(label_files, self._names) if label_files else None
        self._state = StreamState()
        self._events_by_key: Counter[str | None] = Counter()
        self._examples: dict[Hashable, Example] = {}  # by identity; each has a label, or may still get one
        self._fields: dict[Hashable, leaks.Fields] = {}  # by identity, what the task reads of each of those
        self._labels: list[_EventLabels] = []
        self._identities: set[Hashable] = set()
        self._duplicates = 0
        self._refusals: list[Refusal] = []

    def read(self) -> Examples:
        sees_frames = self._intake.prompt.sees_frames
        streams: list[Iterable[Arrival]] = [
            identify(each_item(records, self._mapping), self._task, self._mapping, sees_frames)
            for _, records in self._inputs
        ]
        homes: dict[Hashable, int] = {}
        if len(streams) > 1 and self._task.looks_back:
            lists = [list(stream) for stream in streams]
            streams, homes = [*lists], _home_inputs(lists)
        for index, arrivals in enumerate(streams):
            self._read_input(index, arrivals, homes)
        if self._join is not None:
            self._labels = [_EventLabels(*labels) for labels in self._join.finish()]

        name = ", ".join(self._names)
        if self._label_files:
            name += f", with the labels of {', '.join(file.name for file in self._label_files)}"
        labelled = self._with_labels()
        if not labelled:
            raise RiparianError(
                f"{name} {'has' if len(self._names) == 1 else 'have'} no labelled event. {self._advice}"
            )
        leaks.check(self._task, name, [(self._fields[identity], example) for identity, example in labelled.items()])
        return Examples(
            name,
            list(labelled.values()),
            unlabelled=len(self._identities) - len(labelled),
            refusals=self._refusals,
            is_model_labelled=any(file.is_model_labelled for file in self._label_files),
            duplicates=self._duplicates,
        )

    @property
    def _advice(self) -> str:
        return (
            'Labels go in "labels": {"QUESTION": ...}, a column labels.QUESTION, '
            "where the task's [input] labels says, or in another file, with --labels. "
            f"Its questions are {', '.join(list(self._task.questions)[:12])}."
        )

    def _read_input(self, index: int, arrivals: Iterable[Arrival], homes: dict[Hashable, int]) -> None:
        name = self._names[index]
        label_reader = LabelReader(self._task.questions, name)
        has_own_labels = False
        with progress.step(f"reading {name}") as reading:
            for record, payload, identified in arrivals:
                reading.done += 1
                admission = None
                if identified is None or homes.get(identified.identity, index) == index:
                    admission = self._admit(record, payload, name)
                if identified is None or record.is_context or (admission and admission.failure):
                    continue

                written = identified.event.labels or {}
                has_own_labels = has_own_labels or any(label not in (None, "") for label in written.values())
                if self._join is not None:
                    is_wanted = self._join.names(identified, index)
                else:
                    options = label_reader.read(written, record.place)
                    if options:
                        self._labels.append(_EventLabels(identified.identity, index, options))
                    is_wanted = bool(options) or identified.can_repeat

                if admission is None or admission.window is None or identified.identity in self._identities:
                    self._duplicates += 1
                    continue
                self._identities.add(identified.identity)
                if is_wanted:
                    self._keep(identified, admission, index)
        label_reader.finish()

        if len(self._names) > 1 and self._join is not None and has_own_labels:
            log.warning("%s has labels of its own, which count only if you also give it to --labels", name)
        if len(self._names) > 1 and self._join is None and not has_own_labels:
            log.warning("%s has no labelled event. %s", name, self._advice)

    def _admit(self, record: Record, payload: Payload, name: str) -> Admission:
        """Adds a record to the stream, and notes it if it is refused."""
        try:
            admission = self._intake.admit(record, self._state, self._mapping, payload)
        except UnfitTable as error:
            raise RiparianError(f"{name}: {error}") from None
        failure = admission.failure
        if failure is not None and not is_skipped(failure.code, self._task.input):
            place = record.place if len(self._names) == 1 else f"{name}: {record.place}"
            self._refusals.append(Refusal(place, failure.message))
            log.error("%s: %s", place, failure.message)
        if admission.window is not None:
            self._events_by_key[admission.event.key] += 1
        return admission

    def _keep(self, identified: Identified, admission: Admission, index: int) -> None:
        event, window = admission.event, admission.window
        assert window is not None
        facts = None if admission.facts is None else admission.facts.values
        event_id = event.id or ""
        if len(self._names) > 1 and not identified.has_own_id:
            event_id = f"{self._names[index]}:{event_id}"
        self._examples[identified.identity] = Example(
            id=event_id,
            text=shown_text(event.state) or "(a frame)",
            labels={},
            events=window.events,
            key=event.key,
            number=self._events_by_key[event.key],
            digest=_digest(window, facts),
            originals=window.originals,
            facts=facts,
            time_ms=admission.time_ms,
            event_digests=identified.digests,
        )
        self._fields[identified.identity] = leaks.Fields(window.state, identified.state_path, identified.fact_fields)
        if self._join is not None:
            self._join.add(identified, index)

    def _with_labels(self) -> dict[Hashable, Example]:
        """Returns the examples that got a label, in the order of the stream."""
        given: dict[Hashable, dict[str, list[GivenLabel]]] = {}
        for identity, file, options in self._labels:
            for question, option in options.items():
                given.setdefault(identity, {}).setdefault(question, []).append(GivenLabel(file, option))
        labelled = {}
        for identity, example in self._examples.items():
            if own := given.get(identity):
                last_labels = {question: labels[-1].option for question, labels in own.items()}
                labelled[identity] = dataclasses.replace(example, labels=last_labels, given=own)
        return labelled


def _home_inputs(inputs: list[list[Arrival]]) -> dict[Hashable, int]:
    """Returns for each event the longest input that has it, since that has the events which came before it.

    So a corrected event keeps its window and its facts, even if the file of corrections comes first.
    """
    homes: dict[Hashable, int] = {}
    for index in sorted(range(len(inputs)), key=lambda index: -len(inputs[index])):
        for arrival in inputs[index]:
            if arrival.identified is not None:
                homes.setdefault(arrival.identified.identity, index)
    return homes


def _digest(window: WindowSnapshot, facts: FactValues | None) -> int:
    """Returns 64 bits that stand for what the window's newest event shows."""
    shown = f"{window.frame_digest} {window.events[-1].text}".encode()
    if facts:
        shown += msgspec.json.encode(facts)
    return int.from_bytes(hashlib.sha256(shown).digest()[:8])
