"""Reloads the served tasks when their files change. If the new tasks can't be used, the old ones stay."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.loading import load_in_background
from riparian.stream_worker.service.metrics import Metrics
from riparian.stream_worker.service.routing import Routing
from riparian.stream_worker.service.served_tasks import RoutedTasks, TaskSet
from riparian.stream_worker.service.watched_files import WatchedFiles

log = logging.getLogger(__name__)

Served = TypeVar("Served", bound=TaskSet)


class TaskReloader(Generic[Served]):
    """Holds the current tasks in `served`, and replaces them on SIGHUP or when one of their files changes."""

    def __init__(self, load: Callable[[WatchedFiles], Served], metrics: Metrics, hang_up: asyncio.Event) -> None:
        """Loads the tasks, which blocks and may raise RiparianError. `load` must note each file that it reads."""
        self._load = load
        self._metrics = metrics
        self._hang_up = hang_up
        self._watched = WatchedFiles()
        self.served = self._load_unchanged()
        self._report_tasks("start", {})

    def _load_unchanged(self) -> Served:
        """Loads again until no file changes during the load. Otherwise an old task could get a new task's fit."""
        while True:
            # A load may fail before it reaches the file that changed, and that change must not count twice.
            self._watched.remember_all_again()
            served = self._load(self._watched)
            if not self._watched.has_new_content():
                return served

    async def watch(self, prepare: Callable[[Served], Awaitable[None]] | None = None) -> None:
        """Reloads until it is cancelled. `prepare` gets the new tasks before any record does, and may refuse them."""
        while True:
            cause = await self._wait_for_cause()
            await self._reload(cause, prepare)

    async def _wait_for_cause(self) -> str:
        async with asyncio.TaskGroup() as group:
            waits = [group.create_task(self._hang_up.wait()), group.create_task(self._watched.wait_for_change())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
        if self._hang_up.is_set():
            self._hang_up.clear()
            return "SIGHUP"
        return "file change"

    async def _reload(self, cause: str, prepare: Callable[[Served], Awaitable[None]] | None) -> None:
        old = self.served
        try:
            new = await load_in_background(self._load_unchanged)
            new.check_can_replace(old)
            if prepare is not None:
                await prepare(new)  # A worker waits here for a broker that is away.
        except Exception as error:  # Whatever a new task does, the old one is still good.
            self._metrics.reloaded(accepted=False)
            facts = {"audit": "refused", "cause": cause}
            log.error("the change is refused, and the old tasks go on: %s", error, extra={"facts": facts})
            return
        self.served = new
        self._metrics.reloaded(accepted=True)
        self._report_tasks(cause, old.loaded_tasks)
        new.log_changes(old, cause)

    def _report_tasks(self, cause: str, old_tasks: Mapping[str, LoadedTask]) -> None:
        """Shows the tasks in the metrics, and writes an audit line for each that has changed."""
        self._metrics.show_tasks(self.served.loaded_tasks.values())
        for file, loaded_task in self.served.loaded_tasks.items():
            task = loaded_task.task
            fingerprint = loaded_task.fingerprint
            previous = old_tasks[file].fingerprint if file in old_tasks else None
            if fingerprint == previous and loaded_task.trigger_digest == old_tasks[file].trigger_digest:
                continue
            facts = {
                "audit": "task",
                "cause": cause,
                "file": file,
                "task": task.name,
                "version": task.version,
                "fingerprint": fingerprint,
                "previous": previous,
                "edition": loaded_task.trigger_digest or None,
            }
            message = "task %s, version %d, fingerprint %s"
            log.info(message, task.name, task.version, fingerprint, extra={"facts": facts})


class Reloader(TaskReloader[RoutedTasks]):
    """The reloader of a Kafka worker, whose served tasks are a routing."""

    @property
    def routing(self) -> Routing:
        return self.served
