"""Asks promtool which alerts the project's rules raise on the metrics that a process serves."""

import shutil
import subprocess

import yaml

from support.commands import ROOT, skip_or_fail


def assert_alerts(metrics, alert, expected_labels, folder):
    """`metrics` has each series' value, which is taken to have stood for an hour, or promtool's "START+STEP"."""
    if not shutil.which("promtool"):
        skip_or_fail("needs promtool")
    rules = ROOT / "deploy/monitoring/alerts.yaml"
    (rule,) = [rule for rule in yaml.safe_load(rules.read_text())["groups"][0]["rules"] if rule["alert"] == alert]
    expected = [{"exp_labels": own | rule["labels"], "exp_annotations": rule["annotations"]} for own in expected_labels]
    test = {
        "interval": "1m",
        "input_series": [
            {"series": name, "values": f"{value if isinstance(value, str) else format(value, 'f')}x60"}
            for name, value in metrics.items()
        ],
        "alert_rule_test": [{"eval_time": "50m", "alertname": alert, "exp_alerts": expected}],
    }
    (folder / "rules-test.yaml").write_text(yaml.dump({"rule_files": [str(rules)], "tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", folder / "rules-test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
