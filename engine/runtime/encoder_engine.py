"""A loaded encoder. It can reuse no prefix of an event, so it has no forest and no KV cache."""

from collections.abc import Iterator, Sequence

import numpy as np
from cachetools import LRUCache

from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.devices.settings import Settings
from riparian.engine.models.encoders.protocol import Encoder, EncoderConfig
from riparian.engine.models.frames import Frame
from riparian.engine.runtime.engine import EngineStats, Head
from riparian.engine.runtime.health import Heartbeat
from riparian.kernels.protocol import Floats, Ops

_REMEMBERED_OPTIONS = 4096
_CAPTIONS_PER_STEP = 16  # Each step loads the text tower again, so fewer would waste more time.


class EncoderEngine:
    failure = None  # An encoder runs in one process, so it has no rank that could fail.

    def __init__(self, encoder: Encoder, config: EncoderConfig, ops: Ops, settings: Settings) -> None:
        self._encoder = encoder
        self._config = config
        self._ops = ops
        self._step_tokens = settings.max_batch_tokens
        self._heartbeat = Heartbeat()
        self._option_vectors: LRUCache[TokenIds, Floats] = LRUCache(_REMEMBERED_OPTIONS)
        self.precision = ops.precision
        self.arithmetic = ops.arithmetic
        self.read_layers = (config.num_hidden_layers,)
        self.logit_scale = encoder.logit_scale
        self.label_rows = encoder.label_rows

    def stats(self) -> EngineStats:
        return EngineStats(weight_bytes=self._ops.weight_bytes, silent_seconds=self._heartbeat.silent_seconds())

    def encode_texts(self, texts: Sequence[TokenIds]) -> Floats:
        """Returns each text's vector. Texts are packed end to end into steps, and none is cut in two."""
        with self._heartbeat.in_use():
            return self._encode_in_steps(texts)

    def _encode_in_steps(self, texts: Sequence[TokenIds]) -> Floats:
        vectors = []
        for step in _steps(texts, self._step_tokens):
            vectors.append(self._encoder.encode_texts(step))
            self._heartbeat.beat()
        return vectors[0] if len(vectors) == 1 else np.concatenate(vectors)

    def encode_frame(self, frame: Frame) -> Floats:
        """Returns a frame's vector, which the frame then keeps."""
        assert self._encoder.tower is not None
        with self._heartbeat.in_use():
            vector: Floats = frame.features(self._encoder.tower)[0]
        return vector

    def encode_options(self, texts: Sequence[TokenIds]) -> Floats:
        """Returns each option's vector. The vectors are cached, since SigLIP loads its text tower for each call."""
        with self._heartbeat.in_use():
            vectors = {text: self._option_vectors[text] for text in texts if text in self._option_vectors}
            if missing := [text for text in dict.fromkeys(texts) if text not in vectors]:
                # A model of frames takes captions one by one, and loads its text tower once for all of them.
                encode = self._encode_in_steps if self._config.frame_side is None else self._encoder.encode_texts
                for text, row in zip(missing, encode(missing), strict=True):
                    vectors[text] = self._option_vectors[text] = row.copy()  # A view would keep all the rows alive.
        return np.array([vectors[text] for text in texts], np.float32)

    def first_step_of_options(self, texts: Sequence[TokenIds]) -> Sequence[TokenIds]:
        """Returns as many of the first options as `encode_options` encodes in one step."""
        if self._config.frame_side is not None:
            return texts[:_CAPTIONS_PER_STEP]
        return next(_steps(texts, self._step_tokens))

    def logits(self, features: Floats, head: Head) -> Floats:
        """Returns `features @ head.rows.T`, from the kernels, so that a row's bits don't depend on the others."""
        ops = self._ops
        with self._heartbeat.in_use():
            if head.loaded is None:
                head.loaded = ops.load_float32_linear(head.rows, is_lasting=False)
            return ops.read(ops.linear(ops.write(features), head.loaded))

    def probe(self) -> None:
        """Raises if the engine can't encode even the simplest input."""
        side = self._config.frame_side
        if side is None:
            self.encode_texts([(0,)])
        else:
            self.encode_frame(Frame(np.zeros((side, side, 3), np.uint8), "0", side))

    def reset(self) -> None:
        """Discards what an interrupted batch left behind. No other thread may be using the engine."""
        self._heartbeat = Heartbeat()
        self._option_vectors = LRUCache(_REMEMBERED_OPTIONS)


def _steps(texts: Sequence[TokenIds], step_tokens: int) -> Iterator[Sequence[TokenIds]]:
    start = 0
    tokens = 0
    for index, text in enumerate(texts):
        if tokens and tokens + len(text) > step_tokens:
            yield texts[start:index]
            start = index
            tokens = 0
        tokens += len(text)
    yield texts[start:]
