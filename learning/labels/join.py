"""Joins files of labels to events by id."""

import logging
from collections.abc import Hashable, Iterator, Sequence

from riparian.learning.labels.identity import Identified
from riparian.learning.labels.label_file import LabelFile, joining_id, named_ids
from riparian.schemas.errors import RiparianError

log = logging.getLogger(__name__)


class Join:
    """Collects the events that each file of labels names.

    An event's own id is looked up in every file. The number of a line or a frame means something in one input only.
    With several inputs, it is therefore looked up only in the file of labels at the same position as its input.
    """

    def __init__(self, label_files: Sequence[LabelFile], input_names: Sequence[str]) -> None:
        self._files = label_files
        self._input_names = input_names
        self._first_id: str | None = None
        # Each file has the events that it names, by id and then by identity. A value is the event's `read` digest.
        self._events: list[dict[str, dict[Hashable, int]]] = [{} for _ in label_files]

    def names(self, identified: Identified, input_index: int) -> bool:
        """Returns whether some file has a label for the event."""
        self._first_id = self._first_id or identified.event.id
        return bool(self._files_of(identified, input_index))

    def is_listed(self, identified: Identified) -> bool:
        """Returns whether some file has a row for the event, even if that gives it no label."""
        return any(_id_of(identified) in file.listed for file in self._files)

    def is_picked(self, identified: Identified, input_index: int) -> bool:
        """An event that a fair file labels too belongs to that file's sample."""
        files = self._files_of(identified, input_index)
        return bool(files) and all(_id_of(identified) in self._files[file].picked for file in files)

    def add(self, identified: Identified, input_index: int) -> None:
        for file in self._files_of(identified, input_index):
            self._events[file].setdefault(_id_of(identified), {})[identified.identity] = identified.digests.read

    def _files_of(self, identified: Identified, input_index: int) -> list[int]:
        event_id = _id_of(identified)
        files = [index for index, file in enumerate(self._files) if event_id in file.by_id]
        if identified.has_own_id or len(self._input_names) == 1 or not files:
            return files
        if len(self._files) != len(self._input_names):
            raise RiparianError(
                f"{self._input_names[input_index]}: its events have no ids but their numbers, which every input has, "
                f'so the label for "{event_id}" in {self._files[files[0]].name} could mean several events. Give one '
                "--labels for each input, in the same order, or name the events' own id under [input] id."
            )
        return [index for index in files if index == input_index]

    def finish(self) -> Iterator[tuple[Hashable, int, dict[str, int]]]:
        """Yields each joined event's identity, with the index of a file and its labels, in the order of the files."""
        for index, (file, events) in enumerate(zip(self._files, self._events, strict=True)):
            for event_id in self._unambiguous_ids(file, events):
                for identity in events[event_id]:
                    yield identity, index, file.by_id[event_id]

    def _unambiguous_ids(self, file: LabelFile, events: dict[str, dict[Hashable, int]]) -> list[str]:
        """Returns the ids that match exactly one event, and warns of the others."""
        inputs = ", ".join(self._input_names)
        unmatched = [event_id for event_id in file.by_id if event_id not in events]
        ambiguous = {event_id: None for event_id, own in events.items() if len(set(own.values())) > 1}
        if ambiguous:
            log.warning(
                "%s: %s ids belong to several different events, so their labels are left out: %s",
                inputs,
                f"{len(ambiguous):,}",
                named_ids(ambiguous),
            )
        if len(ambiguous) == len(events):
            first = "none could be read"
            if self._first_id is not None:
                first = f"the first has the id {named_ids([self._first_id])}"
            raise RiparianError(
                f"no label of {file.name} belongs to one event of {inputs}. The labels are for "
                f"{named_ids(file.by_id) or 'no id'}, and of the events {first}. "
                "The task names an event's id under [input] id."
            )
        if unmatched:
            log.warning(
                "%s: %s ids match no event that was read from %s: %s",
                file.name,
                f"{len(unmatched):,}",
                inputs,
                named_ids(unmatched),
            )
        return [event_id for event_id in events if event_id not in ambiguous]


def _id_of(identified: Identified) -> str:
    return joining_id(identified.event.id)
