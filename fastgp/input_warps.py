"""Rising transforms of the inputs. The kernel and the mean see the transformed columns; the user never does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array, as_floats, evenly_spaced, read_only
from fastgp.data.dataset import Data
from fastgp.kernels.base import as_positions, resolve_positions
from fastgp.parameters import Component

KNOTS, MOST_ROWS = 33, 2000
SHIFTS = 10.0 ** np.arange(-8, 1.01, 0.25)  # of a logarithm's origin below the least value, in ranges


def sorted_columns(data: Data, columns: Any) -> Array:
    """(columns, KNOTS): evenly spaced order statistics of the values that are present."""
    X = np.sort(data.X[evenly_spaced(data.n, MOST_ROWS)][:, list(columns)].T)
    last = np.maximum(np.count_nonzero(~np.isnan(X), axis=1) - 1, 0)[:, None]
    X = np.take_along_axis(X, np.rint(last * np.linspace(0, 1, KNOTS)).astype(np.intp), axis=1)
    if data.n > MOST_ROWS:
        X[:, 0], X[:, -1] = (extreme(data.X, axis=0)[list(columns)] for extreme in (np.nanmin, np.nanmax))
    return np.nan_to_num(X)


def evenness(values: Array) -> Array:
    """The correlation with their places of values that rise along the last axis."""
    places, centred = np.linspace(-1, 1, values.shape[-1]), values - values.mean(axis=-1, keepdims=True)
    return centred @ places / np.sqrt(np.sum(centred**2, axis=-1) * (places @ places) + 1e-300)


def best_shifts(quantiles: Array) -> tuple[Array, Array]:
    """For each row, the shift at which log(x − least + shift) is most evenly spread, and the evenness gained.

    It is no less than the first gap, lest ties at the least value be torn away from the rest.
    """
    above = quantiles - quantiles[:, :1]
    ranges = np.where(above[:, -1:] > 0, above[:, -1:], 1.0)
    shares = above / ranges
    shifts = np.maximum(SHIFTS, np.min(shares, axis=1, where=shares > 0, initial=1, keepdims=True))
    scores = evenness(np.log(shares[:, None] + shifts[:, :, None]))
    best = np.arange(len(shifts)), scores.argmax(axis=1)
    return shifts[best] * ranges[:, 0], scores[best] - evenness(shares)


@dataclass(frozen=True, eq=False, repr=False)
class Rescaled(Component):
    """x/unit, with a unit for each column or one for all. Its subclasses go on to bend some of the columns."""

    unit: Any = 1.0

    def check(self) -> None:
        self._settle(unit=self._numbers("unit"))
        if np.ndim(self.unit) > 1 or not np.all(self.unit > 0):
            raise ValueError(f"unit is {self.unit!r}; expected a positive number, or one for each column")

    def _numbers(self, name: str) -> Any:
        if (given := getattr(self, name)) is None:
            return None
        if not np.isfinite(values := as_floats(name, given)).all():
            raise ValueError(f"{name} is {given!r}; expected finite numbers")
        return read_only(values.copy()) if values.ndim else float(values)

    def for_data(self, data: Data) -> Rescaled:
        """With whatever was unset taken from these data."""
        return self

    def forward(self, X: Array) -> tuple[Array, Array]:
        """The transformed inputs, and each one's slope."""
        if np.shape(self.unit) not in ((), X.shape[1:]):
            raise ValueError(f"input_warp.unit has {len(self.unit)} values but X has {X.shape[1]} columns")
        return X / self.unit, np.ones(X.shape) / self.unit

    def applied(self, data: Data) -> Data:
        return replace(data, X=self.forward(data.X)[0])


@dataclass(frozen=True, eq=False, repr=False)
class Bent(Rescaled):
    """A curve for each of some columns: by default, all that hold numbers. `knots` has a rising row for each.

    A curve keeps its first and last knots in place, so length scales are still in about the column's units.
    """

    columns: Any = None
    knots: Any = None

    def check(self) -> None:
        super().check()
        self._settle(columns=as_positions("columns", self.columns), knots=self._numbers("knots"))
        if self.knots is not None and (np.ndim(self.knots) != 2 or (np.diff(self.knots) < 0).any()):
            raise ValueError("knots must have a rising row for each column")

    def _knots(self, quantiles: Array) -> Array:
        raise NotImplementedError

    def _curves(self, X: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def for_data(self, data: Data) -> Bent:
        columns = resolve_positions("columns", self.columns, data.d)
        numeric = [column for column in columns if column not in data.categorical_columns]
        if not numeric or self.columns and len(numeric) < len(columns):
            raise ValueError("an input warp needs columns of numbers, since categories have no order")
        if self.knots is not None:
            return self
        unit = np.broadcast_to(self.unit, data.d)[numeric, None]
        return self.replace(columns=numeric, knots=self._knots(sorted_columns(data, numeric) / unit))

    def forward(self, X: Array) -> tuple[Array, Array]:
        (Z, slopes), columns = super().forward(X), list(resolve_positions("columns", self.columns, X.shape[1]))
        if self.knots is None or len(self.knots) != len(columns):
            raise ValueError(f"input_warp.knots needs a row for each of its {len(columns)} columns")
        Z[:, columns], bends = self._curves(Z[:, columns])
        slopes[:, columns] *= bends
        return Z, slopes


class LogInputs(Bent):
    """log(x − origin), which goes on as its tangent below the least value. The knots are (origin, least, most).

    Unset, each origin is the one that spreads the column most evenly, so the column's own zero does not matter.
    """

    def check(self) -> None:
        super().check()
        if self.knots is not None and (self.knots.shape[1] != 3 or not np.diff(self.knots).all()):
            raise ValueError("knots must have a row of origin < least < most for each column")

    def _knots(self, quantiles: Array) -> Array:
        least, most = quantiles[:, 0], quantiles[:, -1]
        most = np.where(most > least, most, least + np.abs(least) + 1)
        return np.column_stack([least - np.maximum(best_shifts(quantiles)[0], np.abs(least) * 1e-12), least, most])

    def _curves(self, X: Array) -> tuple[Array, Array]:
        origin, least, most = self.knots.T
        shift, size = least - origin, (most - least) / np.log1p((most - least) / (least - origin))
        t = (X - least) / shift
        above = np.maximum(t, 0)
        return least + size * (np.log1p(above) + np.minimum(t, 0)), size / (shift * (1 + above))


class Ranks(Bent):
    """A smooth curve that spaces the knots evenly. Unset, they are the column's quantiles.

    Beyond them it flattens like a logarithm, so a wild new value stays within reach.
    """

    def _knots(self, quantiles: Array) -> Array:
        return quantiles

    @cached_property
    def _splines(self) -> list[tuple[Array, Array, Array]]:
        """Distinct knots, heights and slopes. A harmonic mean of the secants keeps a cubic rising (Brodlie 1980)."""
        found = []
        for knots in self.knots:
            first = np.flatnonzero(np.append(True, knots[1:] > knots[:-1]))
            x, ranks = knots[first], first + np.append(first[1:], len(knots))
            if len(x) < 2:
                x, ranks = x[0] + np.array([0, 1 + abs(x[0])]), np.arange(2)
            z = x[0] + (x[-1] - x[0]) * (ranks - ranks[0]) / (ranks[-1] - ranks[0])
            runs = (x[1:] - x[:-1]) / (z[1:] - z[:-1])
            found.append((x, z, 2 / (np.append(runs[0], runs) + np.append(runs, runs[-1]))))
        return found

    def _assign(self, changes: Any) -> None:
        self.__dict__.pop("_splines", None)
        super()._assign(changes)

    def _curves(self, X: Array) -> tuple[Array, Array]:
        ends = np.empty((6, *X.shape))
        for column, spline in enumerate(self._splines):
            left = spline[0][1:-1].searchsorted(X[:, column])
            ends[:, :, column] = [part[left + side] for part in spline for side in (0, 1)]
        x0, x1, z0, z1, slope0, slope1 = ends
        t, secant = np.clip((X - x0) / (x1 - x0), 0, 1), (z1 - z0) / (x1 - x0)
        square, cube = 3 * secant - 2 * slope0 - slope1, slope0 + slope1 - 2 * secant
        Z, slopes = z0 + (x1 - x0) * t * (slope0 + t * (square + t * cube)), slope0 + t * (2 * square + 3 * t * cube)
        reach = np.array([x[-1] - x[0] for x, _, _ in self._splines]) / 4
        beyond = slopes * (X - np.clip(X, x0, x1)) / reach
        return Z + reach * np.sign(beyond) * np.log1p(np.abs(beyond)), slopes / (1 + np.abs(beyond))


def as_input_warp(warp: Any) -> Rescaled | None:
    named = {"log": LogInputs, "ranks": Ranks}
    if isinstance(warp, str) and warp in named:
        return named[warp]()
    if warp is not None and not isinstance(warp, Rescaled):
        raise ValueError(f"input_warp is {warp!r}; expected one of {list(named)}, or an object such as warps.Ranks()")
    return warp
