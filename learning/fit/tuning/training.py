"""Trains an encoder with torch, so that each event's vector moves toward its option's direction and away from others.

The loss is a cosine softmax with a margin. The directions are fixed, so that all the learning goes into the encoder.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch.nn import functional

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.devices.settings import Settings
from riparian.learning import progress
from riparian.learning.arrays import Indexes, Reals

NO_LABEL = -100  # The loss of torch ignores this label.

_BATCH_EVENTS = 16
_PASSES = 3
_FEWEST_STEPS = 100  # Few labels get more passes.
_LEARNING_RATE = 1e-4  # for vectors of the next width. A wider model needs a lower one.
_NARROW = 384
_WARM_UP_SHARE = 0.1
_MARGIN = 0.4  # as a share of the usual distance between two options' directions
_SHARPNESS = 5  # for two options. It grows with the logarithm of their number.


class Target(NamedTuple):
    """One question's options as unit vectors, and each text's option."""

    directions: Reals
    truth: Indexes


def train(
    source: Path,
    pooling: str,
    texts: Sequence[TokenIds],
    targets: Sequence[Target],
    seed: int,
    settings: Settings,
    to: Path,
) -> None:
    """Writes the tuned model's config.json and weights. It uses a GPU if there is one."""
    device = torch.device("cuda" if settings.device != "cpu" and torch.cuda.is_available() else "cpu")
    if settings.threads is not None:
        torch.set_num_threads(settings.threads)
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32, use_safetensors=True).to(device)
        model.train()
        model.get_input_embeddings().requires_grad_(False)  # A few labels would move only the words that they have.
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        peak = _LEARNING_RATE * min(1, _NARROW / model.config.hidden_size)
        optimizer = torch.optim.AdamW(parameters, peak, fused=True)

        batches = list(_batches(texts, seed))
        with progress.step(f"tuning the encoder on the {device.type}", len(batches), unit="steps") as tuning:
            for step, batch in enumerate(batches):
                share = (step + 0.5) / len(batches)
                optimizer.param_groups[0]["lr"] = peak * min(share / _WARM_UP_SHARE, (1 - share) / (1 - _WARM_UP_SHARE))
                vectors = _vectors(model, [texts[row] for row in batch], pooling)
                loss: Any = sum(_loss(vectors, target, batch) for target in targets)
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1)
                optimizer.step()
                optimizer.zero_grad()
                tuning.done += 1
    model.save_pretrained(to)


def _batches(texts: Sequence[TokenIds], seed: int) -> Iterator[Indexes]:
    """Yields the batches of all passes. A batch has texts of about one length, so that little of it is padding."""
    random = np.random.default_rng(seed)
    lengths = np.array([len(text) for text in texts])
    count = math.ceil(len(texts) / _BATCH_EVENTS)
    for _ in range(max(_PASSES, math.ceil(_FEWEST_STEPS / count))):
        batches = np.array_split(np.argsort(lengths * random.uniform(0.8, 1.2, len(texts))), count)
        yield from (batches[index] for index in random.permutation(count))


def _vectors(model: Any, texts: Sequence[TokenIds], pooling: str) -> torch.Tensor:
    rows = [torch.tensor(text) for text in texts]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=model.config.pad_token_id or 0)
    mask = torch.nn.utils.rnn.pad_sequence([torch.ones_like(row) for row in rows], batch_first=True).to(model.device)
    hidden = model(input_ids=tokens.to(model.device), attention_mask=mask).last_hidden_state
    return functional.normalize(hidden[:, 0] if pooling == "cls" else (hidden * mask[..., None]).sum(1))


def _loss(vectors: torch.Tensor, target: Target, batch: Indexes) -> torch.Tensor:
    directions = torch.tensor(target.directions, dtype=torch.float32, device=vectors.device)
    truth = torch.tensor(target.truth[batch], device=vectors.device)
    options = len(directions)
    margins = _MARGIN * options / (options - 1) * functional.one_hot(truth.clamp(0), options)
    logits = _SHARPNESS * (1 + math.log(options / 2)) * (vectors @ directions.T - margins)
    return functional.cross_entropy(logits, truth, ignore_index=NO_LABEL, reduction="sum") / len(batch)
