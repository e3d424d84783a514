"""Runs the real command in a process of its own."""

import json
import os
import resource
import subprocess
import time
from pathlib import Path

import pytest

from support.forking import PYTHON, ForkedPopen

ROOT = Path(__file__).parents[2]
RIPARIAN = [*PYTHON, "-m", "riparian"]


def riparian(*arguments, status=0, fresh=False, input=None, **options):
    """Runs a command to its end. It is forked with its imports done, unless the test needs a `fresh` interpreter."""
    command = [*RIPARIAN, *map(str, arguments)]
    if input is not None:
        options["stdin"] = subprocess.PIPE
    start = subprocess.Popen if fresh else ForkedPopen
    with start(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options) as process:
        try:
            stdout, stderr = process.communicate(input, timeout=300)
        finally:
            process.kill()
    assert process.returncode == status, stderr
    assert "Traceback" not in (stderr or "")
    return subprocess.CompletedProcess(command, status, stdout, stderr)


def failure_on_a_full_disk(*arguments, **variables):
    """Returns the messages of a command that can write only the first 600 bytes of any file, and exits with 2."""

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))

    # Python would leave cut-off bytecode behind, which breaks every later import.
    environment = os.environ | variables | {"PYTHONDONTWRITEBYTECODE": "1"}
    return riparian(*arguments, status=2, preexec_fn=limit_files, env=environment).stderr


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def write_lines(path, values):
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def skip_or_fail(reason):
    """In CI nothing may be skipped for want of a tool."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def followers_of(pid):
    """The tensor-parallel ranks that a process has started."""
    children = (
        int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    )
    return {child for child in children if b"follower" in Path(f"/proc/{child}/cmdline").read_bytes()}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
