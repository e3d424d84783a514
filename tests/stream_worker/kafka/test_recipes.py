"""Each recipe's commands run as its page gives them, on a terminal, and print what the page shows."""

import csv
import glob
import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.commands import ROOT, skip_or_fail, wait_until
from support.kafka import Topics
from support.manual import PAGES_BROKERS, blocks, checkout_in, free_port, missing_lines, run_on_a_terminal


@pytest.fixture(scope="module")
def topics(java, local_broker):
    """The recipes' topics have fixed names, so they need a broker that no earlier run has used."""
    return Topics(local_broker.brokers, None)


def follow(recipe, folder, brokers):
    page = (ROOT / f"docs/recipes/{recipe}.md").read_text()
    script = blocks(page, "sh").replace(PAGES_BROKERS, brokers).replace("8080", str(free_port()))
    status, printed = run_on_a_terminal(script + "wait $!\n", checkout_in(folder))
    assert status == 0, printed
    assert missing_lines(blocks(page, "text"), printed) == [], printed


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
