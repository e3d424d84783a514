"""Reads labelled events from one or more inputs, with their windows and facts, as a run of the task would see them."""

import logging
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from riparian.engine.scoring.decoder_prompt import DecoderPrompt
from riparian.engine.scoring.prompt import EventPrompt
from riparian.learning import progress
from riparian.learning.labels import leaks
from riparian.learning.labels.batches import record_batches
from riparian.learning.labels.examples import Example, Examples, GivenLabel, RefusedEvent, example_of, labelled_input
from riparian.learning.labels.flat_fields import flattened
from riparian.learning.labels.identity import EventIdentifier, Identified
from riparian.learning.labels.join import Join
from riparian.learning.labels.label_file import LabelFile
from riparian.learning.labels.label_reader import LabelReader, option_index
from riparian.learning.labels.picked_files import is_unfair
from riparian.learning.labels.reservoir import Reservoir
from riparian.schemas.decision import Failure
from riparian.schemas.errors import RiparianError
from riparian.schemas.event import PICKED, Event
from riparian.schemas.facts import FactValues
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.items import each_item
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch import EventBatch, Skipped
from riparian.stream_worker.pipeline.intake import Intake
from riparian.stream_worker.pipeline.refusals import UnfitTable
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.windows import WindowSnapshot

log = logging.getLogger(__name__)

_SAMPLED_BY_TEXT_ENCODER = 1000
_SAMPLED_BY_OTHER_MODELS = 100


class NamedInput(NamedTuple):
    name: str  # for messages
    records: Iterable[Record]
    mapping: Input | None = None  # how it is read, if not as the task's other inputs are


class LabelledInputs(NamedTuple):
    inputs: Sequence[NamedInput]
    label_files: Sequence[LabelFile] = ()  # With any, the events' own labels aren't used.
    unlisted: str | None = None  # the label of the events that those files don't name


class _Admitted(NamedTuple):
    """One record of an input. It has no event if it was refused, and no window if it repeats another."""

    record: Record
    event: Event | None
    window: WindowSnapshot | None = None
    facts: FactValues | None = None
    time_ms: int | None = None
    number: int = 0  # its position among its key's events


def read_examples(
    prompts: Sequence[EventPrompt],
    labelled: LabelledInputs,
    sampled: int = 0,
    needs_labels: bool = True,
) -> Examples:
    """Reads the inputs as one stream, before any event is judged, so that a wrong label shows at once.

    Unlabelled events still enter windows and histories. An event that comes again counts once, with its last label.
    `prompts` are those of the task's stages. At most `sampled`
    unlabelled events are kept. Raises RiparianError if the task reads a label.
    """
    return _Reader(prompts, labelled, sampled).read(needs_labels)


def sample_size(prompts: Sequence[EventPrompt]) -> int:
    """Returns how many unlabelled events a task can judge in a few seconds, for a summary of its answers."""
    is_quick = prompts[0].reads_text and not isinstance(prompts[0], DecoderPrompt)
    return _SAMPLED_BY_TEXT_ENCODER if is_quick else _SAMPLED_BY_OTHER_MODELS


class _Reader:
    def __init__(self, prompts: Sequence[EventPrompt], labelled: LabelledInputs, sampled: int) -> None:
        inputs, label_files, unlisted = labelled
        self._task = prompts[0].task
        usual = self._task.input if label_files else labelled_input(self._task)
        self._mappings = [one.mapping or usual for one in inputs]
        intake = Intake(prompts, shares_segments=True)
        self._intakes = [intake.with_mapping(mapping) for mapping in self._mappings]
        self._inputs = inputs
        self._unlisted = {} if unlisted is None else _unlisted_options(unlisted, self._task, label_files)
        self._picked: set[Hashable] = set()  # by identity
        self._names = [one.name for one in inputs]
        self._label_files = label_files
        self._join = Join(label_files, self._names) if label_files else None
        self._state = StreamState()
        self._events_by_key: Counter[str | None] = Counter()
        self._rows: dict[Hashable, int | None] = {}  # by each event's identity, its index in the examples, if any
        self._examples: list[Example] = []  # Each has a label, or may still get one.
        self._unlabelled: Reservoir[tuple[Hashable, Example]] = Reservoir(sampled)  # with their identities
        self._columns = leaks.Columns()
        self._given: dict[Hashable, tuple[GivenLabel, ...]] = {}  # by identity
        self._shared_labels: dict[tuple[GivenLabel, ...], tuple[GivenLabel, ...]] = {}  # Equal ones are held once.
        self._duplicates = 0
        self._refusals: list[RefusedEvent] = []

    def read(self, needs_labels: bool) -> Examples:
        streams: list[Iterable[Record]] = [
            each_item(one.records, mapping) for one, mapping in zip(self._inputs, self._mappings, strict=True)
        ]
        copies: list[set[int]] = [set() for _ in streams]
        if len(streams) > 1 and self._task.looks_back:
            lists = [list(stream) for stream in streams]
            streams, copies = [*lists], self._find_copies(lists)
        for index, records in enumerate(streams):
            self._read_input(index, records, copies[index])
        if self._join is not None:
            for identity, file, options in self._join.finish():
                self._give(identity, file, options)

        name = ", ".join(self._names)
        if self._label_files:
            name += f", with the labels of {', '.join(file.name for file in self._label_files)}"
        labelled = self._with_labels()
        if not labelled:
            lack = f"{name} {'has' if len(self._names) == 1 else 'have'} no labelled event"
            if needs_labels or self._join is not None or not self._rows:
                raise RiparianError(f"{lack}. {self._advice}")
            log.info("%s, so no accuracy is measured. %s", lack, self._advice)
        leaks.check(self._task, name, self._examples, self._columns)
        return Examples(
            name,
            labelled,
            unlabelled=len(self._rows) - len(labelled),
            refusals=self._refusals,
            is_model_labelled=any(file.is_model_labelled for file in self._label_files),
            duplicates=self._duplicates,
            sample=[example for identity, example in self._unlabelled.items() if identity not in self._given],
        )

    @property
    def _advice(self) -> str:
        return (
            'Labels go in "labels": {"QUESTION": ...}, a column labels.QUESTION, '
            "where the task's [input] labels says, or in another file, with --labels. "
            f"Its questions are {', '.join(list(self._task.questions)[:12])}."
        )

    def _find_copies(self, inputs: list[list[Record]]) -> list[set[int]]:
        """Returns for each input the positions of the events that a longer input has too.

        Such an event enters the stream from the longer input, which also has the events before it. So a corrected
        event keeps its window and its facts, even if the file of corrections comes first.
        """
        copies: list[set[int]] = [set() for _ in inputs]
        homes: dict[Hashable, int] = {}
        for index in sorted(range(len(inputs)), key=lambda index: -len(inputs[index])):
            identifier = EventIdentifier(self._task, self._mappings[index])
            for position, record in enumerate(inputs[index]):
                if (event := self._decode(record, index)) is not None:
                    identity = identifier.identify(record, event).identity
                    if homes.setdefault(identity, index) != index:
                        copies[index].add(position)
        return copies

    def _decode(self, record: Record, index: int) -> Event | None:
        """Returns a record's event without adding it to the stream, or None if it has none."""
        event, error = decode(record, self._mappings[index], self._intakes[index].prompt.sees_frames)
        return event if error is None else None

    def _read_input(self, index: int, records: Iterable[Record], copies: Container[int]) -> None:
        name = self._names[index]
        label_reader = LabelReader(self._task.questions, name)
        identifier = EventIdentifier(self._task, self._mappings[index])
        has_own_labels = False
        with progress.step(f"reading {name}") as reading:
            for admitted in self._admit(records, copies, index):
                reading.done += 1
                record, event = admitted.record, admitted.event
                if event is None or record.is_context:
                    continue

                identified = identifier.identify(record, event, admitted.time_ms)
                written = event.labels or {}
                has_own_labels = has_own_labels or any(label not in (None, "") for label in written.values())
                if self._join is not None:
                    is_wanted = is_labelled = self._join.names(identified, index)
                    is_picked = not self._unlisted and self._join.is_picked(identified, index)
                    if self._unlisted and not self._join.is_listed(identified):
                        self._give(identified.identity, 0, self._unlisted)
                        is_wanted = is_labelled = True
                else:
                    options = label_reader.read(written, record.location)
                    if options:
                        self._give(identified.identity, index, options)
                    is_labelled, is_picked = bool(options), is_unfair(written.get(PICKED))
                    is_wanted = is_labelled or identified.can_repeat

                if is_picked:
                    self._picked.add(identified.identity)
                if admitted.window is None or identified.identity in self._rows:
                    self._duplicates += 1
                    continue
                self._rows[identified.identity] = len(self._examples) if is_wanted else None
                if is_wanted:
                    self._keep(identified, admitted, index)
                if not (is_labelled or is_picked):
                    self._unlabelled.offer(partial(self._sampled, identified, admitted, index))
        label_reader.finish()

        if len(self._names) > 1 and self._join is not None and has_own_labels:
            log.warning("%s has labels of its own, which count only if you also give it to --labels", name)
        if len(self._names) > 1 and self._join is None and not has_own_labels:
            log.warning("%s has no labelled event, so it serves as a sample of the stream. %s", name, self._advice)

    def _admit(self, records: Iterable[Record], copies: Container[int], index: int) -> Iterator[_Admitted]:
        """Adds an input's records to the stream, except those at the positions of `copies`. Yields each, in order."""
        name, start = self._names[index], 0
        for some_records in record_batches(records):
            by_position = dict(enumerate(some_records, start))
            start += len(some_records)
            own = [record for position, record in by_position.items() if position not in copies]
            try:
                batch = self._intakes[index].admit(own, self._state)
            except UnfitTable as error:
                raise RiparianError(f"{name}: {error}") from None
            rows = iter(range(len(batch)))
            for position, record in by_position.items():
                if position in copies:
                    yield _Admitted(record, self._decode(record, index))
                else:
                    yield self._take_row(batch, next(rows), name)

    def _take_row(self, batch: EventBatch, row: int, name: str) -> _Admitted:
        """Counts a row among its key's events, or notes that it is refused."""
        record, event, outcome = batch.records[row], batch.events[row], batch.unjudged.get(row)
        if isinstance(outcome, Failure):
            location = record.location if len(self._names) == 1 else f"{name}: {record.location}"
            self._refusals.append(RefusedEvent(location, outcome.message))
            log.error("%s: %s", location, outcome.message)
            return _Admitted(record, None)
        time_ms, _ = batch.time_of(row)
        if isinstance(outcome, Skipped):
            return _Admitted(record, event if outcome.reason == "duplicate" else None, time_ms=time_ms)
        self._events_by_key[event.key] += 1
        facts = batch.facts[row].values if row in batch.facts else None
        return _Admitted(record, event, batch.windows[row], facts, time_ms, self._events_by_key[event.key])

    def _sampled(self, identified: Identified, admitted: _Admitted, index: int) -> tuple[Hashable, Example]:
        return identified.identity, self._example(identified, admitted, index)

    def _example(self, identified: Identified, admitted: _Admitted, index: int) -> Example:
        assert admitted.window is not None
        example = example_of(identified.event, admitted.window, admitted.facts)
        if len(self._names) > 1 and not identified.has_own_id:
            example.id = f"{self._names[index]}:{example.id}"
        example.number = admitted.number
        example.time_ms = admitted.time_ms
        example.event_digests = identified.digests
        return example

    def _keep(self, identified: Identified, admitted: _Admitted, index: int) -> None:
        window = admitted.window
        assert window is not None
        is_masked = window.state is not identified.event.state
        state_values = flattened(window.state, identified.state_path) if is_masked else identified.state_values
        self._columns.add(len(self._examples), state_values | identified.fact_values)
        self._examples.append(self._example(identified, admitted, index))
        if self._join is not None:
            self._join.add(identified, index)

    def _give(self, identity: Hashable, file: int, options: dict[str, int]) -> None:
        given = self._given.get(identity, ()) + tuple(GivenLabel(file, *label) for label in options.items())
        self._given[identity] = self._shared_labels.setdefault(given, given)

    def _with_labels(self) -> list[Example]:
        """Gives each example its last labels, and returns those that have any, in the order of the stream."""
        for identity, given in self._given.items():
            if (row := self._rows.get(identity)) is not None:
                self._examples[row].given = given
                self._examples[row].is_picked = identity in self._picked
                self._examples[row].labels = {label.question: label.option for label in given}
        return [example for example in self._examples if example.labels]


def _unlisted_options(label: str, task: Task, label_files: Sequence[LabelFile]) -> dict[str, int]:
    """Returns the option that a label means for each question that the files label, and that has such an option."""
    if label_files and all(file.picked for file in label_files):
        raise RiparianError(f"--unlisted is for a list of all the cases, and {label_files[0].name} has picked events")
    labelled = {question for file in label_files for labels in file.by_id.values() for question in labels}
    options, faults = {}, []
    for name in (name for name in task.questions if name in labelled):
        try:
            if (option := option_index(label, task.questions[name])) is not None:
                options[name] = option
        except ValueError as error:
            faults.append(f'for "{name}", {error}')
    if not options:
        raise RiparianError(f"--unlisted: {'; '.join(faults) or 'give a label'}")
    return options
