"""What a signal, a closed pipe or a full scratch folder leaves, and the exit status then."""

import contextlib
import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from support.commands import RIPARIAN, failure_on_a_full_disk, json_lines, riparian, wait_until, write_lines
from support.fitting import command, tickets, write_events, write_task


@pytest.fixture(autouse=True)
def in_a_folder_with_a_task(tmp_path, monkeypatch, encoder):
    monkeypatch.chdir(tmp_path)
    write_task(encoder)
    write_events("events.jsonl", tickets(50))


@contextlib.contextmanager
def running(*arguments):
    def take_ctrl_c():  # A background job would ignore it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*RIPARIAN, "run", "task.toml", *arguments], preexec_fn=take_ctrl_c, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def stop_when_idle(number, *arguments):
    """Has a run decide 50 events of a pipe that stays open, and returns its status and messages after a signal."""
    with running("-", "--record", "a.rec", *arguments) as process:
        process.stdin.write(Path("events.jsonl").read_bytes())
        process.stdin.flush()
        for _ in range(50):
            assert json.loads(process.stdout.readline())["status"] == "ok"
        process.send_signal(number)
        return process.wait(60), process.stderr.read().decode()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 130)])
@pytest.mark.slow
def test_a_signal_ends_the_recording_of_a_stream(number, status):
    Path("a.rec").write_text("old")
    assert stop_when_idle(number, "--force")[0] == status
    assert command("replay", "a.rec").startswith("50 decisions agree")
    assert not list(Path().glob("*.partial"))


@pytest.mark.slow
def test_a_killed_run_has_recorded_all_that_it_showed():
    stop_when_idle(signal.SIGKILL)
    assert command("replay", "a.rec", status=1).startswith("50 decisions agree")


@pytest.mark.slow
def test_a_killed_run_leaves_the_old_recording_and_has_named_the_new():
    Path("a.rec").write_text("old")
    _, messages = stop_when_idle(signal.SIGKILL, "--force")
    (draft,) = Path().glob("a.rec.*.partial")
    assert Path("a.rec").read_text() == "old"
    assert draft.name in messages and stat.S_IMODE(draft.stat().st_mode) == 0o600
    assert command("replay", draft, status=1).startswith("50 decisions agree")


@pytest.mark.slow
def test_a_signal_stops_a_run_over_a_file_though_nobody_reads_on_and_it_replaces_nothing():
    Path("a.rec").write_text("old")
    with running(write_events("many.jsonl", tickets(3000)), "--record", "a.rec", "--force") as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM
        assert ".partial is cut off" in process.stderr.read().decode()
    assert Path("a.rec").read_text() == "old"


def test_a_new_file_of_decisions_can_be_followed():
    with running("-", "-o", "out.jsonl") as process:
        process.stdin.write(b"the card\n")
        process.stdin.flush()
        assert wait_until(lambda: Path("out.jsonl").exists() and Path("out.jsonl").read_text().endswith("\n"))


def into_a_closed_pipe(*arguments, status, stderr_too=False, fresh=False):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        stderr = pipe if stderr_too else subprocess.PIPE
        return riparian(*arguments, stdout=pipe, stderr=stderr, status=status, fresh=fresh)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("compare a.rec fewer.jsonl --max-flips 0.01", 1),
        ("compare a.rec a.rec", 0),
        ("replay cut.rec", 1),
        ("replay cut.rec -o -", 1),
        ("replay a.rec -o -", 0),
        ("replay cut.rec --id 1", 1),
        ("eval task.toml broken.jsonl", 1),
        ("fit task.toml broken.jsonl -o fitted.toml", 1),
        ("run task.toml broken.jsonl", 1),
        ("run task.toml none.jsonl", 2),
    ],
)
def test_a_closed_pipe_keeps_the_verdict(arguments, status):
    decisions = json_lines(command("run", "task.toml", "events.jsonl", "--record", "a.rec"))
    write_lines(Path("fewer.jsonl"), decisions[1:])
    Path("cut.rec").write_bytes(Path("a.rec").read_bytes()[:-1])
    write_events("broken.jsonl", [{"state": "", "labels": {"intent": "pin"}}, *tickets(12)])
    assert into_a_closed_pipe(*arguments.split(), status=status, stderr_too=True).returncode == status


def test_a_recording_that_a_closed_pipe_cut_short_is_reported():
    done = into_a_closed_pipe("run", "task.toml", "events.jsonl", "--record", "a.rec", status=1, fresh=True)
    assert done.stderr.endswith("a.rec is cut off, because the reader of the decisions closed its pipe\n")


@pytest.mark.slow
def test_a_full_scratch_folder_is_no_verdict(tmp_path):
    decision = json_lines(command("run", "task.toml", "events.jsonl"))[0]
    write_lines(Path("a.jsonl"), [decision | {"id": f"{number:0900}"} for number in range(2000)])
    message = failure_on_a_full_disk("compare", "a.jsonl", "a.jsonl", TMPDIR=str(tmp_path))
    assert message.count("\n") == 1 and f"scratch file in {tmp_path}" in message
