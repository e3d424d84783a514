"""Converts the pipeline's tasks and records to a recording's entries, and back."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from riparian.engine.scoring.fingerprint import stage_prefix
from riparian.engine.scoring.prompt import ModelFiles
from riparian.replay.recording.file import Recording
from riparian.schemas.errors import RiparianError
from riparian.schemas.recording import EventEntry, KeptTask, TaskEntry
from riparian.schemas.task import Task
from riparian.stream_worker.events.record import Record, video_time_ms
from riparian.stream_worker.pipeline.job import Job

_CLOCK_OFFSET = time.time() - time.perf_counter()


class RanTask(NamedTuple):
    """A task with the precisions in which it ran, and its fingerprint with the parts that it was made from."""

    task: Task
    fingerprint: str
    parts: dict[str, str]


def task_entry(kept: KeptTask, tensors: dict[str, int]) -> TaskEntry:
    return TaskEntry(
        fingerprint=kept.fingerprint,
        edition=kept.edition,
        parts=kept.parts,
        task=kept.task,
        fitted=kept.fitted,
        student=kept.student,
        tensors=tensors,
        windows_outlast_tasks=True,
        defaults=kept.defaults,
        release=kept.release,
    )


def tensor_checksums(models: Sequence[ModelFiles]) -> dict[str, int]:
    """Returns a checksum of each tensor of a task's models, by a name that begins with its stage's prefix."""
    checksums = {}
    for index, model in enumerate(models):
        for name, checksum in model.checkpoint.tensor_checksums().items():
            checksums[stage_prefix(index) + name] = checksum
    return checksums


def event_entry(record: Record, pixels: str | None, decisions: list[bytes]) -> EventEntry:
    times = (record.created_ms, video_time_ms(record.frame), round(1000 * (record.received + _CLOCK_OFFSET)))
    return EventEntry(
        value=record.own_value(),
        source=record.source,
        id=record.id,
        key=record.key,
        binary_key=record.binary_key,
        time_ms=record.time_ms,
        failure=record.failure,
        frame=record.frame,
        arrived_ms=next(time_ms for time_ms in times if time_ms is not None),
        pixels=pixels,
        decisions=decisions,
        is_context=record.is_context,
        is_resent=record.is_resent,
    )


def job_entries(job: Job) -> Iterator[EventEntry]:
    """Yields an entry for each event of a job that this process has decided."""
    for row, (record, decision) in enumerate(zip(job.batch.records, job.encoded_decisions(), strict=True)):
        if record.is_context:
            entry = event_entry(record, None, [])
            entry.fingerprint = job.loaded_task.fingerprint
        else:
            entry = event_entry(record, job.batch.frame_digest(row), [decision])
        entry.edition = job.loaded_task.trigger_digest
        yield entry


def record_of(entry: EventEntry) -> Record:
    return Record(
        value=entry.value,
        source=entry.source,
        id=entry.id,
        key=entry.key,
        binary_key=entry.binary_key,
        time_ms=entry.time_ms,
        failure=entry.failure,
        frame=entry.frame,
        is_context=entry.is_context,
        is_resent=entry.is_resent,
    )


def records_of(recording: Recording, speed: float | None = None) -> Iterator[Record]:
    """Yields the recorded events. With a `speed`, each comes when it is due, as if time ran that many times as fast."""
    began, first_ms = time.monotonic(), None
    for entry in recording:
        if isinstance(entry, EventEntry):
            if speed is not None and not entry.is_context:
                first_ms = entry.arrived_ms if first_ms is None else first_ms
                time.sleep(max(0, began + (entry.arrived_ms - first_ms) / 1000 / speed - time.monotonic()))
            yield record_of(entry)
    if recording.is_cut_off:
        raise RiparianError(f"{recording.path} is cut off, and was read as far as it goes")
