"""Times calls to the real `riparian serve`, one at a time, with random weights of a real shape. It needs no network.

The three sizes of call are those for which StartLux-Prism publishes its times. Each byte of a prompt is a token.
"""

import argparse
import http.client
import json
import random
import re
import string
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from gpu.real_shapes import SHAPES, write_config
from harness import report
from harness.machine import ROOT
from harness.timing import running
from harness.workloads import write_task

_CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}>"
_YES_OR_NO = {"type": "noul", "instructions": "Upset?"}
_CHOICE = {"type": "choice", "instructions": "Team?", "criteria": ["a", "b", "c"]}
_SCORE = {"type": "score", "instructions": "Urgent?", "criteria": ["x", "y", "z"]}


class Workload(NamedTuple):
    tokens: int
    questions: dict[str, Any]
    prism_milliseconds: float  # as published, for the 27B model on an H200


_WORKLOADS = {
    "Three questions": Workload(150, {"team": _CHOICE, "upset": _YES_OR_NO, "urgent": _SCORE}, 17.4),
    "One question": Workload(256, {"team": _CHOICE}, 19.0),
    "A long document": Workload(8000, {"team": _CHOICE}, 440),
}


def _write_checkpoint(shape: str, folder: Path) -> Path:
    """Writes all of a checkpoint but its weights, which the server makes up."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": _CHAT_TEMPLATE}))
    (folder / "model.safetensors").touch()
    return write_config(shape, folder)


def _call(server: http.client.HTTPConnection, letters: int, questions: dict[str, Any]) -> tuple[float, int]:
    """Asks about a state that no call has had. Returns the seconds until the answer, and the prompt's tokens."""
    body = json.dumps({"state": "".join(random.choices(string.ascii_letters, k=letters)), "questions": questions})
    began = time.perf_counter()
    server.request("POST", "/v1/systemone", body.encode())
    response = server.getresponse()
    reply = json.load(response)
    seconds = time.perf_counter() - began
    if response.status != 200:
        raise SystemExit(f"the server answered {response.status}: {reply}")
    return seconds, reply["usage"]["input_tokens"]


def _cells(server: http.client.HTTPConnection, workload: Workload, rounds: int) -> list[str]:
    _, shortest = _call(server, 1, workload.questions)
    letters = max(1, workload.tokens - shortest + 1)
    _, tokens = _call(server, letters, workload.questions)  # This one warms up.
    times = [_call(server, letters, workload.questions)[0] for _ in range(rounds)]
    return [f"{tokens:,}", report.milliseconds(times), str(workload.prism_milliseconds)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shape", choices=SHAPES, default="Qwen3.5-27B")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--only", default="", metavar="WORD", help="workloads with this word in their name")
    parser.set_defaults(rounds=15)


def measure(options: argparse.Namespace, scratch: Path) -> None:
    folder = _write_checkpoint(options.shape, scratch)
    task = write_task(folder, str(folder), options.precision, {"system": "", "questions": {"upset": _YES_OR_NO}})
    flags = ["--device", options.device, "--max-batch-tokens", 2048, "--port", 0, "--metrics-port", 0]
    log = folder / "serve.log"
    with running(
        [sys.executable, ROOT / "benchmarks/gpu/random_weights_cli.py", "serve", task, *flags], log, "serving at"
    ):
        server = http.client.HTTPConnection(re.search(r"serving at http://([\d.:]+)", log.read_text())[1])
        title = f"{options.shape} in {options.precision}, over HTTP"
        print(report.table([title, "Tokens", "Milliseconds", "Prism's 27B, as published"], []))
        for name, workload in _WORKLOADS.items():
            if options.only.lower() in name.lower():
                print(report.row([name, *_cells(server, workload, options.rounds)]), flush=True)
