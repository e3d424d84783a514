"""transformers with its KV cache reused, a batch packed as one masked tree, and logits only where they are read."""

import numpy as np
import torch
import transformers
from passes import Pass


class Transformers:
    version = f"transformers {transformers.__version__} on torch {torch.__version__}"

    def __init__(self, folder: str, dtype: str, threads: int) -> None:
        torch.set_num_threads(threads)
        transformers.logging.disable_progress_bar()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype)).eval()
        self._caches: dict[int, transformers.DynamicCache] = {}

    def reset(self) -> None:
        self._caches.clear()

    @torch.inference_mode()
    def run(self, tree: Pass) -> list[np.ndarray]:
        cache = self._caches.get(tree.stream)
        if cache is None or tree.kept == 0:
            cache = self._caches[tree.stream] = transformers.DynamicCache()
        elif excess := cache.get_seq_length() - tree.kept:
            cache.crop(-excess)
        mask = None
        if len(tree.tokens) > max(map(len, tree.paths), default=len(tree.tokens)):
            seen = np.zeros((len(tree.tokens), tree.kept + len(tree.tokens)), bool)
            seen[:, : tree.kept] = True
            for path in map(np.array, tree.paths):
                seen[path[:, None], tree.kept + path] = np.tri(len(path), dtype=bool)
            mask = torch.from_numpy(seen)[None, None]
        logits = self.model(
            input_ids=torch.tensor([tree.tokens]),
            position_ids=torch.tensor([tree.positions]),
            attention_mask=mask,
            past_key_values=cache,
            logits_to_keep=torch.tensor([path[-1] for path in tree.paths] or [0]),
        ).logits[0]
        return [row[read.options].float().numpy() for row, read in zip(logits, tree.reads, strict=False)]
