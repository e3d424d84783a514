"""The commands that talk to Kafka: `worker`, `send` and `watch`."""

import contextlib
import logging
import re
import signal
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Annotated, Any

import typer

from riparian.cli.options import Brokers, Format, Fps, InputFile, Key, TaskFile, with_engine_flags
from riparian.cli.output import DecisionWriter, open_output
from riparian.engine.settings import Settings
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import Input, Task

if TYPE_CHECKING:
    from riparian.stream_worker.metrics import Metrics

log = logging.getLogger(__name__)

_METRICS_PORT = 9464

Topic = Annotated[str, typer.Option("--topic", metavar="TOPIC")]


def _run_until_signal(main: Coroutine[Any, Any, None]) -> bool:
    """Returns whether it ran to its end. SIGTERM and Ctrl-C cancel it, unless it takes them over."""
    import asyncio

    import uvloop
    from aiokafka.errors import KafkaError

    async def cancellable() -> None:
        task = asyncio.ensure_future(main)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        await task

    try:
        uvloop.run(cancellable())
    except asyncio.CancelledError:
        return False
    except (KafkaError, TimeoutError) as error:
        log.error("Kafka: %s", str(error) or "the broker stopped answering")
        raise typer.Exit(1) from None
    return True


@with_engine_flags
def worker(
    task_file: TaskFile,
    brokers: Brokers,
    input_topic: Annotated[str, typer.Option("--input", metavar="TOPIC", help="Events.")],
    output_topic: Annotated[str, typer.Option("--output", metavar="TOPIC", help="Decisions. Created if missing.")],
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="The consumer group. Default: riparian.TASK_NAME.OUTPUT.")
    ] = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            max=65535,
            envvar="RIPARIAN_METRICS_PORT",
            help=f"Default: {_METRICS_PORT}. 0: any free.",
        ),
    ] = None,
    metrics_host: Annotated[str, typer.Option(metavar="HOST", envvar="RIPARIAN_METRICS_HOST")] = "127.0.0.1",
    *,
    settings: Settings,
) -> None:
    """Judge the events on a Kafka topic, and publish the decisions to another."""
    import asyncio

    from riparian.stream_worker.decider import Decider
    from riparian.stream_worker.kafka.clients import admin, check_topic_name
    from riparian.stream_worker.kafka.worker import Route, WorkerFailed, prepare_topics, serve
    from riparian.stream_worker.metrics import Metrics
    from riparian.stream_worker.pipeline import Pipeline

    task = Task.load(task_file)
    check_topic_name(input_topic)
    check_topic_name(output_topic)
    if input_topic == output_topic:
        raise RiparianError("--input and --output are the same topic, so the worker would judge its own decisions")
    route = Route(
        brokers, input_topic, output_topic, group or re.sub(r"\s", "-", f"riparian.{task.name}.{output_topic}")
    )

    async def main() -> None:
        async with admin(brokers):  # before the model, which may take minutes to fetch
            pass
        pipeline = Pipeline(await asyncio.to_thread(Decider, task, settings))
        metrics = Metrics(pipeline)
        log.info("task %s, fingerprint %s, group %s", task.name, pipeline.decider.fingerprint, route.group)
        _serve_metrics(metrics, metrics_host, metrics_port)
        await prepare_topics(route)
        loop, stop, this = asyncio.get_running_loop(), asyncio.Event(), asyncio.current_task()
        assert this is not None
        for number in (signal.SIGTERM, signal.SIGINT):  # a second signal stops without finishing
            loop.add_signal_handler(number, lambda: this.cancel() if stop.is_set() else stop.set())
        await serve(pipeline, route, metrics, stop)

    try:
        _run_until_signal(main())
    except WorkerFailed as error:
        log.error("%s", error)
        raise typer.Exit(1) from None
    log.info("stopped")


def _serve_metrics(metrics: "Metrics", host: str, port: int | None) -> None:
    from prometheus_client import start_http_server

    try:
        server, _ = start_http_server(_METRICS_PORT if port is None else port, host, metrics.registry)
    except OSError as error:
        if port is not None:
            raise RiparianError(f"can't serve metrics on {host}:{port}: {error.strerror}") from None
        _serve_metrics(metrics, host, 0)  # a second worker on one machine is no fault
    else:
        log.info("metrics at http://%s:%d/metrics", host, server.server_port)


def send(
    input_file: InputFile,
    brokers: Brokers,
    topic: Topic,
    task_file: Annotated[
        str | None, typer.Option("--task", metavar="TASK", help="Its [input] says where each event's key is.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep sending as the file grows, like tail -F.")] = False,
    partitions: Annotated[int, typer.Option(metavar="N", min=1, help="For a topic that doesn't exist yet.")] = 4,
    fps: Fps = None,
    realtime: Annotated[bool, typer.Option("--realtime", help="Send a video's frames at the pace it plays.")] = False,
    key: Key = None,
) -> None:
    """Publish a file's records, or a camera's frames, to a Kafka topic, partitioned by key."""
    from riparian.stream_worker.inputs import paced, read_records, with_key
    from riparian.stream_worker.kafka.sender import Sender
    from riparian.stream_worker.media.signatures import is_live

    mapping = Input() if task_file is None else Task.load(task_file).input
    is_endless = follow or is_live(input_file)
    sender = Sender(brokers, topic, mapping, is_live=follow)
    records = with_key(read_records(input_file, mapping, follow, fps), key)
    tally = sender.tally
    try:
        finished = _run_until_signal(sender.send(paced(records) if realtime else records, partitions))
    except typer.Exit:
        log.error("the broker acknowledged only the first %d events", tally.sent)
        raise
    print(
        f"sent {tally.sent:,} events to {topic}" + f", {tally.failed:,} of them bad" * bool(tally.failed),
        file=sys.stderr,
    )
    raise typer.Exit(int(tally.failed > 0) if finished or is_endless else 130)


def watch(
    brokers: Brokers,
    topic: Topic,
    from_beginning: Annotated[bool, typer.Option("--from-beginning", help="Not only the latest and new ones.")] = False,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after this many.")] = None,
    form: Annotated[
        Format, typer.Option("--format", help="auto: a table on a terminal, else JSON Lines.")
    ] = Format.auto,
) -> None:
    """Show a topic's decisions as they arrive."""
    from riparian.stream_worker.kafka.watcher import follow_decisions

    async def main() -> None:
        seen = 0
        async with contextlib.aclosing(follow_decisions(brokers, topic, from_beginning)) as decisions:
            async for decision in decisions:
                writer.write(decision)
                file.flush()
                if (seen := seen + 1) == count:
                    return

    with open_output() as file:
        writer = DecisionWriter(file, form)
        _run_until_signal(main())
