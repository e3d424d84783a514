"""Runs the real command in a process of its own."""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RIPARIAN = [sys.executable, "-P", "-m", "riparian"]


def riparian(*arguments, status=0, **options):
    done = subprocess.run([*RIPARIAN, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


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
