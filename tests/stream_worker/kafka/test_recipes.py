"""Each recipe's commands run as its page gives them, on a terminal, and print what the page shows."""

import contextlib
import csv
import glob
import json
import os
import pty
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.commands import ROOT, skip_or_fail, wait_until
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


def follow(recipe, folder, brokers):
    page = (ROOT / f"docs/recipes/{recipe}.md").read_text()
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    script = blocks(page, "sh").replace(PAGES_BROKERS, brokers) + "wait $!\n"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        script = script.replace("8080", str(probe.getsockname()[1]))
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
        ("uploads", "new_kind", "fired"),
        ("orders", "outage", "cleared"),
        ("uploads", "disk_full", "cleared"),
    ]


@pytest.mark.parametrize("template", ["RSYSLOG_FileFormat", "RSYSLOG_TraditionalFileFormat"])
def test_lines_go_from_logger_through_a_real_rsyslog_to_one_alert(local_broker, tmp_path, template):
    if not glob.glob("/usr/lib/*/rsyslog/omkafka.so"):
        skip_or_fail("needs rsyslog and rsyslog-kafka")
    with Topics(local_broker.brokers, tmp_path) as own, tempfile.TemporaryDirectory() as sockets:
        own.create(own.input, 3)
        snippet = blocks((ROOT / "docs/logs.md").read_text(), "rsyslog").replace(PAGES_BROKERS, own.brokers)
        snippet = snippet.replace('"syslog"', f'"{own.input}"').replace("RSYSLOG_FileFormat", template)
        (tmp_path / "rsyslog.conf").write_text(f'module(load="imuxsock" SysSock.Name="{sockets}/log")\n{snippet}')
        task = (ROOT / "examples/shippers/syslog.toml").read_text().replace('"alerts"', f'"{own.output}.alerts"')
        (tmp_path / "task.toml").write_text(task)
        worker = own.start_worker(tmp_path / "task.toml")
        failed = "Failed password for root from 203.0.113.{0} port 5{0} ssh2"
        lines = [failed.format(n // 9) if n % 9 == 8 else f"Started session {n} of user josé" for n in range(500)]
        rsyslogd = ["/usr/sbin/rsyslogd", "-n", "-f", tmp_path / "rsyslog.conf", "-i", "NONE"]
        with subprocess.Popen(rsyslogd) as shipper:
            try:
                wait_until(Path(sockets, "log").exists)
                logger = ["logger", "--socket", f"{sockets}/log", "--id", "--tag", "sshd"]
                subprocess.run(logger, input="\n".join(lines).encode(), check=True)
                wait_until(
                    lambda: (
                        worker.decided() >= 500 and sum("sshd" in (one["key"] or "") for one in own.decisions()) >= 500
                    )
                )
            finally:
                shipper.kill()
        worker.stop()
        assert {decision["status"] for decision in own.decisions()} == {"ok"}
        assert [alert["triggers"] for alert in own.decisions(f"{own.output}.alerts", 1)] == [{"guessing": "fired"}]


def test_a_camera_reports_each_arrival(topics, tmp_path):
    follow("camera", tmp_path, topics.brokers)
    assert changes(topics, "arrivals") == [("north-gate", "arrival", change) for change in ("fired", "cleared") * 2]
    assert all(decision["snapshot"].startswith("/9j/") for decision in topics.decisions("arrivals"))
