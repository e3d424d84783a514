"""Tiny checkpoints and tasks."""

import json

import msgspec
import numpy as np
import tokenizers
import tomlkit
from safetensors.numpy import save_file
from tokenizers import models, pre_tokenizers

from riparian import Task
from riparian.engine.devices.selfcheck import integer_noise

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
VOCABULARY = 320
WORDS = ["Message", "Ġcard", "Ġyes", "Ġno", "Answer", "Ġthe", "Ġlow", "Ġhigh", "ystem", "assistant"]

QUESTIONS = {
    "intent": {
        "type": "choice",
        "instructions": "What?",
        # Options that share first tokens, and one that begins another.
        "criteria": {"card": "plastic", "card lost": None, "card late": None, "pin": None},
    },
    "upset": {"type": "noul", "instructions": "Upset?", "scope": "event"},
    "urgency": {"type": "score", "instructions": "Urgent?", "criteria": ["low", "mid", "high"]},
}
# An encoder needs to be told what yes and no stand for, and what each level does.
DESCRIBED = QUESTIONS | {
    "upset": QUESTIONS["upset"] | {"criteria": {"true": "angry", "false": "calm"}},
    "urgency": QUESTIONS["urgency"] | {"criteria": ["it can wait", "in a day", "do it now"]},
}


def write_tokenizer(folder, template=CHATML, special=(), words=WORDS, pattern=None):
    vocabulary = {byte: index for index, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    merges = []
    for word in words:
        for end in range(2, len(word) + 1):
            if word[:end] not in vocabulary:
                vocabulary[word[:end]] = len(vocabulary)
                merges.append((word[: end - 1], word[end - 1]))
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if pattern:
        split, to_bytes = (
            pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        )
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>", *special])
    tokenizer.add_tokens(["<think>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template, "eos_token": "<|im_end|>"}))


def write_llama(folder, edit=None, **options):
    """Its weights come from integer arithmetic, so they are the same on every machine."""
    hidden, inner, heads, kv_heads, size = 96, 200, 6, 3, 32
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": 2,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": size,
        "max_position_embeddings": 512,
        "tie_word_embeddings": True,
    }
    shapes = {"embed_tokens": (VOCABULARY, hidden), "norm": (hidden,)}
    for layer in range(2):
        for name, shape in {
            "input_layernorm": (hidden,),
            "post_attention_layernorm": (hidden,),
            "self_attn.q_proj": (heads * size, hidden),
            "self_attn.k_proj": (kv_heads * size, hidden),
            "self_attn.v_proj": (kv_heads * size, hidden),
            "self_attn.o_proj": (hidden, heads * size),
            "mlp.gate_proj": (inner, hidden),
            "mlp.up_proj": (inner, hidden),
            "mlp.down_proj": (hidden, inner),
        }.items():
            shapes[f"layers.{layer}.{name}"] = shape
    weights = {
        f"model.{name}.weight": integer_noise(seed, *shape) / 4 + np.float32(len(shape) == 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }
    if edit:
        edit(weights)
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | options))
    write_tokenizer(folder)
    return folder


def make_task(model, precision="float32", max_pixels=None, **keys):
    """The task has no prior unless it is given one, so that its answers are those of one forward pass.

    To a random encoder hardly any event fits an option, and such events don't escalate. So a task that escalates has no
    unfitted none check unless it asks for one.
    """
    own = {"path": str(model), "precision": precision, "max_pixels": max_pixels}
    table = {"name": "tiny", "prior": "none", "model": own, "questions": QUESTIONS}
    if keys.get("escalate"):
        table["none_check"] = "learnt"
    return msgspec.convert(table | keys, Task)


def write_task(path, model, more="", precision="float32"):
    prior = "" if "prior =" in more else 'prior = "none"\n'
    path.write_text(
        f'name = "tiny"\n{prior}{more}\n[model]\npath = "{model}"\nprecision = "{precision}"\n'
        '[questions.intent]\ntype = "choice"\ninstructions = "What?"\ncriteria = ["card", "pin"]\n'
        '[questions.upset]\ntype = "noul"\ninstructions = "Upset?"\nscope = "event"\n'
        '[questions.urgency]\ntype = "score"\ninstructions = "Urgent?"\ncriteria = ["low", "high"]\n'
    )
    return path


def save_task(path, task):
    def without_nulls(value):
        return {k: without_nulls(v) for k, v in value.items() if v is not None} if isinstance(value, dict) else value

    table = msgspec.to_builtins(task)
    for question in table["questions"].values():
        if question["type"] == "choice" and isinstance(question["criteria"], dict):
            question["criteria"] = {name: about or "" for name, about in question["criteria"].items()}
    path.write_text(tomlkit.dumps(without_nulls(table)))
    return path


def answer_bytes(decisions):
    return {decision.id: msgspec.json.encode(decision.answers) for decision in decisions}
