"""Tiny text encoders, written without torch. Their weights are the same on every machine."""

import json
import string

import numpy as np
import tokenizers
from safetensors.numpy import save_file
from tokenizers import models, normalizers, pre_tokenizers, processors

from riparian.engine.devices.selfcheck import integer_noise

WIDTH = 96
INNER = 200
LAYERS = 2
VOCABULARY = 320
POSITIONS = 128
WORDS = ["card", "lost", "late", "pin", "the", "my", "yes", "no", "low", "high"]
ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]


def word_piece_tokenizer():
    """Returns a tokenizer like BERT's, which can spell any ASCII text."""
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    letters = string.ascii_lowercase + string.digits
    pieces = [*specials, *letters, *string.punctuation, *(f"##{letter}" for letter in letters), *WORDS]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def byte_level_tokenizer():
    """Returns a tokenizer like RoBERTa's."""
    pieces = [*ROBERTA_SPECIALS, *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġc", "Ġca", "<mask>"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, [("Ġ", "c"), ("Ġc", "a")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    tokenizer.add_special_tokens([*ROBERTA_SPECIALS, "<mask>"])
    return tokenizer


def unigram_tokenizer():
    """Returns a tokenizer like XLM-RoBERTa's, whose vocabulary has the special tokens as its likeliest pieces."""
    pieces = ["▁", *string.ascii_letters, *string.digits, *string.punctuation, *(f"▁{word}" for word in WORDS)]
    scored = [(piece, 0.0) for piece in ROBERTA_SPECIALS] + [(piece, -5.0) for piece in pieces] + [("<mask>", 0.0)]
    tokenizer = tokenizers.Tokenizer(models.Unigram(scored, unk_id=3))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    tokenizer.add_special_tokens([*ROBERTA_SPECIALS, "<mask>"])
    return tokenizer


TOKENIZERS = {"bert": word_piece_tokenizer, "roberta": byte_level_tokenizer, "xlm-roberta": unigram_tokenizer}


def bert_weights(config):
    """Returns the tensors of a BertModel without its pooler."""
    shapes = {
        "embeddings.word_embeddings.weight": (VOCABULARY, WIDTH),
        "embeddings.position_embeddings.weight": (config["max_position_embeddings"], WIDTH),
        "embeddings.token_type_embeddings.weight": (config["type_vocab_size"], WIDTH),
    }
    modules = {"embeddings.LayerNorm": (WIDTH,)}
    layer_modules = {
        "attention.self.query": (WIDTH, WIDTH),
        "attention.self.key": (WIDTH, WIDTH),
        "attention.self.value": (WIDTH, WIDTH),
        "attention.output.dense": (WIDTH, WIDTH),
        "attention.output.LayerNorm": (WIDTH,),
        "intermediate.dense": (INNER, WIDTH),
        "output.dense": (WIDTH, INNER),
        "output.LayerNorm": (WIDTH,),
    }
    for layer in range(LAYERS):
        modules |= {f"encoder.layer.{layer}.{name}": shape for name, shape in layer_modules.items()}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    weights = {name: integer_noise(seed, *shape) / 8 for seed, (name, shape) in enumerate(shapes.items())}
    for name in weights:
        if name.endswith("LayerNorm.weight"):
            weights[name] += np.float32(1)
    # The words outweigh the positions, so that texts with other words get clearly different vectors.
    weights["embeddings.word_embeddings.weight"] *= np.float32(4)
    return weights


def write_bert(folder, model_type="bert", edit=None, **options):
    """Writes a plain checkpoint for POSITIONS tokens. `edit` may change the weights, and `options` the config."""
    is_bert = model_type == "bert"
    config = {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 3,
        "max_position_embeddings": POSITIONS if is_bert else POSITIONS + 2,
        "type_vocab_size": 2 if is_bert else 1,
        "pad_token_id": 0 if is_bert else 1,
        "layer_norm_eps": 1e-12 if is_bert else 1e-5,
    } | options
    weights = bert_weights(config)
    if edit:
        edit(weights)
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))
    TOKENIZERS[model_type]().save(str(folder / "tokenizer.json"))
    return folder
