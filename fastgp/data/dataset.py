"""Training data, checked once at the door."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, Mask, as_points, column_label, has_nan, read_only
from fastgp.data import tables
from fastgp.data.tables import Column
from fastgp.data.values import NEUTRAL, as_counted, as_outputs, as_per_value


@dataclass(frozen=True, eq=False)
class Data:
    X: Array  # (n, d), NaN where missing. A solver sees it filled
    Y: Array  # (n, m), NaN where not observed
    per_value: Mapping[str, Array] = field(default_factory=dict)  # those of PER_VALUE that were given, each (n, m)
    is_vector: bool = False  # whether the user's Y was shaped (n,)
    repeats: Array | None = None  # (n,): each row is the mean of this many, which divides its noise
    columns: tuple[Column, ...] | None = None  # how a table became X
    named_outputs: tuple[str, ...] | None = None  # the names of Y's columns, if it had any
    row_labels: Any = None  # the index of a pandas X
    beside_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a file's columns of per-value data
    share: float = 1.0  # of a posterior's values, if the rest are hidden to check it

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
    def y_var(self) -> Array | None:
        """(n, m), added to the noise."""
        return self.per_value.get("y_var")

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
    def lacks_inputs(self) -> bool:
        return has_nan(self.X)

    @cached_property
    def steady_y_var(self) -> Array | None:
        """(m,): each output's known variance, or None if that differs between its observed cells."""
        if self.y_var is None:
            return np.zeros(self.m)
        most = np.max(self.y_var, axis=0, where=self.observed.T, initial=0)
        return most if np.all(self.y_var == most, where=self.observed.T) else None

    @property
    def copies(self) -> Array | None:
        """(n, m): how many observations each value stands for, which divides its noise."""
        if self.repeats is None:
            return self.per_value.get("copies")
        return np.broadcast_to(self.repeats[:, None], self.Y.shape)

    def with_precisions(self, precisions: Array | None) -> Data:
        """For a solver to divide each value's noise by these, (n, m), as it does for copies."""
        return self if precisions is None else replace(self, per_value={**self.per_value, "copies": precisions})

    def less_offset(self) -> Data:
        """For regression, where an offset to the function is one to the values."""
        if "offset" not in self.per_value:
            return self
        others = {kind: values for kind, values in self.per_value.items() if kind != "offset"}
        return replace(self, Y=self.Y - self.per_value["offset"], per_value=others)

    def filled(self, kind: str) -> Array:
        """(n, m): one kind of per-value data, which is neutral if it was not given."""
        return self.per_value[kind] if kind in self.per_value else np.full(self.Y.shape, NEUTRAL.get(kind, 0.0))

    def rows(self, rows: Indices | Mask | slice) -> Data:
        per_value = {kind: values[rows] for kind, values in self.per_value.items()}
        repeats = None if self.repeats is None else self.repeats[rows]
        return replace(self, X=self.X[rows], Y=self.Y[rows], per_value=per_value, repeats=repeats, row_labels=None)

    def outputs(self, outputs: Sequence[int]) -> Data:
        per_value = {kind: values.take(outputs, axis=1) for kind, values in self.per_value.items()}
        names = self.named_outputs and tuple(self.named_outputs[j] for j in outputs)
        return replace(self, Y=self.Y.take(outputs, axis=1), per_value=per_value, named_outputs=names)

    def points(self, name: str, X: Any) -> Array:
        """New inputs as (n*, d) numbers. A table's columns are matched by name, and others in it are ignored."""
        if type(X) is np.ndarray and X.dtype.kind == "f":
            return as_points(name, X, self.d, may_lack=True)
        return self.admit(name, X)[0]

    def admit(self, name: str, X: Any) -> tuple[Array, Data]:
        """`points`, and these data with codes for any categories that are new."""
        columns = self.columns or (Column(None),) * self.d
        wanted = None if columns[0].name is None else [column.name or "" for column in columns]
        fields = tables.read(name, X, wanted, text=any(column.kind != "number" for column in columns))
        if fields is None:
            return as_points(name, X, self.d, may_lack=True), self
        if len(fields) != self.d:
            raise ValueError(
                f"{name} has {len(fields)} columns but {self.d} are expected: {tables.listed(self.input_names)}"
            )
        points, grown = tables.encode(name, fields, columns)
        points = as_points(name, points, names=[one.name for one in fields], may_lack=True)
        for position in self.categorical_columns:
            codes, known, given = points[:, position], self.X[:, position], fields[position]
            if not (given.missing.all() or codes[0] in known or np.isin(codes, known).any()):
                warnings.warn(
                    f"no category in column {self.input_names[position]!r} of {name} was seen in training, so all "
                    f"count as new; the first is {given.present()[0]!r}",
                    stacklevel=2,
                )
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

    def beside(self, rows: int, Y: Array | None = None, **given: Any) -> dict[str, Array]:
        """The per-value data of new rows, checked. They may have gaps where their values Y do."""
        return as_per_value(given, (rows, self.m), Y, self.named_outputs)

    def require_beside(self, **given: Any) -> None:
        """New values cannot be compared with these without an offset and trials, if these had them."""
        for kind in ("offset", "trials"):
            if kind in self.per_value and given.get(kind) is None:
                raise ValueError(f"the training data had {kind}=, so new values need it too")

    def extended(self, X: Array, Y: Array, **per_value: Array | None) -> Data:
        """These rows followed by some more. Per-value data that only one part has are neutral in the other."""
        more = Data(X, *as_counted(Y, {kind: values for kind, values in per_value.items() if values is not None}))
        both = {
            kind: np.vstack([self.filled(kind), more.filled(kind)]) for kind in {**self.per_value, **more.per_value}
        }
        return replace(self, X=np.vstack([self.X, X]), Y=np.vstack([self.Y, more.Y]), per_value=both, row_labels=None)

    def written_out(self, most: int) -> Indices | None:
        """Each row as often as its weight says, if it has one whole weight and that makes at most so many."""
        if (weights := self.per_value.get("weights")) is None:
            return None
        counts = np.max(weights, axis=1, where=self.observed.T, initial=0)
        if counts.sum() > most or np.any(weights != np.floor(counts)[:, None], where=self.observed.T):
            return None
        return np.repeat(np.arange(self.n), counts.astype(np.intp))

    def repeating(self, rows: Indices) -> Data:
        """The rows that `written_out` gave, in place of their weights."""
        return replace(self, per_value={k: values for k, values in self.per_value.items() if k != "weights"}).rows(rows)

    def before(self, added: int) -> Data:
        """The data as they were before `extended` added so many rows."""
        earlier = self.rows(slice(self.n - added))
        kept = {kind: values for kind, values in earlier.per_value.items() if (values != NEUTRAL.get(kind, 0.0)).any()}
        return replace(earlier, per_value=kept)

    def shaped(self, values: Array) -> Array:
        """Values with a last axis of outputs, in the shape that the user's Y had."""
        return values[..., 0] if self.is_vector else values

    def owned(self) -> Data:
        """A copy that the caller's later changes cannot reach. Files mapped read-only are shared."""
        per_value = {kind: _own(values) for kind, values in self.per_value.items()}
        return replace(self, X=_own(self.X), Y=_own(self.Y), per_value=per_value)


def _own(array: Array) -> Array:
    base: Any = array
    while isinstance(base.base, np.ndarray):
        base = base.base
    return array if isinstance(base, np.memmap) and base.mode == "r" else read_only(array.copy())


def _training_inputs(X: Any) -> tuple[Array, tuple[Column, ...] | None]:
    if (fields := tables.read("X", X)) is None:
        return as_points("X", X, may_lack=True), None
    points, columns = tables.encode("X", fields, tables.describe_columns(fields))
    return as_points("X", points, names=[column.name for column in columns], may_lack=True), columns


def prepare(X: Any, Y: Any, *, codes: Array | None = None, **per_value: Any) -> Data:
    """Arrays or tables as Data. `codes` are the numbers for a Y of labels, and `per_value` any of PER_VALUE."""
    tables.require_aligned(X=X, Y=Y, **per_value)
    (points, columns), values = _training_inputs(X), tables.as_numbers("Y", Y) if codes is None else codes
    names = tables.names_of(Y)
    if len(points) == 0:
        raise ValueError(f"X has shape {points.shape}; at least one row is needed")
    table = as_outputs("Y", values, len(points), names=names)
    table, beside = as_counted(table, as_per_value(per_value, table.shape, table, names))
    labels = tables.index_of(X)
    data = Data(points, table, beside, values.ndim == 1, columns=columns, named_outputs=names, row_labels=labels)
    if not data.is_complete and not (seen := data.observed.any(axis=1)).all():
        column = column_label(np.argmin(seen), names)
        cause = "is NaN or has a weight of zero" if "weights" in beside else "is NaN"
        raise ValueError(f"Y has no observed value in column {column}: every row from row 0 on {cause}")
    return data


def distinct_rows(table: Array) -> tuple[Indices, Indices]:
    """The first position of each distinct row, and for every row the number of its kind."""
    keys = np.ascontiguousarray(table + 0.0)  # adding zero turns −0 into 0
    records = keys[:, 0] if keys.shape[1] == 1 else keys.view(np.dtype((np.void, 8 * keys.shape[1]))).ravel()
    _, first, kind = np.unique(records, return_index=True, return_inverse=True)
    return first, kind
