"""A whole model: embeddings, a vision tower if it has one, its layers, and the rows of its head."""

from collections.abc import Callable, Sequence

import numpy as np

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.weights import Weights
from riparian.engine.models.config import Config, read_config
from riparian.engine.models.layers.stack import Stack
from riparian.engine.models.layers.tensors import text_tensors
from riparian.engine.models.rotary import Rotary
from riparian.kernels.protocol import Floats, Ints, Ops, Step, Stepper, Stored, Tensor

LoadStack = Callable[[Ops, Config, Weights, Sequence[int]], Stack]


class Decoder:
    """A causal language model with its weights loaded.

    `read_layers` are the depths after which the hidden state is read, by default only the last. Tensor parallelism
    passes its own `load_stack`, which shares the layers out among ranks.
    """

    def __init__(
        self, ops: Ops, config: Config, weights: Weights, read_layers: Sequence[int] = (), load_stack: LoadStack = Stack
    ) -> None:
        self.ops = ops
        self.read_layers = tuple(read_layers) or (config.num_hidden_layers,)
        self.config = config
        self.tower = config.vision.load(ops, weights, config.hidden_size) if config.vision else None
        table_shape = (config.vocab_size, config.hidden_size)
        self._embeddings = ops.load_table(text_tensors(weights, config).weight("embed_tokens", *table_shape))
        if config.tie_word_embeddings and "lm_head.weight" not in weights:
            self._vocabulary_head = self._embeddings
        else:
            self._vocabulary_head = ops.load_table(weights.take("lm_head.weight", *table_shape))
        self.stack = load_stack(ops, config, weights, self.read_layers)
        self._rotary = Rotary(config.rope, config.rotary_dim)
        if self.read_layers[-1] == config.num_hidden_layers:
            weights.check_all_taken()

    def output_rows(self, tokens: Sequence[int]) -> Floats:
        """Returns the matrix that turns the last layer's hidden state into the logits of these tokens alone."""
        return np.asarray(self._vocabulary_head[list(tokens)], np.float32)

    def forward(self, step: Step, layers: Stepper, features: Sequence[Floats] = ()) -> list[Tensor]:
        """Stores every row's keys and values. Returns the hidden states of the read rows, at each of `read_layers`.

        A negative token stands for a part of a frame, and its embedding is `features[~token]`.
        """
        rotary = self._rotary.rows(step.mrope_positions if len(step.mrope_positions) else step.positions)
        return layers(step, rotary, self._embed(step.tokens, features))

    def _embed(self, tokens: Ints, features: Sequence[Floats]) -> Stored:
        if not features:
            return self._embeddings[tokens]
        rows: Floats = self._embeddings[tokens.clip(0)].astype(np.float32)
        for row in np.flatnonzero(tokens < 0):
            rows[row] = features[~int(tokens[row])]
        return rows


def load_decoder(
    checkpoint: Checkpoint, ops: Ops, read_layers: Sequence[int] = (), load_stack: LoadStack = Stack
) -> Decoder:
    """Loads a checkpoint's model on a back end."""
    try:
        return Decoder(ops, read_config(checkpoint), Weights(checkpoint), read_layers, load_stack)
    except ops.memory_errors as error:
        raise checkpoint.error(
            f"it doesn't fit in memory ({type(error).__name__}). Beside another model on a GPU, set --cache-mb."
        ) from None
