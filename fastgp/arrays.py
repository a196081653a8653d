"""Array types, and the one place where users' values become float64 arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastgp._native.core import is_within

Array = NDArray[Any]  # of float64; NumPy's stubs lose that through bincount, masks and the like
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

_FLOAT = np.dtype(np.float64)
BLOCK_BYTES = 32 << 20


def as_floats(name: str, value: Any) -> Array:
    """`value` as a C-ordered float64 array, copied only if it is not one. Masked cells become NaN."""
    if type(value) is np.ndarray and value.dtype == _FLOAT and value.flags.carray:
        return value
    try:
        array = np.asanyarray(value)
        if array.dtype.kind in "cUSmM":
            raise TypeError(f"its values have type {array.dtype}")
        if type(array) is not np.ndarray and hasattr(array, "mask"):
            array = np.ma.filled(array.astype(np.float64), np.nan)
        floats = np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of real numbers, but {error}") from None
    return floats if floats.flags.aligned else floats.copy()


def as_points(
    name: str, value: Any, width: int | None = None, names: Sequence[Any] | None = None, may_lack: bool = False
) -> Array:
    """Points shaped (n, d), which are finite or, if they `may_lack` values, NaN. A vector is one column."""
    points = as_floats(name, value)
    shape = points.shape
    if points.ndim == 1:
        points = points[:, None]
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(f"{name} has shape {shape}; expected (n, d) with d at least 1, or (n,) for one column")
    if width is not None and points.shape[1] != width:
        raise ValueError(
            f"{name} has shape {shape} but {width} columns are expected; give an array shaped (n, {width})"
        )
    if not is_within(points, -np.inf):
        for row, column in np.argwhere(np.isinf(points) if may_lack else ~np.isfinite(points))[:1]:
            found = "NaN" if np.isnan(points[row, column]) else points[row, column]
            remedy = "use NaN for a missing value" if may_lack else "every value must be present and finite"
            raise ValueError(
                f"{name} has {found} in column {column_label(column, names)}, first at row {row}; {remedy}"
            )
    return points


def has_nan(points: Array) -> bool:
    """Of checked points, which have no infinity. It makes no array of their size."""
    return not is_within(np.ascontiguousarray(points), -np.inf)


def column_label(position: Any, names: Sequence[Any] | None) -> str:
    """A column as an error names it."""
    return str(position) if names is None or names[position] is None else repr(names[position])


def require_probability(name: str, value: Any) -> None:
    if np.ndim(value) or not 0 < value < 1:
        raise ValueError(f"{name} is {value}; expected one probability between 0 and 1, such as 0.95")


def require_count(name: str, value: Any) -> None:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} is {value!r}; expected a whole number from 1 up")


def read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def add_to_diagonals(matrices: Array, values: Array | float) -> Array:
    np.einsum("bjj->bj", matrices)[:] += values
    return matrices


def runs(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def blocks(count: int, doubles_each: int, least: int = 1) -> Iterator[slice]:
    """Runs of `count` items, each few enough that their workspace stays near BLOCK_BYTES."""
    return runs(count, max(least, BLOCK_BYTES // (8 * max(1, doubles_each))))


def evenly_spaced(count: int, most: int) -> Indices:
    """At most `most` positions spread over range(count)."""
    return np.arange(count) if count <= most else np.arange(most) * count // most
