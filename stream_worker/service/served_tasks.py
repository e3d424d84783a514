"""The tasks that a process serves: one task alone, or the tasks of a worker's routes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self

from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.errors import RiparianError
from riparian.schemas.routes import Routes
from riparian.schemas.task import Task
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.routing import Routing
from riparian.stream_worker.service.watched_files import WatchedFiles

log = logging.getLogger(__name__)


class TaskSet(Protocol):
    """Tasks that are loaded and warmed up. A reload replaces them all at once."""

    @property
    def loaded_tasks(self) -> Mapping[str, LoadedTask]:
        """Returns every task, by its file."""

    def offered_tasks(self) -> list[LoadedTask]:
        """Returns the tasks that HTTP callers may ask. The first is the default."""

    def check_can_replace(self, old: Self) -> None:
        """Raises RiparianError if changing from `old` to these tasks needs a restart."""

    def log_changes(self, old: Self, cause: str) -> None:
        """Logs what differs from `old`, apart from the tasks' fingerprints."""


class SingleTask:
    """One task with no routes, as `riparian serve` has."""

    def __init__(self, task_file: str, engines: EnginePool, watched: WatchedFiles) -> None:
        tasks = _read_tasks([task_file], watched)
        loaded_task = LoadedTask(tasks[task_file], engines)
        loaded_task.warm_up()
        self.loaded_tasks = {task_file: loaded_task}

    def offered_tasks(self) -> list[LoadedTask]:
        return list(self.loaded_tasks.values())

    def check_can_replace(self, old: Self) -> None:
        """Does nothing, because any task can replace any other."""

    def log_changes(self, old: Self, cause: str) -> None:
        """Does nothing, because only the task itself can change."""


class RoutedTasks(Routing):
    """A worker's routing, as its files describe it."""

    @classmethod
    def load(
        cls, read_routes: Callable[[], Routes], config_file: str | None, engines: EnginePool, watched: WatchedFiles
    ) -> Self:
        """Loads the routes' tasks. `config_file` is the file that `read_routes` reads, if there is one."""
        if config_file:
            watched.remember([config_file])
        config = read_routes()
        task_files = [file for route in config.routes for file in route.task_files]
        return cls(config, _read_tasks(task_files, watched), engines)

    def offered_tasks(self) -> list[LoadedTask]:
        """Returns each route's main task. Canaries and shadows judge only Kafka's records."""
        return [self.loaded_tasks[route.task] for route in self.config.routes]

    def check_can_replace(self, old: Self) -> None:
        if self.config.group != old.config.group or self.by_input.keys() != old.by_input.keys():
            raise RiparianError(
                "the input topics and the group, whose default has the task's name, need a restart to change"
            )

    def log_changes(self, old: Self, cause: str) -> None:
        if self.config != old.config:
            facts = {"audit": "routes", "cause": cause}
            log.info("the routes are now %s", self.config.routes, extra={"facts": facts})


def _read_tasks(files: Sequence[str], watched: WatchedFiles) -> dict[str, Task]:
    """Returns the tasks by file, and notes those files and the fits and students that they name."""
    watched.remember(files)
    tasks = {file: Task.load(file) for file in files}
    watched.remember(file for task in tasks.values() for file in (task.fitted, task.student) if file)
    return tasks
