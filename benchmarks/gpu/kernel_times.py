"""Times each kernel of a model's step on a GPU, beside its roofline: the least that its bytes or its products take.

With TRITON_INTERPRET=1 it runs on the interpreter, where the times mean nothing.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
import triton

from gpu.launch_work import Work, work_of
from gpu.launches import Launch, RecordedModel, Recorder, run_launches, steps_of
from gpu.real_shapes import DENSE_SHAPES
from harness import report
from riparian import Settings
from riparian.engine.devices.backends import open_backend
from riparian.kernels.gpu.devices import Device

_REPLAYS = 10  # They are timed together, so that waiting for the device adds little to each.


class Clock:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._is_gpu = device.place.type == "cuda"

    def seconds(self, work: Callable[[], object]) -> float:
        """Returns the median time of some work on the device."""
        replays, rounds = (_REPLAYS, 5) if self._is_gpu else (1, 1)
        times = []
        for _ in range(rounds):
            self._wait()
            began = time.perf_counter()
            for _ in range(replays):
                work()
            self._wait()
            times.append((time.perf_counter() - began) / replays)
        return median(times)

    def _wait(self) -> None:
        if self._is_gpu:
            torch.cuda.synchronize()


class Roofline:
    """This has the rates of torch's own copy and matmuls on the device."""

    def __init__(self, device: Device) -> None:
        clock = Clock(device)
        side = 8192 if device.place.type == "cuda" else 256
        square = torch.randn(side, side, device=device.place)
        copy = torch.empty_like(square)
        self.byte_rate = 2 * square.nbytes / clock.seconds(lambda: copy.copy_(square))
        narrow = square.to(torch.bfloat16)
        narrow_rate = 2 * side**3 / clock.seconds(lambda: narrow @ narrow)
        self.operation_rates = {
            torch.float32: 2 * side**3 / clock.seconds(lambda: square @ square),
            torch.bfloat16: narrow_rate,
            torch.float16: narrow_rate,
            torch.int8: 2 * narrow_rate,  # as on every GPU from the A100 to the H200
        }

    def seconds(self, work: Work) -> float:
        return max(work.memory_bytes / self.byte_rate, work.operations / self.operation_rates[work.factors])

    def describe(self) -> str:
        rate = self.operation_rates[torch.bfloat16]
        return f"torch copies {self.byte_rate / 1e12:.2f} TB/s, and multiplies bfloat16 at {rate / 1e12:,.0f} TOP/s"


def _table(device: Device, model: RecordedModel, roofline: Roofline, tokens: int) -> str:
    """Times the prompt's last step. The launches of one kernel in all layers are replayed together, as one graph."""
    for step in steps_of(tokens):
        launches = model.launches(step)
    by_label: defaultdict[str, list[tuple[Launch, Work]]] = defaultdict(list)
    for launch in launches:
        work = work_of(launch, step)
        by_label[work.label].append((launch, work))

    rows = []
    for label, pairs in by_label.items():
        own_launches, works = zip(*pairs, strict=True)
        replay, _ = device.capture(partial(run_launches, device, own_launches))
        seconds = Clock(device).seconds(replay)
        least = sum(map(roofline.seconds, works))
        each = [f"{1e6 * total / len(pairs):,.1f}" for total in (seconds, least)]
        rows.append([label, str(len(pairs)), *each, f"{least / seconds:.0%}"])
    headings = [f"The last step of {tokens:,} tokens", "Launches", "Microseconds each", "Roofline", "Share"]
    return report.table(headings, rows)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", choices=DENSE_SHAPES, default="Qwen3.5-27B")
    parser.add_argument("--precision", choices=["int8", "bfloat16"], default="int8")
    parser.add_argument("--tokens", nargs="+", type=int, default=[150, 8000])
    parser.add_argument("--layers", type=int, default=8, help="enough for their weights to overflow the L2 cache")


def measure(options: argparse.Namespace, scratch: Path) -> None:
    settings = Settings(device="triton-interpreter" if triton.knobs.runtime.interpret else "cuda")
    ops = open_backend(settings, options.precision)
    device = ops.device
    roofline = Roofline(device)
    recorder = Recorder(device.hardware, device)
    model = RecordedModel(recorder, options.shape, options.precision, max(options.tokens), options.layers)
    for tokens in options.tokens:
        print(_table(device, model, roofline, tokens), end="\n\n", flush=True)
    print(f"{options.layers} layers of {options.shape} in {options.precision}.")
    print(f"Measured on {ops.describe()}, where {roofline.describe()}.")
