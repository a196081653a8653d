"""Mean functions. Each is linear in its parameters: basis(X) · coefficients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, as_floats
from fastgp.kernels.base import as_positions, resolve_positions
from fastgp.lowering.program import Scope
from fastgp.lowering.scales import Guess, Guesses, Scales
from fastgp.parameters import Component, parameter

__all__ = ["Basis", "Constant", "Linear", "Mean"]


def ones(X: Array) -> Array:
    column = np.empty((len(X), 1))
    column.fill(1)  # a third of the time of np.ones, which small fits notice
    return column


def coefficient_slots(scope: Scope, name: str, *rows: int) -> Indices:
    """A parameter shaped `rows`, with or without a last axis of outputs, as a (q, m) array of slots."""
    slots = scope.per_output(name, rows, (*rows, scope.m))
    count = rows[0] if rows else 1
    return np.arange(slots.start, slots.stop).reshape(count, -1) + np.zeros((1, scope.m), dtype=np.intp)


def is_shared(value: Any, ndim: int, m: int) -> bool:
    """Whether a parameter of `ndim` axes per output lacks the axis of outputs."""
    return m == 1 if value is None else np.ndim(value) == ndim


def _coefficient_guess(scales: Scales, spreads: Array, shared: bool) -> Guess:
    unit = np.sqrt(scales.y_variance) / np.where(spreads > 0, spreads, 1.0)[:, None]
    unit = unit.mean(axis=1) if shared else unit
    return Guess(np.zeros(unit.shape), unit, "real")


class Mean(Component):
    def basis(self, X: Array) -> Array:
        """(n, q)."""
        raise NotImplementedError

    def lower(self, scope: Scope, X: Array) -> Indices:
        """The coefficients' slots, (q, m)."""
        raise NotImplementedError

    def guess(self, scales: Scales) -> Guesses:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Mean):
    """m(x) = value: one number, or one for each output."""

    value: Any = parameter("real", unset=0.0)

    def basis(self, X: Array) -> Array:
        return ones(X)

    def lower(self, scope: Scope, X: Array) -> Indices:
        return coefficient_slots(scope, "value")

    def guess(self, scales: Scales) -> Guesses:
        return {"value": scales.level(is_shared(self.value, 0, scales.m))}


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Mean):
    """m(x) = x · slope + intercept. `slope` is (d,) or (d, m); with one input it may be a number.

    `columns` are the d inputs that it reads, by position or by name; by default, all.
    """

    slope: Any = parameter("real")
    intercept: Any = parameter("real", unset=0.0)
    columns: Any = None

    def check(self) -> None:
        self._settle(columns=as_positions("columns", self.columns))

    def _read(self, d: int) -> list[int]:
        return list(resolve_positions("columns", self.columns, d))

    def basis(self, X: Array) -> Array:
        return np.hstack([ones(X), X if self.columns is None else X[:, self._read(X.shape[1])]])

    def lower(self, scope: Scope, X: Array) -> Indices:
        d = len(self._read(scope.d))
        rows = () if d == 1 and np.ndim(self.slope) == 0 else (d,)
        return np.vstack([coefficient_slots(scope, "intercept"), coefficient_slots(scope, "slope", *rows)])

    def guess(self, scales: Scales) -> Guesses:
        shared = is_shared(self.slope, 1, scales.m) or isinstance(self.slope, float)
        return {
            "slope": _coefficient_guess(scales, scales.spread.x_std[self._read(scales.d)], shared),
            "intercept": scales.level(is_shared(self.intercept, 0, scales.m)),
        }


@dataclass(frozen=True, eq=False, repr=False)
class Basis(Mean):
    """m(x) = function(x) · coefficients, where `function` maps X to (n, q). `coefficients` is (q,) or (q, m)."""

    function: Callable[[Array], Any]
    coefficients: Any = parameter("real")

    def basis(self, X: Array) -> Array:
        values = as_floats("the mean's basis", self.function(X))
        if values.ndim not in (1, 2) or len(values) != len(X) or not np.isfinite(values).all():
            raise ValueError(f"the mean's basis gave shape {values.shape}; expected finite values shaped ({len(X)}, q)")
        return values[:, None] if values.ndim == 1 else values

    def lower(self, scope: Scope, X: Array) -> Indices:
        return coefficient_slots(scope, "coefficients", self.basis(X[:2]).shape[1])

    def guess(self, scales: Scales) -> Guesses:
        spreads = np.sqrt(np.mean(self.basis(scales.spread.data.X) ** 2, axis=0))
        return {"coefficients": _coefficient_guess(scales, spreads, is_shared(self.coefficients, 1, scales.m))}
