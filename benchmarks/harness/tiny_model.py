"""A model that costs almost nothing, with a real tokenizer, so that what is timed is the pipeline around it."""

import json
import shutil
from pathlib import Path

from safetensors.numpy import save_file

from harness.workloads import SMOLLM, model_folder
from riparian.engine.devices.selfcheck import integer_noise

_WIDTH = 16
_MATRICES = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"]


def write_tiny_model(folder: Path) -> Path:
    real = model_folder(SMOLLM)
    folder.mkdir(exist_ok=True)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(real / name, folder)
    config = json.loads((real / "config.json").read_text())
    config |= dict.fromkeys(("hidden_size", "intermediate_size"), _WIDTH)
    config |= dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 1)
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {"embed_tokens": (config["vocab_size"], _WIDTH)}
    shapes |= dict.fromkeys(("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"), (_WIDTH,))
    shapes |= {f"layers.0.{name}_proj": (_WIDTH, _WIDTH) for name in _MATRICES}
    weights = {f"model.{name}.weight": integer_noise(n, *shape) for n, (name, shape) in enumerate(shapes.items())}
    save_file(weights, folder / "model.safetensors")
    return folder
