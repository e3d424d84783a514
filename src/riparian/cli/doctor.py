"""Defines the commands that describe the installation: `doctor` and `schema`."""

import dataclasses
import logging
from collections import deque
from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated, TextIO

import msgspec
import typer

from riparian.cli.display import printable
from riparian.cli.options import with_engine_flags
from riparian.cli.output import open_output
from riparian.engine.devices.settings import Settings
from riparian.schemas.decision import Decision, likeliest
from riparian.schemas.event import Event
from riparian.schemas.routes import Routes
from riparian.schemas.task import Task

if TYPE_CHECKING:
    from riparian.engine.scoring.stage import Stage
    from riparian.learning.evaluate.drift import Drift
    from riparian.stream_worker.events.record import Record
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask

log = logging.getLogger(__name__)


@with_engine_flags
def doctor(
    task_file: Annotated[str | None, typer.Argument(metavar="[TASK]", help="A task file.", show_default=False)] = None,
    input_file: Annotated[
        str | None, typer.Argument(metavar="[INPUT]", help="Events, as `run` reads them.", show_default=False)
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Check the back end, show a task's fingerprint and token cost, and describe an input and its drift."""
    # These imports are deferred, so that the program starts faster.
    from importlib.metadata import version

    from riparian.cli.census import Census
    from riparian.cli.inputs import open_input
    from riparian.engine.devices import selfcheck
    from riparian.engine.devices.backends import PRECISIONS, choose_device, open_backend
    from riparian.engine.runtime.pool import EnginePool
    from riparian.kernels.cpu.backend import instruction_sets
    from riparian.stream_worker.pipeline.loaded_task import LoadedTask

    settings = dataclasses.replace(settings, device=choose_device(settings))
    backends = [open_backend(settings, precision) for precision in PRECISIONS[settings.device]]
    faults = []
    for ops in backends:
        if fault := selfcheck.fault(ops):
            faults.append(f"in {ops.precision}, {fault}")
    self_check = f"FAILED: {'; '.join(faults)}" if faults else f"ok in {', '.join(PRECISIONS[settings.device])}"
    facts = {
        "riparian": version("riparian"),
        "back end": backends[0].describe(),
        "instruction sets": ", ".join(instruction_sets()),
        "self-check": self_check,
    }
    input_facts = []
    drifts = {}
    if task_file is not None and not faults:
        task = Task.load(task_file)
        # The input is opened first, so that a wrong path is reported before the model loads.
        records = (
            None
            if input_file is None
            else open_input(input_file, task.input, fps=None, key=None, fact_fields=task.fact_fields)
        )
        loaded_task = LoadedTask(task, EnginePool(settings))
        facts |= _task_facts(loaded_task)
        if records is not None:
            census = Census(task.input)
            drifts = _drifts(loaded_task, str(input_file), census.counting(records))
            input_facts = census.facts(partial(_answers_alone, loaded_task, settings))
    with open_output() as file:
        for name, fact in (*facts.items(), *input_facts):
            print(f"{name:<18}{printable(fact)}", file=file)
        if drifts:
            _print_drifts(file, drifts)
    raise typer.Exit(1 if faults else 0)


def _answers_alone(loaded_task: "LoadedTask", settings: Settings, record: "Record") -> str:
    """Returns the likeliest answers that an event gets as the first of its key."""
    # These imports are deferred, so that the program starts faster.
    from riparian.stream_worker.pipeline.ordered_run import decide_in_order
    from riparian.stream_worker.pipeline.pipeline import Pipeline
    from riparian.stream_worker.state.stream_state import StreamState

    pipeline = Pipeline(settings)
    (job,) = decide_in_order(pipeline, [pipeline.admit(loaded_task, [record], StreamState())])
    answers = map(likeliest, (job.whole_decision(0).answers or {}).values())
    return ", ".join(f"{probability:.2f} {option}" for option, probability in answers) or "(not judged)"


def _drifts(loaded_task: "LoadedTask", name: str, records: "Iterator[Record]") -> "dict[str, Drift]":
    """Reads all the records. If the task has a summary or a none check, it judges a sample of them."""
    if not (loaded_task.fitted.summaries or loaded_task.checks_none):
        deque(records, maxlen=0)
        return {}
    # These imports are deferred, so that the program starts faster.
    from riparian.learning.evaluate.evaluation import drifts
    from riparian.learning.labels.example_reader import sample_size
    from riparian.learning.labels.sampling import sample_events

    prompts = loaded_task.cascade.prompts
    return drifts(loaded_task, sample_events(prompts, name, records, sample_size(prompts)), labelled=())


def _print_drifts(file: TextIO, drifts: "dict[str, Drift]") -> None:
    from riparian.cli.reports import print_tables
    from riparian.reports import drift_views

    for question, drift in drifts.items():
        print_tables(file, drift_views.tables(question, drift))
        if drift.findings:
            log.warning("%s", drift_views.warning(question, drift))


def _task_facts(loaded_task: "LoadedTask") -> dict[str, str]:
    # This import is deferred, so that the program starts faster.
    from riparian.engine.scoring.fingerprint import stage_prefix

    task = loaded_task.task
    parts = loaded_task.fingerprint_parts
    facts = {"task": f"{task.name}, version {task.version}"}
    if (student := loaded_task.cascade.student) is not None:
        if student.answers_alone:
            return facts | {"student": "answers every event", "fingerprint": loaded_task.fingerprint}
        facts["student"] = f"answers first, for an agreement of {student.terms.agreement:g}"
    facts |= _model_facts(loaded_task.stages[0], parts["weights"])
    facts["fingerprint"] = loaded_task.fingerprint
    facts |= loaded_task.stages[0].scorer.describe()
    for index, escalate in enumerate(task.escalations(), start=1):
        below = escalate.below
        indent = " " * (index - 1)
        facts[f"{indent}escalates below"] = (
            ", ".join(f"{name} {share}" for name, share in below.items()) if isinstance(below, dict) else str(below)
        )
        stage = loaded_task.stages[index]
        stage_facts = _model_facts(stage, parts[f"{stage_prefix(index)}weights"]) | stage.scorer.describe()
        facts |= {f"{indent} {name}": fact for name, fact in stage_facts.items()}
    return facts


def _model_facts(stage: "Stage", weights_digest: str) -> dict[str, str]:
    config = stage.prompt.config
    layers = f"{stage.engine.read_layers[-1]} of {config.num_hidden_layers} layers"
    return {
        "model": f"{stage.prompt.task.model.path} ({config.model_type}, {layers}, {stage.engine.precision})",
        "weights": f"{stage.engine.stats().weight_bytes / 2**20:,.0f} MB in memory",
        "weights digest": weights_digest,
    }


class SchemaName(StrEnum):
    task = "task"
    event = "event"
    decision = "decision"
    config = "config"


def schema(kind: Annotated[SchemaName, typer.Argument(show_default=False)]) -> None:
    """Print the JSON Schema of a task file, an event, a decision or a worker's config."""
    types = {SchemaName.task: Task, SchemaName.event: Event, SchemaName.decision: Decision, SchemaName.config: Routes}
    document = msgspec.json.schema(types[kind])
    document["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    with open_output() as file:
        print(msgspec.json.format(msgspec.json.encode(document)).decode(), file=file)
