import hashlib
import shutil

import msgspec
import numpy as np
import pytest

from riparian import Judge, RiparianError, Settings
from riparian.engine.checkpoint import digests
from support import tiny
from support.tiny import QUESTIONS, make_task, write_llama

NORM = "model.norm.weight"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"model_type": "gemma"}, "model_type is 'gemma'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"use_sliding_window": True}, "use_sliding_window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_type = 'yarn'"),
        ({"rope_parameters": {"rope_type": "default", "mrope_section": [1]}}, "mrope_section"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_size": 64}, r"embed_tokens.weight is \[320, 96\], but config.json says \[320, 64\]"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ({"num_hidden_layers": 1}, "model.layers.1.* has no place"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, options, name):
    with pytest.raises(RiparianError, match=name):
        Judge(make_task(write_llama(tmp_path, **options)))


def test_only_whole_safetensors_files_are_read(tmp_path):
    weights = write_llama(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(RiparianError, match="is damaged"):
        Judge(make_task(tmp_path))
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(RiparianError, match="only safetensors"):
        Judge(make_task(tmp_path))


def test_weights_are_hashed_once_and_again_when_they_change(tmp_path, monkeypatch):
    monkeypatch.setenv("RIPARIAN_CACHE_DIR", str(tmp_path / "cache"))
    path, calls, real = tmp_path / "weights", [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: calls.append(1) or real(*arguments))
    for content in (b"one", b"other"):
        path.write_bytes(content)
        assert digests.digest_of_files([path]) == digests.digest_of_files([path]) == hashlib.sha256(content).hexdigest()
    assert len(calls) == 2


def test_a_pinned_digest_is_checked(model):
    task = make_task(model)

    def pinned(digest):
        return msgspec.structs.replace(task, model=msgspec.structs.replace(task.model, digest=digest))

    right = hashlib.sha256((model / "model.safetensors").read_bytes()).hexdigest()
    assert Judge(pinned(right)).fingerprint == Judge(task).fingerprint
    with pytest.raises(RiparianError, match=f"have the digest {right}"):
        Judge(pinned("0" * 64))


def test_the_fingerprint_covers_what_can_change_an_answer_and_no_path(model, tmp_path):
    base = Judge(make_task(model)).fingerprint
    copy = shutil.copytree(model, tmp_path / "copy")
    assert Judge(make_task(copy), Settings(isa="portable", threads=1, cache_mb=0)).fingerprint == base
    tiny.write_tokenizer(copy, tiny.CHATML.replace("assistant", "model"))

    def nudge(weights):
        weights[NORM][0] = np.nextafter(weights[NORM][0], np.float32(9))

    others = [
        make_task(copy),
        make_task(write_llama(tmp_path / "weight", nudge)),
        make_task(write_llama(tmp_path / "config", rope_theta=5)),
        make_task(model, "int8"),
        make_task(model, prior="content-free"),
        make_task(model, window={"size": 2}),
        make_task(model, input={"state": "text"}),
        make_task(model, questions=QUESTIONS | {"upset": QUESTIONS["upset"] | {"scope": "window"}}),
    ]
    assert len({base, *(Judge(task).fingerprint for task in others)}) == len(others) + 1


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_an_output_that_is_not_finite_fails_its_own_event_only(tmp_path, precision):
    def spoil(weights):
        weights["model.embed_tokens.weight"][ord("~") - ord("!")] = np.nan

    decisions = Judge(make_task(write_llama(tmp_path, spoil), precision)).decide(["fine", "fine ~", "fine too"])
    assert [decision.error and decision.error.code for decision in decisions] == [None, "not_finite", None]
    assert decisions[1].answers is None


def test_a_settings_file_that_is_a_broken_link_is_not_taken_for_absent(tmp_path):
    (write_llama(tmp_path) / "chat_template.jinja").symlink_to(tmp_path / "blobs/gone")
    with pytest.raises(RiparianError, match=r"chat_template\.jinja is a link to a file that is missing"):
        Judge(make_task(tmp_path))
