import logging
import socket
import threading
from itertools import islice

import numpy as np
import pytest

from riparian import RiparianError
from riparian.schemas.task import Input
from riparian.stream_worker.sources import inputs
from support.commands import json_lines, riparian
from support.pictures import image_bytes, pixels_of, read_frames, scene
from support.tiny import write_task
from support.videos import clip, write_video


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi"])
def test_sampling(tmp_path, suffix):
    path = clip(tmp_path / f"clip.{suffix}", 61, rate=30)
    assert [record.source.frame for record in read_frames(path)] == list(range(61))
    assert len(read_frames(path, 30)) == len(read_frames(path, 100)) == 61
    assert [(record.id, record.frame.seconds) for record in read_frames(path, 1)] == [("0", 0), ("30", 1), ("60", 2)]


def test_sampling_follows_timestamps_and_not_the_nominal_rate(tmp_path):
    path = clip(tmp_path / "clip.mkv", 6, seconds=[0, 0.1, 0.2, 5, 5.9, 6])
    assert [record.time_ms for record in read_frames(path, 1)] == [0, 5000, 6000]


def test_a_phone_video_is_turned_upright(tmp_path):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:16] = 255
    (record,) = read_frames(write_video(tmp_path / "phone.mov", [np.rot90(upright).copy()], rotation=-90))
    assert np.abs(pixels_of(record).astype(int) - upright).mean() < 3


def test_the_frame_size_may_change(tmp_path):
    parts = [write_video(tmp_path / f"{side}.ts", [scene(0, 0, side, side)] * 3).read_bytes() for side in (32, 64)]
    (tmp_path / "both").write_bytes(b"".join(parts))
    assert [len(pixels_of(record)) for record in read_frames(tmp_path / "both")] == [32] * 3 + [64] * 3


@pytest.mark.parametrize(("suffix", "options"), [("mkv", {}), ("mp4", {"movflags": "faststart"})])
def test_a_video_that_is_cut_off_gives_its_frames_and_then_an_error(tmp_path, suffix, options):
    path = clip(tmp_path / f"clip.{suffix}", 50, options=options)
    whole = read_frames(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    cut = read_frames(path)
    assert [record.value for record in cut[:15]] == [record.value for record in whole[:15]]
    assert "cut off" in cut[-1].failure.message


def test_a_playlist_in_disguise_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clip(tmp_path / "private.mp4")
    (tmp_path / "clip.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(RiparianError, match=r"clip\.mp4: it can't be opened as a video"):
        read_frames("clip.mp4")


def test_a_folder_is_read_in_natural_order(tmp_path, caplog):
    for name, form in [("f10.PNG", "PNG"), ("f2.bmp", "BMP"), ("F1.jpg", "JPEG"), ("._f3.jpg", "JPEG")]:
        (tmp_path / name).write_bytes(image_bytes(scene(0), form))
    (tmp_path / "f3.png").touch()
    (tmp_path / "notes.txt").touch()
    with caplog.at_level(logging.WARNING):
        records = read_frames(tmp_path, 2)
    assert [(r.frame.file, r.frame.seconds) for r in records] == [
        ("F1.jpg", 0),
        ("f2.bmp", 0.5),
        ("f3.png", 1),
        ("f10.PNG", 1.5),
    ]
    assert (records[2].failure.code, records[2].location) == ("empty", "frame 2 (f3.png)")
    assert (pixels_of(records[1]) == scene(0)).all()
    assert "notes.txt" in caplog.text


def test_a_live_stream_is_opened_again(tmp_path, caplog):
    part = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + image_bytes(scene(0), "JPEG") + b"\r\n"
    start = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=frame\r\n\r\n"

    def camera():
        for reply in (start + part * 3, b"HTTP/1.0 503 Busy\r\n\r\n", start + part * 3):
            with server.accept()[0] as connection:
                connection.recv(65536)
                connection.sendall(reply + b"--frame--\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server, caplog.at_level(logging.INFO):
        threading.Thread(target=camera, daemon=True).start()
        url = f"http://user:secret@127.0.0.1:{server.getsockname()[1]}/video?token=secret"
        records = list(islice((record for record in inputs.read_records(url, Input()) if not record.failure), 6))
    assert len({record.id for record in records}) == 6
    assert "the stream is back" in caplog.text
    assert "secret" not in caplog.text


def test_realtime_waits_for_each_frame(tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(inputs.time, "monotonic", lambda: sum(waits))
    monkeypatch.setattr(inputs.time, "sleep", waits.append)
    assert len(list(inputs.paced(read_frames(clip(tmp_path / "clip.mp4"), 1)))) == 3
    assert waits == [0, 1, 1]


def test_a_video_through_a_pipe(tmp_path, vision_model):
    task, path = write_task(tmp_path / "task.toml", vision_model), clip(tmp_path / "clip.mkv", 3)
    with path.open("rb") as file:
        piped = json_lines(riparian("run", task, "-", stdin=file).stdout)
    assert [one["answers"] for one in piped] == [
        one["answers"] for one in json_lines(riparian("run", task, path).stdout)
    ]


@pytest.mark.slow
def test_what_cant_start_says_why(tmp_path, task_file):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.mp4").write_text("no video")
    (tmp_path / "a.log").write_text("a line")
    for arguments, cause in [
        (["empty"], "has no images"),
        (["text.mp4"], "can't be opened as a video"),
        (["a.log", "--fps", 1], "--fps is for a video"),
        (["text.mp4", "--fps", 0], "a positive number"),
    ]:
        assert cause in riparian("run", task_file, *arguments, status=2, cwd=tmp_path).stderr
    done = riparian("run", task_file, clip(tmp_path / "clip.mp4", 1), status=1)
    assert "reads only text" in json_lines(done.stdout)[0]["error"]["message"]
