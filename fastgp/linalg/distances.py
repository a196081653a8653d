"""Pairwise squared distances."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, as_floats, as_points
from fastgp.linalg.memory import require_memory

# From here on inner products beat differences: they seldom cancel, and repay the copying of the points.
LEAST_COLUMNS, LEAST_ROWS = 6, 32


@lru_cache(maxsize=32)
def _distance_program(d: int, lengthscales: int) -> core.Program:
    slots = {"lengthscale": range(lengthscales), "variance": range(0), "extra": range(0)}
    return core.Program([[SimpleNamespace(kind="euclidean", columns=range(d), profile="identity", order=2.0, **slots)]])


def sqdist(X: Any, Z: Any = None, lengthscale: Any = 1.0) -> Array:
    """Σ_c (x_c − z_c)²/ℓ_c² for each row x of X (n, d) and z of Z (n′, d), as (n, n′).

    `lengthscale` is a number or (d,). The result is accurate whatever the columns' offsets, and equal rows
    are exactly zero apart.
    """
    first = as_points("X", X)
    d = first.shape[1]
    second = first if Z is None else as_points("Z", Z, d)
    lengths = as_floats("lengthscale", lengthscale)
    if lengths.shape not in ((), (d,)):
        raise ValueError(f"lengthscale has {lengths.size} values but X has {d} columns; give {d}, or one for all")
    if not core.is_within(lengths, 0):
        raise ValueError(f"lengthscale is {lengthscale!r}; expected positive, finite values")
    require_memory(8 * len(first) * len(second), "sqdist")
    if d >= LEAST_COLUMNS and min(len(first), len(second)) >= LEAST_ROWS:
        return core.distances(first, second, np.ones(d) / lengths)
    return _distance_program(d, lengths.size).matrix(lengths.ravel(), first, second)
