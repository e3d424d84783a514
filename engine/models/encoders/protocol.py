"""What the rest of the engine knows about an encoder: a model that turns a whole text or frame into one vector."""

from collections.abc import Callable, Sequence
from typing import Protocol

from riparian.engine.checkpoint.encoder_tokenizer import EncoderTokenizer
from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import TokenIds
from riparian.engine.models.vision.protocol import Tower
from riparian.kernels.protocol import Floats, Ops


class Encoder(Protocol):
    """An encoder returns float32 vectors, whose bits don't depend on the rest of their batch.

    They have the length 1, except a classifier's.
    """

    @property
    def label_rows(self) -> Floats | None:
        """A classifier's row for each label. Their products with a vector are its logits."""

    @property
    def tower(self) -> Tower | None:
        """Turns a frame into one row, if the model's events are frames."""

    @property
    def logit_scale(self) -> float | None:
        """The factor from a cosine to a logit, if the model has learnt one."""

    def encode_texts(self, texts: Sequence[TokenIds]) -> Floats:
        """Returns a row for each text, whose tokens include those that the tokenizer puts around it."""


class EncoderConfig(Protocol):
    """A family's settings, as a frozen msgspec struct. All its fields are part of the fingerprint."""

    @property
    def model_type(self) -> str: ...

    @property
    def num_hidden_layers(self) -> int: ...

    @property
    def vector_size(self) -> int: ...

    @property
    def vector_settings(self) -> tuple[object, ...]:
        """The settings that change the vectors of the same weights. A fitted head is valid only with the same ones."""

    @property
    def longest_input(self) -> int:
        """The most tokens of one text, with those that the tokenizer puts around it."""

    @property
    def frame_side(self) -> int | None:
        """The height and width in pixels that a frame is stretched to, or None if the model's events are text."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of a classifier, in the order of its logits. Any other model has none."""

    @property
    def is_multi_label(self) -> bool:
        """Whether each label has a sigmoid of its own, in place of one softmax over all."""

    def compares_texts(self, checkpoint: Checkpoint) -> bool:
        """Returns whether the model was trained to give like texts like vectors, so that it can answer unfitted."""

    def tokenizer(self, checkpoint: Checkpoint) -> EncoderTokenizer:
        """Returns the tokenizer, whose `opening` and `closing` tokens go around each text."""

    def load(self, ops: Ops, checkpoint: Checkpoint, open_ops: Callable[[], Ops]) -> Encoder:
        """Loads the weights. `open_ops` opens another back end, for weights that are freed again after use."""
