"""Defines the commands `record`, `replay` and `compare`."""

import contextlib
import logging
import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from riparian.cli.display import printable
from riparian.cli.options import (
    POSITION_METAVAR,
    AsJson,
    Force,
    Html,
    LabelFiles,
    with_cluster_flags,
    with_engine_flags,
    with_flags,
)
from riparian.cli.output import OutputFile, open_output, write_json
from riparian.cli.overwriting import (
    check_may_overwrite,
    check_outputs,
    files_of_cluster,
    files_of_model,
    files_of_recorded_tasks,
    files_of_task,
)
from riparian.cli.reports import print_tables
from riparian.cli.service import run_until_signal
from riparian.engine.devices.settings import Settings
from riparian.replay.compare.gate import Gate
from riparian.replay.compare.report import ComparisonReport
from riparian.replay.recording.file import Recording, Writer
from riparian.reports.tables import ReportTable, Verdict
from riparian.schemas.counts import counted
from riparian.schemas.errors import RiparianError
from riparian.schemas.new_files import STANDARD_OUTPUT, NewFile, naming, write_private_file
from riparian.schemas.task import Input, ModelSpec, Task
from riparian.stream_worker.kafka.cluster import Cluster

if TYPE_CHECKING:
    from riparian.replay.compare.comparison import Comparison
    from riparian.replay.recording.played import Played
    from riparian.replay.recording.player import ReplayOptions
    from riparian.replay.recording.proof import ProofReport

log = logging.getLogger(__name__)

with_gate_flags = with_flags(
    "gate",
    Gate,
    max_flips=("SHARE", "Of a question's answers, how many may have another likeliest option."),
    max_drift=("N", "The most that a question's probabilities may move, on average."),
    max_loss=("SHARE", "The most that B's accuracy on the labels may be under A's."),
    max_missing=("SHARE", "Of events, how many may be missing, repeated or of another status."),
    max_slowdown=("FACTOR", "The most that B's p99 latency may be, over A's."),
)


@with_engine_flags
@with_cluster_flags
def record(
    input_topic: Annotated[str, typer.Option("--input", metavar="TOPIC", help="Events.")],
    output_topic: Annotated[str, typer.Option("--output", metavar="TOPIC", help="Their decisions.")],
    path: Annotated[str, typer.Option("-o", metavar="FILE", help="The recording.")],
    task_file: Annotated[
        str | None, typer.Argument(metavar="[TASK]", help="Only if no worker has kept it.", show_default=False)
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar=POSITION_METAVAR, help="Default: the earliest.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar=POSITION_METAVAR, help="Not included. Default: the latest.")
    ] = None,
    also: Annotated[list[str] | None, typer.Option(metavar="TASK", help="Another that decided in the range.")] = None,
    decided_only: Annotated[bool, typer.Option("--decided-only", help="Leave out other routes' records.")] = False,
    force: Force = False,
    *,
    cluster: Cluster,
    settings: Settings,
) -> None:
    """Save a topic's events with the decisions that were published for them."""
    from riparian.replay.recording.from_kafka import GONE, Recorder, TopicRange
    from riparian.replay.recording.known_tasks import KnownTasks
    from riparian.stream_worker.kafka.ranges import Bounds

    topic_range = TopicRange(input_topic, output_topic, Bounds.parse(start, end), decided_only)
    given = [Task.load(file) for file in (task_file, *(also or ())) if file is not None]
    check_outputs([path], [task_file, *(also or ())], files_of_cluster(cluster), *map(files_of_task, given))
    check_may_overwrite(force, path)
    tasks = KnownTasks(given, settings)
    recorder = Recorder(tasks, topic_range)
    if not run_until_signal(recorder.gather(cluster)):
        raise typer.Exit(130)
    counts = +recorder.counts
    if not counts["events"]:
        cause = ""
        if counts[GONE]:
            cause = f": {counts[GONE]:,} look back on events that it has no decision for, as at a backfill's start"
        raise RiparianError(
            f"{output_topic} has no decision that can be replayed for that range of {input_topic}{cause}"
        )
    check_outputs([path], *(files_of_task(known.task) for known in tasks.used.values()))
    with contextlib.closing(NewFile(path, is_private=True)) as new, naming(path):
        with Writer(new.file) as writer:
            recorder.write(writer)
        new.commit()
    others = "".join(f", and {count:,} {kind}" for kind, count in counts.items() if kind != "events")
    print(f"recorded {counted(counts['events'], 'event')}{others}", file=sys.stderr)
    raise typer.Exit(int(bool(counts["without a decision"] or counts[GONE])))


def _write_page(path: str, title: str, verdict: Verdict, comparison: "Comparison", report: ComparisonReport) -> None:
    from riparian.reports.comparison_page import comparison_page

    write_private_file(path, str(comparison_page(title, verdict, comparison, report)).encode())


def _report(comparison: "Comparison", gate: Gate, label_paths: list[str] | None) -> ComparisonReport:
    accuracy = {}
    if label_paths or comparison.has_labels:
        from riparian.learning.evaluate.paired import accuracies

        ran = [*comparison.ran_tasks["b"], *comparison.ran_tasks["a"]]
        accuracy = accuracies(comparison, label_paths or [], ran[0].task.input if ran else Input())
    return comparison.report(gate, accuracy, has_label_files=bool(label_paths))


def _show(
    comparison: "Comparison", report: ComparisonReport, html: str | None, as_json: bool, cut_off: list[str]
) -> bool:
    """Reports a comparison, and returns whether it passes the gate."""
    from riparian.reports import comparison_views

    report.failures += [f"{path} is cut off, and was read as far as it goes" for path in cut_off]
    if html:
        _write_page(html, "a comparison", comparison_views.verdict(report), comparison, report)
    with open_output() as file:
        if as_json:
            write_json(file, report)
        else:
            print_tables(file, comparison_views.tables(report))
            for conclusion in comparison_views.conclusions(report):
                print(printable(conclusion), file=file)
            print(*[f"FAILED: {printable(failure)}" for failure in report.failures] or ["passed"], sep="\n", file=file)
    return not report.failures


@with_gate_flags
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="A file of decisions, or a recording.", show_default=False)],
    b: Annotated[str, typer.Argument(metavar="B", help="Another.", show_default=False)],
    label_paths: LabelFiles = None,
    html: Html = None,
    as_json: AsJson = False,
    force: Force = False,
    *,
    gate: Gate,
) -> None:
    """Compare two sets of decisions. Without --labels or a limit on the answers, any difference exits with 1."""
    from riparian.replay.compare.comparison import Comparison
    from riparian.replay.compare.sides import Side

    check_outputs([html, STANDARD_OUTPUT], [a, b, *(label_paths or ())])
    check_may_overwrite(force, html)
    sides, comparison = {"a": Side(a), "b": Side(b)}, Comparison((a, b), keeps_events=bool(html))
    for name, side in sides.items():
        for entry in side:
            comparison.add(name, entry)
        comparison.ran_tasks[name] = side.ran_tasks
    cut_off = [side.path for side in sides.values() if side.is_cut_off]
    raise typer.Exit(int(not _show(comparison, _report(comparison, gate, label_paths), html, as_json, cut_off)))


@with_gate_flags
@with_engine_flags
def replay(
    path: Annotated[str, typer.Argument(metavar="FILE", help="A recording.", show_default=False)],
    vary: Annotated[
        bool, typer.Option("--vary", help="Again under other batches, orders, caches and kernels.")
    ] = False,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed for --vary.")] = 0,
    task_file: Annotated[str | None, typer.Option("--task", metavar="TASK", help="Compare with this task.")] = None,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help="Where the model is now.")] = None,
    escalate_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Where the second model is now, if the task escalates.")
    ] = None,
    only_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="One decision, and its window.")] = None,
    output: Annotated[str | None, typer.Option("-o", "--output", metavar="FILE", help="The new decisions.")] = None,
    label_paths: LabelFiles = None,
    html: Html = None,
    as_json: AsJson = False,
    force: Force = False,
    *,
    settings: Settings,
    gate: Gate,
) -> None:
    """Run a recording again, and compare its answers byte for byte."""
    from riparian.replay.compare.comparison import Comparison
    from riparian.replay.compare.sides import SideEntry
    from riparian.replay.recording.player import Player, ReplayOptions
    from riparian.replay.recording.proof import Proof

    if vary and (task_file or output or html):
        raise RiparianError("--vary can't be combined with --task, --output or --html")
    if (label_paths or gate.max_loss is not None) and not task_file:
        raise RiparianError("--labels and --max-loss say whether another task is better, so name one with --task")
    if as_json and (only_id is not None or output in ("-", STANDARD_OUTPUT)):
        raise RiparianError(
            "--json prints one report, so it can't be combined with --id, or with decisions on standard output"
        )
    recording = Recording(path)
    options = ReplayOptions(
        task=Task.load(task_file) if task_file else None, model=model, escalate_model=escalate_model, only_id=only_id
    )
    decisions_file = None if output in ("-", STANDARD_OUTPUT) else output
    check_outputs(
        [decisions_file, html, STANDARD_OUTPUT],
        [path, task_file, *(label_paths or ())],
        files_of_task(options.task),
        files_of_recorded_tasks(recording),
        *(files_of_model(ModelSpec(path=moved)) for moved in (model, escalate_model) if moved),
    )
    check_may_overwrite(force, decisions_file, html)
    if vary:
        raise typer.Exit(int(not _vary(recording, settings, options, seed, as_json)))
    player = Player(recording, settings, options)
    proof = Proof()
    found = False
    comparison = Comparison((path, task_file or "replayed"), bool(html)) if task_file or html else None
    with contextlib.closing(OutputFile(output)) as decisions:
        for played in player.play():
            found = True
            if output:
                with decisions.writing() as file:
                    write_json(file, played.decision)
            if only_id is not None:
                _print_window(played)
            if not task_file:
                proof.add(played, player)
            if comparison:
                comparison.add("b", SideEntry(played.decision))
                for recorded in played.recorded:
                    comparison.add("a", SideEntry(recorded, played.event))
        if only_id is not None and not found:
            raise RiparianError(f'{path} has no decision with the id "{only_id}"')
        decisions.commit()
    if comparison is not None:
        comparison.ran_tasks = {"a": player.recorded_tasks(), "b": player.replayed_tasks()}
        if task_file:
            passes = _show(
                comparison,
                _report(comparison, gate, label_paths),
                html,
                as_json,
                [path] if recording.is_cut_off else [],
            )
            raise typer.Exit(0 if passes else 1)
    report = proof.report(player, recording)
    if comparison is not None and html:
        verdict = Verdict(report.summary, report.failures)
        _write_page(html, "a replay", verdict, comparison, _report(comparison, gate, label_paths))
    raise typer.Exit(0 if _conclude(report, as_json) else 1)


def _print_window(played: "Played") -> None:
    view = played.window
    first = view.range.first if view and view.range else 0
    with open_output() as file:
        print(printable(f"{played.job.batch.records[played.row].location} saw:"), file=file)
        for number, event in enumerate(view.events if view else (), first):
            text = re.sub(r"(<[\w-]+>){4,}", "(a frame) ", event.text)  # a frame's placeholder tokens
            print(f"  {number}  {printable(text.rstrip())}", file=file)
        write_json(file, played.decision)


def _conclude(report: "ProofReport", as_json: bool) -> bool:
    """Prints the verdict on a replay, and returns whether the whole recording was proved."""
    with open_output() as file:
        if as_json:
            write_json(file, report)
        else:
            print(*map(printable, (report.summary, *report.failures)), sep="\n", file=file)
    return not report.failures


def _vary(recording: Recording, settings: Settings, options: "ReplayOptions", seed: int, as_json: bool) -> bool:
    """Prints a row for each variation, and returns whether all of them proved the recording."""
    from riparian.replay.recording.variations import replay_varied

    runs = replay_varied(recording, settings, options, seed)
    rows = []
    for run in runs:
        varied = run.settings
        values = (varied.max_batch_tokens, run.shuffle_seed, varied.threads, varied.cache_mb, varied.isa)
        cells = ["-" if value is None else str(value) for value in values]
        digest = run.proof.digest if run.is_whole else "(a part)"
        rows.append([*cells, str(run.proof.agreed), str(run.proof.differed), digest])
    headings = ["batch tokens", "order", "threads", "cache MB", "isa", "agree", "differ", "digest"]
    if not as_json:
        with open_output() as file:
            print_tables(file, [ReportTable(f"{recording.path}, seed {seed}", headings, rows)])
    reported = next((run for run in runs if run.proof.differed), runs[0])
    return _conclude(reported.proof.report(reported.player, recording), as_json)
