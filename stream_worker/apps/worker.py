"""The process behind `riparian worker`: a member of a consumer group, which may answer over HTTP too."""

import contextlib
import gc
import logging
from collections.abc import Callable
from functools import partial

from riparian.engine.devices.settings import Settings
from riparian.schemas.decision import Decision
from riparian.schemas.errors import EventError, RiparianError
from riparian.schemas.routes import Routes
from riparian.schemas.task import Task
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.http.keys import Caller
from riparian.stream_worker.http.server import Server
from riparian.stream_worker.http.settings import HttpSettings
from riparian.stream_worker.kafka import clients, topics
from riparian.stream_worker.kafka.cluster import Cluster
from riparian.stream_worker.kafka.connections import raise_descriptor_limit
from riparian.stream_worker.kafka.posting.poster import KafkaPoster
from riparian.stream_worker.kafka.ranges import Bounds
from riparian.stream_worker.kafka.worker.backfill import backfill_group
from riparian.stream_worker.kafka.worker.member import serve
from riparian.stream_worker.kafka.worker.partition import Member
from riparian.stream_worker.kafka.worker.start import Start
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.core import running_core
from riparian.stream_worker.service.loading import load_in_background
from riparian.stream_worker.service.reloading import Reloader
from riparian.stream_worker.service.served_tasks import RoutedTasks
from riparian.stream_worker.service.settings import ProbeSettings
from riparian.stream_worker.service.signals import hang_up_event, stop_event

log = logging.getLogger(__name__)


class KafkaService:
    def __init__(
        self,
        read_routes: Callable[[], Routes],
        config_file: str | None,
        *,
        cluster: Cluster,
        group: str | None,
        is_exactly_once: bool,
        group_timeout: float,
        backfill: Bounds | None,
        start: Start | None,
        writes_triggers: bool,
        http_settings: HttpSettings,
    ) -> None:
        """Checks the routes and their tasks, so that a fault in them shows before any waiting for Kafka.

        `read_routes` is called again for each reload, and `config_file` is the file that it reads, if there is one.
        """
        routes = read_routes()
        _check_routes(routes)
        group = group or routes.group
        if not group:
            raise RiparianError(f'{config_file}: name the consumer group, as in group = "risk"')
        if backfill is not None:
            group = backfill_group(group, backfill)
        self._read_routes = read_routes
        self._config_file = config_file
        self._member = Member(cluster, group, is_exactly_once, group_timeout, backfill, start, writes_triggers)
        self._server = None if http_settings.port is None else Server(http_settings)

    async def run(self, settings: Settings, probe_settings: ProbeSettings) -> None:
        """Works until SIGTERM or Ctrl-C, and then commits what it has begun. Raises WorkerFailed if it can't go on."""
        member = self._member
        hang_up = hang_up_event()
        raise_descriptor_limit()
        async with clients.admin(member.cluster):
            pass  # An unreachable broker shows before the model loads, which may take minutes.
        gc.freeze()  # No collection then walks the modules. Tasks are left out, because a reload must free them.
        async with running_core(settings, probe_settings) as (runner, metrics, monitor):
            load = partial(RoutedTasks.load, self._read_routes, self._config_file, runner.engines)
            reloader = await load_in_background(partial(Reloader, load, metrics, hang_up))
            log.info("group %s, %s", member.group, "exactly-once" if member.is_exactly_once else "at-least-once")
            async with contextlib.AsyncExitStack() as stack:
                if self._server is not None:
                    poster = KafkaPoster(member.cluster, lambda: reloader.routing)
                    stack.push_async_callback(poster.close)
                    post = partial(self._post, poster)
                    await stack.enter_async_context(
                        self._server.serving(runner, lambda: reloader.served, metrics, post)
                    )
                await serve(member, runner, reloader, metrics, monitor, stop_event())

    async def _post(
        self, poster: KafkaPoster, loaded_task: LoadedTask, record: Record, caller: Caller
    ) -> list[Decision]:
        if self._member.backfill is not None:
            raise EventError("no_route", "a backfill takes no new events")
        return await poster.post(loaded_task, record, caller.name)


def _check_routes(routes: Routes) -> None:
    for route in routes.routes:
        for topic in (route.input, *route.written_topics):
            topics.check_topic_name(topic)
    tasks = {file: Task.load(file) for route in routes.routes for file in route.task_files}
    routes.check_trigger_topics(tasks)
    for route in routes.routes:
        for topic in route.trigger_topics(tasks[file] for file in route.deciding_task_files):
            topics.check_topic_name(topic)
