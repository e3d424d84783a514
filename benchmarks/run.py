"""Runs benchmarks, and writes their tables into the docs. Nothing else should be running on the machine."""

import argparse
import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from harness import machine, report


class Benchmark(NamedTuple):
    """A benchmark is a function from the options and a scratch folder to the text of its section in the docs.

    The section has the benchmark's name. The function's module may define `add_arguments`, for flags of its own.
    """

    function: str  # with its module
    page: str | None  # from the repository's root. A benchmark without a page only prints.
    about: str
    names_machine: bool = True  # whether a line about the processor follows the text


BENCHMARKS = {
    "release": Benchmark("speed.release.table.measure", None, "this code beside an earlier release"),
    "encoders": Benchmark("speed.encoders.measure_texts", "docs/performance.md", "MiniLM beside its peers"),
    "families": Benchmark("speed.families.measure", "docs/performance.md", "the larger encoders beside their peers"),
    "long-texts": Benchmark("speed.families.long_texts", "docs/performance.md", "time and memory by a text's length"),
    "siglip": Benchmark("speed.encoders.measure_frames", "docs/performance.md", "SigLIP beside its peers"),
    "language-models": Benchmark("speed.language_models.measure", "docs/performance.md", "SmolLM2 beside its peers"),
    "video": Benchmark("speed.video.measure", "docs/performance.md", "SmolVLM on windows of frames"),
    "hybrid": Benchmark("speed.hybrid.measure", "docs/performance.md", "Qwen3.5's shape on the CPU"),
    "jobs": Benchmark("speed.jobs.measure", "docs/performance.md", "known log lines, and tickets that escalate"),
    "kafka": Benchmark("speed.kafka_latency.measure", "docs/performance.md", "a worker's capacity and latency"),
    "overload": Benchmark("speed.overload.measure", "docs/performance.md", "a full bulk lane, and a backlog"),
    "http": Benchmark("speed.http_load.measure", "docs/performance.md", "the server below and above its capacity"),
    "checkout": Benchmark("speed.checkout.measure", "docs/http.md", "the latency of a post to a worker"),
    "pipeline": Benchmark("speed.pipeline.measure", "docs/performance.md", "the pipeline around a tiny model"),
    "fact-costs": Benchmark("speed.fact_costs.measure", "docs/facts.md", "the time and memory of histories"),
    "accuracy-against-rate": Benchmark("quality.accuracy_against_rate.measure", "README.md", "on 77 intents"),
    "int8": Benchmark("quality.int8.measure", None, "what int8 changes in the answers", False),
    "masking": Benchmark("quality.masking.measure", "docs/logs.md", "what the log mask leaves distinct", False),
    "encoder-intents": Benchmark("quality.encoders.intents", "docs/encoders.md", "encoders on bank intents", False),
    "ways": Benchmark("quality.ways.measure", "docs/quality.md", "what each way of fitting an encoder gains"),
    "none-check": Benchmark("quality.none_check.measure", "docs/off-topic.md", "off-topic messages among bank intents"),
    "escalation": Benchmark("quality.encoders.escalation", "docs/encoders.md", "escalation on text messages"),
    "student-speed": Benchmark("speed.students.measure", "docs/students.md", "a student beside its teacher"),
    "students": Benchmark("quality.students.measure", "docs/students.md", "what students lose and hand on", False),
    "student-of-language-model": Benchmark("quality.students.of_language_model", "docs/students.md", "on spam"),
    "picking": Benchmark("quality.picking.measure", "docs/labelling.md", "picked labels beside random ones", False),
    "picking-speed": Benchmark(
        "quality.picking.speed", "docs/labelling.md", "picking among many, and the page's replies"
    ),
    "six-intents": Benchmark("quality.language_models.six", "docs/quality.md", "SmolLM2 before and after a fit"),
    "threshold": Benchmark(
        "quality.language_models.threshold", "docs/quality.md", "a fitted threshold's precision", False
    ),
    "log-alerts": Benchmark("quality.rare_events.alerts", "docs/quality.md", "alerts in a supercomputer's log", False),
    "conversations": Benchmark(
        "quality.rare_events.windows", "docs/quality.md", "follow-ups with and without a window"
    ),
    "card-fraud": Benchmark("quality.rare_events.cards", "docs/facts.md", "fraud from seven facts"),
    "facts-with-text": Benchmark("quality.rare_events.mixed", "docs/facts.md", "fraud from facts and a memo"),
    "gpu-decoders": Benchmark("gpu.decoders.measure", None, "language models beside transformers and vLLM"),
    "gpu-encoders": Benchmark("gpu.encoders.measure", None, "encoders beside transformers"),
    "gpu-http": Benchmark("gpu.http_latency.measure", None, "the latency of a call to the server"),
    "gpu-kernels": Benchmark("gpu.kernel_times.measure", None, "each kernel's time beside its roofline"),
    "gpu-estimate": Benchmark("gpu.estimate.measure", None, "an estimate of those times, without a GPU"),
}
DEFAULT_NAMES = ["encoders", "siglip", "language-models", "jobs", "kafka"]


class Planned(NamedTuple):
    name: str
    measure: Callable[[argparse.Namespace, Path], str | None]  # It returns None if it has printed its own results.
    options: argparse.Namespace


def _overview() -> str:
    lines = [f"usage: run.py [NAME...] [FLAG...]\n\n{__doc__}\n"]
    for name, benchmark in BENCHMARKS.items():
        lines.append(f"  {name:27}{benchmark.page or '(only prints)':21}{benchmark.about}")
    lines.append(f"\nThe default is: {' '.join(DEFAULT_NAMES)}.\n`run.py NAME --help` lists a benchmark's flags.")
    return "\n".join(lines)


def _parser(name: str) -> argparse.ArgumentParser:
    """Returns a parser of the flags that all benchmarks take."""
    parser = argparse.ArgumentParser(prog=f"run.py {name}", description=BENCHMARKS[name].about, allow_abbrev=False)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="real data, as harness/datasets.py lists it")
    parser.add_argument("--video", metavar="FILE", help="a real video, for the benchmarks of frames")
    parser.add_argument("--rounds", type=int, default=3, help="where contestants take turns (default: %(default)s)")
    parser.add_argument("--page", type=Path, help="write to this file in place of the benchmark's page")
    if page := BENCHMARKS[name].page:
        parser.set_defaults(page=machine.ROOT / page)
    return parser


def plan(arguments: Sequence[str]) -> list[Planned]:
    """Imports the named benchmarks, and gives each the flags that it knows."""
    names = list(takewhile(lambda word: not word.startswith("-"), arguments))
    flags = arguments[len(names) :]
    if unknown := [name for name in names if name not in BENCHMARKS]:
        raise SystemExit(f"There is no benchmark named {unknown[0]}. --help lists them.")
    planned = []
    unused = set(flags)
    for name in names or DEFAULT_NAMES:
        module_name, _, function = BENCHMARKS[name].function.rpartition(".")
        module = importlib.import_module(module_name)
        parser = _parser(name)
        if hasattr(module, "add_arguments"):
            module.add_arguments(parser)
        options, rest = parser.parse_known_args(flags)
        if options.rounds < 1:
            parser.error("--rounds must be at least 1")
        unused &= set(rest)
        planned.append(Planned(name, getattr(module, function), options))
    if unused:
        raise SystemExit(f"None of these benchmarks takes {' '.join(sorted(unused))}. Names go before the flags.")
    return planned


def _run(name: str, measure: Callable[[argparse.Namespace, Path], str | None], options: argparse.Namespace) -> None:
    # The docs' figures are for the CPU, also on a machine that has a GPU.
    environment = {} if name.startswith("gpu-") else {"CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, environment):
        text = measure(options, Path(scratch))
    if text is None:
        return
    if BENCHMARKS[name].names_machine:
        text += f"\n\nMeasured on {machine.describe()}."
    print(text, flush=True)
    if options.page:
        report.replace_section(options.page, name, text)


def main() -> None:
    if sys.argv[1:2] in (["-h"], ["--help"]):
        print(_overview())
        return
    for planned in plan(sys.argv[1:]):
        _run(*planned)


if __name__ == "__main__":
    main()
