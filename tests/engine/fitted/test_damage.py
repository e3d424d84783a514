"""A damaged fit is refused: any new one, and one without a checksum wherever its values show it."""

import json

import numpy as np
import pytest
from safetensors.numpy import load, save

from riparian import Judge, RiparianError
from riparian.engine.fitted import fitted_file
from riparian.engine.scoring.kinds import open_models
from support.commands import ROOT
from support.fits import with_made_up_fit
from support.fitting import INTENT
from support.tiny import make_task

RELEASED = sorted((ROOT / "tests" / "release").glob("*/*.safetensors"))


@pytest.fixture
def task(encoder, tmp_path):
    return with_made_up_fit(make_task(encoder, questions={"intent": INTENT}), tmp_path / "fit", ["intent"])


def zeroed(data, count):
    return data[:-count] + bytes(count)


def test_a_change_to_any_byte_is_refused(task):
    data, models = fitted_file.read_fitted(task), open_models(task)
    assert list(fitted_file.decode(data, models).readouts) == ["intent"]
    for index, byte in enumerate(data):
        with pytest.raises(RiparianError):
            fitted_file.decode(data[:index] + bytes([byte ^ 1]) + data[index + 1 :], models)


def test_the_message_says_what_to_do(task, tmp_path):
    (tmp_path / "fit").write_bytes(zeroed(fitted_file.read_fitted(task), 100))
    with pytest.raises(RiparianError, match=r"is damaged.*checksum.*Restore it"):
        Judge(task)


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_a_released_fit_that_ends_in_zeros_is_refused(task, path):
    data = path.read_bytes()
    assert len(fitted_file.provenance(data, task).seen) > 20
    counts = [4096] if "trees" in path.stem else [8, 100, 384, 768, 900]  # A head has two rows of 384 bytes.
    for count in counts:
        with pytest.raises(RiparianError, match="zeros in place of its values"):
            fitted_file.provenance(zeroed(data, count), task)


def test_a_released_head_may_have_zeros_for_an_option_without_labels(task):
    data = (ROOT / "tests/release/2ab6674/encoder.safetensors").read_bytes()
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
    tensors = load(data)
    tensors["head/intent"] = np.vstack([tensors["head/intent"], np.zeros((1, 96), np.float32)])
    assert fitted_file.provenance(save(tensors, metadata), task).questions == {"intent"}
