"""Runs a recording's events through the pipeline again."""

import dataclasses
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from riparian.engine.cascade.task_files import Learnt
from riparian.engine.devices.settings import Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.fingerprint import stage_of
from riparian.replay.recording import migrations
from riparian.replay.recording.entries import RanTask, record_of, tensor_checksums
from riparian.replay.recording.file import Recording
from riparian.replay.recording.played import Played, is_judged
from riparian.schemas.decision import Decision, probabilities_of
from riparian.schemas.recording import EventEntry, TaskEntry
from riparian.schemas.task import Task
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.batch_size import in_batches
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.ordered_run import decide_in_order
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.pipeline.task_store import kept_task_of
from riparian.stream_worker.state.expiry import KeyTimes
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.triggers import Triggers

_SHUFFLED = 64  # events at a time
_LONG_AGO_MS = 0  # the pipeline skips an event with this deadline, and keeps its position in the order


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    task: Task | None = None  # replaces the recorded tasks
    model: str | None = None  # where the model is now
    escalate_model: str | None = None  # and where the second one is
    only_id: str | None = None
    shuffle_seed: int | None = None


class _Recorded(NamedTuple):
    """An event as the recording has it, with the task and the stream that are to take it."""

    record: Record
    entry_index: int
    entry: EventEntry
    decisions: list[Decision]
    loaded_task: LoadedTask
    state: StreamState


class _PlayedBatch(NamedTuple):
    job: Job
    triggers: Triggers  # of its stream
    events: list[Played]  # without those that are only context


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

    def _loaded_task(self, task: Task, learnt: Learnt | None) -> LoadedTask:
        # Without a pinned digest, other weights show as a difference and don't stop the replay.
        task = task.with_models(lambda model: replace(model, digest=None))
        if self._options.model:
            task = replace(task, model=replace(task.model, path=self._options.model, revision=None))
        if self._options.escalate_model and task.escalate is not None:
            second_model = replace(task.escalate.model, path=self._options.escalate_model, revision=None)
            task = replace(task, escalate=replace(task.escalate, model=second_model))
        return LoadedTask(task, self._engines, learnt, is_recorded=self._options.task is None)

    def play(self) -> Iterator[Played]:
        """Yields the chosen events once they are decided, in the recording's order unless they are shuffled."""
        settings = self._settings
        if self._options.only_id is not None:  # Its window is to be shown, so it must be tokenised.
            settings = dataclasses.replace(settings, result_seconds=0)
        pipeline = Pipeline(settings)
        batches = self._admitted(pipeline)
        if self._options.shuffle_seed is not None:
            batches = _interleaved(batches, random.Random(self._options.shuffle_seed))
        waiting: dict[Job, _PlayedBatch] = {}

        def jobs() -> Iterator[Job]:
            for batch in batches:
                waiting[batch.job] = batch
                yield batch.job

        for job in decide_in_order(pipeline, jobs()):
            _, triggers, events = waiting.pop(job)
            for played in events:
                _move_triggers(played, triggers)
                if played.is_chosen:
                    yield played

    def _admitted(self, pipeline: Pipeline) -> Iterator[_PlayedBatch]:
        """Yields the recording in batches. To be shuffled, each has one event."""
        size = pipeline.batch_size()
        read: list[_Recorded] = []

        def records() -> Iterator[Record]:
            for event in self._recorded_events():
                read.append(event)
                yield event.record

        for _ in in_batches(records(), size):
            for run in _runs(read):
                while run:
                    batch = self._admit(pipeline, run)
                    if self._options.shuffle_seed is None:
                        size.observe(len(batch.job.batch), batch.job.tokens)
                    run = run[len(batch.job.batch) :]
                    yield batch
            read.clear()

    def _recorded_events(self) -> Iterator[_Recorded]:
        for index, entry in enumerate(self._recording):
            if isinstance(entry, TaskEntry):
                self.tasks[entry.fingerprint, entry.edition] = entry
                self._latest_task = entry
                continue
            recorded = self._recording.decisions(entry)
            if not (recorded or entry.fingerprint or self._new_task):
                self.undecided += 1
                continue
            loaded_task = self._new_task or self._recorded_loaded_task(entry, recorded)
            stream = (entry.source.topic, entry.source.partition, loaded_task.task.name)
            if stream not in self._streams:
                self._streams[stream] = StreamState(migrations.windows_for(self._latest_task))
            # Each item was recorded as a record of its own, so only another task can find several events in one.
            for item in items_of(record_of(entry), loaded_task.task.input):
                item.has_accepted_fields = not self._new_task and not any(map(_had_unread_fields, recorded))
                yield _Recorded(item, index, entry, recorded, loaded_task, self._streams[stream])

    def _admit(self, pipeline: Pipeline, run: list[_Recorded]) -> _PlayedBatch:
        """Admits the first events of a run. One that isn't chosen skips the model, and only moves triggers."""
        for event in run:
            if event.decisions and not self._new_task:
                _as_it_was_admitted(event)
        state = run[0].state
        job = pipeline.admit(run[0].loaded_task, [event.record for event in run], state)
        job.triggers = None  # They are moved by `_move_triggers`, which knows what the recording says of them.
        events = []
        for row, (record, index, entry, recorded, _, _) in enumerate(run[: len(job.batch)]):
            played = Played(job=job, row=row, index=index, entry=entry, recorded=recorded)
            played.is_chosen = self._options.only_id in (None, played.event.id)
            is_compared = played.is_chosen and (self._new_task or played.comparable or played.outgrew_its_topic)
            if not (is_compared or _needs_answers_for_triggers(played)):
                record.deadline_ms = _LONG_AGO_MS  # With nothing to compare, the model needn't run.
            if not entry.is_context:
                events.append(played)
        return _PlayedBatch(job, state.triggers, events)

    def _recorded_loaded_task(self, event: EventEntry, recorded: list[Decision]) -> LoadedTask:
        name = (recorded[0].fingerprint if recorded else event.fingerprint or "", event.edition)
        if (entry := self.tasks.get(name)) is None:
            raise self._recording.damaged(f"it lacks the task that decided {event.source}")
        if name not in self._loaded_tasks:
            learnt = Learnt(entry.fitted, entry.student)
            self._loaded_tasks[name] = self._loaded_task(self._recording.task(entry), learnt)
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
                    differing = tensor_checksums(loaded_task.files.models).items() ^ entry.tensors.items()
                    names = sorted({name for name, _ in differing if stage_of(name) == stage_of(part)})
                    if len(names) == 1:
                        detail = f" ({names[0]})"
                    elif names:
                        detail = f" ({names[0]} and {len(names) - 1} more)"
                changed.append(part + detail)
        return changed


def _had_unread_fields(decision: Decision) -> bool:
    return decision.error is not None and decision.error.code == "unread_fields"


def _runs(events: list[_Recorded]) -> Iterator[list[_Recorded]]:
    """Cuts events into runs of one task and one stream. An event for which state is restored begins a run."""
    run: list[_Recorded] = []
    for event in events:
        restores_state = event.entry.number is not None or event.entry.begins_history
        if run and (restores_state or event.loaded_task is not run[0].loaded_task or event.state is not run[0].state):
            yield run
            run = []
        run.append(event)
    yield run


def _move_triggers(played: Played, triggers: Triggers) -> None:
    """Moves the triggers by an event's new decision, or by its recorded one if it wasn't decided again."""
    task = played.job.loaded_task.task
    if played.entry.trigger_states is not None:
        triggers.restore(played.event.key, played.entry.trigger_states)
    if played.is_chosen or _needs_answers_for_triggers(played):
        played.job.move_triggers_by(played.row, triggers)
    elif played.recorded and _answers_every_trigger(played.recorded[0], task):
        triggers.advance(task, played.recorded[0], *played.job.batch.time_of(played.row))


def _needs_answers_for_triggers(played: Played) -> bool:
    """Returns whether an event moved triggers by probabilities that its recorded decision leaves out."""
    task = played.job.loaded_task.task
    return bool(task.triggers) and task.hides_probabilities and any(one.answers for one in played.recorded)


def _answers_every_trigger(decision: Decision, task: Task) -> bool:
    watchable = {(name, option) for name, one in (decision.answers or {}).items() for option in probabilities_of(one)}
    watchable |= {(name, "") for name in decision.facts or ()}
    triggers = [one for one in (task.triggers or {}).values() if decision.answers is not None or one.fact is not None]
    return all((trigger.watched, trigger.watched_option) in watchable for trigger in triggers)


def _as_it_was_admitted(recorded_event: _Recorded) -> None:
    """Restores what a replay couldn't rebuild: a chance failure, an emptied history, or a window's first number."""
    record, _, entry, (recorded, *_), loaded_task, state = recorded_event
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


def _interleaved(batches: Iterator[_PlayedBatch], pick: random.Random) -> Iterator[_PlayedBatch]:
    """Yields batches of one event in another order across keys, and in the same order within each key."""
    while group := list(islice(batches, _SHUFFLED)):
        by_key = defaultdict(list)
        for batch in reversed(group):
            by_key[batch.job.batch.events[0].key].append(batch)
        yield from (by_key[batch.job.batch.events[0].key].pop() for batch in pick.sample(group, len(group)))
