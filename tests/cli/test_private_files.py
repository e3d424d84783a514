"""Files that hold raw events are for their owner alone."""

import os
import stat

from riparian.schemas.new_files import write_private_file
from support.commands import riparian, write_lines


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_recording_and_its_pages_are_private(tmp_path, task_file):
    events, recording = write_lines(tmp_path / "events.jsonl", [{"state": "a secret"}]), tmp_path / "a.rec"
    riparian("run", task_file, events, "--record", recording, umask=0)
    riparian("compare", recording, recording, "--html", tmp_path / "compare.html", umask=0)
    riparian("replay", recording, "--html", tmp_path / "replay.html", umask=0)
    assert [mode(tmp_path / name) for name in ("a.rec", "compare.html", "replay.html")] == [0o600] * 3


def test_whoever_had_the_old_recording_open_reads_nothing_of_the_new(tmp_path, task_file):
    events, recording = write_lines(tmp_path / "events.jsonl", [{"state": "a secret"}]), tmp_path / "a.rec"
    recording.write_bytes(b"old")
    recording.chmod(0o666)
    with recording.open("rb") as reader:
        riparian("run", task_file, events, "--record", recording, "--force")
        assert reader.read() == b"old"
    assert mode(recording) == 0o600


def test_a_link_still_leads_to_the_file(tmp_path):
    (tmp_path / "target").write_bytes(b"old")
    (tmp_path / "link").symlink_to("target")
    write_private_file(str(tmp_path / "link"), b"new")
    assert mode(tmp_path / "target") == 0o600
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_bytes() == b"new"


def test_a_named_pipe_is_written_to(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_private_file(str(tmp_path / "pipe"), b"new")
        assert reader.read() == b"new"


def test_a_file_that_the_shell_has_opened_is_made_private(tmp_path):
    with (tmp_path / "out").open("w+b") as opened:
        write_private_file(f"/dev/fd/{opened.fileno()}", b"new")
        assert opened.read() == b"new"
    assert mode(tmp_path / "out") == 0o600
