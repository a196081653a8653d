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


# From the bottom to the top. A module imports from its own line, and from those before it.
LAYERS = """
    _native version
    arrays
    linalg
    runtime
    data
    parameters priors aliases
    lowering
    means warps input_warps kernels likelihoods
    solvers
    inference
    fitting
    selection
    io
    posterior
    noise
    fittable
    gp
    models
    batch gpml naive plot sklearn
    __init__
    cli __main__
"""
LEVELS = {name: level for level, line in enumerate(LAYERS.splitlines()) for name in line.split()}
ROOT = Path(fastgp.__file__).parent


def imported_names(node):
    """Imports inside functions count too, but not those that only a type checker runs."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imported_names(child)


@pytest.fixture(scope="module")
def imports():
    """For each module of the package, those that it imports."""
    paths = {".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    found = defaultdict(set)
    for name, path in paths.items():
        for imported in imported_names(ast.parse(path.read_text())):
            if (source := imported if imported in paths else imported.rpartition(".")[0]) in paths:
                found[name].add(source)
    assert len(found) > 100
    return found


def level(module):
    if module == "fastgp.solvers":  # the public names of all solvers, those of inference included
        return LEVELS["inference"]
    return LEVELS[f"{module}.__init__".split(".")[1]]


def test_imports_follow_the_layers(imports):
    assert [(name, used) for name in imports for used in imports[name] if level(used) > level(name)] == []


def test_imports_have_no_cycle(imports):
    TopologicalSorter(imports).prepare()  # raises at one
