"""fastgp loads little, and gets on with libraries that bring their own threads."""

from importlib.util import find_spec

import pytest
from test_threads import run_python

FIT = """
import numpy as np
X = np.random.default_rng(0).normal(size=(400, 3))
print(np.abs(fastgp.fit(X, np.sin(X[:, 0])).mean(X / 2) - np.sin(X[:, 0] / 2)).max() < 0.01)
"""
THREADED_WORK = {"torch": "torch.ones(300, 300) @ torch.ones(300, 300)", "sklearn": "import sklearn.ensemble"}


def test_importing_loads_no_large_library():
    loaded = run_python("import sys, fastgp; print(*sys.modules)")
    assert not {"scipy", "sklearn", "pandas", "matplotlib", "joblib", "tqdm", "pyarrow", "dask"}.intersection(loaded)


@pytest.mark.parametrize("order", ["fastgp, {}", "{}, fastgp"])
@pytest.mark.parametrize("library", THREADED_WORK)
def test_either_order_of_imports_works(library, order):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    assert run_python(f"import {order.format(library)}\n{THREADED_WORK[library]}\n{FIT}") == ["True"]
