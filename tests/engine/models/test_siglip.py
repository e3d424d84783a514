"""SigLIP's vectors equal transformers', its text tower is freed, and what isn't implemented is refused by name."""

import json
import weakref

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.models.config import read_config
from riparian.engine.models.registry import read_encoder_config
from riparian.kernels.cpu.backend import CpuOps
from riparian.kernels.resize import resize
from riparian.schemas.errors import RiparianError
from riparian.schemas.task import ModelSpec
from support import backends
from support.pictures import scene
from support.siglip import LONGEST_CAPTION, SIDE, write_siglip

REAL = "google/siglip-base-patch16-224"
CAPTIONS = ["a photo of a car", "An EMPTY road, at 5 o'clock!", "", "the " * (LONGEST_CAPTION - 1)]


@pytest.fixture
def folder(tmp_path):
    return write_siglip(tmp_path / "siglip")


def open_checkpoint(path):
    checkpoint = Checkpoint(ModelSpec(path=str(path)))
    return checkpoint, read_encoder_config(checkpoint)


def tokenize(path, captions):
    checkpoint, config = open_checkpoint(path)
    tokenizer = config.tokenizer(checkpoint)
    return [tokenizer.opening + tokenizer.text(caption).tokens + tokenizer.closing for caption in captions]


def load(path, open_ops=CpuOps):
    checkpoint, config = open_checkpoint(path)
    return config.load(open_ops(), checkpoint, open_ops)


def frames(path):
    _, config = open_checkpoint(path)
    return [resize(scene(seed), config.frame_side, config.frame_side) for seed in range(2)]


def our_vectors(path, ops, count=None):
    """Returns the frames' vectors, and then the captions', for at most `count` of each."""
    encoder = load(path, lambda: ops)
    rows = [encoder.tower.encode(frame) for frame in frames(path)[:count]]
    return np.concatenate([*rows, encoder.encode_texts(tokenize(path, CAPTIONS[:count]))])


def transformers_vectors(path):
    """Returns what `our_vectors` should, and the factor from a cosine to a logit."""
    import torch
    import transformers

    model = transformers.SiglipModel.from_pretrained(path, dtype=torch.float32).eval()
    processor = transformers.SiglipImageProcessorPil.from_pretrained(path)
    pixels = processor(images=frames(path), return_tensors="pt").pixel_values
    padded = [tokens + (1,) * (LONGEST_CAPTION - len(tokens)) for tokens in tokenize(path, CAPTIONS)]
    with torch.inference_mode():
        output = model(input_ids=torch.tensor(padded), pixel_values=pixels)
        return torch.cat([output.image_embeds, output.text_embeds]).numpy(), model.logit_scale.exp().item()


def check_against_transformers(path):
    expected, logit_scale = transformers_vectors(path)
    vectors = our_vectors(path, CpuOps())
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, expected, rtol=0, atol=1e-4)
    assert load(path).logit_scale == pytest.approx(logit_scale)


@pytest.mark.slow
@pytest.mark.parametrize("side", [SIDE, SIDE + 3])
def test_a_tiny_checkpoint_matches_transformers(tmp_path, side):
    check_against_transformers(write_siglip(tmp_path, side))


@pytest.mark.slow
def test_the_real_checkpoint_matches_transformers():
    check_against_transformers(REAL)


@pytest.mark.slow
def test_the_real_tokenizer_gives_the_ids_of_transformers():
    # These come from transformers' SiglipTokenizer, which needs sentencepiece.
    expected = {
        "a photo of a car": (262, 266, 1304, 267, 262, 266, 616, 1),
        "An EMPTY road, at 5 o'clock!": (299, 4288, 1259, 289, 527, 262, 298, 12348, 1),
        " black/white  <cat>\n": (988, 9832, 2783, 1),
        "Café in Zürich": (14983, 268, 262, 761, 5879, 5345, 1),
        "3.5% - OK?": (2825, 262, 298, 427, 1),
    }
    assert tokenize(REAL, expected) == list(expected.values())


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_every_instruction_set_and_thread_count_gives_the_same_bits(folder, precision):
    results = {our_vectors(folder, ops).tobytes() for ops in backends.family("cpu", precision)}
    assert len(results) == 1


def test_int8_stays_close_to_float32(folder):
    products = our_vectors(folder, CpuOps(precision="int8")) * our_vectors(folder, CpuOps())
    assert products.sum(axis=1).min() > 0.999


@pytest.mark.slow
@pytest.mark.parametrize("precision", backends.PRECISIONS[backends.TRITON])
def test_triton_agrees_with_the_cpu(folder, precision):
    ops = backends.family(backends.TRITON, precision)[0]
    tolerance = 1e-4 if precision == "float32" else 0.03
    expected = our_vectors(folder, CpuOps(), count=1)
    np.testing.assert_allclose(our_vectors(folder, ops, count=1), expected, rtol=0, atol=tolerance)


def test_a_captions_vector_does_not_depend_on_the_other_captions(folder):
    encoder = load(folder)
    captions = tokenize(folder, CAPTIONS)
    alone = np.concatenate([encoder.encode_texts([caption]) for caption in captions])
    assert encoder.encode_texts(captions).tobytes() == alone.tobytes()


def test_the_text_towers_back_end_is_freed_after_each_call(folder):
    opened = []

    def open_ops():
        ops = CpuOps()
        opened.append(weakref.ref(ops))
        return ops

    encoder = load(folder, open_ops)
    vision_bytes = opened[0]().weight_bytes
    encoder.encode_texts(tokenize(folder, CAPTIONS))
    vision_ops, text_ops = (reference() for reference in opened)
    assert text_ops is None
    assert vision_ops.weight_bytes == vision_bytes


def test_a_caption_that_is_too_long_is_never_cut(folder):
    with pytest.raises(ValueError, match=r"65 tokens.*at most 64"):
        load(folder).encode_texts(tokenize(folder, ["a " * LONGEST_CAPTION]))


def test_captions_lose_case_punctuation_and_spare_spaces(folder):
    plain, written = tokenize(folder, ["a redblue car", "  A <Red/Blue>\t- car!\n"])
    assert written == plain
    assert len(plain) == 8  # The tokens are "a", "red", four letters, "car" and the end token.


@pytest.mark.parametrize("caption", ["a </s> car", "<pad><unk>", "a \uff1c\uff0fs\uff1e car"])
def test_a_special_tokens_name_stays_text(folder, caption):
    [tokens] = tokenize(folder, [caption])
    assert min(tokens[:-1]) > 2
    assert tokens[-1] == 1


def edit_json(path, section, changes):
    options = json.loads(path.read_text())
    edited = options[section] if section else options
    edited.update(changes)
    path.write_text(json.dumps(options))


@pytest.mark.parametrize(
    ("file", "section", "changes", "message"),
    [
        ("config.json", None, {"architectures": ["SiglipVisionModel"]}, "SiglipVisionModel"),
        ("config.json", None, {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("config.json", None, {"text_config": []}, "text_config must be an object"),
        ("config.json", "vision_config", {"hidden_act": "gelu"}, "vision_config: hidden_act = 'gelu'"),
        ("config.json", "vision_config", {"vision_use_head": False}, "vision_use_head"),
        ("config.json", "vision_config", {"patch_size": 64}, "patch_size"),
        ("config.json", "text_config", {"hidden_act": "relu"}, "text_config: hidden_act = 'relu'"),
        ("config.json", "text_config", {"num_attention_heads": 5}, "text_config: a head's size"),
        ("config.json", "text_config", {"projection_size": 16}, "projection_size"),
        ("config.json", "text_config", {"vocab_size": 16}, "vocab_size"),
        ("preprocessor_config.json", None, {"image_processor_type": "Siglip2ImageProcessor"}, "Siglip2Image"),
        ("preprocessor_config.json", None, {"resample": 2}, "resample"),
        ("preprocessor_config.json", None, {"size": {"shortest_edge": SIDE}}, "shortest_edge"),
        ("preprocessor_config.json", None, {"do_normalize": False}, "do_normalize"),
        ("tokenizer_config.json", None, {"tokenizer_class": "GemmaTokenizer"}, "SigLIP 2"),
        ("tokenizer_config.json", None, {"pad_token": "<pad>"}, "pad_token"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(folder, file, section, changes, message):
    edit_json(folder / file, section, changes)
    with pytest.raises(RiparianError, match=message):
        tokenize(folder, [])


@pytest.mark.parametrize("model_type", ["siglip2", "siglip_vision_model"])
def test_naflex_and_a_lone_vision_tower_are_refused_by_name(folder, model_type):
    edit_json(folder / "config.json", None, {"model_type": model_type})
    checkpoint, config = open_checkpoint(folder)
    assert config is None
    with pytest.raises(RiparianError, match=f"model_type is '{model_type}'"):
        read_config(checkpoint)


@pytest.mark.parametrize("section", ["vision_config", "text_config"])
def test_a_layer_that_the_config_leaves_out_is_an_error(folder, section):
    edit_json(folder / "config.json", section, {"num_hidden_layers": 1})
    with pytest.raises(RiparianError, match=r"layers\.1\..* has no place"):
        our_vectors(folder, CpuOps())


def test_captions_are_never_encoded_with_weights_that_were_replaced(folder):
    encoder = load(folder)
    weights = load_file(folder / "model.safetensors")
    weights["text_model.head.bias"] += 1
    save_file(weights, folder / "new.safetensors")
    (folder / "new.safetensors").replace(folder / "model.safetensors")
    with pytest.raises(RiparianError, match="weights have changed"):
        encoder.encode_texts(tokenize(folder, CAPTIONS))
