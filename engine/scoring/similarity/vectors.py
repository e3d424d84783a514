"""Gives events their vectors. A long text's vector is the mean of its pieces', each weighted by its length."""

from collections.abc import Iterable, Sequence

import numpy as np

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.models.encoders.text import unit_rows
from riparian.engine.runtime.encoder_engine import EncoderEngine
from riparian.engine.scoring.similarity.prompt import SimilarityPrompt, TextInput
from riparian.kernels.protocol import Floats


class Encoding:
    """Collects the texts that one batch lacks a vector for. Equal ones are encoded once."""

    def __init__(self) -> None:
        self._texts: dict[TokenIds, None] = {}
        self._events: dict[int, tuple[SimilarityPrompt, TextInput, Sequence[TokenIds]]] = {}  # by the event's id
        self._fields: list[tuple[TextInput, str, TokenIds]] = []

    def add_event(self, prompt: SimilarityPrompt, event: TextInput, most_pieces: int | None = None) -> int:
        """Adds the pieces of an event that aren't encoded yet, and returns the number of new tokens."""
        if event.vectors.whole is not None:
            return 0
        pieces = prompt.pieces(event)[len(event.vectors.pieces) :][:most_pieces]
        self._events[id(event)] = prompt, event, pieces
        return sum(map(self._add, pieces))

    def add_fields(self, prompt: SimilarityPrompt, event: TextInput, names: Iterable[str]) -> int:
        """Does the same for some fields of its state."""
        new = [(event, name, prompt.field_tokens(event, name)) for name in names if name not in event.vectors.fields]
        self._fields += new
        return sum(self._add(tokens) for _, _, tokens in new)

    def _add(self, text: TokenIds) -> int:
        known = len(self._texts)
        self._texts[text] = None
        return len(text) if len(self._texts) > known else 0

    def run(self, engine: EncoderEngine) -> None:
        if not self._texts:
            return
        # A view would let one event in a window keep its whole batch's vectors alive.
        vectors = dict(zip(self._texts, map(np.copy, engine.encode_texts(list(self._texts))), strict=True))
        for event, name, tokens in self._fields:
            event.vectors.fields[name] = vectors[tokens]
        for prompt, event, pieces in self._events.values():
            kept = event.vectors
            kept.pieces += tuple(map(vectors.__getitem__, pieces))
            if len(kept.pieces) * prompt.config.longest_input >= len(event.tokens):
                kept.whole = kept.pieces[0] if len(kept.pieces) == 1 else _joined(prompt, event)
                kept.pieces = ()


def _joined(prompt: SimilarityPrompt, event: TextInput) -> Floats:
    shares = np.array([len(piece) / len(event.tokens) for piece in prompt.pieces(event)])
    # A cumulative sum is added in order, while the order of a plain sum is numpy's choice.
    mean = (shares[:, None] * np.array(event.vectors.pieces)).cumsum(axis=0)[-1:].astype(np.float32)
    # A classifier's vector keeps its length, so that its logits are the mean of the pieces' logits.
    joined: Floats = (mean if prompt.config.labels else unit_rows(mean))[0]
    return joined
