"""Records a range of a topic with the decisions that were published for it. It joins no group.

Decisions and their events differ in partition and order. They are joined in a scratch database, so memory stays flat.
"""

import contextlib
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from aiokafka import TopicPartition

from riparian.replay.recording.entries import event_entry
from riparian.replay.recording.file import Writer
from riparian.replay.recording.known_tasks import KnownTask, KnownTasks
from riparian.schemas.decision import Decision
from riparian.schemas.facts import History
from riparian.schemas.recording import EventEntry
from riparian.schemas.triggers import TriggerStates
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.kafka import clients, failures, topics, wire
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.ranges import Bounds
from riparian.stream_worker.kafka.tasks_topic import read_kept_tasks
from riparian.stream_worker.state.stream_state import StreamState

GONE = "whose window or history is gone"

_TABLES = """
    CREATE TABLE decisions (
        part, at, item, task, key, fingerprint, edition, number, history, needed, was_counted, is_duplicate,
        states_before, json
    );
    CREATE INDEX by_offset ON decisions (part, at);
    CREATE INDEX by_key ON decisions (part, task, key, at);
    CREATE TABLE context (part, at, PRIMARY KEY (part, at));
    CREATE TABLE events (turn, entry);
"""


@dataclass(frozen=True)
class TopicRange:
    """What to record: a range of the input topic, and the output topic that has its decisions."""

    input: str
    output: str
    bounds: Bounds
    decided_only: bool


class _Row(NamedTuple):
    """One published decision, as the table `decisions` has it."""

    part: int | None
    at: int | None
    item: int | None
    task: str
    key: str | None
    fingerprint: str
    edition: str
    number: int | None  # its event's position among the events of its key
    history: int | None  # how many events its key's history had taken before it
    needed: int | None  # how many of those events its facts depend on, at most
    was_counted: bool  # The history already had its event.
    is_duplicate: bool
    states_before: bytes  # the states of its key's triggers before it, as JSON
    json: bytes


class Recorder:
    def __init__(self, tasks: KnownTasks, topic_range: TopicRange) -> None:
        self._tasks = tasks
        self._topic_range = topic_range
        self._db = sqlite3.connect("")  # on disk, and gone when it is closed
        self._db.executescript(_TABLES)
        self.counts: Counter[str] = Counter()

    async def gather(self, cluster: Cluster) -> None:
        topic_range = self._topic_range
        async with clients.admin(cluster) as admin:
            inputs = await topics.partitions_of(admin, topic_range.input)
            outputs = await topics.partitions_of(admin, topic_range.output)
        topic_range.bounds.check_partitions(topic_range.input, len(inputs))
        async with clients.consumer(cluster) as reader:
            async for message in clients.read_ranges(reader, await clients.whole_ranges(reader, outputs)):
                self._note(message)
            # A task is kept before it decides, so these cover every decision that was just read.
            with contextlib.suppress(topics.Forbidden, *failures.DENIED):
                for kept in await read_kept_tasks(cluster, topic_range.output):
                    self._tasks.add(kept)
            for part, whole in (await clients.whole_ranges(reader, inputs)).items():
                await self._gather_partition(reader, part, whole)

    async def _gather_partition(self, reader: Any, part: TopicPartition, whole: range) -> None:
        asked = await self._topic_range.bounds.offsets(reader, part, whole)
        # What the workers haven't reached yet is not missing.
        (last,) = self._db.execute("SELECT max(at) FROM decisions WHERE part = ?", [part.partition]).fetchone()
        wanted = range(asked.start, min(asked.stop, 0 if last is None else last + 1))
        if not wanted:
            return
        first = max(whole.start, self._find_context(part.partition, wanted))
        streams = _Streams(is_partial=wanted.start > 0)
        turn = 0
        async for message in clients.read_ranges(reader, {part: range(first, wanted.stop)}):
            for entry in self._entries(message, wanted, streams):
                turn = max(turn, entry.arrived_ms)  # partitions merge by time, each in its own order
                self._db.execute("INSERT INTO events VALUES (?, ?)", [turn, msgspec.msgpack.encode(entry)])

    def _note(self, message: wire.KafkaMessage) -> None:
        json = message.value or b""
        try:
            decision = msgspec.json.decode(json, type=Decision)
            facts = wire.edition_header(message)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return  # It is someone else's message.
        if decision.source.topic == self._topic_range.input:
            row = _Row(
                part=decision.source.partition,
                at=decision.source.offset,
                item=decision.source.item,
                task=decision.task,
                key=decision.key,
                fingerprint=decision.fingerprint,
                edition=facts.edition,
                number=None if decision.window is None else decision.window.last,
                history=facts.history,
                needed=facts.needed,
                was_counted=facts.was_counted or decision.reason == "duplicate",
                is_duplicate=decision.reason == "duplicate",
                states_before=msgspec.json.encode(facts.before),
                json=json,
            )
            self._db.execute(f"INSERT INTO decisions VALUES ({', '.join('?' * len(row))})", row)

    def _task_of(self, row: _Row) -> KnownTask:
        return self._tasks.of(row.json, row.fingerprint, row.edition)

    def _find_context(self, part: int, wanted: range) -> int:
        """Notes the earlier events that the range's first windows and histories hold. Returns the first offset."""
        firsts = """SELECT *, min(rowid) FROM decisions
            WHERE part = ? AND at >= ? AND at < ? AND (number NOT NULL OR history NOT NULL) GROUP BY task, key"""
        earlier = """INSERT OR IGNORE INTO context SELECT DISTINCT part, at FROM decisions
            WHERE part = ? AND task = ? AND key IS ? AND at < ? AND (number NOT NULL OR history NOT NULL)
            AND NOT is_duplicate ORDER BY at DESC LIMIT ?"""
        oldest_needed = """SELECT min(max(0, history - needed)) FROM decisions
            WHERE part = ? AND task = ? AND key IS ? AND at >= ? AND at < ?"""
        for *columns, _ in self._db.execute(firsts, [part, wanted.start, wanted.stop]):
            row = _Row(*columns)
            known = self._task_of(row)
            # A history may be younger than the window.
            count = max(_events_in_window(row, known), _events_in_history(row, known))
            # A later `is_new` may reach further back than the first decision's facts.
            (oldest,) = self._db.execute(oldest_needed, [part, row.task, row.key, row.at, wanted.stop]).fetchone()
            if oldest is not None and row.history is not None:
                count = max(count, row.history - oldest)
            self._db.execute(earlier, [part, row.task, row.key, row.at, count])
        (first,) = self._db.execute("SELECT min(at) FROM context WHERE part = ?", [part]).fetchone()
        return wanted.start if first is None else int(first)

    def _entries(self, message: wire.KafkaMessage, wanted: range, streams: "_Streams") -> Iterator[EventEntry]:
        """Yields the entry of each of a message's events that the recording needs."""
        position = [message.partition, message.offset]
        is_wanted = message.offset in wanted
        if not (is_wanted or self._db.execute("SELECT 1 FROM context WHERE part = ? AND at = ?", position).fetchone()):
            return
        rows_by_item = defaultdict(list)
        for columns in self._db.execute("SELECT * FROM decisions WHERE part = ? AND at = ? ORDER BY rowid", position):
            row = _Row(*columns)
            rows_by_item[row.item].append(row)
        records = [wire.record_from(message, 0)]
        if split_rows := [rows[0] for item, rows in rows_by_item.items() if item is not None]:
            records = items_of(records[0], self._task_of(split_rows[0]).task.input)
        for record in records:
            if rows := rows_by_item[record.source.item]:
                if entry := self._entry(record, rows, is_wanted, streams):
                    yield entry
            elif not (self._topic_range.decided_only or record.is_context):
                self.counts["without a decision"] += 1
                yield event_entry(record, None, [])

    def _entry(self, record: Record, rows: list[_Row], is_wanted: bool, streams: "_Streams") -> EventEntry | None:
        row = rows[0]
        known = self._task_of(row)
        entry = event_entry(record, _pixels_of(record, known), [row.json for row in rows])
        entry.edition = row.edition
        is_of_use = True
        is_whole = True
        if row.number is not None:
            first = streams.first_kept(row, row.number, known, entry)
            is_of_use = first is not None
            is_whole = first is not None and first <= known.window_start(row.number)
        if row.history is not None:
            is_of_use = True
            is_whole &= streams.kept_history(row, row.history, entry) >= _events_in_history(row, known)
        entry.is_context = not (is_wanted and is_whole)
        streams.note_triggers(row, entry)
        if not is_wanted:
            self.counts["for context"] += 1
        else:
            self.counts["events" if is_whole else GONE] += 1
        return entry if is_of_use else None

    def write(self, writer: Writer) -> None:
        for known in self._tasks.used.values():
            writer.write(known.entry)
        for (encoded,) in self._db.execute("SELECT entry FROM events ORDER BY turn, rowid"):
            writer.write(msgspec.msgpack.decode(encoded, type=EventEntry))


def _events_in_window(row: _Row, known: KnownTask) -> int:
    """Returns how many earlier events a decision's window holds. For a duplicate, it returns the most possible."""
    window = known.task.window
    if row.number is not None:
        return row.number - known.window_start(row.number)
    return 0 if window is None else window.size + window.stride


def _events_in_history(row: _Row, known: KnownTask) -> int:
    """Returns how many earlier events the facts of a decision's whole window depend on."""
    needed = row.needed or (known.task.history or History()).size or 0
    return min(row.history or 0, _events_in_window(row, known) + needed)


def _pixels_of(record: Record, known: KnownTask) -> str | None:
    if known.frame_intake is None:
        return None
    return known.frame_intake.admit([record], StreamState()).frame_digest(0)


class _Kept(NamedTuple):
    numbers: range  # the numbers of a key's events that the recording has without a gap
    fingerprint: str  # of the task that judged the last of them


class _Streams:
    """Follows each key of a partition, and adds to its entries the state that a replay couldn't rebuild."""

    def __init__(self, is_partial: bool) -> None:
        self._is_partial = is_partial
        self._kept: dict[object, _Kept] = {}
        self._in_history: dict[object, range] = {}  # the events that the recording has without a gap
        self._with_known_triggers: set[object] = set()

    def first_kept(self, row: _Row, number: int, known: KnownTask, entry: EventEntry) -> int | None:
        """Returns the number of the first event in the key's unbroken run of recorded events.

        It returns None if this event can neither continue a run nor begin one. An entry that begins a run gets its
        `number`, if a replay would need that.
        """
        stream = (row.task, row.key)
        kept = self._kept.pop(stream, None)
        if kept is not None and kept.numbers.stop == number:
            first = kept.numbers.start
        elif known.task.window is None or number % known.task.window.stride:
            return None
        else:
            first = number
            # With the whole log, replay must find for itself where a count begins again. That is part of the proof.
            # But it can't know that an older worker restarted its windows at every change of task.
            has_another_task = kept is not None and kept.fingerprint != row.fingerprint
            if number or self._is_partial or has_another_task:
                entry.number = number
        self._kept[stream] = _Kept(range(first, number + 1), row.fingerprint)
        return first

    def kept_history(self, row: _Row, earlier_events: int, entry: EventEntry) -> int:
        """Returns how many of its key's events the recording has before this one, without a gap."""
        stream = (row.task, row.key)
        kept = self._in_history.get(stream)
        if kept is None or kept.stop != earlier_events:
            entry.begins_history = kept is not None
            kept = range(earlier_events, earlier_events)
        self._in_history[stream] = kept if row.was_counted else range(kept.start, kept.stop + 1)
        return len(kept)

    def note_triggers(self, row: _Row, entry: EventEntry) -> None:
        """Gives an entry its key's trigger states, unless a replay has decided the key's event before it."""
        stream = (row.task, row.key)
        before = msgspec.json.decode(row.states_before, type=TriggerStates | None)
        if entry.is_context:
            self._with_known_triggers.discard(stream)
        elif before is not None and stream not in self._with_known_triggers:
            self._with_known_triggers.add(stream)
            entry.trigger_states = before
