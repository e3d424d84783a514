"""Recordings of files: their format, and what a replay proves."""

import gzip
import io
import json
import re
import shutil
import struct

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riparian import RiparianError
from riparian.replay.recording import file as format_
from riparian.replay.recording.file import Recording, Writer
from riparian.schemas.decision import Failure, Source
from riparian.schemas.recording import EventEntry
from support import tiny
from support.commands import ROOT, json_lines, riparian, write_lines
from support.kafka import events
from support.pictures import scene
from support.videos import write_video


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, model):
    folder = tmp_path_factory.mktemp("recorded")
    task = tiny.write_task(folder / "task.toml", model, "window = { size = 3 }")
    path = write_lines(folder / "events.jsonl", [*events(30, keys=3), {"state": ""}])
    riparian("run", task, path, "--record", folder / "stream.rec", "-o", folder / "decisions.jsonl", status=1)
    task.unlink()
    return folder / "stream.rec"


def rewritten(path, target, edit):
    """The changed recording has its checksums right again."""
    entries = list(Recording(str(path)))
    edit(entries)
    with target.open("wb") as file, Writer(file) as writer:
        for entry in entries:
            writer.write(entry)
    return target


@pytest.mark.slow
def test_a_replay_agrees_under_every_variation(recorded):
    assert riparian("replay", recorded).stdout == "31 decisions agree byte for byte and 0 differ\n"
    rows = [line.split() for line in riparian("replay", recorded, "--vary").stdout.splitlines()[2:-2]]
    assert len(rows) >= 5
    assert len({tuple(row[5:]) for row in rows}) == 1
    assert all(len({row[column] for row in rows}) > 1 for column in range(5))


def test_the_committed_recording_of_version_1_replays(tmp_path):
    model = tiny.write_llama(tmp_path / "model")
    # As it was written then: another release of tokenizers may lay the file out in another way.
    (model / "tokenizer.json").write_bytes(
        gzip.decompress((ROOT / "tests/replay/recording/version-1.tokenizer.json.gz").read_bytes())
    )
    done = riparian("replay", ROOT / "tests/replay/recording/version-1.rec", "--model", model)
    assert done.stdout.startswith("13 decisions agree")


@pytest.mark.slow
def test_a_video_replays_and_a_changed_frame_is_named(tmp_path, vision_model):
    task = tiny.write_task(tmp_path / "task.toml", vision_model, "window = { size = 2, still = 6 }")
    video = write_video(tmp_path / "clip.mkv", [scene(n // 2, n) for n in range(5)])
    riparian("run", task, video, "--record", tmp_path / "clip.rec")
    assert "5 decisions agree" in riparian("replay", tmp_path / "clip.rec", "--vary").stdout

    def swap(entries):  # a frame that the still setting hides from the model
        entries[2].value = entries[1].value

    report = riparian("replay", rewritten(tmp_path / "clip.rec", tmp_path / "swapped.rec", swap), status=1).stdout
    assert "event 1 (frame 1), pixels" in report


def test_one_changed_bit_in_a_probability_is_located(recorded, tmp_path):
    def flip(entries):
        decision = json.loads(entries[8].decisions[0])
        odds = decision["answers"]["intent"]["probabilities"]
        (bits,) = struct.unpack("q", struct.pack("d", odds["pin"]))
        (odds["pin"],) = struct.unpack("d", struct.pack("q", bits ^ 1))
        entries[8].decisions = [json.dumps(decision).encode()]

    report = riparian("replay", rewritten(recorded, tmp_path / "x.rec", flip), status=1).stdout
    assert "30 decisions agree byte for byte and 1 differs" in report
    assert "event 7 (line 8), answers.intent.probabilities.pin: recorded 0." in report
    assert "the recorded decision was changed" in report


def test_one_changed_event_is_located(recorded, tmp_path):
    def edit(entries):
        entries[12].value = entries[12].value.replace(b"card 8", b"card 9")

    report = riparian("replay", rewritten(recorded, tmp_path / "x.rec", edit), status=1).stdout
    assert "first difference: event 11 (line 12), answers.intent" in report
    assert "this event was changed" in report


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "model.embed_tokens.weight"])
def test_one_changed_weight_is_located_even_if_no_answer_uses_it(recorded, tmp_path, name):
    def nudge(weights):
        weights[name][-1, -1] += 0.01

    report = riparian("replay", recorded, "--model", tiny.write_llama(tmp_path / "other", nudge), status=1).stdout
    assert f"the fingerprint has changed, in its weights ({name})" in report


def test_another_chat_template_is_named(recorded, tmp_path):
    model = tiny.write_llama(tmp_path / "other")
    tiny.write_tokenizer(model, tiny.CHATML.replace("assistant", "model"))
    report = riparian("replay", recorded, "--model", model, status=1).stdout
    assert "in its prompt" in report


def test_one_decision_with_its_window(recorded):
    *window, decision, verdict = riparian("replay", recorded, "--id", "10").stdout.splitlines()
    assert [re.findall(r"card (\d+)", line) for line in window[1:]] == [[str(n * 7919)] for n in (1, 4, 7, 10)]
    assert (json.loads(decision)["id"], verdict[:17]) == ("10", "1 decision agrees")
    assert 'no decision with the id "none"' in riparian("replay", recorded, "--id", "none", status=2).stderr


def test_skipped_events_are_counted_apart_and_lost_ones_fail(recorded, tmp_path):
    def skip(entries):
        decision = json.loads(entries[3].decisions[0]) | {"status": "skipped", "answers": None}
        entries[3].decisions = [json.dumps(decision).encode()]

    assert "failed by chance: 1" in riparian("replay", rewritten(recorded, tmp_path / "x.rec", skip)).stdout
    lost = rewritten(recorded, tmp_path / "x.rec", lambda entries: entries[-1].decisions.clear())
    assert "1 event has no recorded decision" in riparian("replay", lost, status=1).stdout


@pytest.mark.slow
def test_another_task_is_compared_and_no_file_is_overwritten_unasked(recorded, tmp_path, model):
    task, output = tiny.write_task(tmp_path / "new.toml", model), tmp_path / "new.jsonl"
    assert (
        "FAILED: intent: the answers differ"
        in riparian("replay", recorded, "--task", task, "-o", output, status=1).stdout
    )
    plain = json_lines(riparian("run", task, recorded, status=1).stdout)
    assert [d.get("answers") for d in json_lines(output.read_text())] == [d.get("answers") for d in plain]
    assert "--force" in riparian("replay", recorded, "-o", output, status=2).stderr
    assert "--force" in riparian("run", task, "-", "--record", output, input="x", status=2).stderr
    assert "--force" in riparian("run", task, "-", "-o", recorded, input="x", status=2).stderr
    assert "destroy the input" in riparian("replay", recorded, "-o", recorded, "--force", status=2).stderr
    riparian("replay", recorded, "--task", task, "-o", output, "--force", "--max-flips", 1)


@pytest.mark.slow
def test_cut_off_damaged_and_newer_recordings_are_named(recorded, tmp_path, monkeypatch):
    monkeypatch.setattr(format_, "_BLOCK_BYTES", 5000)
    whole = rewritten(recorded, path := tmp_path / "x.rec", lambda _: None).read_bytes()
    for content, status, message in [
        (whole[: len(whole) // 2], 1, r"^1?\d decisions agree.*\n.*is cut off"),
        (whole[:-900] + b"?" + whole[-899:], 2, "is damaged: the block at byte"),
        (whole[:14] + b"\x02" + whole[15:], 2, "format version 2"),
        (b"{}", 2, "is no recording"),
    ]:
        path.write_bytes(content)
        done = riparian("replay", path, status=status)
        assert re.search(message, done.stdout + done.stderr)


@given(st.data())
def test_no_cut_or_changed_byte_reads_as_a_whole_recording(tmp_path_factory, data):
    entries = [
        EventEntry(value=bytes([n]) * 99, source=Source(), id=str(n), arrived_ms=0, decisions=[]) for n in range(5)
    ]
    with pytest.MonkeyPatch.context() as patch, Writer(file := io.BytesIO()) as writer:
        patch.setattr(format_, "_BLOCK_BYTES", 200)
        for entry in entries:
            writer.write(entry)
    whole, path = file.getvalue(), tmp_path_factory.getbasetemp() / "changed.rec"
    at = data.draw(st.integers(len(format_.MAGIC), len(whole) - 1))
    path.write_bytes(whole[:at])
    read = list(recording := Recording(str(path)))
    assert recording.is_cut_off
    assert read == entries[: len(read)]
    path.write_bytes(whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :])
    with pytest.raises(RiparianError, match=r"damaged|format version"):
        list(Recording(str(path)))


def test_a_recording_names_no_file_that_is_then_opened(recorded, tmp_path):
    def point_elsewhere(entries):
        entries[0].task = msgspec.json.encode(json.loads(entries[0].task) | {"fitted": str(tmp_path / "secret")})

    shutil.copy(recorded, tmp_path / "secret")
    assert "31 decisions agree" in riparian("replay", rewritten(recorded, tmp_path / "x.rec", point_elsewhere)).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "topic", "is_apart"),
    [(3, "in", True), (-1, "in", True), (3, None, False)],
    ids=["an answer outgrew its topic", "an error outgrew its topic", "a file has no topic"],
)
def test_a_decision_too_large_for_its_topic_is_counted_apart_whatever_it_says(recorded, tmp_path, row, topic, is_apart):
    def outgrow(entries):
        error = {"code": "too_large", "message": "in any words"}
        changes = {"status": "error", "answers": None, "error": error, "source": {"topic": topic}}
        entries[row].decisions = [json.dumps(json.loads(entries[row].decisions[0]) | changes).encode()]

    done = riparian("replay", rewritten(recorded, tmp_path / "x.rec", outgrow), status=0 if is_apart else 1)
    assert ("failed by chance: 1" in done.stdout) == is_apart


def test_a_record_that_is_too_large_is_compared_whatever_its_error_says(recorded, tmp_path):
    def enlarge(entries):
        entries[-1].failure = Failure("too_large", "its decision.png is too large")
        changes = {"id": entries[-1].id, "error": entries[-1].failure, "source": {"topic": "in"}}
        entries[-1].decisions = [msgspec.json.encode(json.loads(entries[-1].decisions[0]) | changes)]

    assert "31 decisions agree" in riparian("replay", rewritten(recorded, tmp_path / "x.rec", enlarge)).stdout
