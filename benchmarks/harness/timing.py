"""The ways in which every benchmark times a contestant."""

import contextlib
import os
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

RIPARIAN = [sys.executable, "-P", "-m", "riparian"]

# This decorates a benchmark whose events must all reach the model. Among many made-up events, a few come twice.
without_answer_cache = mock.patch.dict(os.environ, RIPARIAN_RESULT_SECONDS="0")

# A child inherits its parent's peak memory. So this small process starts the command, and reports its peak.
_WITH_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Run(NamedTuple):
    events: int
    rate: float  # events a second, once the model is loaded
    megabytes: float  # the peak memory

    @property
    def seconds(self) -> float:
        return self.events / self.rate


def run_file(
    task: Path, events: Path | str, *flags: str, output: Path = Path(os.devnull), riparian: Sequence[str] = RIPARIAN
) -> Run:
    """Runs the real `riparian run`, and returns the rate that it reports."""
    command = [sys.executable, "-c", _WITH_PEAK, *riparian, "run", task, events, "-o", output, "--force", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    summary = re.search(r"([\d,]+) events?, .*?in ([\d.]+) s \(([\d,.]+) a second", done.stderr)
    count, seconds, rate = (float(figure.replace(",", "")) for figure in summary.groups())
    if seconds > rate:  # Both have one decimal, so the larger is the more exact.
        rate = count / seconds
    return Run(int(count), rate, int(done.stdout) / 1024)


def seconds_and_megabytes(command: Sequence[object]) -> tuple[float, float]:
    """Runs a command, and returns its time from start to end and its peak memory."""
    began = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", _WITH_PEAK, *map(str, command)], text=True)
    return time.perf_counter() - began, int(output.split()[-1]) / 1024


def run_rate(task: Path, events: Path | str, *flags: str) -> float:
    return run_file(task, events, *flags).rate


@contextlib.contextmanager
def running(command: Sequence[object], log: Path, ready: str) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a server, and yields it once its log has the word `ready`."""
    with log.open("w") as file, subprocess.Popen(list(map(str, command)), stderr=file) as process:
        try:
            while ready not in log.read_text():
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()


def metric(log: Path, name: str) -> float:
    """Returns the sum of a metric's series, from the server that writes this log."""
    with urllib.request.urlopen(re.search(r"http://[\d.:]+/metrics", log.read_text())[0]) as reply:
        return sum(map(float, re.findall(rf"^{name}\S* (\S+)$", reply.read().decode(), re.MULTILINE)))


def let_threads_settle() -> None:
    """Waits until the last contestant's threads have stopped spinning."""
    time.sleep(0.05)


def take_turns(contestants: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Lets the contestants take turns, and returns each one's figures."""
    figures: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            figures[name].append(contestant())
    return figures
