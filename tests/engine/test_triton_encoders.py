"""A text encoder on the Triton back end: through the interpreter, or on a GPU under `make gpu-check`."""

import numpy as np
import pytest

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.devices.backends import PRECISIONS
from riparian.engine.models.registry import read_encoder_config
from riparian.kernels.cpu.backend import CpuOps
from riparian.schemas.task import ModelSpec
from support.backends import TRITON, family
from support.encoders import write_bert

pytestmark = pytest.mark.triton

# Texts are given as tokens. The second takes more than one tile of queries and of keys.
TEXTS = [(2, 40, 41, 3), tuple(range(5, 40)), (7,)]
TOLERANCES = {"float32": 1e-5, "bfloat16": 0.01, "int8": 0.01}


def load_encoder(folder, ops):
    checkpoint = Checkpoint(ModelSpec(path=str(folder)))
    return read_encoder_config(checkpoint).load(ops, checkpoint, CpuOps)


@pytest.mark.parametrize("precision", PRECISIONS[TRITON])
def test_bert_is_close_to_the_cpu_and_packing_changes_no_bit(tmp_path, precision):
    folder = write_bert(tmp_path)
    backends = family(TRITON, precision)
    together = load_encoder(folder, backends[0]).encode_texts(TEXTS)

    cpu = CpuOps(precision="int8" if precision == "int8" else "float32")
    expected = load_encoder(folder, cpu).encode_texts(TEXTS)
    np.testing.assert_allclose(together, expected, rtol=0, atol=TOLERANCES[precision])

    # Each text now has other company, and another place in its batch.
    encoder = load_encoder(folder, backends[-1])
    apart = np.concatenate([encoder.encode_texts(TEXTS[:1]), encoder.encode_texts(TEXTS[1:])])
    assert apart.tobytes() == together.tobytes()
