"""Tiny checkpoints of each family of text encoder, saved by transformers. Their weights are the same everywhere."""

import json

from riparian.engine.devices.selfcheck import integer_noise
from support.encoders import INNER, POSITIONS, VOCABULARY, WIDTH, byte_level_tokenizer, word_piece_tokenizer

_USUAL = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": 2, "num_attention_heads": 3}
_SPECIALS = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
SHAPES = {
    "bert": _USUAL | {"max_position_embeddings": POSITIONS},
    "roberta": _USUAL | {"max_position_embeddings": POSITIONS + 2},
    "distilbert": {
        "dim": WIDTH,
        "hidden_dim": INNER,
        "n_layers": 2,
        "n_heads": 3,
        "max_position_embeddings": POSITIONS,
    },
    "mpnet": _USUAL | {"max_position_embeddings": POSITIONS + 2},
    "modernbert": _USUAL
    | _SPECIALS
    | {"max_position_embeddings": POSITIONS, "num_hidden_layers": 4, "local_attention": 16, "pad_token_id": 1},
}
NEW_FAMILIES = ["distilbert", "mpnet", "modernbert"]
LABELS = ["NEGATIVE", "Neutral", "positive"]


def write_family(folder, model_type, head="", **options):
    """`head` ends the name of an AutoModel class, as "ForMaskedLM" does."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(model_type, vocab_size=VOCABULARY, **SHAPES[model_type] | options)
    model = getattr(transformers, f"AutoModel{head}").from_config(config)
    for seed, (name, parameter) in enumerate(sorted(model.named_parameters())):
        values = integer_noise(seed, *parameter.shape) / 8
        if "norm" in name.lower() and name.endswith("weight"):
            values += 1
        elif name.endswith(("word_embeddings.weight", "tok_embeddings.weight", "relative_attention_bias.weight")):
            values *= 8
        parameter.data = torch.from_numpy(values)
    model.save_pretrained(folder)
    tokenizer = word_piece_tokenizer() if model_type in ("bert", "distilbert") else byte_level_tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_classifier(folder, model_type="distilbert", labels=LABELS, **options):
    return write_family(folder, model_type, "ForSequenceClassification", id2label=dict(enumerate(labels)), **options)


def edit_config(folder, **options):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | options))
    return folder
