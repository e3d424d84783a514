"""A task with a crop sees that part of a frame alone, and its snapshots show that part."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from riparian import Judge
from riparian.stream_worker.events.images import cropped
from support.commands import json_lines, riparian, write_lines
from support.server import Server, call
from support.tiny import make_task, save_task

QUESTIONS = {
    "car": {"type": "noul", "instructions": "?", "scope": "event", "criteria": {"true": "card", "false": "pin"}}
}
RIGHT_HALF = {"crop": [0.5, 0, 0.5, 1]}


def frame(*colours):
    image = Image.new("RGB", (32 * len(colours), 32))
    for index, colour in enumerate(colours):
        image.paste(colour, (32 * index, 0, 32 * index + 32, 32))
    image.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def test_answers_and_still_scenes_depend_on_the_crop_alone(frame_encoder):
    window = {"size": 4, "still": 5}
    [alone] = Judge(make_task(frame_encoder, questions=QUESTIONS, window=window)).decide([{"image": frame("red")}])
    task = make_task(frame_encoder, questions=QUESTIONS, input=RIGHT_HALF, window=window)
    frames = [frame("white", "red"), frame("black", "red"), frame("black", "blue")]
    first, street, gate = Judge(task).decide([{"image": one} for one in frames])
    assert first.answers == street.answers == alone.answers != gate.answers
    assert (street.frame.repeat_of, gate.frame) == (0, None)


def test_a_call_is_cropped_too_and_a_snapshot_shows_only_the_crop(frame_encoder, tmp_path):
    trigger = {"seen": {"question": "car", "above": 0.0, "snapshot": True}}
    task = make_task(frame_encoder, questions=QUESTIONS, input=RIGHT_HALF, triggers=trigger)
    task, image = save_task(tmp_path / "task.toml", task), frame("blue", "red")
    events = write_lines(tmp_path / "events.jsonl", [{"image": image}])
    assert "snapshot" not in json_lines(riparian("run", task, events).stdout)[0]
    [fired] = json_lines(riparian("run", task, events, "--triggered").stdout)
    snapshot = Image.open(io.BytesIO(base64.b64decode(fired["snapshot"])))
    assert (snapshot.format, snapshot.size, np.asarray(snapshot)[..., 2].max() < 9) == ("JPEG", (32, 32), True)
    with Server(task) as server:
        assert call(server.url, {"images": [image]})[1]["answers"] == fired["answers"]


def test_a_crop_has_a_pixel_however_small_the_frame():
    assert cropped(np.zeros((1, 1, 3), np.uint8), (0.9, 0.9, 0.01, 0.1)).shape == (1, 1, 3)


@pytest.mark.parametrize("crop", [[0.6, 0, 0.5, 1], [0, 0, 0, 1], [10, 10, 200, 200], [0, 0, 1]])
def test_a_crop_outside_the_frame_is_refused(crop):
    with pytest.raises(Exception, match="crop"):
        make_task("none", input={"crop": crop})
