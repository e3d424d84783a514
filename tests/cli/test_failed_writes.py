"""A write that fails, or a crash, never costs the file that was there before."""

import errno
import itertools
import os
import shutil
import stat
from pathlib import Path

import pytest

from riparian import RiparianError, Task
from support.commands import failure_on_a_full_disk, json_lines
from support.fitting import command, tickets, write_events, write_task


@pytest.fixture(autouse=True)
def fitted_and_recorded(tmp_path, monkeypatch, encoder):
    monkeypatch.chdir(tmp_path)
    command("fit", write_task(encoder), write_events("events.jsonl", tickets(12)), "-o", "fitted.toml")
    command("run", "task.toml", "events.jsonl", "--record", "a.rec")


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "arguments",
    [
        "fit fitted.toml events.jsonl -o fitted.toml",
        "run task.toml events.jsonl --record old",
        "run task.toml events.jsonl -o old",
        "replay a.rec -o old",
        "compare a.rec a.rec --html old",
        "eval task.toml events.jsonl --html old",
    ],
)
@pytest.mark.slow
def test_a_full_disk_leaves_every_file_as_it_was(arguments):
    Path("old").write_text("what was there")
    before = contents()
    message = failure_on_a_full_disk(*arguments.split(), "--force")
    assert message.splitlines()[-1] in ("riparian: old: File too large", "riparian: fitted.safetensors: File too large")
    assert contents() == before


def test_a_replay_that_fails_keeps_the_earlier_decisions():
    Path("old").write_text("what was there")
    with pytest.raises(RiparianError, match="no decision with the id"):
        command("replay", "a.rec", "--id", "none", "-o", "old", "--force")
    assert Path("old").read_text() == "what was there"


def test_a_replaced_file_keeps_its_permissions_and_its_link():
    Path("target").write_text("what was there")
    Path("link").symlink_to("target")
    for path in ("target", "fitted.safetensors"):
        os.chmod(path, 0o640)
    names = set(contents())
    command("run", "task.toml", "events.jsonl", "-o", "link")
    command("fit", "fitted.toml", "events.jsonl", "-o", "fitted.toml", "--force")
    assert Path("link").is_symlink() and len(json_lines(Path("target").read_text())) == 12
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in ("target", "fitted.safetensors")] == [0o640] * 2
    assert set(contents()) == names


def version_and_fit(path):
    task = Task.load(path)
    return task.version, Path(task.fitted).read_bytes()


def test_a_task_names_its_own_fit_before_and_after_each_rename(monkeypatch, tmp_path_factory):
    """Each copy of the folder is what a crash at that moment would leave, and what a worker would read."""
    copies = tmp_path_factory.mktemp("copies")
    numbers = itertools.count()
    seen = []

    def replace(source, target, real=os.replace):
        seen.append(version_and_fit(shutil.copytree(".", copies / str(next(numbers))) / "fitted.toml"))
        real(source, target)

    old = version_and_fit("fitted.toml")
    write_events("more.jsonl", tickets(10, seed=1))
    monkeypatch.setattr(os, "replace", replace)
    command("fit", "fitted.toml", "events.jsonl", "more.jsonl", "-o", "fitted.toml", "--force")
    new = version_and_fit("fitted.toml")
    assert old[1] != new[1] and set(seen) == {old, new}
    assert Path(Task.load("fitted.toml").fitted).name == "fitted.safetensors"


def test_a_file_that_is_a_mount_point_is_overwritten(monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EBUSY, "Device or resource busy")

    Path("old").write_text("what was there")
    monkeypatch.setattr(os, "replace", refuse)
    command("run", "task.toml", "events.jsonl", "-o", "old")
    assert len(json_lines(Path("old").read_text())) == 12 and not list(Path().glob("*.partial"))
