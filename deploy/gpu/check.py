"""Checks and times Riparian on a GPU, in stages. It runs in a checkout or in the bundle, and needs no network.

Each step's output goes to the terminal and to a file as it comes, so a stage that is stopped keeps what it found.
"""

import argparse
import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
IS_BUNDLE = (HERE / "wheels").is_dir()
ROOT = HERE if IS_BUNDLE else HERE.parents[1]

_STAGE_SECONDS = 470
_PYTEST = "-P -m pytest -v -p no:cacheprovider --tb=short -m triton"
_KERNEL_TESTS = "tests/kernels"
_MODEL_TESTS = "tests/engine/test_triton.py tests/engine/test_triton_encoders.py tests/engine/test_qwen.py"


class Step(NamedTuple):
    name: str
    arguments: str  # for Python


def _stages(device: str) -> list[list[Step]]:
    """Returns the stages, with the most important first. The interpreter times only a tiny model, and briefly."""
    doctor = Step("doctor", f"-P -m riparian doctor --device {device}")
    # Most of the kernels' time goes to compiling. The models' tests run alone, because a model takes all free memory.
    kernels = Step("kernels", f"{_PYTEST} --numprocesses auto --maxprocesses 8 {_KERNEL_TESTS}")
    correctness = [kernels, doctor, Step("models", f"{_PYTEST} {_MODEL_TESTS}")]
    ranks = Step("ranks, which one GPU skips", f"{_PYTEST} tests/engine/test_parallel.py")
    if device != "cuda":
        briefly = f"--device {device} --rounds 1"
        tiny = [
            Step("http", f"benchmarks/run.py gpu-http {briefly} --shape tiny --only question"),
            Step("kernel-times", "benchmarks/run.py gpu-kernels --shape tiny --tokens 150 --layers 2"),
            Step("engine", f"benchmarks/run.py gpu-decoders {briefly} --shapes tiny --only window"),
        ]
        return [correctness, tiny, [Step("encoders", f"benchmarks/run.py gpu-encoders {briefly}"), ranks]]

    def decoders(name: str, shapes: str, *contestants: str) -> Step:
        chosen = f"--contestants {shlex.join(contestants)}" if contestants else ""
        return Step(name, f"benchmarks/run.py gpu-decoders --shapes {shapes} {chosen}")

    return [
        correctness,
        [
            Step("http", "benchmarks/run.py gpu-http"),
            Step("kernel-times", "benchmarks/run.py gpu-kernels"),
            decoders("engine", "Qwen3.5-27B", "Riparian int8"),
        ],
        [Step("encoders", "benchmarks/run.py gpu-encoders"), ranks, decoders("frames", "SmolVLM-256M")],
        [decoders("27b-bfloat16", "Qwen3.5-27B", "Riparian bfloat16", "transformers bfloat16")],
        [decoders("experts", "Qwen3.5-35B-A3B", "Riparian int8", "Riparian bfloat16", "transformers bfloat16")],
        [decoders("small", "Qwen3.5-0.8B Qwen3-1.7B")],
        [decoders("8b", "Llama-3.1-8B")],
    ]


def _environment(device: str) -> dict[str, str]:
    environment = dict(os.environ, RIPARIAN_TEST_DEVICE=device, PYTHONUNBUFFERED="1", HF_HUB_OFFLINE="1")
    environment["TRITON_INTERPRET"] = "0" if device == "cuda" else "1"
    if IS_BUNDLE:
        # The wheels are unpacked beside this file, so the host's own packages stay as they are.
        for wheel in (HERE / "wheels").glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(HERE / "site")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE / "site"), os.environ.get("PYTHONPATH")]))
    return environment


def _run(step: Step, environment: dict[str, str], log: Path, seconds: float | None) -> str:
    """Runs a step for at most `seconds`, and returns how it ended."""
    command = [sys.executable, *shlex.split(step.arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with (
        log.open("a", buffering=1) as file,
        subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **pipes) as process,
    ):

        def copy_output() -> None:
            for line in process.stdout:
                print(line, end="", flush=True)
                file.write(line)

        print(f"\n== {step.name}: python {step.arguments}", file=file)
        copier = threading.Thread(target=copy_output)
        copier.start()
        try:
            return "passed" if process.wait(seconds) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            return "OUT OF TIME"
        finally:
            with contextlib.suppress(ProcessLookupError):  # A server that the step started must end with it.
                os.killpg(process.pid, signal.SIGKILL)
            copier.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", type=int, metavar="STAGE", help="default: all, from 1 on")
    parser.add_argument("--only", metavar="STEP", help="one step of those stages, by its name in the summary")
    parser.add_argument("--device", choices=["cuda", "triton-interpreter"], default="cuda")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-check", help="the folder for the results")
    parser.add_argument("--seconds", type=float, help=f"for each stage. Default: {_STAGE_SECONDS} on a GPU")
    options = parser.parse_args()
    stages = dict(enumerate(_stages(options.device), 1))
    if not set(options.stages) <= stages.keys():
        parser.error(f"the stages are 1 to {len(stages)}")
    seconds = options.seconds or (_STAGE_SECONDS if options.device == "cuda" else None)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # A step that lived on would keep the GPU's memory.
    options.out.mkdir(parents=True, exist_ok=True)
    environment = _environment(options.device)
    outcomes = []
    for number in options.stages or stages:
        stage_began = time.monotonic()
        for step in stages[number]:
            if options.only and not step.name.startswith(options.only):
                continue
            began = time.monotonic()
            left = None if seconds is None else max(0, stage_began + seconds - began)
            outcomes.append(_run(step, environment, options.out / f"stage-{number}.log", left))
            line = f"Stage {number}, {step.name}: {outcomes[-1]} after {time.monotonic() - began:.0f} s"
            print(line, flush=True)
            with (options.out / "summary.txt").open("a") as summary:
                print(line, file=summary)
    if not outcomes:
        parser.error(f"those stages have no step named {options.only}")
    sys.exit(0 if set(outcomes) == {"passed"} else 1)


if __name__ == "__main__":
    main()
