"""Runs a recording's events through the pipeline again."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import chain, islice

import msgspec
from msgspec.structs import replace

from riparian.engine.devices.settings import Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.fingerprint import SECOND_STAGE
from riparian.replay.recording import migrations
from riparian.replay.recording.entries import RanTask, record_of, tensor_checksums
from riparian.replay.recording.file import Recording
from riparian.schemas.decision import Decision, Failure, probabilities_of
from riparian.schemas.recording import EventEntry, TaskEntry
from riparian.schemas.task import Task
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.ordered_run import decide_in_order
from riparian.stream_worker.pipeline.task_store import kept_task_of
from riparian.stream_worker.state.expiry import KeyTimes
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.triggers import Triggers

_SHUFFLED = 64  # events at a time
_LONG_AGO_MS = 0  # the pipeline skips a job with this deadline, and keeps its position in the order


def is_judged(decision: Decision, refusal: Failure | None = None) -> bool:
    """Returns whether a decision follows from the event and the task alone, and not from load, routes or a fault.

    `refusal` is why the replay refuses the same record, if it does.
    """
    if decision.error is None:
        return decision.status == "ok" or decision.reason in ("empty", "duplicate")
    if decision.error.code == "too_large":
        return not _outgrew_its_topic(decision, refusal)
    return decision.error.code not in ("engine_failure", "invalid_answer", "no_route", "unkeyed_message")


def _outgrew_its_topic(decision: Decision, refusal: Failure | None) -> bool:
    """Returns whether a `too_large` error stands in for a decision that its output topic had no room for.

    Such an error keeps the usage, window and reason of the decision that it replaced. A record or an image that is too
    large has none of these, and the replay refuses it as too large again.
    """
    if decision.source.topic is None:
        return False
    was_admitted = decision.usage.input_tokens > 0 or any((decision.window, decision.reason, decision.facts))
    replaced_another_error = refusal is not None and refusal.code != "too_large"
    return was_admitted or replaced_another_error


@dataclass(slots=True, eq=False, kw_only=True)
class Played:
    """Holds an event's job in the replay, and what was recorded for it."""

    job: Job
    index: int
    entry: EventEntry
    recorded: list[Decision]
    triggers: Triggers  # the triggers of its stream
    is_chosen: bool = True

    @property
    def outgrew_its_topic(self) -> bool:
        """Whether its decision was replaced by an error after it had moved the triggers."""
        return any(decision.error and decision.error.code == "too_large" for decision in self.recorded)

    @property
    def comparable(self) -> list[Decision]:
        """The recorded decisions that the replay must give again."""
        return [decision for decision in self.recorded if is_judged(decision, self.job.failure)]


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    task: Task | None = None  # replaces the recorded tasks
    model: str | None = None  # where the model is now
    escalate_model: str | None = None  # and where the second one is
    only_id: str | None = None
    shuffle_seed: int | None = None


class Player:
    def __init__(self, recording: Recording, settings: Settings, options: ReplayOptions) -> None:
        self._recording = recording
        self._settings = settings
        self._options = options
        self._engines = EnginePool(settings)
        self._new_task = None if options.task is None else self._loaded_task(options.task, None)
        self.tasks: dict[tuple[str, str], TaskEntry] = {}  # by fingerprint and edition
        self._loaded_tasks: dict[tuple[str, str], LoadedTask] = {}
        self._streams: dict[object, StreamState] = {}
        self._latest_task: TaskEntry | None = None
        self.undecided = 0
        self._release = version("riparian")

    def _loaded_task(self, task: Task, fitted: bytes | None) -> LoadedTask:
        # Without a pinned digest, other weights show as a difference and don't stop the replay.
        task = task.with_models(lambda model: replace(model, digest=None))
        if self._options.model:
            task = replace(task, model=replace(task.model, path=self._options.model, revision=None))
        if self._options.escalate_model and task.escalate is not None:
            second_model = replace(task.escalate.model, path=self._options.escalate_model, revision=None)
            task = replace(task, escalate=replace(task.escalate, model=second_model))
        return LoadedTask(task, self._engines, fitted, is_recorded=self._options.task is None)

    def play(self) -> Iterator[Played]:
        """Yields the chosen events once they are decided, in the recording's order unless they are shuffled."""
        events: Iterable[Played] = self._admitted()
        if self._options.shuffle_seed is not None:
            events = _interleaved(iter(events), random.Random(self._options.shuffle_seed))
        waiting: dict[Job, Played] = {}

        def jobs() -> Iterator[Job]:
            for played in events:
                waiting[played.job] = played
                yield played.job

        for job in chain.from_iterable(decide_in_order(jobs(), self._settings)):
            played = waiting.pop(job)
            _move_triggers(played)
            if played.is_chosen:
                yield played

    def _admitted(self) -> Iterator[Played]:
        """Yields the events that aren't context. One that isn't chosen skips the model, and only moves triggers."""
        for index, entry in enumerate(self._recording):
            if isinstance(entry, TaskEntry):
                self.tasks[entry.fingerprint, entry.edition] = entry
                self._latest_task = entry
                continue
            recorded = self._recording.decisions(entry)
            if not (recorded or entry.fingerprint or self._new_task):
                self.undecided += 1
                continue
            for played in self._admit_entry(index, entry, recorded):
                played.is_chosen = self._options.only_id in (None, played.job.event.id)
                if not played.is_chosen or not (self._new_task or played.comparable or played.outgrew_its_topic):
                    played.job.deadline_ms = _LONG_AGO_MS  # with nothing to compare, the model needn't run
                if not entry.is_context and (played.is_chosen or played.job.loaded_task.task.triggers):
                    yield played

    def _admit_entry(self, index: int, entry: EventEntry, recorded: list[Decision]) -> Iterator[Played]:
        loaded_task = self._new_task or self._recorded_loaded_task(entry, recorded)
        stream = (entry.source.topic, entry.source.partition, loaded_task.task.name)
        if stream not in self._streams:
            self._streams[stream] = StreamState(migrations.windows_for(self._latest_task))
        state = self._streams[stream]
        is_as_recorded = bool(recorded) and not self._new_task
        # Each item was recorded as a record of its own, so only another task can find several events in one.
        for item in items_of(record_of(entry), loaded_task.task.input):
            item.has_accepted_fields = not self._new_task and not any(map(_had_unread_fields, recorded))
            if is_as_recorded:
                _as_it_was_admitted(item, entry, recorded[0], loaded_task, state)
            job = Job.admit(loaded_task, item, state)
            job.triggers = None  # They are moved by `_move_triggers`, which knows what the recording says of them.
            yield Played(job=job, index=index, entry=entry, recorded=recorded, triggers=state.triggers)

    def _recorded_loaded_task(self, event: EventEntry, recorded: list[Decision]) -> LoadedTask:
        name = (recorded[0].fingerprint if recorded else event.fingerprint or "", event.edition)
        if (entry := self.tasks.get(name)) is None:
            raise self._recording.damaged(f"it lacks the task that decided {event.source}")
        if name not in self._loaded_tasks:
            self._loaded_tasks[name] = self._loaded_task(self._recording.task(entry), entry.fitted)
        return self._loaded_tasks[name]

    def recorded_tasks(self) -> list[RanTask]:
        """Returns the recorded tasks that this replay loaded, or all of them if it loaded none."""
        entries = [self.tasks[name] for name in self._loaded_tasks] or self.tasks.values()
        return [RanTask(self._recording.task(entry), entry.fingerprint, entry.parts) for entry in entries]

    def replayed_tasks(self) -> list[RanTask]:
        loaded_tasks = self._loaded_tasks.values() if self._new_task is None else [self._new_task]
        kept_tasks = map(kept_task_of, loaded_tasks)
        return [RanTask(msgspec.json.decode(kept.task, type=Task), kept.fingerprint, kept.parts) for kept in kept_tasks]

    def other_release(self, played: Played) -> str | None:
        """Returns the name of the release that made an event's recorded decision, unless it is this one."""
        release = migrations.release_of(self.tasks[played.recorded[0].fingerprint, played.entry.edition])
        return None if release == self._release else release

    def changed_parts(self, played: Played) -> list[str]:
        """Returns the parts of the fingerprint of an event's recorded task that are different now."""
        entry = self.tasks[played.recorded[0].fingerprint, played.entry.edition]
        loaded_task = played.job.loaded_task
        changed = []
        for part, now in loaded_task.fingerprint_parts.items():
            if (then := entry.parts.get(part)) != now:
                detail = f" ({then}, now {now})" if part.endswith("arithmetic") else ""
                if part.endswith("weights") and entry.tensors:
                    differing = tensor_checksums(loaded_task.task).items() ^ entry.tensors.items()
                    is_second = part.startswith(SECOND_STAGE)
                    names = sorted({name for name, _ in differing if name.startswith(SECOND_STAGE) == is_second})
                    if len(names) == 1:
                        detail = f" ({names[0]})"
                    elif names:
                        detail = f" ({names[0]} and {len(names) - 1} more)"
                changed.append(part + detail)
        return changed


def _had_unread_fields(decision: Decision) -> bool:
    return decision.error is not None and decision.error.code == "unread_fields"


def _move_triggers(played: Played) -> None:
    """Moves the triggers by an event's new decision, or by its recorded one if it wasn't decided again."""
    job = played.job
    if played.entry.trigger_states is not None:
        played.triggers.restore(job.event.key, played.entry.trigger_states)
    if played.is_chosen:
        job.triggers = played.triggers
        job.move_triggers()
    elif played.recorded and _answers_every_trigger(played.recorded[0], job.loaded_task.task):
        played.triggers.advance(job.loaded_task.task, played.recorded[0], job.time_ms, job.elapsed)


def _answers_every_trigger(decision: Decision, task: Task) -> bool:
    options = {name: probabilities_of(answer) for name, answer in (decision.answers or {}).items()}
    return all(
        trigger.watched_option in options.get(trigger.question, ()) for trigger in (task.triggers or {}).values()
    )


def _as_it_was_admitted(
    record: Record, entry: EventEntry, recorded: Decision, loaded_task: LoadedTask, state: StreamState
) -> None:
    """Restores what a replay couldn't rebuild: a chance failure, an emptied history, or a window's first number."""
    task = loaded_task.task
    if not is_judged(recorded) and recorded.window is None and recorded.facts is None and task.looks_back:
        record.failure = recorded.error  # it never entered its window or its history
    if entry.number is None and not entry.begins_history:
        return
    event, _ = decode(record, task.input)
    if entry.begins_history:
        state.histories.drop(event.key)
    if entry.number is not None:
        state.windows.restore(
            event.key, loaded_task.fingerprint, loaded_task.intake.window_digest, entry.number, KeyTimes(), ()
        )


def _interleaved(events: Iterator[Played], pick: random.Random) -> Iterator[Played]:
    """Yields the events in another order across keys, and in the same order within each key."""
    while group := list(islice(events, _SHUFFLED)):
        by_key = defaultdict(list)
        for played in reversed(group):
            by_key[played.job.event.key].append(played)
        yield from (by_key[played.job.event.key].pop() for played in pick.sample(group, len(group)))
