import os
from pathlib import Path

import numpy as np
import pytest

from fastgp._native import core

DATA = Path(os.environ.get("FASTGP_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(params=core.variants())
def instruction_set(request):
    """Runs a test once on each variant of the native loops that this machine has."""
    before = core.variant()
    core.use_variant(request.param)
    yield request.param
    core.use_variant(before)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def read_data():
    """Reads a file of the real data sets as a record array, or skips the test."""

    def read(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is not in FASTGP_DATA")
        return np.genfromtxt(DATA / name, delimiter=",", names=True, dtype=None, encoding="utf-8")

    return read
