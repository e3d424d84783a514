"""A runtime of ONNX graphs as a peer: its KV cache is reused, and only the answers' own logits are computed."""

import hashlib
from functools import partial

import numpy as np

from peers import runtimes
from peers.llama_graph import Llama, cache_names, write_graph
from peers.passes import Pass, PassSize
from peers.runtimes import VERSIONS, Feeds, Runtime

# Each is the fastest of 128, 256 and 512 on tickets, except that OpenVINO float32 was tried only with this one.
_PASS_TOKENS = {"ONNX Runtime int8": 256, "OpenVINO int8": 128, "OpenVINO default": 512, "OpenVINO float32": 256}


def feeds_for(model: Llama, tree: Pass, cache: list[np.ndarray] | None) -> Feeds:
    """Returns the graph's inputs for a pass, on top of its stream's cache."""
    empty = np.zeros((1, model.kv_heads, 0, model.head_size), np.float32)
    names = cache_names(model)
    past = [np.ascontiguousarray(part[:, :, : tree.kept]) for part in cache or [empty] * len(names)]
    angles = np.outer(tree.positions, model.frequencies)[None]
    mask = np.where(tree.visible(), np.float32(0), np.float32(-1e30))
    return {
        "rows": model.embeddings[tree.tokens][None],
        "cos": np.cos(angles).astype(np.float32),
        "sin": np.sin(angles).astype(np.float32),
        "mask": np.tile(mask, (1, 1, model.heads // model.kv_heads, 1)),
        "reads": np.array([path[-1] for path in tree.paths] or [0]),
        **{f"past_{name}": part for name, part in zip(names, past, strict=True)},
    }


class GraphPeer:
    version = VERSIONS

    def __init__(self, model: Llama, runtime: Runtime, pass_tokens: int) -> None:
        self.pass_size = PassSize(pass_tokens, cuts_trunks=True)
        self._model = model
        self._runtime = runtime
        self._caches: dict[int, list[np.ndarray]] = {}

    def reset(self) -> None:
        self._caches.clear()

    def run(self, tree: Pass) -> list[np.ndarray]:
        feeds = feeds_for(self._model, tree, self._caches.get(tree.stream))
        hidden, *self._caches[tree.stream] = self._runtime(feeds)
        head = self._model.vocabulary_head
        return [head[read.options] @ row for row, read in zip(hidden[0], tree.reads, strict=False)]


def graph_peers(folder: str, threads: int) -> dict[str, GraphPeer]:
    model = Llama(folder)
    name = hashlib.sha256(folder.encode()).hexdigest()[:12]
    graph = runtimes.kept(f"llama-{name}.onnx", partial(write_graph, model))
    in_float32 = partial(runtimes.open_vino, threads=threads, INFERENCE_PRECISION_HINT="f32")
    loaded = {
        "ONNX Runtime int8": runtimes.onnx_runtime(runtimes.for_onnx_runtime_int8(graph), threads),
        "OpenVINO int8": in_float32(runtimes.for_open_vino_dynamic_int8(graph), DYNAMIC_QUANTIZATION_GROUP_SIZE="64"),
        "OpenVINO default": runtimes.open_vino(graph, threads),
        "OpenVINO float32": in_float32(graph),
    }
    return {name: GraphPeer(model, runtime, _PASS_TOKENS[name]) for name, runtime in loaded.items()}
