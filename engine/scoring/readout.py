"""A read-out is what `riparian fit` learnt for one question of one model."""

from collections.abc import Mapping
from dataclasses import dataclass

from riparian.engine.scoring.nearness import FittedCheck
from riparian.engine.scoring.prompt import Prompt
from riparian.engine.scoring.words import WordHead
from riparian.kernels.protocol import Floats


@dataclass(frozen=True)
class FieldHead:
    """Reads a vector of their own for some fields of the newest event's state."""

    names: tuple[str, ...]
    rows: Floats  # [options, the fields' vectors side by side]


@dataclass(frozen=True)
class Readout:
    """A question's probabilities are softmax(scale * scores + bias).

    Without a head, the scores are the unfitted model's. With a head, they are the head times the model's features. A
    language model's features are its hidden state after `layer` layers, at the end of the question's branch. An
    encoder's features are its vectors, and `layer` is then the last layer. `fields` and `words` add to its scores.
    """

    scale: float
    bias: Floats
    head: Floats | None = None  # [options, the prompt's head width]
    layer: int | None = None
    none_check: FittedCheck | None = None  # of a choice whose first model is a text encoder
    fields: FieldHead | None = None
    words: WordHead | None = None


def read_layers(prompt: Prompt, readouts: Mapping[str, Readout]) -> tuple[int, ...]:
    """Returns the layers after which a stage reads a hidden state, in order."""
    layers = set()
    for name in prompt.task.questions:
        fitted_layer = readouts[name].layer if name in readouts else None
        layers.add(fitted_layer or prompt.config.num_hidden_layers)
    return tuple(sorted(layers))
