"""Latency on random weights of real shapes, beside transformers, and beside vLLM if it is installed.

It needs no network. Everyone gets token ids, and each contestant has a process, and so the device, to itself.
"""

import argparse
import contextlib
import importlib.util
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from gpu.real_shapes import REAL_SHAPES, SHAPES, random_model, write_config
from harness import report
from harness.machine import ROOT
from peers.passes import Read, Trees
from riparian import Settings
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.devices.backends import open_backend
from riparian.engine.models.frames import Frame, frame_tokens
from riparian.engine.runtime.batch import ForestRequest
from riparian.engine.runtime.engine import Engine, Head
from riparian.engine.runtime.forest import Branches

_ROOT, _WINDOW, _OPTIONS = 12, 8, [1, 2]
_TIMES = "seconds by workload: "  # This marks the result among whatever else a peer prints.
_FRAMES = "A frame in a window of 8"
_EVENTS = "An event in a window of 8"
# The tokens of an event, and of each question.
_WORKLOADS = {
    "One short question": (20, [16]),
    "One question, 256 tokens": (240, [16]),
    "Three questions on a ticket": (20, [60, 16, 24]),
    _EVENTS: (40, [16] * 4),
    "8,000-token document": (8000, [16] * 8),
}

# The arguments are a trunk, its questions, and whether the next trunk will continue this one.
Ask = Callable[[TokenIds, list[TokenIds], bool], object]


def _tokens(pick: random.Random, count: int) -> TokenIds:
    return tuple(pick.randrange(100, 40_000) for _ in range(count))


def _prompts(workload: str, config: dict) -> Iterator[tuple[TokenIds, list[TokenIds]]]:
    pick = random.Random(workload)
    trunk = root = _tokens(pick, _ROOT)
    size, lengths = _WORKLOADS.get(workload, (0, [16] * 4))
    questions = [_tokens(pick, length) for length in lengths]
    while True:
        if workload == _FRAMES:
            side = config["vision_config"]["image_size"]
            pixels = np.frombuffer(pick.randbytes(3 * side * side), np.uint8).reshape(side, side, 3)
            trunk += frame_tokens(Frame(pixels, pick.randbytes(8).hex(), side // 8))
        elif workload == _EVENTS:
            trunk += _tokens(pick, size)
        else:
            trunk = root + _tokens(pick, size)
        yield trunk, questions


def _riparian(folder: Path, device: str, precision: str) -> Ask:
    settings = Settings(device=device, max_batch_tokens=2048 if device == "cuda" else 512)
    ops = open_backend(settings, precision)
    engine = Engine(random_model(ops, folder), settings)
    head = Head(engine.read_layers[-1], engine.output_rows(_OPTIONS))

    def ask(trunk: TokenIds, questions: list[TokenIds], is_window: bool) -> object:
        request = ForestRequest(trunk, Branches(questions), root_length=_ROOT, resume_at=len(trunk) if is_window else 0)
        logits, _ = engine.logits([request], [head])
        if not np.isfinite(logits[head]).all():
            raise ArithmeticError("the logits are not finite, so this time would mean nothing")
        return logits[head]

    return ask


def _transformers(folder: Path, device: str, precision: str) -> Ask:
    import torch
    from transformers import AutoConfig

    from peers.transformers import HybridTransformers, Transformers, VisionTransformers

    device = "cuda" if device == "cuda" else "cpu"
    config = AutoConfig.from_pretrained(folder)
    if config.model_type.startswith("qwen3_5"):
        with torch.device(device):
            model = Transformers.loader.from_config(config.get_text_config(), dtype=getattr(torch, precision))
        return HybridTransformers(model, _ROOT, _OPTIONS).ask
    kind = VisionTransformers if config.model_type == "idefics3" else Transformers
    with torch.device(device):
        peer, trees = kind(kind.loader.from_config(config, dtype=getattr(torch, precision))), Trees()

    def ask(trunk: TokenIds, questions: list[TokenIds], is_window: bool) -> object:
        reads = [Read(0, "", trunk + question, _OPTIONS) for question in questions]
        return [peer.run(tree) for tree in trees.passes(0, [(trunk, reads)])]

    return ask


def _vllm(folder: Path, device: str, precision: str) -> Ask:
    from vllm import LLM, SamplingParams

    engine = LLM(
        str(folder), load_format="dummy", dtype=precision, skip_tokenizer_init=True, enable_prefix_caching=True
    )
    one = SamplingParams(max_tokens=1, logprobs=len(_OPTIONS), temperature=0, detokenize=False)
    return lambda trunk, questions, is_window: engine.generate(
        [{"prompt_token_ids": [*trunk, *question]} for question in questions], one, use_tqdm=False
    )


_CONTESTANTS = {"Riparian": _riparian, "transformers": _transformers, "vLLM": _vllm}


def _measure(options: argparse.Namespace, shape: str, contestant: str) -> dict[str, list[float]]:
    name, precision = contestant.split()
    with tempfile.TemporaryDirectory() as folder:
        ask = _CONTESTANTS[name](write_config(shape, Path(folder)), options.device, precision)
    seconds: dict[str, list[float]] = {}
    for workload in _workloads(options, shape):
        is_window = workload in (_FRAMES, _EVENTS)
        warm_up = _WINDOW - 1 if is_window else 1
        times = []
        with contextlib.suppress(MemoryError):  # The cache may be too small for this workload.
            for prompt in islice(_prompts(workload, SHAPES[shape]), warm_up + options.rounds):
                began = time.perf_counter()
                ask(*prompt, is_window)
                times.append(time.perf_counter() - began)
            seconds[workload] = times[warm_up:]
            # A run that is stopped early has then shown all that it measured.
            print(f"{shape}, {contestant}, {workload}: {report.milliseconds(seconds[workload])} ms", flush=True)
    return seconds


def _workloads(options: argparse.Namespace, shape: str) -> list[str]:
    names = [_FRAMES] if SHAPES[shape]["model_type"] == "idefics3" else list(_WORKLOADS)
    return [name for name in names if options.only.lower() in name.lower()]


def _in_a_process(options: argparse.Namespace, shape: str, contestant: str) -> dict[str, list[float]] | str:
    """Returns a contestant's times by workload, or why there are none."""
    if "vLLM" in contestant and _FRAMES in _workloads(options, shape):
        return "not run"  # It can't be given frames without a real processor.
    flags = ["--device", options.device, "--only", options.only, "--rounds", str(options.rounds)]
    command = [sys.executable, ROOT / "benchmarks/run.py", "gpu-decoders", *flags, "--measure", shape, contestant]
    printed = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            printed += line
            if line.startswith(f"{shape}, {contestant}"):
                print(line, end="", file=sys.stderr)
    if process.returncode == 0:
        return json.loads(printed.partition(_TIMES)[2].splitlines()[0])
    if any(sign in printed.lower() for sign in ("out of memory", "can't reserve a cache")):
        return "too large"
    print(printed[-2000:], file=sys.stderr)
    return "failed"


def _all_contestants(device: str) -> list[str]:
    if device != "cuda":
        return ["Riparian float32", "transformers float32", "transformers bfloat16", "Riparian int8"]
    contestants = ["Riparian int8", "Riparian bfloat16", "transformers bfloat16"]
    if importlib.util.find_spec("vllm"):
        contestants.append("vLLM bfloat16")
    return contestants


def _cell(result: dict[str, list[float]] | str, workload: str) -> str:
    if isinstance(result, str):
        return result
    return report.milliseconds(result[workload]) if workload in result else "too large"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cuda", "cpu", "triton-interpreter"], default="cuda")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=REAL_SHAPES)
    parser.add_argument("--only", default="", metavar="WORD", help="workloads with this word in their name")
    parser.set_defaults(rounds=5)
    parser.add_argument("--contestants", nargs="+", metavar="NAME", help='such as "Riparian int8"; default: all')
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)


def measure(options: argparse.Namespace, scratch: Path) -> None:
    if options.measure:
        print(_TIMES + json.dumps(_measure(options, *options.measure)))
        return
    table, has_failed = compare(options)
    print(f"{table}\n\nMeasured on {open_backend(Settings(device=options.device), None).describe()}.")
    if has_failed:
        sys.exit(1)


def compare(options: argparse.Namespace) -> tuple[str, bool]:
    """Returns the table of times, and whether Riparian failed on any shape."""
    contestants = options.contestants or _all_contestants(options.device)
    rows = []
    has_failed = False
    for shape in options.shapes:
        workloads = _workloads(options, shape)
        columns = []
        for name in contestants:
            result = _in_a_process(options, shape, name)
            has_failed |= isinstance(result, str) and "Riparian" in name
            columns.append([_cell(result, workload) for workload in workloads])
        rows += [[shape, *cells] for cells in zip(workloads, *columns, strict=True)]
    return report.table(["Shape", "Milliseconds for", *contestants], rows), has_failed
