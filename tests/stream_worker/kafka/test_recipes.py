"""Each recipe's commands run as its page gives them, on a terminal, and print what the page shows."""

import contextlib
import csv
import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest

from support.commands import ROOT
from support.kafka import Topics

PAGES_BROKERS = "127.0.0.1:9092"


@pytest.fixture(scope="module")
def topics(java, local_broker):
    """The recipes' topics have fixed names, so they need a broker that no earlier run has used."""
    return Topics(local_broker.brokers, None)


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE))


def without_measurements(text):
    """Returns the lines of a text, with no colours, padding, latencies or fractions, which a new fit may move."""
    plain = re.sub(r"\x1b\[[\d;]*[mK]", "", text)
    plain = re.sub(r"\d+ (?=\[review)|\b[01]\.\d\d+", "", plain)
    return [" ".join(line.split()) for line in plain.splitlines()]


def run_on_a_terminal(script, folder):
    """Returns a script's status and its output. All that it has started ends with it, or after five minutes."""
    environment = os.environ | {"COLUMNS": "120", "RIPARIAN_METRICS_PORT": "0", "RIPARIAN_THREADS": "1"}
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


def follow(recipe, folder, brokers):
    page = (ROOT / f"docs/recipes/{recipe}.md").read_text()
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    script = blocks(page, "sh").replace(PAGES_BROKERS, brokers) + "wait $!\n"
    status, printed = run_on_a_terminal(script, folder)
    assert status == 0, printed
    lines = without_measurements(printed)
    assert [line for line in without_measurements(blocks(page, "text")) if line not in lines] == [], printed


def changes(topics, topic):
    decisions = [json.loads(message.value) for message in topics.messages(topic)]
    return [(decision["key"], *change) for decision in decisions for change in decision["triggers"].items()]


def test_fraud_review(topics, tmp_path):
    follow("fraud", tmp_path, topics.brokers)
    with (ROOT / "examples/fraud/february-labels.csv").open() as file:
        frauds = {row["payment"] for row in csv.DictReader(file) if row["fraud"] == "yes"}
    decided = {decision["id"] for decision in topics.decisions("payment-decisions")}
    reviewed = {decision["id"] for decision in topics.decisions("review")}
    assert len(reviewed & frauds) >= 0.8 * len(reviewed)
    assert len(reviewed & frauds) >= 0.7 * len(decided & frauds) > 0


def test_one_alert_for_each_incident(topics, tmp_path):
    follow("incidents", tmp_path, topics.brokers)
    assert changes(topics, "alerts") == [
        ("orders", "outage", "fired"),
        ("uploads", "disk_full", "fired"),
        ("orders", "outage", "cleared"),
        ("uploads", "disk_full", "cleared"),
    ]


def test_a_camera_reports_each_arrival(topics, tmp_path):
    follow("camera", tmp_path, topics.brokers)
    assert changes(topics, "arrivals") == [("north-gate", "arrival", change) for change in ("fired", "cleared") * 2]
