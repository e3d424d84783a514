"""Builds a Llama checkpoint as an ONNX graph that takes a packed tree, for ONNX Runtime and OpenVINO.

Their stock exports take padded batches and compute every row's logits. This graph takes any mask, keeps a KV cache,
joins the projections that share an input, and in the last layer goes on only with the rows that are read.
"""

import json
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import load_file


class Llama:
    """A checkpoint's shape and float32 weights."""

    def __init__(self, folder: str) -> None:
        config = json.loads(Path(folder, "config.json").read_text())
        tensors = load_file(Path(folder, "model.safetensors"))
        self.weights = {name.removeprefix("model."): tensor.float().numpy() for name, tensor in tensors.items()}
        self.layers: int = config["num_hidden_layers"]
        self.width: int = config["hidden_size"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config["num_key_value_heads"]
        self.head_size = self.width // self.heads
        self.eps: float = config["rms_norm_eps"]
        self.frequencies = config["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        self.embeddings = self.weights["embed_tokens.weight"]
        self.vocabulary_head = self.weights.get("lm_head.weight", self.embeddings)


class _Builder:
    def __init__(self, model: Llama) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._model = model
        self._names = (f"value{number}" for number in count())

    def _constant(self, values: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.ascontiguousarray(values), next(self._names)))
        return self.constants[-1].name

    def add(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. An input that is no name becomes a constant."""
        name = name or next(self._names)
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name=name, **attributes))
        return name

    def _split(self, x: str, sizes: list[int]) -> list[str]:
        names = [next(self._names) for _ in sizes]
        self.nodes.append(helper.make_node("Split", [x, self._constant(sizes)], names, axis=-1))
        return names

    def _linear(self, x: str, *names: str) -> str:
        return self.add("MatMul", x, np.concatenate([self._model.weights[f"{name}.weight"] for name in names]).T)

    def norm(self, x: str, name: str, output: str | None = None) -> str:
        weight = self._model.weights[f"{name}.weight"]
        return self.add("RMSNormalization", x, weight, epsilon=self._model.eps, name=output)

    def _heads(self, x: str, heads: int) -> str:
        return self.add("Transpose", self.add("Reshape", x, [1, -1, heads, self._model.head_size]), perm=[0, 2, 1, 3])

    def attention(self, x: str, index: int) -> str:
        model, name = self._model, f"layers.{index}.self_attn"
        kv_width = model.kv_heads * model.head_size
        qkv = self._linear(x, *(f"{name}.{part}_proj" for part in "qkv"))
        query, key, value = self._split(qkv, [model.width, kv_width, kv_width])
        query = self.add("RotaryEmbedding", self._heads(query, model.heads), "cos", "sin")
        key = self.add("RotaryEmbedding", self._heads(key, model.kv_heads), "cos", "sin")
        keys = self.add("Concat", f"past_keys{index}", key, axis=2, name=f"keys{index}")
        value = self._heads(value, model.kv_heads)
        values = self.add("Concat", f"past_values{index}", value, axis=2, name=f"values{index}")
        # The query heads of one key-value head are stacked as rows, so that no key is copied for each of them.
        stacked = self.add("Reshape", query, [1, model.kv_heads, -1, model.head_size])
        scaled = self.add("Mul", stacked, np.float32([model.head_size**-0.5]))
        scores = self.add("MatMul", scaled, self.add("Transpose", keys, perm=[0, 1, 3, 2]))
        sums = self.add("MatMul", self.add("Softmax", self.add("Add", scores, "mask"), axis=-1), values)
        by_head = self.add("Reshape", sums, [1, model.heads, -1, model.head_size])
        return self.add("Reshape", self.add("Transpose", by_head, perm=[0, 2, 1, 3]), [1, -1, model.width])

    def layer(self, x: str, index: int) -> str:
        name = f"layers.{index}"
        attended = self.attention(self.norm(x, f"{name}.input_layernorm"), index)
        if index == self._model.layers - 1:
            x, attended = (self.add("Gather", rows, "reads", axis=1) for rows in (x, attended))
        x = self.add("Add", x, self._linear(attended, f"{name}.self_attn.o_proj"))
        normed = self.norm(x, f"{name}.post_attention_layernorm")
        gate, up = (self._linear(normed, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
        inner = self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), up)
        return self.add("Add", x, self._linear(inner, f"{name}.mlp.down_proj"))


def cache_names(model: Llama) -> list[str]:
    """Returns the outputs that follow `hidden`. Each has an input of its name with `past_` before it."""
    return [f"{kind}{index}" for index in range(model.layers) for kind in ("keys", "values")]


def write_graph(model: Llama, path: Path) -> None:
    builder = _Builder(model)
    x = "rows"
    for index in range(model.layers):
        x = builder.layer(x, index)
    builder.norm(x, "norm", "hidden")

    def floats(name: str, *shape: int | str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, *shape])

    inputs = [
        floats("rows", "new", model.width),
        floats("cos", "new", model.head_size // 2),
        floats("sin", "new", model.head_size // 2),
        floats("mask", 1, "stacked", "all"),
        helper.make_tensor_value_info("reads", TensorProto.INT64, ["read"]),
        *(floats(f"past_{name}", model.kv_heads, "past", model.head_size) for name in cache_names(model)),
    ]
    outputs = [
        floats("hidden", "read", model.width),
        *(floats(name, model.kv_heads, "all", model.head_size) for name in cache_names(model)),
    ]
    graph = helper.make_graph(builder.nodes, "llama", inputs, outputs, builder.constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11), path)
