"""transformers with its KV cache reused, a batch packed as one masked tree, and logits only where they are read."""

import copy
import inspect
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
import transformers

from peers.passes import USUAL_SIZE, Pass
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.models.frames import FrameToken


class Transformers:
    version = f"transformers {transformers.__version__} on torch {torch.__version__}"
    pass_size = USUAL_SIZE
    loader = transformers.AutoModelForCausalLM

    @classmethod
    def load(cls, folder: str, dtype: str, threads: int) -> Self:
        torch.set_num_threads(threads)
        transformers.logging.disable_progress_bar()
        return cls(cls.loader.from_pretrained(folder, dtype=getattr(torch, dtype)))

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        self.model = model.eval()
        self._tensor = partial(torch.tensor, device=model.device)
        is_renamed = "cache" in inspect.signature(self.model.forward).parameters
        self._cache_argument = "cache" if is_renamed else "past_key_values"
        self._caches: dict[int, transformers.DynamicCache] = {}

    def reset(self) -> None:
        self._caches.clear()

    def _embed(self, tokens: list[int]) -> torch.Tensor:
        return self.model.get_input_embeddings()(self._tensor(tokens))

    @torch.inference_mode()
    def run(self, tree: Pass) -> list[np.ndarray]:
        cache = self._caches.get(tree.stream)
        if cache is None or tree.kept == 0:
            cache = self._caches[tree.stream] = transformers.DynamicCache()
        elif excess := cache.get_seq_length() - tree.kept:
            cache.crop(-excess)
        mask = None
        if len(tree.tokens) > max(map(len, tree.paths), default=len(tree.tokens)):
            mask = self._tensor(tree.visible())[None, None]
        logits = self.model(
            inputs_embeds=self._embed(tree.tokens)[None],
            position_ids=self._tensor([tree.positions]),
            attention_mask=mask,
            **{self._cache_argument: cache},
            logits_to_keep=self._tensor([path[-1] for path in tree.paths] or [0]),
        ).logits[0]
        return [row[read.options].float().cpu().numpy() for row, read in zip(logits, tree.reads, strict=False)]


class VisionTransformers(Transformers):
    """It gets frames decoded and resized, and keeps each one's features until it is reset."""

    loader = transformers.AutoModelForImageTextToText

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__(model)
        self._features: dict[str, torch.Tensor] = {}

    def reset(self) -> None:
        super().reset()
        self._features.clear()

    def _encode(self, pixels: np.ndarray) -> torch.Tensor:
        values = (self._tensor(pixels).permute(2, 0, 1) / 127.5 - 1).to(self.model.dtype)
        return self.model.get_image_features(values[None, None]).pooler_output[0]

    def _embed(self, tokens: list[int]) -> torch.Tensor:
        rows = super()._embed([max(0, token) for token in tokens])
        for row, token in enumerate(tokens):
            if isinstance(token, FrameToken):
                if token.frame.digest not in self._features:
                    self._features[token.frame.digest] = self._encode(token.frame._content)
                rows[row] = self._features[token.frame.digest][token.row]
        return rows

    @torch.inference_mode()
    def tower_seconds(self) -> float:
        pixels = np.ones((*[self.model.config.vision_config.image_size] * 2, 3), np.uint8)
        self._encode(pixels)
        began = time.perf_counter()
        self._encode(pixels)
        return time.perf_counter() - began


class HybridTransformers:
    """A recurrent layer takes no tree mask. So a root or window is cached, an event runs once, and its cache is copied.

    The questions run one by one or as a padded batch: whichever was faster when it first met them.
    """

    def __init__(self, model: transformers.PreTrainedModel, root: int, options: list[int]) -> None:
        self._peer, self._root, self._options = Transformers(model), root, options
        self._kept: dict[TokenIds, transformers.DynamicCache] = {}
        self._ways: dict[tuple[TokenIds, ...], Callable[..., object]] = {}

    def _forward(self, rows: list[TokenIds], cache: transformers.DynamicCache, reads: list[int]) -> torch.Tensor:
        peer = self._peer
        return peer.model(
            peer._tensor(rows), **{peer._cache_argument: cache}, logits_to_keep=peer._tensor(reads).long()
        ).logits

    def _one_by_one(self, cache: transformers.DynamicCache, questions: list[TokenIds]) -> object:
        caches = [*(copy.deepcopy(cache) for _ in questions[1:]), cache]
        return [self._forward([q], c, [-1])[0, 0, self._options].cpu() for q, c in zip(questions, caches, strict=True)]

    def _padded(self, cache: transformers.DynamicCache, questions: list[TokenIds]) -> object:
        cache.reorder_cache(self._peer._tensor([0] * len(questions)))
        rows = [question + (0,) * (max(map(len, questions)) - len(question)) for question in questions]
        return self._forward(rows, cache, [len(q) - 1 for q in questions]).diagonal()[self._options].cpu()

    @torch.inference_mode()
    def ask(self, trunk: TokenIds, questions: list[TokenIds], is_window: bool) -> object:
        root = trunk[: self._root]
        if root not in self._kept:
            self._kept[root] = transformers.DynamicCache(config=self._peer.model.config)
            self._forward([root], self._kept[root], [])
        start = max((kept for kept in self._kept if trunk[: len(kept)] == kept), key=len)
        cache = copy.deepcopy(self._kept[root]) if start == root else self._kept.pop(start)
        event = trunk[len(start) :]
        if len(questions) == 1 and not is_window:
            return self._one_by_one(cache, [event + questions[0]])
        self._forward([event], cache, [])
        if is_window:
            self._kept[trunk] = copy.deepcopy(cache)
        if (key := tuple(questions)) not in self._ways:
            self._ways[key] = min(
                (self._one_by_one, self._padded),
                key=lambda way: min(timeit.repeat(lambda: way(copy.deepcopy(cache), questions), number=1, repeat=2)),
            )
        return self._ways[key](cache, questions)
