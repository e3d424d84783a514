"""The process behind `riparian serve`, which answers for one task over HTTP and WebSocket."""

import asyncio
from functools import partial

from riparian.engine.devices.settings import Settings
from riparian.schemas.task import Task
from riparian.stream_worker.http.server import Server
from riparian.stream_worker.http.settings import HttpSettings
from riparian.stream_worker.service.core import running_core
from riparian.stream_worker.service.loading import load_in_background
from riparian.stream_worker.service.reloading import TaskReloader
from riparian.stream_worker.service.served_tasks import SingleTask
from riparian.stream_worker.service.settings import ProbeSettings
from riparian.stream_worker.service.signals import hang_up_event, stop_event


class HttpService:
    def __init__(self, task_file: str, http_settings: HttpSettings) -> None:
        """Checks the task, the API keys and the certificate, so that a fault in them shows before the model loads."""
        Task.load(task_file)
        self._task_file = task_file
        self._server = Server(http_settings)

    async def run(self, settings: Settings, probe_settings: ProbeSettings) -> None:
        """Serves until SIGTERM or Ctrl-C, and then answers the calls that it has taken."""
        hang_up = hang_up_event()
        async with running_core(settings, probe_settings) as (runner, metrics, monitor):
            load = partial(SingleTask, self._task_file, runner.engines)
            reloader = await load_in_background(partial(TaskReloader[SingleTask], load, metrics, hang_up))
            stop = stop_event()
            async with self._server.serving(runner, lambda: reloader.served, metrics):
                monitor.not_ready = None
                await _reload_until(stop, reloader)
                monitor.not_ready = "stopping"


async def _reload_until(stop: asyncio.Event, reloader: TaskReloader[SingleTask]) -> None:
    """Reloads until `stop` is set. A fault in the reloader is raised, or a stale task would be served unnoticed."""
    try:
        async with asyncio.TaskGroup() as tasks:
            reloading = tasks.create_task(reloader.watch())
            await stop.wait()
            reloading.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
