"""Training data, checked once at the door."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, Mask, as_floats, as_points, read_only


@dataclass(frozen=True, eq=False)
class Data:
    X: Array  # (n, d)
    Y: Array  # (n, m), NaN where not observed
    y_var: Array | None = None  # (n, m), added to the noise
    is_vector: bool = False  # whether the user's Y was shaped (n,)
    repeats: Array | None = None  # (n,): each row is the mean of this many, which divides its noise

    @property
    def n(self) -> int:
        return self.X.shape[0]

    @property
    def d(self) -> int:
        return self.X.shape[1]

    @property
    def m(self) -> int:
        return self.Y.shape[1]

    @cached_property
    def observed(self) -> Mask:
        """(m, n), like every stacked vector: output by output."""
        return ~np.isnan(self.Y.T)

    @cached_property
    def count(self) -> int:
        """The number of observed cells."""
        return int(np.count_nonzero(self.observed))

    @property
    def is_complete(self) -> bool:
        return self.count == self.Y.size

    def rows(self, rows: Indices | Mask | slice) -> Data:
        def pick(values: Array | None) -> Array | None:
            return None if values is None else values[rows]

        return replace(self, X=self.X[rows], Y=self.Y[rows], y_var=pick(self.y_var), repeats=pick(self.repeats))

    def outputs(self, outputs: Sequence[int]) -> Data:
        y_var = None if self.y_var is None else self.y_var.take(outputs, axis=1)
        return replace(self, Y=self.Y.take(outputs, axis=1), y_var=y_var)

    def extended(self, X: Array, Y: Array, y_var: Array | None) -> Data:
        """These rows followed by some more."""
        if y_var is not None or self.y_var is not None:
            parts = [(self.y_var, self.Y), (y_var, Y)]
            y_var = np.vstack([np.zeros_like(values) if known is None else known for known, values in parts])
        return replace(self, X=np.vstack([self.X, X]), Y=np.vstack([self.Y, Y]), y_var=y_var)

    def shaped(self, values: Array) -> Array:
        """Values with a last axis of outputs, in the shape that the user's Y had."""
        return values[..., 0] if self.is_vector else values

    def owned(self) -> Data:
        """A copy that the caller's later changes cannot reach. Files mapped read-only are shared."""
        y_var = None if self.y_var is None else _own(self.y_var)
        return replace(self, X=_own(self.X), Y=_own(self.Y), y_var=y_var)


def _own(array: Array) -> Array:
    base: Any = array
    while isinstance(base.base, np.ndarray):
        base = base.base
    return array if isinstance(base, np.memmap) and base.mode == "r" else read_only(array.copy())


def as_outputs(name: str, value: Any, rows: int, width: int | None = None) -> Array:
    """Values shaped (rows, m), finite or NaN. A vector is one output."""
    values = as_floats(name, value)
    table = values[:, None] if values.ndim == 1 else values
    if table.ndim != 2 or len(table) != rows or table.shape[1] == 0 or width not in (None, table.shape[1]):
        expected = {None: f"({rows},) or ({rows}, m)", 1: f"({rows},)"}.get(width, f"({rows}, {width})")
        raise ValueError(f"{name} has shape {values.shape} but X has {rows} rows; expected {expected}")
    infinite = np.isinf(table)
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(f"{name} has inf in column {column}, first at row {row}; use NaN for a missing value")
    return table


def as_known_variance(y_var: Any, shape: tuple[int, ...], needed: Mask | bool = True) -> Array | None:
    """`y_var` as an (n, m) array. It may be NaN only where it is not `needed`."""
    if y_var is None:
        return None
    given = as_floats("y_var", y_var)
    known = np.full(shape, given) if given.ndim == 0 else as_outputs("y_var", given, *shape)
    wrong = (known < 0) | (~np.isfinite(known) & needed)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(f"y_var is {known[row, column]} in column {column} at row {row}; expected a variance ≥ 0")
    return np.nan_to_num(known)


def prepare(X: Any, Y: Any, y_var: Any = None) -> Data:
    points, values = as_points("X", X), as_floats("Y", Y)
    if len(points) == 0:
        raise ValueError(f"X has shape {points.shape}; at least one row is needed")
    table = as_outputs("Y", values, len(points))
    known = None if y_var is None else as_known_variance(y_var, table.shape, ~np.isnan(table))
    data = Data(points, table, known, values.ndim == 1)
    if not data.is_complete and not (seen := data.observed.any(axis=1)).all():
        raise ValueError(f"Y has no observed value in column {np.argmin(seen)}: every row from row 0 on is NaN")
    return data


def distinct_rows(table: Array) -> tuple[Indices, Indices]:
    """The first position of each distinct row, and for every row the number of its kind."""
    keys = np.ascontiguousarray(table + 0.0)  # adding zero turns −0 into 0
    records = keys[:, 0] if keys.shape[1] == 1 else keys.view(np.dtype((np.void, 8 * keys.shape[1]))).ravel()
    _, first, kind = np.unique(records, return_index=True, return_inverse=True)
    return first, kind
