"""Runs the commands on a page of the manual as a reader would, on a terminal."""

import contextlib
import os
import pty
import re
import shutil
import socket
import subprocess
import sys

from support.commands import ROOT

PAGES_BROKERS = "127.0.0.1:9092"


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE))


def without_measurements(text):
    """Returns the lines of a text, with no colours, padding, latencies or fractions, which a new fit may move."""
    plain = re.sub(r"\x1b\[[\d;]*[mK]", "", text)
    plain = re.sub(r"\d+ (?=\[review)|\b[01]\.\d\d+", "", plain)
    plain = re.sub(r"(?m)^(\d+ +\S+ +)\d+\s*?$", r"\1", plain)
    return [" ".join(line.split()) for line in plain.splitlines()]


def run_on_a_terminal(script, folder):
    """Returns a script's status and its output. All that it has started ends with it, or after five minutes."""
    environment = os.environ | {"COLUMNS": "140", "RIPARIAN_METRICS_PORT": "0", "RIPARIAN_THREADS": "1"}
    command = ["timeout", "300", "bash", "-e", "-c", f"trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n{script}"]
    reader, terminal = pty.openpty()
    printed = b""
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=terminal, stderr=terminal) as shell:
        os.close(terminal)
        with contextlib.suppress(OSError):  # That is how a terminal's output ends.
            while chunk := os.read(reader, 1 << 16):
                printed += chunk
    os.close(reader)
    return shell.returncode, printed.decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def checkout_in(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    return folder


def missing_lines(shown, printed):
    lines = without_measurements(printed)
    return [line for line in without_measurements(shown) if line not in lines]
