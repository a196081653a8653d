"""The values of Y, and the data that may come beside each of them, such as a known variance or a weight."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Mask, column_label
from fastgp.data import tables


class Kind(NamedTuple):
    """One kind of per-value data."""

    neutral: float  # what a value has when none is given
    expected: str
    allows: Callable[[Array, Array], Mask | bool]  # of these data and of Y, which is NaN where unknown

    def wrong(self, given: Array, Y: Array | None) -> Mask:
        """A gap is allowed only beside a gap in Y."""
        is_right = np.isfinite(given) & self.allows(given, np.full(given.shape, np.nan) if Y is None else Y)
        return ~is_right if Y is None else ~is_right & ~(np.isnan(given) & np.isnan(Y))


def _are_trials(trials: Array, successes: Array) -> Mask:
    """A column of ones may be that of an output which has no trials."""
    is_idle = trials.ndim > 1 and trials.shape[1] > 1 and (trials == 1).all(axis=0)
    return (np.floor(trials) == trials) & ((trials >= np.fmax(successes, 0)) | is_idle)


PER_VALUE = {
    "y_var": Kind(0.0, "a variance ≥ 0", lambda variance, Y: variance >= 0),
    "offset": Kind(0.0, "a finite number", lambda offset, Y: True),
    "trials": Kind(1.0, "a whole number, no less than the successes", _are_trials),
    "weights": Kind(1.0, "a weight ≥ 0", lambda weight, Y: weight >= 0),
    "censored": Kind(0.0, "-1 (at most), 0 (exact) or 1 (at least)", lambda side, Y: np.isin(side, (-1, 0, 1))),
}
NEUTRAL = {name: kind.neutral for name, kind in PER_VALUE.items()} | {"copies": 1.0}


def as_outputs(name: str, value: Any, rows: int, width: int | None = None, names: Sequence[str] | None = None) -> Array:
    """Values shaped (rows, m), finite or NaN. A vector is one output."""
    table = _as_columns(name, tables.as_numbers(name, value), rows, width)
    infinite = np.isinf(table)
    if infinite.any():
        row, column = np.argwhere(infinite)[0]
        raise ValueError(
            f"{name} has inf in column {column_label(column, names)}, first at row {row}; use NaN for a missing value"
        )
    return table


def _as_columns(name: str, values: Array, rows: int, width: int | None) -> Array:
    table = values[:, None] if values.ndim == 1 else values
    if table.ndim != 2 or len(table) != rows or table.shape[1] == 0 or width not in (None, table.shape[1]):
        expected = {None: f"({rows},) or ({rows}, m)", 1: f"({rows},)"}.get(width, f"({rows}, {width})")
        raise ValueError(f"{name} has shape {values.shape} but X has {rows} rows; expected {expected}")
    return table


def as_per_value(
    given: Mapping[str, Any], shape: tuple[int, ...], Y: Array | None = None, names: Sequence[str] | None = None
) -> dict[str, Array]:
    """Those that are not None, as checked (n, m) arrays, with the neutral value in their gaps.

    One number stands for all, and but for y_var one column for all outputs. A table with the outputs' `names` among
    its columns is matched by name, and any other by position.
    """
    for name in given.keys() - PER_VALUE.keys():
        raise TypeError(f"there is no option {name!r}; expected some of {list(PER_VALUE)}")
    return {name: _checked(name, value, shape, Y, names) for name, value in given.items() if value is not None}


def as_counted(Y: Array, per_value: Mapping[str, Array]) -> tuple[Array, dict[str, Array]]:
    """With gaps for the values of no weight, and without weights or censoring that change nothing."""
    if not per_value:
        return Y, {}
    idle = [kind for kind in ("weights", "censored") if np.all(per_value.get(kind) == PER_VALUE[kind].neutral)]
    kept = {kind: values for kind, values in per_value.items() if kind not in idle}
    if "weights" in kept and (weightless := kept["weights"] == 0).any():
        Y, kept["weights"] = np.where(weightless, np.nan, Y), np.where(weightless, 1, kept["weights"])
    return Y, kept


def _checked(name: str, value: Any, shape: tuple[int, ...], Y: Array | None, names: Sequence[str] | None) -> Array:
    kind, own = PER_VALUE[name], tables.names_of(value) or ()
    is_named = names is not None and set(names) <= set(own)
    if names and not is_named and any(one != other and one in names for one, other in zip(own, names, strict=False)):
        raise ValueError(
            f"{name} has only some of the columns {tables.listed(names)}, in other places; give it them all"
        )
    given = tables.as_numbers(name, value, names if is_named else None)
    if given.shape == shape[:1] and name != "y_var":
        given = np.repeat(given[:, None], shape[1], axis=1)
    table = np.full(shape, given) if given.ndim == 0 else _as_columns(name, given, shape[0], shape[1])
    if (wrong := kind.wrong(table, Y)).any():
        row, column = np.argwhere(wrong)[0]
        raise ValueError(
            f"{name} is {table[row, column]} in column {column_label(column, names)} at row {row}; "
            f"expected {kind.expected}"
        )
    return np.where(np.isnan(table), kind.neutral, table)
