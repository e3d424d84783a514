"""Gives each word piece its row of a student's table before any training.

A row begins as what the teacher's first model makes of that piece alone, as in model2vec. So a student knows
something of the words that its events never had.
"""

import numpy as np
from numpy.typing import NDArray

from riparian.engine.checkpoint.weights import Weights
from riparian.engine.models.config import Config
from riparian.engine.models.layers.tensors import text_tensors
from riparian.engine.runtime.encoder_engine import EncoderEngine
from riparian.engine.runtime.pool import EnginePool
from riparian.engine.scoring.prompt import ModelFiles
from riparian.engine.student.network import WIDTH
from riparian.kernels.protocol import Floats
from riparian.learning import progress

_MOST_UNSEEN_PIECES = 32_768  # A vocabulary lists its commonest pieces first.
_ENCODED_AT_ONCE = 1024


def pieces_to_keep(counts: NDArray[np.int64]) -> NDArray[np.int32]:
    """Returns the pieces that get a row, given how often each of the vocabulary's was seen."""
    return np.union1d(np.arange(min(len(counts), _MOST_UNSEEN_PIECES)), np.flatnonzero(counts)).astype(np.int32)


def first_rows(model: ModelFiles, engines: EnginePool, pieces: NDArray[np.int32]) -> Floats:
    """Returns the pieces' vectors, centred and reduced to their principal components, with a mean length of 1."""
    vectors = _vectors(model, engines, pieces)
    vectors -= vectors.mean(0)
    _, axes = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))
    rows = vectors @ axes[:, ::-1][:, :WIDTH].astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1).mean() + 1e-12
    return np.pad(rows, ((0, 0), (0, WIDTH - rows.shape[1])))


def _vectors(model: ModelFiles, engines: EnginePool, pieces: NDArray[np.int32]) -> Floats:
    checkpoint, prompt = model
    config, tokenizer = prompt.config, prompt.tokenizer
    if isinstance(config, Config):  # Running a language model on each piece would take minutes.
        table = text_tensors(Weights(checkpoint), config).weight("embed_tokens", config.vocab_size, config.hidden_size)
        return np.asarray(table[pieces], np.float32)
    engine = engines.open(checkpoint, config, prompt.task.model.precision, (config.num_hidden_layers,))
    assert isinstance(engine, EncoderEngine)
    vectors = []
    with progress.step("encoding the vocabulary", len(pieces), unit="pieces") as encoding:
        for start in range(0, len(pieces), _ENCODED_AT_ONCE):
            some = pieces[start : start + _ENCODED_AT_ONCE].tolist()
            vectors.append(engine.encode_texts([(*tokenizer.opening, piece, *tokenizer.closing) for piece in some]))
            encoding.done += len(some)
    return np.concatenate(vectors)
