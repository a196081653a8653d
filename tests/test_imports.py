"""fastgp loads little, and gets on with libraries that bring their own threads."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

import pytest
from test_threads import run_python

import fastgp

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


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    """Imports inside functions count too."""
    root = Path(fastgp.__file__).parent
    paths = {".".join(path.relative_to(root.parent).with_suffix("").parts): path for path in root.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    files = defaultdict(set)
    for name, path in paths.items():
        for imported in imported_modules(path):
            if (source := imported if imported in paths else imported.rpartition(".")[0]) in paths:
                files[name].add(source)
    assert len(files) > 100
    TopologicalSorter(files).prepare()  # raises at a cycle
