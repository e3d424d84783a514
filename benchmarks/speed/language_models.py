"""Language models beside ONNX Runtime, OpenVINO, llama.cpp and transformers, and beside the processor's peak."""

import argparse
import sys
from collections.abc import Sequence
from html import escape
from pathlib import Path
from statistics import median

from harness import datasets, machine
from harness.report import milliseconds, model_name, svg, table
from harness.workloads import SMOLLM, SMOLLM_360M, made_up_log_lines, model_folder, workloads
from riparian import Settings
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Tokenizer
from riparian.kernels.cpu.backend import CpuOps
from riparian.schemas.task import ModelSpec
from speed.race import UNFAITHFUL, Race, load_peers, load_slow_peers, run_race

OURS = ("Riparian int8", "Riparian float32")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models", nargs="+", default=[SMOLLM, SMOLLM_360M], help="Llama checkpoints: hub names or folders"
    )
    parser.add_argument("--workloads", nargs="+", choices=["short", "tickets", "questions-first", "logs", "document"])
    parser.add_argument("--slow-peers", action="store_true", help="run llama.cpp and transformers too")


def measure(options: argparse.Namespace, scratch: Path) -> str:
    ops = CpuOps()
    races, peaks = [], []
    for model in options.models:
        folder = str(model_folder(model))
        peers = load_peers(folder, ops.threads)
        if options.slow_peers:
            peers |= load_slow_peers(folder, ops.threads, scratch)
        tokenizer = Tokenizer(Checkpoint(ModelSpec(path=model)))
        by_name = workloads(options.rounds, tokenizer, datasets.tickets(options.data), made_up_log_lines())
        for name, workload in by_name.items():
            if options.workloads is None or name in options.workloads:
                print(f"{model}: {workload.title}", file=sys.stderr)
                peaks.append(machine.peaks(ops.isa, ops.threads, scratch))
                races.append(run_race(workload, model, peers, Settings()))
    # Other programs on a shared machine can only lower a measured peak, so the highest is the truest.
    peak = {kind: max(one[kind] for one in peaks) for kind in peaks[0]}
    picture = options.page.with_suffix(".svg")
    picture.write_text(chart(races))
    versions = ", ".join(dict.fromkeys(peer.version for peer in peers.values()))
    inputs = f"Tickets: {datasets.tickets_source(options.data)}; log lines: made up"
    setup = f"{inputs}; {options.rounds} rounds; {versions}."
    return f"![Speed over the fastest peer]({picture.name})\n\n{race_tables(races, peak)}\n\n{setup}"


def _lead(race: Race, ours: str, among: Sequence[str] = ()) -> float:
    """Returns the speed of `ours` over that of the fastest peer. `among` limits the peers."""
    peers = [race.seconds[name] for name in among or race.seconds if name not in OURS]
    return min(map(median, filter(None, peers))) / median(race.seconds[ours])


def _share_of_peak(race: Race, ours: str, products: float, attention: float) -> str:
    work = race.work[ours]
    return f"{(work['products'] / products + work['attention'] / attention) / median(race.seconds[ours]):.0%}"


def race_tables(races: Sequence[Race], peak: dict[str, float]) -> str:
    int8, float32 = OURS
    names = [*OURS, *(name for name in races[0].seconds if name not in OURS)]
    faithful = [name for name in names if name != UNFAITHFUL]
    leads = [
        [
            model_name(race.model),
            race.title,
            f"**{_lead(race, int8):.1f}**",
            f"{_lead(race, int8, among=faithful):.1f}",
            f"{_lead(race, float32, among=[name for name in names if name.endswith('32')]):.1f}",
            _share_of_peak(race, int8, peak["int8"], peak["int16"]),
            _share_of_peak(race, float32, peak["float32"], peak["float32"]),
        ]
        for race in races
    ]
    times = [[model_name(race.model), race.title, *(milliseconds(race.seconds[n]) for n in names)] for race in races]
    changes = ["", "Difference in answers", *(f"{max(race.change[name] for race in races):.4f}" for name in names)]
    ratios = ["int8 over fastest peer", "int8 over fastest but ONNX Runtime", "float32 over fastest float32 peer"]
    rates = ", ".join(f"{rate / 1e9:,.0f} in {kind}" for kind, rate in peak.items())
    return "\n\n".join(
        [
            table(["Model", "Workload", *ratios, "int8, share of peak", "float32, share of peak"], leads),
            f"The peak, in billions of operations a second, is {rates}. Milliseconds an event:",
            table(["Model", "Workload", *names], [*times, changes]),
        ]
    )


def chart(races: Sequence[Race]) -> str:
    left, width, height, top = 270, 420, 36, 46
    unit = width / max(1, *(_lead(race, ours) for race in races for ours in OURS))
    bottom = top + height * len(races)
    shapes = [f'<text x="{left + unit:.0f}" y="{bottom + 16}" text-anchor="middle">the fastest peer</text>']
    for index, (ours, colour) in enumerate(zip(OURS, ("#1864ab", "#74c0fc"), strict=True)):
        shapes.append(f'<rect x="{left + 130 * index}" y="14" width="13" height="13" fill="{colour}"/>')
        shapes.append(f'<text x="{left + 130 * index + 18}" y="25">{ours}</text>')
        for number, race in enumerate(races):
            y, lead = top + height * number + 14 * index, _lead(race, ours)
            shapes.append(f'<rect x="{left}" y="{y}" width="{lead * unit:.0f}" height="13" fill="{colour}"/>')
            shapes.append(f'<text x="{left + max(lead, 1) * unit + 5:.0f}" y="{y + 11}">{lead:.1f}x</text>')
    for number, race in enumerate(races):
        label = escape(f"{model_name(race.model)}: {race.title}")
        shapes.append(f'<text x="{left - 8}" y="{top + height * number + 18}" text-anchor="end">{label}</text>')
    shapes.append(f'<path d="M{left + unit:.0f} {top - 6}V{bottom}" stroke="#333" stroke-dasharray="4 3"/>')
    return svg(left + width + 50, bottom + 28, shapes)
