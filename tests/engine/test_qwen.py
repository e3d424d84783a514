"""Qwen3.5's hybrids, and mixtures of experts."""

import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from riparian import Judge, RiparianError, Settings
from riparian.engine.models.vision.qwen3_5 import Qwen35
from riparian.kernels.resize import resize
from support import oracle, qwen
from support.backends import TRITON
from support.commands import json_lines, riparian, write_lines
from support.pictures import frame_event, image_bytes, scene
from support.sweeps import sampled
from support.tiny import QUESTIONS, answer_bytes, make_task, save_task

SHORT = {
    "intent": {"type": "choice", "instructions": "?", "criteria": ["a", "a b", "a c"], "cue": ""},
    "upset": {"type": "noul", "instructions": "!", "scope": "event", "cue": "", "criteria": {"true": "y"}},
}
# Each frame's size, and the one that it is resized to.
SIZES = {0: ((60, 40), (32, 16)), 2: ((30, 90), (16, 48)), 3: ((5, 5), (32, 24))}


def difference(tmp_path, folder, device="cpu", count=6):
    sees_images = "vision_config" in json.loads((folder / "config.json").read_text())
    events = [{"state": f"the card {n * 79}"} for n in range(count)]
    for n in SIZES if sees_images else ():
        events[n] = frame_event(n, state="beside" if n == 2 else None, size=SIZES[n][0])
    keys = {"window": {"size": 2}, "questions": QUESTIONS if device == "cpu" else SHORT, "system": ""}
    task = save_task(
        tmp_path / "task.toml", make_task(folder, max_pixels=qwen.MAX_PIXELS if sees_images else None, **keys)
    )
    path = write_lines(tmp_path / "events.jsonl", events)
    decisions = riparian("run", task, path, "--device", device, "--max-batch-tokens", 64).stdout
    windows = {decision["id"]: decision["window"] for decision in json_lines(decisions)}
    assert windows["4"] == {"first": 2, "last": 3}
    loader = transformers.AutoModelForImageTextToText if sees_images else transformers.AutoModelForCausalLM
    model = loader.from_pretrained(folder, dtype=torch.float32).eval()

    def inputs_for(prompt, tokens):
        first, last = windows[prompt["id"]].values()
        seen = [n for n in range(last if prompt["question"] == "upset" else first, last + 1) if "image" in events[n]]
        frames = [resize(scene(n, 0, *SIZES[n][0]), *SIZES[n][1]) for n in seen]
        return qwen.image_inputs(tokens, model.config.image_token_id, frames) if frames else {}

    return oracle.largest_difference(model, riparian("prompt", task, path).stdout, decisions, inputs_for)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("qwen3_moe", {}),
        ("qwen3_moe", {"norm_topk_prob": True, "mlp_only_layers": [], "decoder_sparse_step": 2}),
        ("qwen3_5", {"dtype": torch.bfloat16}),
        (
            "qwen3_5",
            {
                "sees_images": False,
                "attention_bias": True,
                "layer_types": ["linear_attention"] * 2 + ["full_attention"],
            },
        ),
        ("qwen3_5_moe", {}),
        ("qwen3_5_moe", {"sees_images": False, "fused": True}),
    ],
)
def test_the_cpu_agrees_with_transformers(tmp_path, family, options):
    folder = qwen.write_qwen(tmp_path, family, **options)
    if options.get("fused"):
        assert any(name.endswith("experts.gate_up_proj") for name in load_file(folder / "model.safetensors"))
    assert difference(tmp_path, folder) < 1e-4


@pytest.mark.triton
@pytest.mark.parametrize("family", sampled(["qwen3_5_moe"], qwen.FAMILIES))
def test_triton_agrees_with_transformers(tmp_path, family):
    assert difference(tmp_path, qwen.write_qwen(tmp_path, family, **qwen.SMALL), TRITON, count=4) < 1e-4


@pytest.mark.slow
@given(st.integers(1, 5000), st.integers(1, 5000), st.none() | st.integers(1, 1 << 22))
def test_a_frame_is_resized_as_by_the_processor_and_never_past_the_limit(height, width, max_pixels):
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    size, most = Qwen35().size(height, width, max_pixels), Qwen35().most_tokens(max_pixels) * 32 * 32
    assert 32 * 32 <= size[0] * size[1] <= most
    if max(height, width) < 200 * min(height, width):
        theirs = smart_resize(height, width, 32, min(most, 65_536), most)
        assert size == theirs or theirs[0] * theirs[1] > most


def test_frames_of_equal_bytes_and_other_proportions_differ(hybrid_model):
    judge = Judge(make_task(hybrid_model, max_pixels=qwen.MAX_PIXELS))
    wide, tall = judge.decide(image_bytes(np.zeros((*size, 3), np.uint8)) for size in [(16, 48), (48, 16)])
    assert wide.answers != tall.answers


@pytest.mark.parametrize("layout", ["evidence-first", "questions-first"])
def test_an_event_costs_a_hybrid_no_more_tokens_than_it_costs_attention_alone(hybrid_model, tmp_path, layout):
    events = [{"key": str(n % 3), "state": f"{n * 7919} is low"} for n in range(24)]

    def costs(model):
        # Room for 11 states: the root's, two for each key, and a few that are spent.
        judge = Judge(make_task(model, window={"size": 2}, layout=layout), Settings(cache_mb=1.1))
        return [judge.decide([event])[0].usage.computed_tokens for event in events][3:]

    # Attention shares the words that begin every event too, and a state isn't kept for so few.
    extras = np.subtract(costs(hybrid_model), costs(qwen.write_qwen(tmp_path, "qwen3_moe")))
    assert extras.max() <= 2 * len('M: "12')


def test_a_long_beginning_that_events_share_gets_a_state(hybrid_model):
    judge = Judge(make_task(hybrid_model, questions={"upset": QUESTIONS["upset"]}))
    first, second, third = (judge.decide([f"{'x' * 200} {n}"])[0].usage.computed_tokens for n in range(3))
    assert first > second > 200 > 50 > third


def test_forks_nested_more_deeply_than_there_are_states(hybrid_model):
    names = [" ".join(["x"] * depth + [last, end]) for depth in range(7) for last in "yz" for end in "pq"]
    task = make_task(hybrid_model, questions={"deep": {"type": "choice", "instructions": "?", "criteria": names}})
    judge = Judge(task)
    prompt, model = (
        judge._loaded_task.stages[0].prompt,
        transformers.AutoModelForImageTextToText.from_pretrained(hybrid_model),
    )
    tokens = list(prompt.whole(prompt.branches["deep"], [prompt.event("hello")[0]]).tokens)
    expected = oracle.option_probabilities(model, tokens, list(map(list, prompt.branches["deep"].options.values())))
    np.testing.assert_allclose(
        [*judge.decide(["hello"])[0].answers["deep"].probabilities.values()], expected, atol=1e-4
    )


def test_the_weights_for_generating_text_are_left_alone(tmp_path):
    weights = qwen.write_qwen(tmp_path, "qwen3_5", sees_images=False) / "model.safetensors"
    expected = answer_bytes(Judge(make_task(tmp_path)).decide(["hello"]))
    save_file(load_file(weights) | {"mtp.fc.weight": np.ones(3, np.float32)}, weights)
    assert answer_bytes(Judge(make_task(tmp_path)).decide(["hello"])) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"linear_conv_kernel_dim": 3}, "linear_conv_kernel_dim = 3"),
        ({"linear_key_head_dim": 48}, "linear_key_head_dim = 48"),
        ({"linear_num_key_heads": 3}, "no multiple of linear_num_key_heads"),
        ({"layer_types": ["linear_attention"]}, "1 entries for 3 layers"),
        ({"attn_output_gate": False}, "attn_output_gate"),
        ({"shared_expert_intermediate_size": 80}, "shared_expert_intermediate_size"),
        ({"num_experts_per_tok": 6}, "num_experts_per_tok = 6 is more than 5"),
        ({"rope_parameters": {"rope_theta": 9, "mrope_interleaved": False}}, "mrope_interleaved"),
        ({"rope_parameters": {"rope_theta": 9, "partial_rotary_factor": 0.1}}, "would turn 3 of"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(hybrid_model, tmp_path, options, message):
    config = json.loads((hybrid_model / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"text_config": config["text_config"] | options}))
    with pytest.raises(RiparianError, match=message):
        Judge(make_task(tmp_path))


def test_max_pixels_is_refused_where_it_would_do_nothing(model, vision_model):
    for folder, reason in [(model, "only text"), (vision_model, "48 pixels a side")]:
        with pytest.raises(RiparianError, match=f"max_pixels can't be set, because .*{reason}"):
            Judge(make_task(folder, max_pixels=1000))
