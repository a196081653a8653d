"""Pairwise squared distances."""

from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, as_floats, as_points
from fastgp.linalg.memory import require_memory
from fastgp.linalg.products import multiply

# From here on inner products, at one multiply-add per column, beat differences, at two.
WIDE_COLUMNS, WIDE_ROWS = 96, 128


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
    if not 0 < lengths.min() <= lengths.max() < np.inf:
        raise ValueError(f"lengthscale is {lengthscale!r}; expected positive, finite values")
    require_memory(8 * len(first) * len(second), "sqdist")
    if d >= WIDE_COLUMNS and min(len(first), len(second)) >= WIDE_ROWS:
        return _from_inner_products(first, second, np.broadcast_to(lengths, d))
    return _distance_program(d, lengths.size).matrix(lengths.ravel(), first, second)


def _from_inner_products(X: Array, Z: Array, lengths: Array) -> Array:
    centre = np.median(X[:: len(X) // 5], axis=0)

    def scaled(points: Array) -> tuple[Array, Array]:
        moved = points - centre
        moved /= lengths
        return moved, np.einsum("ij,ij->i", moved, moved)

    x, x_norms = scaled(X)
    z, z_norms = (x, x_norms) if Z is X else scaled(Z)
    distances = multiply(x, z.T)
    core.gram_distances(X, Z, lengths**-2.0, x_norms, z_norms, distances)
    return distances
