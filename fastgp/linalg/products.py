"""Matrix and Kronecker products. They run on fastgp's threads, so that BLAS's do not spin against them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, as_floats
from fastgp.linalg.memory import require_memory

TILE_ROWS = 8  # neighbouring factors are merged up to this order, which fills the register tile
PASS_ROWS = 512  # factors share a pass over memory up to this joint order, whose strips stay in the cache
LARGEST_IN_PLACE = 128  # a lone factor beyond this order is an ordinary matrix product


def multiply(a: Array, b: Array) -> Array:
    """a @ b for two matrices with any strides."""
    return core.multiply(a, b, np.empty((a.shape[0], b.shape[1])))


def along(matrix: Array, tensor: Array) -> Array:
    """matrix @ tensor[i] for each i: (p, q) and (left, q, right) give (left, p, right)."""
    return core.multiply(matrix, tensor, np.empty((tensor.shape[0], matrix.shape[0], tensor.shape[2])))


def _passes(factors: Sequence[Array]) -> list[list[Array]]:
    """Runs of neighbouring factors, as few as fit in the cache and of about equal orders."""
    orders = [max(factor.shape) for factor in factors]
    runs: list[list[Array]] = []
    order = limit = 0.0
    for position, factor in enumerate(factors):
        if not runs or order >= limit or order * orders[position] > PASS_ROWS:
            left = math.prod(orders[position:])
            order, limit = 1, left ** (1 / max(2, math.ceil(math.log(left, PASS_ROWS))))
            runs.append([])
        runs[-1].append(factor)
        order *= orders[position]
    return runs


def kron_apply(factors: Sequence[Array], vectors: Array) -> Array:
    """(A ⊗ B ⊗ …) along the middle axis of (left, N, right), a few factors at a time."""
    left, _, right = vectors.shape
    runs = _passes(factors)
    rows, sizes = ([math.prod(factor.shape[axis] for factor in run) for run in runs] for axis in (0, 1))
    # Runs that shrink go first, so that no intermediate is larger than both the input and the result.
    for turn, axis in enumerate(sorted(range(len(runs)), key=lambda axis: 1 / sizes[axis] - 1 / rows[axis])):
        source = vectors.reshape(left * math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :]) * right)
        if len(runs[axis]) == 1 and max(rows[axis], sizes[axis]) > LARGEST_IN_PLACE:
            vectors = along(runs[axis][0], source)
        else:
            in_place = turn > 0 and rows[axis] == sizes[axis]
            shape = (source.shape[0], rows[axis], source.shape[2])
            target = source if in_place else core.aligned(math.prod(shape)).reshape(shape)
            vectors = core.kronecker([np.ascontiguousarray(factor) for factor in runs[axis]], source, target)
        sizes[axis] = rows[axis]
    return vectors.reshape(left, math.prod(sizes), right)


def _merged(factors: Sequence[Array]) -> list[Array]:
    merged = [factors[0]]
    for factor in factors[1:]:
        rows, columns = merged[-1].shape[0] * factor.shape[0], merged[-1].shape[1] * factor.shape[1]
        if max(rows, columns) <= TILE_ROWS:
            merged[-1] = (merged[-1][:, None, :, None] * factor[:, None, :]).reshape(rows, columns)
        else:
            merged.append(factor)
    return merged


def kron_matvec(factors: Sequence[Any], v: Any) -> Array:
    """(A ⊗ B ⊗ …) @ v in np.kron's order, for rectangular factors and v shaped (N,) or (N, r).

    The product is never formed: k factors of order q cost 2·k·q·N·r flops and two arrays the size of v.
    """
    matrices = [as_floats(f"factors[{i}]", factor) for i, factor in enumerate(factors)]
    vectors = as_floats("v", v)
    if not matrices or any(matrix.ndim != 2 or matrix.size == 0 for matrix in matrices):
        raise ValueError(f"factors have shapes {[matrix.shape for matrix in matrices]}; expected one or more matrices")
    rows, columns = (math.prod(matrix.shape[axis] for matrix in matrices) for axis in (0, 1))
    if vectors.ndim not in (1, 2) or len(vectors) != columns:
        raise ValueError(
            f"v has shape {vectors.shape} but the product's width is {columns}; give ({columns},) or ({columns}, r)"
        )
    count = vectors.size // columns
    require_memory(16 * max(rows, columns) * count, "kron_matvec")
    return kron_apply(_merged(matrices), vectors.reshape(1, columns, count)).reshape(rows, *vectors.shape[1:])


def paired_products(left: Array, right: Array) -> Array:
    """Σ_r left[r, i, b] · right[r, j, b], as (b, i, j)."""
    return np.ascontiguousarray(left.transpose(2, 1, 0)) @ np.ascontiguousarray(right.transpose(2, 0, 1))
