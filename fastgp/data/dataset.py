"""Training data, checked once at the door."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.data import tables
from fastgp.data.tables import Column
from fastgp.linalg.arrays import Array, Indices, Mask, as_points, column_label, read_only


@dataclass(frozen=True, eq=False)
class Data:
    X: Array  # (n, d)
    Y: Array  # (n, m), NaN where not observed
    y_var: Array | None = None  # (n, m), added to the noise
    is_vector: bool = False  # whether the user's Y was shaped (n,)
    repeats: Array | None = None  # (n,): each row is the mean of this many, which divides its noise
    columns: tuple[Column, ...] | None = None  # how a table became X
    named_outputs: tuple[str, ...] | None = None  # the names of Y's columns, if it had any
    row_labels: Any = None  # the index of a pandas X

    @property
    def n(self) -> int:
        return self.X.shape[0]

    @property
    def d(self) -> int:
        return self.X.shape[1]

    @property
    def m(self) -> int:
        return self.Y.shape[1]

    @property
    def input_names(self) -> tuple[str, ...]:
        """The table's own, or x0, x1, …."""
        named = {position: column.name for position, column in enumerate(self.columns or ())}
        return tuple(named.get(position) or f"x{position}" for position in range(self.d))

    @property
    def output_names(self) -> tuple[str, ...]:
        """The table's own, or y0, y1, …; a lone output is y."""
        return self.named_outputs or (("y",) if self.m == 1 else tuple(f"y{j}" for j in range(self.m)))

    @property
    def categorical_columns(self) -> tuple[int, ...]:
        """The positions of the columns of X that hold category codes."""
        return tuple(position for position, column in enumerate(self.columns or ()) if column.kind == "category")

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

    @cached_property
    def steady_y_var(self) -> Array | None:
        """(m,): each output's known variance, or None if that differs between its observed cells."""
        if self.y_var is None:
            return np.zeros(self.m)
        most = np.max(self.y_var, axis=0, where=self.observed.T, initial=0)
        return most if np.all(self.y_var == most, where=self.observed.T) else None

    def rows(self, rows: Indices | Mask | slice) -> Data:
        def pick(values: Array | None) -> Array | None:
            return None if values is None else values[rows]

        return replace(
            self, X=self.X[rows], Y=self.Y[rows], y_var=pick(self.y_var), repeats=pick(self.repeats), row_labels=None
        )

    def outputs(self, outputs: Sequence[int]) -> Data:
        y_var = None if self.y_var is None else self.y_var.take(outputs, axis=1)
        names = self.named_outputs and tuple(self.named_outputs[j] for j in outputs)
        return replace(self, Y=self.Y.take(outputs, axis=1), y_var=y_var, named_outputs=names)

    def points(self, name: str, X: Any) -> Array:
        """New inputs as (n*, d) numbers. A table's columns are matched by name, and others in it are ignored."""
        if type(X) is np.ndarray and X.dtype.kind == "f":
            return as_points(name, X, self.d)
        return self.admit(name, X)[0]

    def admit(self, name: str, X: Any) -> tuple[Array, Data]:
        """`points`, and these data with codes for any categories that are new."""
        columns = self.columns or (Column(None),) * self.d
        wanted = None if columns[0].name is None else [column.name or "" for column in columns]
        fields = tables.read(name, X, wanted, text=bool(self.categorical_columns))
        if fields is None:
            return as_points(name, X, self.d), self
        if len(fields) != self.d:
            raise ValueError(
                f"{name} has {len(fields)} columns but {self.d} are expected: {tables.listed(self.input_names)}"
            )
        points, grown = tables.encode(name, fields, columns)
        points = as_points(name, points, names=[field.name for field in fields])
        return points, self if grown == columns else replace(self, columns=grown)

    def values(self, name: str, Y: Any, rows: int, partial: bool = False) -> Array:
        """New outputs as (rows, m), matched by name. If `partial`, a table may leave some of them out."""
        present = tables.names_of(Y)
        if self.named_outputs is None or present is None:
            return as_outputs(name, tables.as_numbers(name, Y), rows, self.m)
        wanted = [output for output in self.named_outputs if output in present or not partial] or self.named_outputs
        values = np.full((rows, self.m), np.nan)
        found = as_outputs(name, tables.as_numbers(name, Y, wanted), rows, len(wanted), wanted)
        values[:, np.isin(self.named_outputs, wanted)] = found
        return values

    def extended(self, X: Array, Y: Array, y_var: Array | None) -> Data:
        """These rows followed by some more."""
        if y_var is not None or self.y_var is not None:
            parts = [(self.y_var, self.Y), (y_var, Y)]
            y_var = np.vstack([np.zeros_like(values) if known is None else known for known, values in parts])
        return replace(self, X=np.vstack([self.X, X]), Y=np.vstack([self.Y, Y]), y_var=y_var, row_labels=None)

    def before(self, added: int) -> Data:
        """The data as they were before `extended` added so many rows."""
        earlier = self.rows(slice(self.n - added))
        return earlier if earlier.y_var is None or earlier.y_var.any() else replace(earlier, y_var=None)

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


def as_outputs(name: str, value: Any, rows: int, width: int | None = None, names: Sequence[str] | None = None) -> Array:
    """Values shaped (rows, m), finite or NaN. A vector is one output."""
    values = tables.as_numbers(name, value)
    table = values[:, None] if values.ndim == 1 else values
    if table.ndim != 2 or len(table) != rows or table.shape[1] == 0 or width not in (None, table.shape[1]):
        expected = {None: f"({rows},) or ({rows}, m)", 1: f"({rows},)"}.get(width, f"({rows}, {width})")
        raise ValueError(f"{name} has shape {values.shape} but X has {rows} rows; expected {expected}")
    infinite = np.isinf(table)
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"{name} has inf in column {column_label(column, names)}, first at row {row}; use NaN for a missing value"
        )
    return table


def as_known_variance(
    y_var: Any, shape: tuple[int, ...], needed: Mask | bool = True, names: Sequence[str] | None = None
) -> Array | None:
    """`y_var` as an (n, m) array. It may be NaN only where it is not `needed`.

    A table with the outputs' `names` among its columns is matched by name, and any other by position.
    """
    if y_var is None:
        return None
    is_named = names is not None and set(names) <= set(tables.names_of(y_var) or ())
    given = tables.as_numbers("y_var", y_var, names if is_named else None)
    known = np.full(shape, given) if given.ndim == 0 else as_outputs("y_var", given, shape[0], shape[1])
    wrong = (known < 0) | (~np.isfinite(known) & needed)
    if wrong.any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"y_var is {known[row, column]} in column {column_label(column, names)} at row {row}; "
            "expected a variance ≥ 0"
        )
    return np.nan_to_num(known)


def _training_inputs(X: Any) -> tuple[Array, tuple[Column, ...] | None]:
    if (fields := tables.read("X", X)) is None:
        return as_points("X", X), None
    points, columns = tables.encode("X", fields, tables.describe_columns(fields))
    return as_points("X", points, names=[column.name for column in columns]), columns


def _refuse_reordered(first: Any, second: Any) -> None:
    """Rows pair by position, where pandas would pair them by label. A default index may not be meant as labels."""
    if first is None or second is None or first.equals(second):
        return
    if first.is_unique and second.is_unique and first.isin(second).all():
        problem = "X and Y have the same index in different orders; give Y.loc[X.index], or plain arrays"
        if "RangeIndex" not in (type(first).__name__, type(second).__name__):
            raise ValueError(problem)
        warnings.warn(f"{problem}. The rows were paired by position", stacklevel=2)


def prepare(X: Any, Y: Any, y_var: Any = None, output_names: tuple[str, ...] | None = None) -> Data:
    """Arrays or tables as Data. `output_names` are for a Y that has already been turned into numbers."""
    (points, columns), values = _training_inputs(X), tables.as_numbers("Y", Y)
    names = output_names or tables.names_of(Y)
    if len(points) == 0:
        raise ValueError(f"X has shape {points.shape}; at least one row is needed")
    table = as_outputs("Y", values, len(points), names=names)
    labels = tables.index_of(X)
    _refuse_reordered(labels, tables.index_of(Y))
    known = None if y_var is None else as_known_variance(y_var, table.shape, ~np.isnan(table), names)
    data = Data(points, table, known, values.ndim == 1, columns=columns, named_outputs=names, row_labels=labels)
    if not data.is_complete and not (seen := data.observed.any(axis=1)).all():
        column = column_label(np.argmin(seen), names)
        raise ValueError(f"Y has no observed value in column {column}: every row from row 0 on is NaN")
    return data


def distinct_rows(table: Array) -> tuple[Indices, Indices]:
    """The first position of each distinct row, and for every row the number of its kind."""
    keys = np.ascontiguousarray(table + 0.0)  # adding zero turns −0 into 0
    records = keys[:, 0] if keys.shape[1] == 1 else keys.view(np.dtype((np.void, 8 * keys.shape[1]))).ravel()
    _, first, kind = np.unique(records, return_index=True, return_inverse=True)
    return first, kind
