"""Picks the route and the tasks that judge each record of a batch, and makes a job for each of those tasks."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.decision import Failure
from riparian.schemas.durations import duration_ms
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.routes import Route, Routes, When
from riparian.schemas.task import Task
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.fields import lookup, scalar_text
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.pipeline.admission import Share
from riparian.stream_worker.pipeline.batch_size import MOST_RECORDS
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.state.stream_state import StreamState


class WindowOwner(NamedTuple):
    """Says whose windows an event joins, and whose triggers it moves.

    Tasks with the same name share their keys' state. Tasks with other names, and shadows, have their own.
    """

    task: str
    is_shadow: bool


PartitionState: TypeAlias = defaultdict[WindowOwner, StreamState]


class RoutedJob(NamedTuple):
    """The events of a batch that one task judges."""

    job: Job
    owner: WindowOwner
    origins: Sequence[int]  # for each of the job's rows, the index of its record in the batch


class RoutedBatch(NamedTuple):
    routes: Sequence[Route]  # of each record
    jobs: list[RoutedJob]  # Those of one owner are in the order of their events.

    def in_order(self) -> list[tuple[RoutedJob, Sequence[int]]]:
        """Returns every job's rows in the order of the input, as runs of one job. A shadow follows its event."""
        if len(self.jobs) == 1:
            return [(self.jobs[0], range(len(self.jobs[0].origins)))]
        rows = sorted(
            (origin, record.source.item or 0, owner.is_shadow, index, row)
            for index, (job, owner, origins) in enumerate(self.jobs)
            for row, (origin, record) in enumerate(zip(origins, job.batch.records, strict=True))
        )
        return [(self.jobs[index], [row for *_, row in run]) for index, run in groupby(rows, itemgetter(3))]


class _Division(NamedTuple):
    """The events that go to one task, before they are admitted."""

    loaded_task: LoadedTask
    owner: WindowOwner
    records: list[Record]
    origins: list[int]


class Routing:
    """Holds a worker's routes with their tasks loaded. A reload replaces it as a whole."""

    def __init__(self, config: Routes, tasks: Mapping[str, Task], engines: EnginePool) -> None:
        """Loads `tasks`, which are keyed by file. Raises RiparianError unless every one loads and runs."""
        self.config = config
        config.check_trigger_topics(tasks)
        self.loaded_tasks = {file: LoadedTask(task, engines) for file, task in tasks.items()}
        self._shadows = {file: loaded_task.as_shadow() for file, loaded_task in self.loaded_tasks.items()}
        self.looks_back = any(task.looks_back for task in tasks.values())
        self.keeps_state = any(task.keeps_state for task in tasks.values())
        self._deadlines_ms = {
            route.deadline: duration_ms(route.deadline, "deadline") for route in config.routes if route.deadline
        }
        self.by_input: dict[str, list[Route]] = {}
        for route in config.routes:
            earlier_routes = self.by_input.setdefault(route.input, [])
            for earlier in earlier_routes:
                self._check_names_differ(route, earlier)
            earlier_routes.append(route)
            self._check_same_items(route)
        self._routed_by = {
            topic: [route.when.field for route in routes if route.when and route.when.field]
            for topic, routes in self.by_input.items()
        }
        for loaded_task in self.loaded_tasks.values():
            loaded_task.warm_up()

    def tasks_by_output(self) -> dict[str, list[LoadedTask]]:
        """Returns, for each topic of decisions, the tasks that make them."""
        by_output: dict[str, list[LoadedTask]] = defaultdict(list)
        for route in self.config.routes:
            by_output[route.output] += [self.loaded_tasks[file] for file in route.deciding_task_files]
            if route.shadow is not None:
                by_output[route.shadow.output].append(self._shadows[route.shadow.task])
        return by_output

    def owners_of(self, input_topic: str) -> set[WindowOwner]:
        """Returns every owner whose state the events of an input topic may change."""
        owners = set()
        for route in self.by_input[input_topic]:
            owners |= {WindowOwner(self.loaded_tasks[file].task.name, False) for file in route.deciding_task_files}
            if route.shadow is not None:
                owners.add(WindowOwner(self.loaded_tasks[route.shadow.task].task.name, True))
        return owners

    def trigger_topics(self, route: Route) -> set[str]:
        return route.trigger_topics(self.loaded_tasks[file].task for file in route.deciding_task_files)

    def admit(self, pipeline: Pipeline, records: list[Record], state: PartitionState) -> RoutedBatch:
        """Makes the jobs of a partition's next records, and adds their events to the windows in `state`.

        A record may hold thousands of events, and a commit must end in time. So the batch ends with the record that
        fills it with events, or with work for the model. Its `routes` tell how many records it has taken.
        """
        topic = records[0].source.topic or ""
        routed_by = self._routed_by[topic]
        for record in records if routed_by else ():
            record.routed_by = routed_by
        first = self.by_input[topic][0]
        if first.when or first.canary or first.shadow or self.loaded_tasks[first.task].task.input.each is not None:
            routes, shares = self._divide(records)
        else:
            routes, shares = [first] * len(records), [self._new_share(first.task, is_shadow=False)]
            shares[0].records.extend(records)
            shares[0].origins.extend(range(len(records)))
        for share in shares if self._deadlines_ms else ():
            self._set_deadlines(share, routes)
        jobs = pipeline.admit_shares(
            [Share(one.loaded_task, state[one.owner], one.records, one.origins) for one in shares]
        )
        routed = [
            RoutedJob(job, share.owner, share.origins[: len(job.batch)])
            for job, share in zip(jobs, shares, strict=True)
            if job.batch.records
        ]
        for record in records:
            record.payload = None
        return RoutedBatch(routes[: max(one.origins[-1] for one in routed) + 1], routed)

    def _set_deadlines(self, share: _Division, routes: Sequence[Route]) -> None:
        for event, origin in zip(share.records, share.origins, strict=True):
            if (deadline := routes[origin].deadline) and event.created_ms is not None:
                event.deadline_ms = event.created_ms + self._deadlines_ms[deadline]

    def _divide(self, records: list[Record]) -> tuple[list[Route], list[_Division]]:
        """Finds the records' routes, splits them into events, and divides those among the tasks that judge them."""
        routes: list[Route] = []
        shares: list[_Division] = []
        open_shares: dict[tuple[str, bool], _Division] = {}  # by task file, and whether it is a shadow
        event_count = 0
        for origin, record in enumerate(records):
            record.payload = Payload(record.value)
            route = self.route_of(record)
            routes.append(route)
            events = items_of(record, self.loaded_tasks[route.task].task.input)
            for event in events:
                for judge in self._judges(event, route):
                    if judge not in open_shares:
                        share = self._new_share(*judge)
                        if self.keeps_state:
                            # Tasks of one name share their state, so their events must reach it in order.
                            open_shares = {key: one for key, one in open_shares.items() if one.owner != share.owner}
                        open_shares[judge] = share
                        shares.append(share)
                    share = open_shares[judge]
                    share.records.append(event)
                    share.origins.append(origin)
            event_count += len(events)
            if event_count >= MOST_RECORDS:
                break
        return routes, shares

    def _new_share(self, task_file: str, is_shadow: bool) -> _Division:
        loaded_task = (self._shadows if is_shadow else self.loaded_tasks)[task_file]
        return _Division(loaded_task, WindowOwner(loaded_task.task.name, is_shadow), [], [])

    def _judges(self, event: Record, route: Route) -> list[tuple[str, bool]]:
        """Returns the file of the task that decides an event, and that of its shadow if it has one."""
        if route.canary is None and route.shadow is None:
            return [(route.task, False)]
        fraction = _key_fraction(event, self.loaded_tasks[route.task].task)
        is_canary = route.canary is not None and fraction < route.canary.share
        judges = [(route.canary.task if route.canary and is_canary else route.task, False)]
        if route.shadow is not None and fraction < route.shadow.share:
            judges.append((route.shadow.task, True))
        return judges

    def route_of(self, record: Record) -> Route:
        """Returns the first route that matches. If none does, the record fails, and goes by the input's first route."""
        routes = self.by_input[record.source.topic or ""]
        message = "no route's `when` matches the record"
        unreadable = None
        for route in routes:
            try:
                if route.when is None or _matches(route.when, record, self.loaded_tasks[route.task].task):
                    return route
            except EventError as error:
                unreadable = error
        if unreadable is not None:
            message += f", whose fields can't be read: {unreadable.message}"
        record.failure = record.failure or Failure("no_route", message)
        return replace(routes[0], canary=None, shadow=None)

    def _check_same_items(self, route: Route) -> None:
        """Refuses a canary or a shadow that would split records in another way than the route's task."""
        each = self.loaded_tasks[route.task].task.input.each
        for trial in (route.canary, route.shadow):
            if trial is not None and self.loaded_tasks[trial.task].task.input.each != each:
                raise RiparianError(f"{trial.task} and {route.task} share a route, so they need the same [input] each")

    def _check_names_differ(self, route: Route, earlier: Route) -> None:
        """Refuses two different tasks of one name on one input, because they would share windows and triggers."""
        loaded = self.loaded_tasks[route.task]
        loaded_earlier = self.loaded_tasks[earlier.task]
        differs = (
            loaded.fingerprint != loaded_earlier.fingerprint or loaded.task.triggers != loaded_earlier.task.triggers
        )
        if loaded.task.name == loaded_earlier.task.name and differs:
            raise RiparianError(f"{route.task} and {earlier.task} both read {route.input}. Name them apart.")


def _matches(when: When, record: Record, task: Task) -> bool:
    if when.field is not None:
        assert record.payload is not None
        value = lookup(record.payload.fields(task.input), when.field)
    else:
        value = _last_header(record, when.header)
    wanted = when.equals if isinstance(when.equals, list) else [when.equals]
    return value is not None and scalar_text(value) in map(scalar_text, wanted)


def _last_header(record: Record, wanted_name: str | None) -> str | None:
    for name, value in reversed(record.headers):
        if name == wanted_name and value:
            return value.decode(errors="replace")
    return None


def _key_fraction(record: Record, task: Task) -> float:
    """Hashes a record's key to a number from 0 to 1. A canary or a shadow takes the keys below its share.

    Every worker gets the same number, and a share that grows keeps the keys that it had.
    """
    event, _ = decode(record, task.input)
    if event.key:
        name = event.key
    elif task.keeps_state:
        name = ""  # events without a key count as one key, so they must all go to one task
    else:
        name = event.id or ""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48
