"""A tiny vision checkpoint, and pictures for it."""

import base64
import io
import json
from fractions import Fraction

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save_file

from riparian.engine.devices.selfcheck import integer_noise
from riparian.schemas.task import Input
from riparian.stream_worker.events.images import read_pixels
from riparian.stream_worker.sources.inputs import read_records
from support import tiny

SIDE = 48
SPECIAL = ["<fake_token_around_image>", "<global-img>", "<image>"]
TEMPLATE = (  # like SmolVLM's, it takes only lists of parts
    "{% for m in messages %}{{ m.role }}:{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|im_end|>\n{% endfor %}assistant:"
)


def write_idefics3(folder):
    tiny.write_llama(folder)
    tiny.write_tokenizer(folder, TEMPLATE, SPECIAL)
    width, inner, patch = 40, 72, 8
    shapes = {"embeddings.patch_embedding": (width, 3, patch, patch), "post_layernorm": (width,)}
    for layer in ("encoder.layers.0", "encoder.layers.1"):
        shapes |= {f"{layer}.self_attn.{part}_proj": (width, width) for part in ("q", "k", "v", "out")}
        shapes |= {f"{layer}.layer_norm{n}": (width,) for n in (1, 2)}
        shapes |= {f"{layer}.mlp.fc1": (inner, width), f"{layer}.mlp.fc2": (width, inner)}
    text = load_file(folder / "model.safetensors")
    weights = {name.replace("model.", "model.text_model."): tensor for name, tensor in text.items()}
    for seed, (name, shape) in enumerate(shapes.items(), 100):
        weights[f"model.vision_model.{name}.weight"] = integer_noise(seed, *shape) / 4 + np.float32(len(shape) == 1)
        weights[f"model.vision_model.{name}.bias"] = integer_noise(seed + 100, shape[0]) / 4
    weights["model.vision_model.embeddings.position_embedding.weight"] = integer_noise(1, (SIDE // patch) ** 2, width)
    weights["model.connector.modality_projection.proj.weight"] = integer_noise(2, 96, 4 * width) / 16
    weights["lm_head.weight"] = integer_noise(3, tiny.VOCABULARY, 96) / 4
    save_file(weights, folder / "model.safetensors")
    added = {
        token["content"]: token["id"] for token in json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    }
    tower = {"hidden_size": width, "intermediate_size": inner, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = {
        "model_type": "idefics3",
        "image_token_id": added["<image>"],
        "pad_token_id": 0,
        "scale_factor": 2,
        "text_config": json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": 1024},
        "vision_config": tower | {"image_size": SIDE, "patch_size": patch},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def scene(seed, brighter=0, height=60, width=40):
    return ((integer_noise(seed, height, width, 3) + 1) * 100).astype(np.uint8) + np.uint8(brighter)


def image_bytes(image, form="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, form, **options)
    return file.getvalue()


def frame_event(seed, brighter=0, state=None, size=(60, 40)):
    return {"image": base64.b64encode(image_bytes(scene(seed, brighter, *size))).decode(), "state": state}


def read_frames(path, fps=None):
    return list(read_records(str(path), Input(), fps=fps and Fraction(fps)))


def pixels_of(record):
    return read_pixels(io.BytesIO(record.value))
