"""The gateway is where HTTP calls and WebSocket streams meet the pipeline."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Literal, TypeVar

from riparian.schemas.decision import Decision
from riparian.stream_worker.http.keys import Caller
from riparian.stream_worker.http.refusal import Refusal, overloaded
from riparian.stream_worker.http.settings import HttpSettings
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.metrics import Metrics
from riparian.stream_worker.service.runner import Runner
from riparian.stream_worker.service.served_tasks import TaskSet

Result = TypeVar("Result")

_CLIENTS_DEFAULT_MODEL = "jev-latest"  # typesafe-sdk sends this name when its user gives none.


class Gateway:
    """Finds a request's task, limits the requests in flight, and submits their jobs to the pipeline."""

    def __init__(
        self, http_settings: HttpSettings, runner: Runner, served: Callable[[], TaskSet], metrics: Metrics
    ) -> None:
        """`served` returns the current tasks, which a reload may replace at any time."""
        self.http_settings = http_settings
        self.runner = runner
        self.start_date = datetime.now(UTC).date().isoformat()
        self.in_hand = Counter[str]()  # Calls and streams are counted apart, so that idle streams keep no call out.
        self.is_stopping = False
        self.has_given_up = False
        self._served = served
        self._metrics = metrics
        self._waiting: set[asyncio.Event] = set()
        # HTTP has its own intake thread, because backpressure on Kafka's records may block that of the live lane.
        self._intake = ThreadPoolExecutor(1, "riparian-http-intake")

    def tasks(self, caller: Caller) -> dict[str, LoadedTask]:
        """Returns the tasks that a caller may use, by name, with its default first."""
        tasks: dict[str, LoadedTask] = {}
        for loaded_task in self._served().offered_tasks():
            if caller.roles.allows_task(loaded_task.task.name):
                tasks.setdefault(loaded_task.task.name, loaded_task)
        return tasks

    def takes_any_name(self, caller: Caller) -> bool:
        """Returns whether any name selects the only task.

        It is false for a key that is limited to some tasks, which mustn't learn how many tasks there are.
        """
        return caller.roles.tasks is None and len(self.tasks(caller)) == 1

    def task(self, caller: Caller, name: str | None) -> LoadedTask:
        """Returns the task that a caller means. One that it may not use is refused just like one that isn't served."""
        tasks = self.tasks(caller)
        if name in tasks:
            return tasks[name]
        if not tasks:
            raise Refusal(404, "unknown_model", "this key may use no task of this server")
        if not name or name == _CLIENTS_DEFAULT_MODEL or self.takes_any_name(caller):
            return next(iter(tasks.values()))
        raise Refusal(404, "unknown_model", f'there is no task "{name[:100]}". Set model to one of: {", ".join(tasks)}')

    @contextlib.contextmanager
    def slot(self, kind: Literal["calls", "streams"]) -> Iterator[None]:
        """Counts a call or a stream as in flight, or refuses it if the limit is reached."""
        if self.is_stopping:
            raise overloaded("the server is stopping")
        if self.in_hand[kind] >= self.http_settings.max_requests:
            raise overloaded(f"the server already has {self.in_hand[kind]} {kind} in hand")
        self.in_hand[kind] += 1
        try:
            yield
        finally:
            self.in_hand[kind] -= 1

    async def intake(self, admit: Callable[[], Result]) -> Result:
        """Calls `admit` on a thread, so that parsing and tokenising stay off the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._intake, admit)

    async def decide(self, job: Job, caller: Caller) -> Decision:
        """Returns the decision of a job of one event, which belongs to no stream. Cancelling this drops the job."""
        await self.finish(job)
        self.observe(job, caller)
        return job.whole_decision(0)

    async def finish(self, job: Job) -> None:
        """Submits a job, and waits until it has its decisions. Cancelling this drops the job."""
        decided = asyncio.Event()
        self.submit(job, id(job), decided.set)
        try:
            await self.wait(decided)
        finally:
            job.is_dropped = not job.is_done
        if job.is_dropped:
            raise overloaded("the server is stopping")

    def submit(self, job: Job, stream: Hashable, on_done: Callable[[], object]) -> None:
        """Queues a job, and calls `on_done` on the event loop once it has its decisions."""
        job.on_done = on_done
        self.runner.pipeline.put(job, "live", stream, waits=False)
        if not job.needed_model:  # Its answers were known.
            on_done()

    async def wait(self, decided: asyncio.Event) -> None:
        """Waits until `decided` is set, or the server gives up."""
        if self.has_given_up:
            return
        self._waiting.add(decided)
        try:
            await decided.wait()
        finally:
            self._waiting.remove(decided)

    def give_up(self) -> None:
        """Wakes everyone who still waits for a decision, so that they can tell their clients to try again."""
        self.is_stopping = True
        self.has_given_up = True
        for decided in self._waiting:
            decided.set()

    def observe(self, job: Job, caller: Caller) -> None:
        """Counts final decisions in the metrics, and shows them to the watchers as that caller's."""
        self.runner.show(job.decisions, caller)
        self._metrics.observe(job, "live")
        # The answers to callers' own questions are left out, because they would make endless labels.
        if job.loaded_task in self._served().loaded_tasks.values():
            self._metrics.observe_answers(job)
