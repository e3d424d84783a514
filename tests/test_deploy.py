"""What can be checked of deploy/ without Docker or a cluster."""

import json
import re
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml
from prometheus_client import generate_latest

from riparian import Judge, Settings, Task
from riparian.schemas.routes import read_routes
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.service.metrics import Metrics
from riparian.stream_worker.service.runner import Runner
from riparian.stream_worker.state.stream_state import StreamState
from support.commands import ROOT, skip_or_fail
from support.tiny import make_task

pytestmark = pytest.mark.slow

MONITORING = ROOT / "deploy/monitoring"
OPERATIONS = ROOT / "docs/operations.md"


def decided_job(judge, records):
    job = judge._pipeline.admit(judge._loaded_task, records, StreamState())
    judge._pipeline.put(job)
    while not job.is_done:
        judge._pipeline.step()
    return job


def test_every_metric_that_is_named_exists_and_every_one_is_documented(model, taught):
    task = make_task(model, facts={"all": {"op": "count"}}, triggers={"review": {"question": "upset", "above": 1e-9}})
    metrics, judge = Metrics(Runner(Settings())), Judge(task)
    distilled = Judge(Task.load(taught / "alone.toml"))
    metrics.show_tasks([judge._loaded_task, distilled._loaded_task])
    metrics.observe_answers(decided_job(distilled, [record_of_value("x", 1)] * 200))
    metrics.lag.labels("topic", 0, "live")
    metrics.stalled.labels("topic", 0)
    metrics.http_calls.labels("route", 200)
    served = set(re.findall(r"^(\w+)[ {]", generate_latest(metrics.registry).decode(), re.MULTILINE))
    text = "".join(path.read_text() for path in MONITORING.iterdir())
    named = set(re.findall(r"\b(?:riparian|process)_\w+", text))
    assert len(named) > 15
    assert named <= served
    families = {re.sub("_(bucket|count|sum)$", "", name) for name in served if not name.endswith("_created")}
    documented = set(re.findall(r"\briparian_\w+", OPERATIONS.read_text()))
    assert {name for name in families if name.startswith("riparian")} == documented


def test_promtool_accepts_the_config_the_alerts_and_the_dashboards_queries(tmp_path):
    if not shutil.which("promtool"):
        skip_or_fail("needs promtool")
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "1m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(yaml.dump({"groups": [{"name": "panels", "rules": rules}]}))
    subprocess.run(["promtool", "check", "config", MONITORING / "prometheus.yml"], check=True)
    subprocess.run(["promtool", "check", "rules", tmp_path / "panels.yaml"], check=True)


def test_only_a_missed_deadline_counts_for_the_alert_on_skipping(model):
    (group,) = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    (query,) = [rule["expr"] for rule in group["rules"] if rule["alert"] == "RiparianSkipping"]
    series = re.fullmatch(r"rate\((.*)\[5m\]\) > 0", query)[1]
    records = [record_of_value(event, 1) for event in ("", "late", "", "")]
    records[1].deadline_ms = 0
    metrics = Metrics(Runner(Settings()))
    metrics.observe(decided_job(Judge(make_task(model, input={"skip_empty": True})), records), "live")
    served = generate_latest(metrics.registry).decode().splitlines()
    assert f"{series} 1.0" in served
    assert 'riparian_events_total{status="skipped"} 4.0' in served


def test_each_alert_has_its_advice():
    (group,) = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == set(
        re.findall(r"`(Riparian[A-Z]\w+)`", OPERATIONS.read_text())
    )


def test_the_manifests_fit_kubernetes_schemas_and_their_config_loads(tmp_path):
    config_map, deployment = yaml.safe_load_all((ROOT / "deploy/kubernetes/worker.yaml").read_text())
    for manifest in (config_map, deployment):
        kubernetes_validate.validate(manifest, "1.32", strict=True)
    for name, text in config_map["data"].items():
        (tmp_path / name).write_text(text)
    config = read_routes(str(tmp_path / "worker.toml"))
    assert Task.load(config.routes[0].task).name == "support"
    scaler = next(yaml.safe_load_all((ROOT / "deploy/kubernetes/scaling.yaml").read_text()))["spec"]["triggers"][0]
    assert (scaler["metadata"]["consumerGroup"], scaler["metadata"]["topic"]) == (config.group, config.routes[0].input)
