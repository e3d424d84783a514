"""The `worker` command."""

import logging
import re
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from riparian.cli.options import POSITION_METAVAR, with_cluster_flags, with_engine_flags, with_http_flags
from riparian.cli.service import MonitorSettings, run_until_signal, with_monitor_flags
from riparian.engine.devices.settings import Settings
from riparian.schemas.errors import RiparianError
from riparian.schemas.routes import Route, Routes, read_routes
from riparian.schemas.task import Task
from riparian.stream_worker.http.settings import HttpSettings
from riparian.stream_worker.kafka.cluster import Cluster

log = logging.getLogger(__name__)


class Delivery(StrEnum):
    exactly_once = "exactly-once"
    at_least_once = "at-least-once"


class Start(StrEnum):
    earliest = "earliest"
    latest = "latest"


def _routes_from_flags(
    task_file: str | None,
    input_topic: str | None,
    output_topic: str | None,
    group: str | None,
    dead_letters: str | None,
    deadline: str | None,
) -> Routes:
    """Returns the one route that the flags describe."""
    if not (task_file and input_topic and output_topic):
        raise RiparianError("give TASK, --input and --output, or else --config")
    if not group:
        # The name is read again at each reload, so a change that renames the task is refused as a change of group.
        group = re.sub(r"\s", "-", f"riparian.{Task.load(task_file).name}.{output_topic}")
    try:
        route = Route(
            task=task_file, input=input_topic, output=output_topic, dead_letters=dead_letters, deadline=deadline
        )
        return Routes(group=group, routes=[route])
    except ValueError as error:
        raise RiparianError(str(error)) from None


@with_monitor_flags
@with_http_flags(True, "Answer over HTTP too, with the same engine. 0: on any free port.")
@with_engine_flags
@with_cluster_flags
def worker(
    task_file: Annotated[str | None, typer.Argument(metavar="[TASK]", help="A task file.", show_default=False)] = None,
    input_topic: Annotated[str | None, typer.Option("--input", metavar="TOPIC", help="The events' topic.")] = None,
    output_topic: Annotated[str | None, typer.Option("--output", metavar="TOPIC", help="The decisions' topic.")] = None,
    config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", envvar="RIPARIAN_CONFIG", help="A file of routes, in place of TASK, --input and --output."
        ),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="The consumer group. Default: riparian.TASK_NAME.OUTPUT.")
    ] = None,
    dead_letters: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="The topic for dead letters. Default: OUTPUT.dead-letters.")
    ] = None,
    deadline: Annotated[
        str | None, typer.Option(metavar="TIME", help="Skip events older than this, such as 5s.")
    ] = None,
    start: Annotated[
        Start | None,
        typer.Option(
            envvar="RIPARIAN_START",
            help="Where a group without offsets begins. Needed if the output already has decisions for the input.",
        ),
    ] = None,
    first: Annotated[
        str | None,
        typer.Option("--from", metavar=POSITION_METAVAR, help="Backfill: decide from here, and exit at --to."),
    ] = None,
    end: Annotated[
        str | None,
        typer.Option(
            "--to", metavar=POSITION_METAVAR, help="Where a backfill ends, exclusive. Default: the latest offset."
        ),
    ] = None,
    triggers: Annotated[
        bool, typer.Option("--triggers", help="Let a backfill write to the triggers' topics, as a live worker does.")
    ] = False,
    delivery: Annotated[Delivery, typer.Option(envvar="RIPARIAN_DELIVERY")] = Delivery.exactly_once,
    group_timeout: Annotated[
        float,
        typer.Option(metavar="SECONDS", min=1, max=1800, help="A worker silent for this long loses its partitions."),
    ] = 10,
    *,
    cluster: Cluster,
    settings: Settings,
    http_settings: HttpSettings,
    monitor_settings: MonitorSettings,
) -> None:
    """Judge the events on Kafka topics, and publish each one's decision exactly once."""
    # These imports are deferred, so that the program starts faster.
    from riparian.stream_worker.apps.worker import KafkaService
    from riparian.stream_worker.kafka.ranges import Bounds
    from riparian.stream_worker.kafka.worker.member import WorkerFailed

    if config is None:
        read = partial(_routes_from_flags, task_file, input_topic, output_topic, group, dead_letters, deadline)
    elif task_file or input_topic or output_topic or dead_letters or deadline:
        raise RiparianError("with --config, tasks, topics and deadlines go in that file")
    else:
        read = partial(read_routes, config)
    backfill = None if first is None and end is None else Bounds.parse(first, end)
    if triggers and backfill is None:
        raise RiparianError("--triggers is for a backfill, with --from or --to. A live worker always writes them.")
    service = KafkaService(
        read,
        config,
        cluster=cluster,
        group=group,
        is_exactly_once=delivery is Delivery.exactly_once,
        group_timeout=group_timeout,
        backfill=backfill,
        start=None if start is None else start.value,
        writes_triggers=triggers or backfill is None,
        http_settings=http_settings,
    )
    try:
        run_until_signal(service.run(settings, monitor_settings))
    except WorkerFailed as error:
        log.error("%s", error)
        raise typer.Exit(1) from None
    log.info("stopped")
