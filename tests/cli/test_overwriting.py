"""No output is the same file as an input, or as another output."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from riparian import RiparianError
from support.commands import RIPARIAN
from support.fitting import command, tickets, write_events, write_task


@pytest.fixture(scope="module")
def originals(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("overwriting")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shutil.copytree(encoder, "model")
        command("fit", write_task(folder / "model"), write_events("events.jsonl", tickets(12)), "-o", "fitted.toml")
        command("run", "fitted.toml", "events.jsonl", "--record", "a.rec", "-o", "labels.jsonl")
        shutil.copy("fitted.toml", "edited.toml")
        Path("link").symlink_to("fitted.safetensors")
        Path("dangling").symlink_to("x")
        Path("here").symlink_to(".")
        os.link("fitted.safetensors", "hard")
        Path("frames").mkdir()
        Path("frames/1.png").write_text("an image")
    return folder


@pytest.fixture(autouse=True)
def nothing_changes(originals, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in (*Path().glob("*"), *Path().glob("*/*")) if path.is_file()}

    monkeypatch.chdir(originals)
    before = contents()
    yield
    assert contents() == before


@pytest.mark.parametrize(
    "arguments",
    [
        "run fitted.toml events.jsonl -o fitted.safetensors",
        "run fitted.toml events.jsonl -o link",
        "run fitted.toml events.jsonl -o hard",
        "run fitted.toml events.jsonl --record here/fitted.safetensors",
        "run fitted.toml events.jsonl -o model/config.json",
        "run fitted.toml events.jsonl -o model/model.safetensors",
        "run fitted.toml frames -o frames/1.png",
        "eval fitted.toml events.jsonl --html fitted.safetensors",
        "eval fitted.toml events.jsonl --labels labels.jsonl --html ./labels.jsonl",
        "fit task.toml events.jsonl -o model/model.toml",
        "fit fitted.toml events.jsonl -o fitted.safetensors",
        "fit edited.toml events.jsonl -o fitted.toml",
        "replay a.rec -o model/tokenizer.json",
        "replay a.rec --task fitted.toml --html fitted.safetensors",
        "record --brokers 127.0.0.1:1 --input a --output b fitted.toml -o fitted.safetensors",
        "record --brokers 127.0.0.1:1 --input a --output b --also task.toml -o task.toml",
    ],
)
def test_an_input_is_never_overwritten(arguments):
    with pytest.raises(RiparianError, match="would destroy the input"):
        command(*arguments.split(), "--force")


def test_a_log_is_not_its_own_position_file():
    arguments = "send events.jsonl --brokers 127.0.0.1:1 --topic a --follow --from-beginning"
    with pytest.raises(RiparianError, match="would destroy the input"):
        command(*arguments.split(), "--position-file", "./events.jsonl")


@pytest.mark.parametrize(
    "arguments",
    [
        "run task.toml events.jsonl -o x --record ./x",
        "run task.toml events.jsonl -o here/x --record dangling",
        "replay a.rec -o x --html frames/../x",
    ],
)
def test_two_outputs_are_never_one_file(arguments):
    with pytest.raises(RiparianError, match="are the same file"):
        command(*arguments.split(), "--force")


@pytest.mark.parametrize(
    ("target", "cause"), [("a.rec", "are the same file"), ("events.jsonl", "would destroy the input")]
)
def test_standard_output_counts_as_an_output(target, cause):
    arguments = ["run", "task.toml", "events.jsonl", "--record", "a.rec", "--force"]
    with open(target, "a") as appended:
        done = subprocess.run([*RIPARIAN, *arguments], stdout=appended, stderr=subprocess.PIPE, text=True, timeout=60)
    assert done.returncode == 2 and cause in done.stderr
