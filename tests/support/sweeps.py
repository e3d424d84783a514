"""`make test` runs a sample of each costly sweep. `make test-sweeps` and `make gpu-check` run all of it."""

import os

IS_SWEEPING = os.environ.get("RIPARIAN_TEST_SWEEPS") == "1" or os.environ.get("RIPARIAN_TEST_DEVICE") == "cuda"


def sampled(sample, whole):
    """Chooses between two lists of cases, or two numbers of examples."""
    return whole if IS_SWEEPING else sample
