"""The commands that write to Kafka and read from it: `send`, `resend` and `watch`."""

import contextlib
import logging
import sys
from pathlib import Path
from typing import Annotated, get_args

import typer

from riparian.cli.options import Format, FormatFlag, Fps, InputFile, Key, Topic, with_cluster_flags
from riparian.cli.output import DecisionWriter, open_output
from riparian.cli.overwriting import check_outputs, files_of_cluster, files_of_task
from riparian.cli.service import run_until_signal
from riparian.schemas.counts import counted
from riparian.schemas.errors import ErrorCode, RiparianError
from riparian.schemas.task import Input, Task
from riparian.stream_worker.kafka.cluster import Cluster

log = logging.getLogger(__name__)

_INTERRUPTED_STATUS = 130


@with_cluster_flags
def send(
    input_file: InputFile,
    topic: Topic,
    task_file: Annotated[
        str | None, typer.Option("--task", metavar="TASK", help="A task whose [input] finds the keys.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep sending as the file grows, like tail -F.")] = False,
    position_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where --follow saves its position. Default: in your state folder."),
    ] = None,
    from_beginning: Annotated[
        bool, typer.Option("--from-beginning", help="With --follow, ignore the saved position and send it all.")
    ] = False,
    partitions: Annotated[int, typer.Option(metavar="N", min=1, help="The partitions of a new topic.")] = 4,
    fps: Fps = None,
    realtime: Annotated[bool, typer.Option("--realtime", help="Send a video or a recording at its own pace.")] = False,
    speed: Annotated[float | None, typer.Option(metavar="N", min=0.001, help="Send at N times its own pace.")] = None,
    key: Key = None,
    *,
    cluster: Cluster,
) -> None:
    """Publish a file's records, or a camera's frames, to a Kafka topic, partitioned by key."""
    # These imports are deferred, so that the program starts faster.
    from riparian.cli.inputs import open_input
    from riparian.replay.recording.file import Recording, is_recording
    from riparian.stream_worker.apps.tools.position_file import PositionFile
    from riparian.stream_worker.apps.tools.resumed_log import ResumedLog
    from riparian.stream_worker.apps.tools.send import Sender
    from riparian.stream_worker.events.signatures import is_live
    from riparian.stream_worker.sources.inputs import is_file, with_key

    mapping = Input()
    fact_fields: list[str] = []
    task = Task.load(task_file) if task_file else None
    if position_file is not None and position_file.is_file():
        check_outputs([str(position_file)], [input_file, task_file], files_of_task(task), files_of_cluster(cluster))
    if task is not None:
        mapping = task.input
        fact_fields = task.fact_fields
    elif is_recording(input_file) and (recorded_task := Recording(input_file).first_task()):
        mapping = recorded_task.input
    if realtime and speed is None:
        speed = 1
    is_endless = follow or is_live(input_file)
    can_resume = follow and is_file(input_file) and not is_recording(input_file) and speed is None
    if not can_resume and (position_file or from_beginning):
        raise RiparianError("--position-file and --from-beginning are for --follow on a text file, and not a pipe")
    # This also refuses what can't be followed.
    records = open_input(input_file, mapping, fps, key, follow, speed, fact_fields)
    on_progress = None
    if can_resume:
        positions = PositionFile(input_file, cluster.addresses, topic, position_file)
        resumed = ResumedLog(input_file, mapping, positions, from_beginning, fact_fields)
        records = with_key(resumed.records(), key)
        on_progress = resumed.save_after
    elif follow and not is_live(input_file):
        log.warning("only a text file has a position, so a restart won't resume this input")
    sender = Sender(cluster, topic, mapping, is_live=follow, on_progress=on_progress)
    tally = sender.tally
    try:
        finished = run_until_signal(sender.send(records, partitions))
    except typer.Exit:
        log.error("the broker acknowledged only the first %d events", tally.sent)
        raise
    summary = f"sent {counted(tally.sent, 'event')} to {topic}"
    if tally.failed:
        summary += f", {tally.failed:,} of them bad"
    print(summary, file=sys.stderr)
    if not (finished or is_endless):
        raise typer.Exit(_INTERRUPTED_STATUS)
    raise typer.Exit(1 if tally.failed else 0)


@with_cluster_flags
def resend(
    topic: Annotated[str, typer.Option("--topic", metavar="TOPIC", help="The topic of dead letters.")],
    to: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="The topic to send to. Default: each one's source topic.")
    ] = None,
    code: Annotated[list[str] | None, typer.Option("--code", metavar="CODE", help="Resend only these errors.")] = None,
    *,
    cluster: Cluster,
) -> None:
    """Send dead letters again as events, each once."""
    # This import is deferred, so that the program starts faster.
    from riparian.stream_worker.apps.tools import resend as dead_letters

    if unknown := set(code or ()) - set(get_args(ErrorCode)):
        raise RiparianError(f"--code {min(unknown)}: use one of {', '.join(get_args(ErrorCode))}")

    async def main() -> None:
        sent, failed = await dead_letters.resend(cluster, topic, to, code or [])
        summary = f"sent {sent:,} dead letters again"
        if failed:
            summary += f", and left out {failed:,}"
        print(summary, file=sys.stderr)
        raise typer.Exit(1 if failed else 0)

    run_until_signal(main())
    raise typer.Exit(_INTERRUPTED_STATUS)


@with_cluster_flags
def watch(
    topic: Topic,
    from_beginning: Annotated[bool, typer.Option("--from-beginning", help="Show all older decisions too.")] = False,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after N decisions.")] = None,
    form: FormatFlag = Format.auto,
    *,
    cluster: Cluster,
) -> None:
    """Show a topic's decisions as they arrive."""
    # This import is deferred, so that the program starts faster.
    from riparian.stream_worker.apps.tools.watch import follow_decisions

    async def main() -> None:
        seen = 0
        async with contextlib.aclosing(follow_decisions(cluster, topic, from_beginning)) as decisions:
            async for decision in decisions:
                writer.write(decision)
                file.flush()
                seen += 1
                if seen == count:
                    return

    with open_output() as file:
        writer = DecisionWriter(file, form)
        run_until_signal(main())
