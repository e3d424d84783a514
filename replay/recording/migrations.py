"""Reads the recordings of earlier releases. `schemas/defaults.py` migrates the tasks inside them.

A rule that was corrected is not kept here. The decisions that it changes differ, and the replay names their release.
"""

from collections.abc import Iterable

from riparian.engine.scoring.fingerprint import LATER_RULES
from riparian.schemas.recording import TaskEntry
from riparian.stream_worker.state.windows import Windows

# Another release may give these parts of a fingerprint other values, although the task and the model are the same.
_RELEASE_PARTS = {"task", "mask", *LATER_RULES}


def release_of(entry: TaskEntry) -> str:
    """Returns the name of the release that ran a task. The first two releases didn't store their names."""
    if entry.release:
        return entry.release
    return "0.1.0 (2ab6674)" if entry.windows_outlast_tasks else "0.1.0 (ec09cb6)"


def windows_for(entry: TaskEntry | None) -> Windows:
    """Returns empty windows for a recorded stream. The first release restarted a window at every change of task."""
    return Windows(entry is None or entry.windows_outlast_tasks)


def depend_on_the_release(fingerprint_parts: Iterable[str]) -> bool:
    """Returns whether a change of release alone can explain a change in all of these parts."""
    return set(fingerprint_parts) <= _RELEASE_PARTS
