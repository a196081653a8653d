"""Matrix and Kronecker products. They run on fastgp's threads, so that BLAS's do not spin against them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, as_floats
from fastgp.linalg.memory import require_memory

# Neighbouring factors are merged up to this order: below it a pass costs its memory traffic, not its flops.
MERGED_ORDER = 16


def multiply(a: Array, b: Array) -> Array:
    """a @ b for two matrices with any strides."""
    return core.multiply(a, b, np.empty((a.shape[0], b.shape[1])))


def along(matrix: Array, tensor: Array) -> Array:
    """matrix @ tensor[i] for each i: (p, q) and (left, q, right) give (left, p, right)."""
    return core.multiply(matrix, tensor, np.empty((tensor.shape[0], matrix.shape[0], tensor.shape[2])))


def kron_apply(factors: Sequence[Array], vectors: Array) -> Array:
    """(A ⊗ B ⊗ …) along the middle axis of (left, N, right), one factor at a time."""
    left, _, right = vectors.shape
    sizes = [factor.shape[1] for factor in factors]
    # Factors that shrink go first, so that no intermediate is larger than both the input and the result.
    order = sorted(range(len(factors)), key=lambda axis: 1 / factors[axis].shape[1] - 1 / factors[axis].shape[0])
    spare = None
    for turn, axis in enumerate(order):
        rows, columns = factors[axis].shape
        source = vectors.reshape(left * math.prod(sizes[:axis]), columns, math.prod(sizes[axis + 1 :]) * right)
        shape = (source.shape[0], rows, source.shape[2])
        target = spare.reshape(shape) if spare is not None and spare.size == math.prod(shape) else np.empty(shape)
        vectors, spare = core.multiply(factors[axis], source, target), vectors if turn else None
        sizes[axis] = rows
    return vectors.reshape(left, math.prod(sizes), right)


def _merged(factors: Sequence[Array]) -> list[Array]:
    merged = [factors[0]]
    for factor in factors[1:]:
        rows, columns = merged[-1].shape[0] * factor.shape[0], merged[-1].shape[1] * factor.shape[1]
        if max(rows, columns) <= MERGED_ORDER:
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
