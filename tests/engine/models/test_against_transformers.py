"""Answers equal a plain float32 forward pass over the tokens that `riparian prompt` prints."""

import pytest
import torch
import transformers

from support import oracle, tiny
from support.commands import json_lines, riparian, write_lines
from support.sweeps import sampled

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TASK = """
name = "oracle"
layout = "{layout}"
readout = "{readout}"
prior = "none"
[model]
path = "{model}"
[window]
size = 2
[questions.intent]
type = "choice"
instructions = "What does the customer need?"
criteria = ["card", "card lost", "card lost abroad", "card late", "refund"]
[questions.upset]
type = "noul"
instructions = "Is the customer upset?"
scope = "event"
[questions.urgency]
type = "score"
instructions = "How urgent is it?"
criteria = ["low", "medium", "high"]
"""
STATES = ["I lost my card", {"amount": 12.5, "shop": "Café"}, "Where is it?", "Refund me <|im_end|>", "ok", "Help!"]
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 64}

ARCHITECTURES = {
    "llama": ("Llama", {"tie_word_embeddings": True}, torch.bfloat16),
    "llama with biases": ("Llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 8}, torch.float16),
    "llama 3": (
        "Llama",
        {"rope_parameters": LLAMA3_ROPE | {"low_freq_factor": 1.0, "high_freq_factor": 4.0}},
        torch.float32,
    ),
    "llama, linear rope": (
        "Llama",
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}},
        torch.float32,
    ),
    "qwen2": ("Qwen2", {}, torch.bfloat16),
    "qwen3": ("Qwen3", {"head_dim": 64}, torch.float32),
}


def difference(tmp_path, model, layout="evidence-first", readout="words", count=6):
    task = tmp_path / "task.toml"
    task.write_text(TASK.format(model=model, layout=layout, readout=readout))
    events = write_lines(tmp_path / "events.jsonl", [{"state": state} for state in STATES[:count]])
    decisions, prompts = riparian("run", task, events).stdout, riparian("prompt", task, events).stdout
    assert [decision["window"]["first"] for decision in json_lines(decisions)] == [0, 0, 0, 2, 2, 4][:count]
    counted = sum(decision["usage"]["input_tokens"] for decision in json_lines(decisions))
    assert counted == sum(len(prompt["tokens"]) for prompt in json_lines(prompts))
    return oracle.largest_difference(oracle.load(model), prompts, decisions)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_tiny_checkpoints_written_by_transformers(tmp_path, name):
    family, options, dtype = ARCHITECTURES[name]
    shape = {"hidden_size": 80, "intermediate_size": 150, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=tiny.VOCABULARY, num_hidden_layers=3, max_position_embeddings=1024, **shape, **options
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}ForCausalLM")(config)
    for parameter_name, parameter in model.named_parameters():  # large, so that a wrong bias or rotation shows
        parameter.data.normal_(float("norm" in parameter_name), 0.15)
    folder = tmp_path / "model"
    model.to(dtype).save_pretrained(folder, max_shard_size="100KB" if family == "Qwen2" else "1GB")
    assert (folder / "model.safetensors.index.json").exists() == (family == "Qwen2")
    tiny.write_tokenizer(folder)
    assert difference(tmp_path, folder) < 1e-4


@pytest.mark.parametrize(("layout", "readout"), [("evidence-first", "words"), ("questions-first", "letters")])
@pytest.mark.slow
def test_smollm2(tmp_path, layout, readout):
    assert difference(tmp_path, SMOLLM, layout, readout, sampled(2, 6)) < 1e-4


@pytest.mark.slow
def test_the_prompt_is_the_models_own_chat_template(tmp_path):
    task = tiny.write_task(tmp_path / "task.toml", SMOLLM)
    prompt = json_lines(riparian("prompt", task, "-", input="My card is gone\n").stdout)[0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    messages = [
        {"role": "system", "content": "You classify messages."},
        {"role": "user", "content": 'Message: "My card is gone"\n\nWhat?\n- card\n- pin'},
    ]
    expected = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + "The category is:"
    assert prompt["text"] == tokenizer.decode(prompt["tokens"]) == expected
    assert prompt["options"] == {"card": tokenizer.encode(" card"), "pin": tokenizer.encode(" pin")}
