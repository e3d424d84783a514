"""A tiny SigLIP checkpoint, written without torch."""

import json
import string

import numpy as np
import tokenizers
from safetensors.numpy import save_file
from tokenizers import models, normalizers, pre_tokenizers, processors

from riparian.engine.devices.selfcheck import integer_noise

SIDE = 32
PATCH = 8
WIDTH = 48
TEXT_WIDTH = 32
INNER = 80
LAYERS = 2
LONGEST_CAPTION = 64
SPECIAL_TOKENS = ["<pad>", "</s>", "<unk>"]
WORDS = ["a", "an", "the", "of", "photo", "car", "road", "empty", "red", "green", "blue", "yes", "no"]


def write_tokenizer(folder):
    """Writes a tokenizer that spells any ASCII caption, and returns the size of its vocabulary."""
    pieces = ["▁", *string.ascii_lowercase, *string.digits, *string.punctuation, *(f"▁{word}" for word in WORDS)]
    vocabulary = [(token, 0.0) for token in SPECIAL_TOKENS] + [(piece, -5.0) for piece in pieces]
    tokenizer = tokenizers.Tokenizer(models.Unigram(vocabulary, unk_id=2))
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "SiglipTokenizer", "eos_token": "</s>", "pad_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return len(vocabulary)


def weight_shapes(vocabulary_size):
    """Returns the shape of each tensor, by its name."""
    with_bias = {
        "vision_model.embeddings.patch_embedding": (WIDTH, 3, PATCH, PATCH),
        "vision_model.post_layernorm": (WIDTH,),
        "vision_model.head.attention.out_proj": (WIDTH, WIDTH),
        "vision_model.head.layernorm": (WIDTH,),
        "vision_model.head.mlp.fc1": (INNER, WIDTH),
        "vision_model.head.mlp.fc2": (WIDTH, INNER),
        "text_model.final_layer_norm": (TEXT_WIDTH,),
        "text_model.head": (WIDTH, TEXT_WIDTH),
    }
    for tower, width in (("vision_model", WIDTH), ("text_model", TEXT_WIDTH)):
        for index in range(LAYERS):
            layer = f"{tower}.encoder.layers.{index}"
            for projection in ("q", "k", "v", "out"):
                with_bias[f"{layer}.self_attn.{projection}_proj"] = (width, width)
            with_bias[f"{layer}.layer_norm1"] = (width,)
            with_bias[f"{layer}.layer_norm2"] = (width,)
            with_bias[f"{layer}.mlp.fc1"] = (INNER, width)
            with_bias[f"{layer}.mlp.fc2"] = (width, INNER)
    shapes = {
        "vision_model.embeddings.position_embedding.weight": ((SIDE // PATCH) ** 2, WIDTH),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "text_model.embeddings.token_embedding.weight": (vocabulary_size, TEXT_WIDTH),
        "text_model.embeddings.position_embedding.weight": (LONGEST_CAPTION, TEXT_WIDTH),
    }
    for name, shape in with_bias.items():
        shapes[f"{name}.weight"] = shape
        shapes[f"{name}.bias"] = shape[:1]
    return shapes


def write_siglip(folder, side=SIDE):
    """Writes the checkpoint and returns its folder. Its weights are the same on every machine.

    `side` may exceed SIDE by less than a patch.
    """
    folder.mkdir(exist_ok=True)
    vocabulary_size = write_tokenizer(folder)
    weights = {"logit_scale": np.array([2.5], np.float32), "logit_bias": np.array([-10], np.float32)}
    for seed, (name, shape) in enumerate(weight_shapes(vocabulary_size).items()):
        weights[name] = integer_noise(seed, *shape) / 4
        if "norm" in name and name.endswith(".weight"):
            weights[name] += 1
    save_file(weights, folder / "model.safetensors")

    shared = {"intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": 2}
    config = {
        "model_type": "siglip",
        "architectures": ["SiglipModel"],
        "vision_config": shared | {"hidden_size": WIDTH, "image_size": side, "patch_size": PATCH},
        "text_config": shared | {"hidden_size": TEXT_WIDTH, "projection_size": WIDTH, "vocab_size": vocabulary_size},
    }
    (folder / "config.json").write_text(json.dumps(config))
    processor = {
        "image_processor_type": "SiglipImageProcessor",
        "size": {"height": side, "width": side},
        "image_mean": [0.5, 0.4, 0.6],
        "image_std": [0.5, 0.3, 0.4],
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
