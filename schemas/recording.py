"""The entries of a recording, and the tasks that a worker keeps for one, each in version 1 of its format."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from riparian.schemas.decision import Failure, FrameFacts, Source
from riparian.schemas.defaults import with_defaults_of
from riparian.schemas.task import Task
from riparian.schemas.triggers import TriggerStates


class KeptTask(msgspec.Struct, kw_only=True):
    """A task as it ran, which a worker keeps in a topic. It has all that a recording needs, except the model."""

    schema: Literal[1] = 1
    fingerprint: str
    edition: str  # the digest of its [triggers] and [output]
    window_basis: str  # Only the workers of 0.1.0 read it, during an upgrade.
    parts: dict[str, str]  # The fingerprint was made from these.
    task: bytes  # The task is stored as JSON, with the precision that ran.
    fitted: bytes | None  # These are the contents of the task's fitted file.
    defaults: int = 1  # the version of the defaults with which it ran
    release: str | None = None  # the release of Riparian that ran it
    student: bytes | None = None  # These are the contents of its student's file.


class TaskEntry(msgspec.Struct, kw_only=True, tag="task"):
    """A task as it ran. Its entry comes before the first event that it judged."""

    fingerprint: str
    parts: dict[str, str]  # The fingerprint was made from these.
    task: bytes  # The task is stored as JSON, with the precision that ran.
    fitted: bytes | None = None  # These are the contents of the task's fitted file.
    tensors: dict[str, int]  # Each of the model's tensors has its CRC-32 here, so that a changed one can be named.
    # The first release lacks this key. It restarted a key's window whenever another fingerprint judged the key.
    windows_outlast_tasks: bool = False
    edition: str = ""  # the digest of its [triggers] and [output]
    defaults: int = 1  # the version of the defaults with which it ran
    release: str | None = None  # the release of Riparian that ran it
    student: bytes | None = None  # These are the contents of its student's file.


def stored_task(stored: KeptTask | TaskEntry) -> Task:
    """Returns a stored task, with the defaults that it ran with. Its files' paths are left out, and never opened.

    Raises msgspec.DecodeError or UnicodeDecodeError if it can't be read.
    """
    task = replace(msgspec.json.decode(stored.task, type=Task), fitted=None, student=None)
    return with_defaults_of(stored.defaults, task)


class EventEntry(msgspec.Struct, kw_only=True, omit_defaults=True, tag="event"):
    """A record as the pipeline got it, and what was published for it."""

    value: bytes
    source: Source
    id: str
    key: str | None = None
    binary_key: bytes | None = None
    time_ms: int | None = None
    failure: Failure | None = None
    frame: FrameFacts | None = None
    arrived_ms: int  # This lets the stream be sent again at its original pace.
    pixels: str | None = None  # This is the SHA-256 of the frame as the model saw it.
    decisions: list[bytes]  # Each is JSON. There is exactly one, unless the decision was lost or repeated.
    is_context: bool = False  # A context event is recorded only to fill the windows of later events.
    # The key's events are counted from this number, because those before this one aren't in the recording.
    number: int | None = None
    # The states of its key's triggers before this event. They are stored if the events that led to them are not.
    trigger_states: TriggerStates | None = None
    edition: str = ""  # the `edition` of the task that judged it
    begins_history: bool = False  # Its key's history is emptied before it.
    is_resent: bool = False
    fingerprint: str | None = None  # the fingerprint of its task, for a context event that had no decision


class End(msgspec.Struct, tag="end"):
    """The last entry. A recording that lacks it was cut off."""


Entry = TaskEntry | EventEntry | End
