import json
import os
import re
import socket
import subprocess
import sys

import pytest

from support.commands import RIPARIAN, ROOT, json_lines, riparian, write_lines
from support.tiny import write_task


def test_run_keeps_input_order_and_exits_1_if_an_event_failed(task_file, tmp_path):
    events = [{"key": n % 5, "state": "x" * (n % 9)} for n in range(200)]
    done = riparian("run", task_file, write_lines(tmp_path / "in.jsonl", events), "-o", tmp_path / "out", status=1)
    decisions = json_lines((tmp_path / "out").read_text())
    assert [decision["source"] for decision in decisions] == [{"line": n + 1} for n in range(200)]
    assert all(("answers" in d) == (d["status"] == "ok") == (n % 9 > 0) for n, d in enumerate(decisions))
    assert (done.stdout, done.stderr.startswith("200 events, 23 failed")) == ("", True)


def test_a_pipe_gets_each_decision_at_once_and_may_close_early(task_file):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*RIPARIAN, "run", task_file, "-"], bufsize=0, **pipes) as process:
        process.stdin.write(b"first\n")
        assert json.loads(process.stdout.readline())["id"] == "1"
        process.stdout.close()
        process.stdin.write(b"second\n")
        assert (process.wait(60), process.stderr.read()) == (0, b"")


@pytest.mark.slow
def test_what_cannot_start_gets_one_line_and_exit_2(task_file, tmp_path, model):
    events = write_lines(tmp_path / "in.jsonl", [{"state": "x"}])
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        kafka = ["--brokers", f"127.0.0.1:{unheard.getsockname()[1]}"]
        for arguments, cause in [
            (["run", tmp_path / "none.toml", events], "none.toml: No such file"),
            (["run", task_file, tmp_path / "none.csv"], "none.csv: No such file"),
            (["run", write_task(tmp_path / "folder.toml", "./gone"), events], "no such folder"),
            (["run", write_task(tmp_path / "hub.toml", "no/such-model"), events], "HF_HUB_OFFLINE is set"),
            (["run", task_file, events, "-o", events], "would destroy the input"),
            (["run", task_file, events, "-o", tmp_path / "no/out"], "No such file"),
            (["run", task_file, events, "--isa", "mmx"], "this processor has only"),
            (["run", task_file, events, "--device", "cuda"], "no NVIDIA GPU"),
            (["run", write_task(tmp_path / "half.toml", model, precision="bfloat16"), events], "needs a GPU"),
            (["run", task_file, events, "--threads", "0"], "threads must be"),
            (["worker", task_file, *kafka, "--input", "a", "--output", "b"], "no Kafka broker answers"),
            (["worker", task_file, *kafka, "--input", "a", "--output", "a"], "the same topic"),
            (["send", events, *kafka, "--topic", "a"], "no Kafka broker answers"),
            (["watch", *kafka, "--topic", "a"], "no Kafka broker answers"),
        ]:
            offline = {"HF_HUB_OFFLINE": "1"} if "HF_HUB_OFFLINE" in cause else {}
            message = riparian(*arguments, status=2, env=os.environ | offline).stderr
            assert cause in message
            assert message.count("\n") == 1
    assert json_lines(events.read_text()) == [{"state": "x"}]


def test_help_and_version_load_no_engine():
    for flag in ("--help", "--version"):
        done = subprocess.run([sys.executable, "-X", "importtime", *RIPARIAN[1:], flag], capture_output=True, text=True)
        assert "riparian" in done.stdout
        assert not {"torch", "numpy", "aiokafka"} & set(done.stderr.split())


def test_doctor_names_the_back_end_and_the_fingerprint(task_file):
    report = riparian("doctor", task_file, "--isa", "portable", env=os.environ | {"RIPARIAN_THREADS": "3"}).stdout
    assert "cpu, portable, 3 threads" in report
    assert json_lines(riparian("run", task_file, "-", input="x").stdout)[0]["fingerprint"] in report


def test_a_table_shows_users_text_as_text(task_file):
    event = json.dumps({"id": "\x1b[2J", "state": "[red]hi[/red] \x1b]0;x\x07"})
    table = riparian("run", task_file, "-", "--format", "table", input=event).stdout
    assert "\x1b" not in table
    assert "[red]hi[/red] \\x1b]0;x\\x07" in table


@pytest.mark.parametrize(
    ("example", "question", "expected", "sure_yeses"),
    [
        ("logs.log", "line", "disk " * 4 + "network " * 4 + "login " * 3 + "memory", [3, 6, 7, 11, 12]),
        ("payments.csv", "purchase", "food travel food travel gambling gambling food electronics", [5, 6]),
    ],
)
@pytest.mark.slow
def test_the_examples_give_sensible_answers(example, question, expected, sure_yeses):
    path = ROOT / "examples" / example
    decisions = json_lines(riparian("run", path.with_suffix(".toml"), path).stdout)
    assert [decision["answers"][question]["choice"] for decision in decisions] == expected.split()
    nouls = [answer["noul"] for decision in decisions for answer in decision["answers"].values() if "noul" in answer]
    assert [number for number, yes in enumerate(nouls, 1) if yes > 0.8] == sure_yeses


@pytest.mark.slow
def test_the_demo_is_sure_and_right_and_prints_what_the_readme_shows():
    done = riparian("run", "examples/support.toml", "examples/support.jsonl", "--format", "table", cwd=ROOT)
    answers = re.findall(r"^t-\d +([\d.]+) (\S+)", done.stdout, re.MULTILINE)
    assert [option for _, option in answers] == ["delivery", "exchange", "stolen", "refund", "pin", "close", "(none)"]
    assert min(float(probability) for probability, _ in answers) > 0.9
    assert done.stdout.count("[intent escalated]") == 1
    assert "a second); 1 escalated" in done.stderr
    assert done.stdout in (ROOT / "README.md").read_text()
