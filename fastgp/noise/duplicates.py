"""A table that is several copies of one. Equal copies say that there is no noise, which is seldom what was meant."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastgp.data.dataset import Data, distinct_rows
from fastgp.data.values import as_counted

FEWEST_ROWS = 10  # distinct ones: fewer might all come in pairs by design


def one_copy(data: Data) -> Data:
    """With gaps for the later copies, if all rows' counts share a factor. A weight counts as so many rows."""
    rows = np.flatnonzero(data.observed.any(axis=0))
    if "weights" in data.per_value:
        weights = np.max(data.per_value["weights"][rows], axis=1, where=data.observed.T[rows], initial=0)
        if np.any(data.per_value["weights"][rows] != np.floor(weights)[:, None], where=data.observed.T[rows]):
            return data
    elif np.count_nonzero(np.all(data.X[rows[0]] == data.X, axis=1, where=~np.isnan(data.X[rows[0]]))) > 1:
        weights = np.ones(len(rows))
    else:
        return data
    others = [values for kind, values in data.per_value.items() if kind != "weights"]
    kind = distinct_rows(np.nan_to_num(np.hstack([data.X, data.Y, *others])[rows], nan=np.inf))[1]
    counts = np.bincount(kind, weights)
    if len(counts) < FEWEST_ROWS or counts.sum() > 2**53 or (copies := np.gcd.reduce(counts.astype(np.int64))) == 1:
        return data
    order, kept = np.argsort(kind, kind="stable"), np.ones(data.n)
    kept[rows[order]] = np.diff(np.ceil(np.cumsum(weights[order]) / copies), prepend=0)
    Y = np.where(kept[:, None] > 0, data.Y, np.nan)
    new_weights = np.repeat(np.maximum(kept, 1)[:, None], data.m, axis=1)
    return replace(data, Y=Y, per_value=as_counted(Y, {**data.per_value, "weights": new_weights})[1])
