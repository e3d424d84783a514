"""Reads a recording's events, with the answers that the teacher itself gave them."""

from collections.abc import Callable, Iterator

from riparian.learning.distil.lessons import RecordedAnswers
from riparian.replay.recording.entries import record_of
from riparian.replay.recording.file import Recording
from riparian.schemas.decision import own_probabilities
from riparian.schemas.errors import RiparianError
from riparian.schemas.recording import TaskEntry
from riparian.stream_worker.events.record import Record


def recorded_lessons(
    recording: Recording, is_teacher: Callable[[TaskEntry], bool]
) -> Iterator[tuple[Record, RecordedAnswers]]:
    """An event has no answers if another task decided it, or if its decision leaves the probabilities out."""
    fingerprints = set()
    for entry in recording:
        if isinstance(entry, TaskEntry):
            if is_teacher(entry):
                fingerprints.add(entry.fingerprint)
            continue
        decisions = [one for one in recording.decisions(entry) if one.fingerprint in fingerprints]
        answers = decisions[0].answers if decisions else None
        is_whole = answers is not None and all(map(own_probabilities, answers.values()))
        yield record_of(entry), answers if is_whole else None
    if recording.is_cut_off:
        raise RiparianError(f"{recording.path} is cut off, and was read as far as it goes")
