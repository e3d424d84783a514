"""Reads a file of labels by id: a table, JSON Lines, or the decisions of another task."""

import logging
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from riparian.learning.labels.label_reader import LabelReader
from riparian.learning.labels.picked_files import is_unfair
from riparian.replay.compare.sides import Side, decision_of
from riparian.replay.recording.file import is_recording
from riparian.schemas.decision import Decision, likeliest
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.event import PICKED
from riparian.schemas.questions import NONE
from riparian.schemas.task import Input, Question, Task
from riparian.stream_worker.events.decoding import content_of
from riparian.stream_worker.events.fields import column_name, lookup, steps_to, without
from riparian.stream_worker.events.names import name_of, without_float_ending
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.inputs import read_records

log = logging.getLogger(__name__)

_NAMED_IDS = 5
_DECISION_FIELDS = {"schema", "status", "fingerprint"}


class LabelFile(NamedTuple):
    name: str
    by_id: dict[str, dict[str, int]]  # the right option's index, by id and then by question
    is_model_labelled: bool  # some of its labels are another task's answers
    picked: Collection[str] = ()  # the ids that were picked for what they are, and so are no fair sample
    listed: Collection[str] = ()  # every id that it has, even without a label


class LabelRow(NamedTuple):
    id: str
    written: dict[str, Any]  # by column
    location: str
    is_decision: bool = False
    is_picked: bool = False


def joining_id(event_id: str | None) -> str:
    """Returns the form in which a label's id and an event's are compared."""
    return without_float_ending((event_id or "").strip())


def named_ids(ids: Collection[str]) -> str:
    """Returns the first few ids, for a message."""
    shown = ", ".join(f'"{event_id[:60]}"' for event_id in list(ids)[:_NAMED_IDS])
    return shown if len(ids) <= _NAMED_IDS else f"{shown} and {len(ids) - _NAMED_IDS:,} more"


def read_label_file(path: str, task: Task, may_be_empty: bool = False) -> LabelFile:
    return label_file_of(path, label_rows(path, task.questions, task.input), task.questions, may_be_empty)


def label_file_of(
    path: str, written: Iterable[LabelRow], questions: dict[str, Question], may_be_empty: bool = False
) -> LabelFile:
    """Reads all of a file's labels. If an id's rows disagree on a question, it warns and drops that label."""
    reader = LabelReader(questions, path)
    rows = [(row, reader.read(row.written, row.location)) for row in written]
    reader.finish()

    options: dict[tuple[str, str], set[int]] = {}
    for row, labels in rows:
        for question, option in labels.items():
            options.setdefault((row.id, question), set()).add(option)
    if not options and not may_be_empty:
        raise RiparianError(
            f"{path} has no label for any of the task's questions. It needs a column, or an answer, named "
            f"{' or '.join(list(questions)[:12])}."
        )

    by_id: dict[str, dict[str, int]] = {}
    conflicting: dict[str, None] = {}
    for (event_id, question), given in options.items():
        if len(given) == 1:
            by_id.setdefault(event_id, {})[question] = given.pop()
        else:
            conflicting[event_id] = None
    if conflicting:
        log.warning(
            "%s: ids with conflicting labels are left out, %s in all: %s",
            path,
            f"{len(conflicting):,}",
            named_ids(conflicting),
        )
    picked, listed = {row.id for row, _ in rows if row.is_picked}, {row.id for row, _ in rows}
    return LabelFile(path, by_id, any(row.is_decision for row, _ in rows), picked, listed)


def label_rows(path: str, questions: Collection[str], mapping: Input) -> Iterator[LabelRow]:
    if is_recording(path):
        for entry in Side(path):
            yield _answers_as_labels(entry.decision, questions, f'the decision for "{entry.decision.id[:60]}"')
        return
    # The columns are passed as labels. The reader then finds a header below a title, and requires none of them.
    columns = [mapping.id or "id", *questions, *mapping.labels.values()]
    for record in read_records(path, Input(labels={column: column for column in columns})):
        fields = _fields_of(record, path)
        if fields.keys() >= _DECISION_FIELDS:
            yield _answers_as_labels(decision_of(record, path), questions, record.location)
        elif (row := _table_row(fields, questions, mapping, path, record.location)) is not None:
            yield row


def _fields_of(record: Record, path: str) -> dict[str, Any]:
    if record.failure is not None:
        raise RiparianError(f"{path}: {record.location}: {record.failure.message}")
    try:
        fields = content_of(record, Input())
    except EventError as error:
        raise RiparianError(f"{path}: {record.location}: {error.message}") from None
    if not isinstance(fields, dict):
        raise RiparianError(
            f"{path}: {record.location} is neither a JSON object nor a row of a table. Labels by id go in JSON Lines, "
            "or in a .csv or .tsv file with a header."
        )
    return fields


def _answers_as_labels(decision: Decision, questions: Collection[str], location: str) -> LabelRow:
    """Returns a decision's likeliest options. Where it has no answer, or was too unsure to act, it gives no label."""
    asked = {column_name(question) for question in questions}
    written = {}
    for question, answer in (decision.answers or {}).items():
        option, _ = likeliest(answer)
        if column_name(question) in asked and (answer.action != "abstain" or option == NONE):
            written[question] = option
    return LabelRow(joining_id(decision.id), written, location, is_decision=True)


def _table_row(
    fields: dict[str, Any], questions: Collection[str], mapping: Input, path: str, location: str
) -> LabelRow | None:
    """Returns a row's id and labels, or None if it has neither. Other columns are passed over."""
    id_paths = list(dict.fromkeys([mapping.id or "id", "id"]))
    id_path = next((one for one in id_paths if steps_to(fields, one) is not None), None)
    if id_path is None:
        names = " or ".join(f'"{one}"' for one in id_paths)
        raise RiparianError(f"{path}: {location} has no {names}, by which its labels are joined to an event")
    event_id = lookup(fields, id_path)
    if PICKED in fields and "labels" not in fields and isinstance(event_id, str):
        event_id = event_id.removeprefix("'")  # `pick` keeps a spreadsheet from changing it.
    fields = without(fields, id_path)
    fields |= {column_name(name): value for name, value in fields.items() if column_name(name) not in fields}

    written = {}
    for question in questions:
        for label_path in (mapping.labels.get(question), f"labels.{question}", question):
            if label_path is not None and steps_to(fields, label_path) is not None:
                written[question] = lookup(fields, label_path)
                break

    try:
        id_text = joining_id(name_of(event_id, "id"))
    except EventError as error:
        raise RiparianError(f"{path}: {location}: {error.message}") from None
    if id_text:
        return LabelRow(id_text, written, location, is_picked=is_unfair(fields.get(PICKED)))
    if any(label not in (None, "") for label in written.values()):
        raise RiparianError(f"{path}: {location} has a label, and its id is empty")
    return None
