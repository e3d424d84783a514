"""Frames in the prompt, the tower and the cache."""

import base64
import io

import numpy as np
import pytest
import torch
import transformers

from riparian import Event, Judge, RiparianError, Settings
from riparian.kernels.resize import resize
from riparian.schemas.task import Input
from riparian.stream_worker.events.images import read_pixels
from riparian.stream_worker.sources.inputs import read_records
from support import oracle
from support.commands import ROOT, json_lines, riparian, write_lines
from support.pictures import SIDE, frame_event, image_bytes, scene, write_idefics3
from support.sweeps import sampled
from support.tiny import answer_bytes, make_task, write_task

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def remember_each_frame(tower):
    forward, known = tower.forward, {}

    def remembering(pixel_values, **_):
        for one in pixel_values:
            if one.numpy().tobytes() not in known:
                known[one.numpy().tobytes()] = forward(one[None]).last_hidden_state
        states = torch.cat([known[one.numpy().tobytes()] for one in pixel_values])
        return transformers.modeling_outputs.BaseModelOutputWithPooling(last_hidden_state=states)

    tower.forward = remembering


def difference(task, path, model_name, side, images):
    """`images` are the events' files, or None."""
    decisions, prompts = riparian("run", task, path).stdout, riparian("prompt", task, path).stdout
    model = transformers.AutoModelForImageTextToText.from_pretrained(model_name, dtype=torch.float32).eval()
    remember_each_frame(model.model.vision_model)
    pixels = [data and torch.tensor(resize(read_pixels(io.BytesIO(data)), side, side)) for data in images]
    windows = {decision["id"]: decision["window"] for decision in json_lines(decisions)}
    assert max(window["first"] for window in windows.values()) > 0

    def inputs_for(prompt, _):
        first, last = windows[prompt["id"]].values()
        seen = [one for one in pixels[last if prompt["question"] == "upset" else first : last + 1] if one is not None]
        return {"pixel_values": torch.stack(seen).permute(0, 3, 1, 2)[None] / 127.5 - 1} if seen else {}

    return oracle.largest_difference(model, prompts, decisions, inputs_for)


@pytest.mark.slow
def test_a_tiny_checkpoint_agrees_with_transformers(tmp_path, vision_model):
    events = [
        frame_event(0),
        frame_event(1, state="a <image> caption"),
        {"state": "text"},
        frame_event(0),
        frame_event(2),
    ]
    task = write_task(tmp_path / "task.toml", vision_model, "window = { size = 2 }")
    images = [base64.b64decode(event["image"]) if "image" in event else None for event in events]
    assert difference(task, write_lines(tmp_path / "in.jsonl", events), vision_model, SIDE, images) < 1e-4


@pytest.mark.slow
def test_smolvlm_agrees_with_transformers(tmp_path):
    images = [record.value for record in read_records(str(ROOT / "examples/traffic.mp4"), Input())][6:13:3]
    images = sampled(images[::2], images)
    events = write_lines(tmp_path / "in.jsonl", [{"image": base64.b64encode(data).decode()} for data in images])
    task = write_task(tmp_path / "task.toml", SMOLVLM, f"window = {{ size = 1, hop = {len(images) - 1} }}")
    assert difference(task, events, SMOLVLM, 512, images) < 1e-3


@pytest.mark.slow
def test_the_prompt_is_the_processors_own(tmp_path):
    task = write_task(tmp_path / "task.toml", SMOLVLM)
    (tmp_path / "one.png").write_bytes(image_bytes(scene(0)))
    prompt, bare, _ = json_lines(riparian("prompt", task, tmp_path / "one.png").stdout)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLVLM)
    frame = f"<fake_token_around_image><global-img>{'<image>' * 64}<fake_token_around_image>"
    expected = f"<|im_start|>User:{frame}\nWhat?\n- card\n- pin<end_of_utterance>\nAssistant: Answer:"
    assert prompt["text"] == expected
    assert prompt["tokens"] == tokenizer.encode(expected)
    assert bare["text"] == f"<|im_start|>User:{frame}\nUpset?<end_of_utterance>\nAssistant:"


@pytest.mark.slow
def test_the_example_follows_the_picture():
    done = riparian("run", ROOT / "examples/traffic.toml", ROOT / "examples/traffic.mp4", "--fps", "1/3")
    assert [decision["answers"]["car"]["noul"] > 0.5 for decision in json_lines(done.stdout)] == [False, True] * 2


def counting_judge(task, **settings):
    judge, passes = Judge(task, Settings(**settings)), []
    tower = judge._loaded_task.stages[0].engine._model.tower
    encode = tower.encode
    tower.encode = lambda pixels: passes.append(pixels) or encode(pixels)
    return judge, passes


@pytest.mark.parametrize("cache_mb", [0, 64])
def test_a_frame_is_encoded_once_for_all_scopes_and_windows(vision_model, cache_mb):
    judge, passes = counting_judge(make_task(vision_model, window={"size": 3, "hop": 2}), cache_mb=cache_mb)
    decisions = [judge.decide([frame_event(seed)])[0] for seed in (0, 1, 0, 2, 3, 3, 4)]
    assert [decision.usage.encoded_frames for decision in decisions] == [1, 1, 0, 1, 1, 0, 1]
    assert len(passes) == 5


def test_the_cache_knows_a_frame_by_its_pixels(vision_model):
    judge, passes = counting_judge(make_task(vision_model))
    pixels, other = scene(0, 0, SIDE, SIDE), scene(0, 0, SIDE, SIDE)
    other[5, 5, 1] += 1
    events = [image_bytes(pixels), image_bytes(other), Event(image=image_bytes(pixels, "WEBP", lossless=True))]
    first, second, third = answer_bytes(judge.decide([event])[0] for event in events).values()
    assert first == third != second
    assert len(passes) == 2


def test_frames_leave_memory_with_the_cache(vision_model):
    judge = Judge(make_task(vision_model), Settings(cache_mb=0.3))
    for seed in range(40):
        judge.decide([frame_event(seed)])
    assert 0 < len(judge._loaded_task.stages[0].prompt.frames._store) < 15


def test_a_still_frame_repeats_the_last_encoded_one_until_the_hop(vision_model):
    judge, passes = counting_judge(make_task(vision_model, window={"size": 2, "hop": 5, "still": 6}))
    decisions = judge.decide(frame_event(0, level) for level in (0, 3, 5, 8, 10, 11, 12))
    assert [decision.frame and decision.frame.repeat_of for decision in decisions] == [None, 0, 0, None, 3, None, 5]
    assert len(passes) == 3
    shown = Judge(make_task(vision_model, window={"size": 2, "hop": 5}))
    assert answer_bytes(decisions) == answer_bytes(shown.decide(frame_event(0, n) for n in (0, 0, 0, 8, 8, 11, 11)))


def test_one_small_object_is_no_still_scene(vision_model):
    empty = np.full((SIDE, SIDE, 3), 100, np.uint8)
    entered = empty.copy()
    entered[:6, :6] = 200
    judge = Judge(make_task(vision_model, window={"size": 4, "still": 6}))
    assert [decision.frame for decision in judge.decide(map(image_bytes, (empty, entered)))] == [None, None]


def test_text_beside_a_frame_has_what_room_is_left(vision_model):
    judge = Judge(make_task(vision_model, overflow="truncate"))
    (decision,) = judge.decide([frame_event(0, state="x" * 5000)])
    assert decision.truncated
    assert decision.usage.input_tokens <= 3 * 1024


def test_an_activation_that_isnt_implemented_is_named(tmp_path):
    config = write_idefics3(tmp_path) / "config.json"
    config.write_text(config.read_text().replace('"patch_size"', '"hidden_act": "relu", "patch_size"'))
    with pytest.raises(RiparianError, match="hidden_act = 'relu' is not implemented"):
        Judge(make_task(tmp_path))
