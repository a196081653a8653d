"""Outputs observed at different inputs, given as one record per value."""

from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data import tables
from fastgp.data.dataset import distinct_rows, prepare
from fastgp.linalg.memory import require_memory


class Wide(NamedTuple):
    X: Any  # (n, d), or a table if one came
    Y: Array  # (n, m), NaN where an output was not observed
    outputs: np.ndarray  # the id of each column of Y, sorted


def _rows(table: Any, rows: np.ndarray) -> Any:
    import narwhals as nw

    return nw.from_native(table, eager_only=True, allow_series=True)[rows].to_native()


def _numbered(ids: np.ndarray) -> tuple[np.ndarray, Indices]:
    """The sorted distinct ids, and each one's position among them. `np.unique` would sort them all, text slowly."""
    each = ids.tolist()
    positions = {name: position for position, name in enumerate(sorted(set(each)))}
    return np.array(list(positions), ids.dtype), np.fromiter(map(positions.get, each), np.intp, len(each))


def from_long(X: Any, output: Any, value: Any) -> Wide:
    """Records (x, output id, value) as the X and Y that `fit` takes. Ids may be numbers or text.

    Records of different outputs at equal inputs share a row. A repeat of one output gets a row of its own.
    """
    tables.require_aligned(X=X, output=output, value=value)
    data, ids = prepare(X, value), np.asarray(output)
    if data.m > 1:
        raise ValueError(f"value has shape {data.Y.shape}; expected one value for each record, ({data.n},)")
    points, values = data.X, data.Y[:, 0]
    if ids.shape != values.shape:
        raise ValueError(f"output has shape {ids.shape} but X has {len(points)} rows; expected ({len(points)},)")
    for row in np.flatnonzero(tables.nulls(ids))[:1]:
        raise ValueError(f"output is missing at row {row}; every record needs an id")
    outputs, column = _numbered(ids)
    # Records that lack an input are not known to be at the same place.
    place = np.where(np.isnan(points).any(axis=1), data.n + np.arange(data.n), distinct_rows(points)[1])
    cell = place * len(outputs) + column
    order = np.argsort(cell, kind="stable")
    repeat = np.empty(len(cell), dtype=np.intp)
    repeat[order] = np.arange(len(cell)) - np.searchsorted(cell[order], cell[order])
    first, kind = distinct_rows((place * (repeat.max(initial=0) + 1) + repeat)[:, None])
    require_memory(8 * len(first) * len(outputs), f"a table of {len(first):,} rows and {len(outputs):,} outputs")
    Y = np.full((len(first), len(outputs)), np.nan)
    Y[np.argsort(np.argsort(first))[kind], column] = values
    return Wide(_rows(X, np.sort(first)) if tables.library_of(X) else points[np.sort(first)], Y, outputs)
