"""Estimates a model's time on an H200 from the code that Triton compiles for it. It needs no GPU, and times nothing."""

import argparse
import functools
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

os.environ["TRITON_INTERPRET"] = "0"

import torch
import triton

from gpu.launch_work import Work, work_of
from gpu.launches import STEP_TOKENS, Launch, RecordedModel, Recorder, steps_of
from gpu.machine_code import MachineCode, Stretch, compile_launch, read_machine_code
from gpu.real_shapes import DENSE_SHAPES
from harness import report
from riparian.kernels.gpu.tiles import HOPPER

_CLOCK = 1.755e9
_MEMORY_RATE = 4.0e12
_CACHE_RATE = 5.5e12
_TENSOR_PEAKS = {torch.int8: 1979e12, torch.float16: 989e12, torch.bfloat16: 989e12}
_MATMUL_SHARE = 0.7
_ATTENTION_SHARE = 0.4
_LAUNCH_SECONDS = 1.5e-6
_FIRST_LOAD_SECONDS = 1e-6
_LONE_WARP_CYCLES = 3
_BARRIER_CYCLES = 30
_SCHEDULERS = 4

_ASSUMPTIONS = f"""These are estimates, and no kernel was run. They assume:

- An H200 has {HOPPER.processors} processors at {_CLOCK / 1e9} GHz. Its memory moves {_MEMORY_RATE / 1e12} TB/s, \
and its L2 cache {_CACHE_RATE / 1e12} TB/s. Nothing stays in the cache from one launch to the next.
- In a loop, tensor cores reach {_MATMUL_SHARE:.0%} of their peak in a matmul and {_ATTENTION_SHARE:.0%} in attention, \
padding included. The peak is {_TENSOR_PEAKS[torch.int8] / 1e12:,.0f} TOP/s in int8, and half of that in 16 bits.
- Each of a processor's {_SCHEDULERS} schedulers issues one instruction a cycle, but a warp only one in \
{_LONE_WARP_CYCLES} cycles, and a barrier takes {_BARRIER_CYCLES}. Every instruction outside the main loop runs once.
- A launch lasts as long as its busiest processor. It costs {_LAUNCH_SECONDS * 1e6} microseconds, and each wave of \
programs waits {_FIRST_LOAD_SECONDS * 1e6:.0f} more for its first loads.
- A loop overlaps its instructions, its products and its traffic, but not what comes before and after it.
- A prompt is one sequence, in steps of {STEP_TOKENS:,} tokens at most. The host's work is left out."""


class Estimate(NamedTuple):
    programs: int
    code: MachineCode
    work: Work
    seconds: float


def _resident_programs(code: MachineCode) -> int:
    """Returns how many programs one processor can hold at once."""
    by_registers = 65_536 // (32 * code.warps * 8 * math.ceil(code.registers / 8))
    by_shared_memory = (228 << 10) // (code.shared_bytes + 1024)
    return min(by_registers, by_shared_memory, 64 // code.warps, 32)


def _seconds(name: str, programs: int, code: MachineCode, work: Work) -> float:
    busiest = math.ceil(programs / HOPPER.processors)
    resident = _resident_programs(code)
    waves = math.ceil(busiest / resident)

    def issuing(stretch: Stretch) -> float:
        alone = waves * (stretch.instructions * _LONE_WARP_CYCLES + stretch.barriers * _BARRIER_CYCLES)
        crowded = stretch.instructions * math.ceil(busiest * code.warps / _SCHEDULERS)
        return max(alone, crowded) / _CLOCK

    traffic = max(work.memory_bytes / _MEMORY_RATE, work.cache_bytes / _CACHE_RATE)
    ends = issuing(code.rest) + waves * _FIRST_LOAD_SECONDS
    if code.loop.instructions == 0 and resident > 1:  # Some programs compute while others load.
        return _LAUNCH_SECONDS + max(ends, traffic)
    products = 0.0
    if work.factors in _TENSOR_PEAKS:
        share = _ATTENTION_SHARE if name == "attend" else _MATMUL_SHARE
        rate = share * _TENSOR_PEAKS[work.factors] / HOPPER.processors
        products = busiest * work.rounds * work.round_operations / rate
    return _LAUNCH_SECONDS + ends + max(work.rounds * issuing(code.loop), products, traffic)


_read_once = functools.cache(read_machine_code)


def _estimate(launch: Launch, work: Work) -> Estimate:
    programs = math.prod(launch.grid)
    code = _read_once(compile_launch(launch, HOPPER.capability))
    return Estimate(programs, code, work, _seconds(launch.name, programs, code, work))


def _row(label: str, estimates: list[Estimate]) -> list[str]:
    longest = max(estimates, key=lambda one: one.seconds)
    code = longest.code
    return [
        label,
        f"{len(estimates):,}",
        f"{longest.programs:,} of {code.warps}",
        str(code.registers),
        str(max(one.code.spilled_bytes for one in estimates)),
        f"{code.loop.instructions:,} and {code.loop.barriers}" if code.loop.instructions else "no loop",
        f"{code.rest.instructions:,} and {code.rest.barriers}",
        f"{sum(one.work.memory_bytes for one in estimates) / 1e9:,.2f}",
        f"{sum(one.work.cache_bytes for one in estimates) / 1e9:,.2f}",
        f"{sum(one.seconds for one in estimates) * 1000:,.2f}",
    ]


def _table(model: RecordedModel, tokens: int) -> str:
    by_label: defaultdict[str, list[Estimate]] = defaultdict(list)
    for step in steps_of(tokens):
        for launch in model.launches(step):
            work = work_of(launch, step)
            by_label[work.label].append(_estimate(launch, work))
    totals = {label: sum(one.seconds for one in estimates) for label, estimates in by_label.items()}
    rows = [_row(label, by_label[label]) for label in sorted(totals, key=totals.get, reverse=True)]
    headings = ["Kernel", "Launches", "Programs, of warps", "Registers", "Spilled bytes"]
    headings += ["Instructions and barriers in a round", "Outside the loop", "Memory, GB", "L2, GB", "Estimate, ms"]
    return f"{tokens:,} tokens: an estimated {1000 * sum(totals.values()):,.1f} ms\n\n{report.table(headings, rows)}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", choices=DENSE_SHAPES, default="Qwen3.5-27B")
    parser.add_argument("--precision", choices=["int8", "bfloat16"], default="int8")
    parser.add_argument("--tokens", nargs="+", type=int, default=[150, 8000])


def measure(options: argparse.Namespace, scratch: Path) -> None:
    model = RecordedModel(Recorder(HOPPER), options.shape, options.precision, max(options.tokens))
    print(f"{options.shape} in {options.precision}, compiled for sm_90 by Triton {triton.__version__}.")
    print("A round of `recur` is one row. Programs and code are those of a kernel's longest launch.\n")
    for tokens in options.tokens:
        print(_table(model, tokens), end="\n\n", flush=True)
    print(_ASSUMPTIONS)
