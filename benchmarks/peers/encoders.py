"""MiniLM and SigLIP on ONNX Runtime and OpenVINO, from texts or pixels to vectors of length 1."""

import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from harness.timing import let_threads_settle
from harness.workloads import SIGLIP, made_up_tickets
from peers import runtimes
from peers.runtimes import Feeds, Runtime

_MINILM_EXPORT = "Xenova/all-MiniLM-L6-v2"

Open = Callable[[int, int], Runtime]  # The arguments are the number of threads, and of callers that share them.


@dataclass
class Setting:
    """One way to run a peer: batches of a size, from one thread or from one for each core."""

    runtime: Runtime
    callers: int
    batch_size: int

    def __str__(self) -> str:
        return f"batches of {self.batch_size}" + (f" on {self.callers} streams" if self.callers > 1 else "")

    def map(self, encode: Callable[[Runtime, Sequence[Any]], np.ndarray], items: Sequence[Any]) -> np.ndarray:
        batches = [items[start : start + self.batch_size] for start in range(0, len(items), self.batch_size)]
        if self.callers == 1:
            vectors = np.concatenate([encode(self.runtime, batch) for batch in batches])
        else:
            with ThreadPoolExecutor(self.callers) as pool:
                vectors = np.concatenate(list(pool.map(partial(encode, self.runtime), batches)))
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def open_vino_peers(graph: Path, samples: list[Feeds]) -> dict[str, Open]:
    static = runtimes.for_open_vino_static_int8(graph, samples)
    return {
        "OpenVINO int8": partial(runtimes.open_vino, static),
        "OpenVINO default": partial(runtimes.open_vino, graph),
    }


class MiniLm:
    """It gets all the texts at once, and sorts them by length, so that batches have almost no padding."""

    batch_sizes = (8, 24, 64)

    def __init__(self) -> None:
        self._tokenizer = Tokenizer.from_file(hf_hub_download(_MINILM_EXPORT, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(256)

    def peers(self) -> dict[str, Open]:
        from onnxruntime.transformers.optimizer import optimize_model

        export = Path(hf_hub_download(_MINILM_EXPORT, "onnx/model.onnx"))
        graph = runtimes.kept("minilm.onnx", lambda path: path.write_bytes(export.read_bytes()))
        fused = runtimes.kept(
            "minilm-fused.onnx", lambda path: optimize_model(str(graph), "bert", 12, 384).save_model_to_file(str(path))
        )
        samples = [self._feeds([tokens]) for tokens in self._tokens(list(islice(made_up_tickets(seed=2), 100)))]
        return {
            "ONNX Runtime int8": partial(runtimes.onnx_runtime, runtimes.for_onnx_runtime_int8(fused)),
            **open_vino_peers(graph, samples),
        }

    def vectors(self, setting: Setting, texts: Sequence[str]) -> np.ndarray:
        tokens = self._tokens(texts)
        order = sorted(range(len(texts)), key=lambda index: len(tokens[index]))
        return setting.map(self._encode, [tokens[index] for index in order])[np.argsort(order)]

    def _tokens(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts)]

    @staticmethod
    def _feeds(batch: Sequence[list[int]]) -> Feeds:
        ids = np.zeros((len(batch), len(batch[-1])), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(batch):
            ids[row, : len(tokens)] = tokens
            mask[row, : len(tokens)] = 1
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    def _encode(self, runtime: Runtime, batch: Sequence[list[int]]) -> np.ndarray:
        feeds = self._feeds(batch)
        return (feeds["attention_mask"].astype(np.float32)[:, None] @ runtime(feeds)[0])[:, 0]


class Siglip:
    """It gets frames that are decoded and resized."""

    batch_sizes = (1, 4)

    def peers(self, some_frames: Sequence[np.ndarray]) -> dict[str, Open]:
        graph = runtimes.kept("siglip.onnx", self._export)
        return {
            "ONNX Runtime int8": partial(runtimes.onnx_runtime, runtimes.for_onnx_runtime_int8(graph)),
            **open_vino_peers(graph, [self._feeds([frame]) for frame in some_frames]),
        }

    def vectors(self, setting: Setting, frames: Sequence[np.ndarray]) -> np.ndarray:
        return setting.map(lambda runtime, batch: runtime(self._feeds(batch))[-1], frames)

    @staticmethod
    def _feeds(batch: Sequence[np.ndarray]) -> Feeds:
        return {"pixel_values": np.ascontiguousarray(np.stack(batch).transpose(0, 3, 1, 2) / np.float32(127.5) - 1)}

    @staticmethod
    def _export(path: Path) -> None:
        import torch
        import transformers

        tower = transformers.SiglipVisionModel.from_pretrained(SIGLIP).eval()
        shapes = {"pixel_values": {0: torch.export.Dim("frames")}}
        example = {"pixel_values": torch.zeros(2, 3, 224, 224)}
        torch.onnx.export(tower, (), path, kwargs=example, dynamic_shapes=shapes, dynamo=True, external_data=False)


def rate(encoder: MiniLm | Siglip, setting: Setting, items: Sequence[Any]) -> float:
    let_threads_settle()
    began = time.perf_counter()
    encoder.vectors(setting, items)
    return len(items) / (time.perf_counter() - began)


def best_setting(encoder: MiniLm | Siglip, open_peer: Open, threads: int, items: Sequence[Any]) -> Setting:
    """Tries each batch size, with all threads on one batch and with a batch for each thread."""
    settings = []
    for callers in dict.fromkeys([1, threads]):
        runtime = open_peer(threads, callers)
        settings += [Setting(runtime, callers, size) for size in encoder.batch_sizes]
    # The first pass compiles kernels for each new shape.
    rates = [max(rate(encoder, setting, items) for _ in range(2)) for setting in settings]
    print("  " + "; ".join(f"{one}: {found:,.0f}" for one, found in zip(settings, rates, strict=True)), file=sys.stderr)
    return settings[int(np.argmax(rates))]
