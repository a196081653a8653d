"""What the data says about each kind of parameter before any fit: its unit, start, prior and limits.

Everything is relative to the spread of a column of X or Y, which makes a fit independent of units.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastgp.arrays import Array, evenly_spaced
from fastgp.data.dataset import Data
from fastgp.linalg.memory import require_memory
from fastgp.lowering.periodogram import next_period

SIGNAL_SHARE, NOISE_SHARE = 1.0, 0.1  # of an output's variance, at the start
OWN_SHARE, MANY_OUTPUTS_SHARE = 0.1, 25.0  # the same, for what no other output shares; the latter is over m²
WILD = 4.0  # standard deviations
DWARFING = 1e4  # a ratio of variances
FINENESS = 0.35  # how far a length scale starts, in logarithms, from the spread of the rows towards their spacing
NOISE_FLOOR = 1e-8  # of an output's variance; below it the likelihood is mostly rounding error
EQUAL_BY_CHANCE = 3  # so few equal values do not show that an output is constant; their size stands in for its spread
PARAMETER_BYTES = 1000  # most of them for the history that L-BFGS keeps


@dataclass(frozen=True)
class Guess:
    """How to search for one parameter, in a coordinate u that is free of units.

    positive: value = unit · eᵘ.   real: value = origin + unit · u.
    covariance: value = S T D Tᵀ S with S = diag(√unit), T unit lower triangular, and D = diag(eᵘ).
    The default prior is u ~ N(centre, width²), and `limits` keep u where the arithmetic is sound.
    """

    start: Any
    unit: Any
    form: Literal["positive", "real", "covariance"] = "positive"
    centre: Any = 0.0
    width: float = np.inf
    limits: tuple[Any, Any] = (-np.inf, np.inf)
    origin: Any = 0.0
    held: Any = False  # where the data cannot determine the value, which then stays at its start
    role: str = ""  # "length", "signal", "loading", "noise", "period" or "ratio", for starts to aim at
    awake: float | None = None  # for a parameter that starts dormant, the u to try once the others have settled

    def kept(self) -> Guess:
        return replace(self, held=True)


Guesses = dict[str, Guess]


def nested(name: str, guesses: Guesses) -> Guesses:
    return {f"{name}.{path}": guess for path, guess in guesses.items()}


def _without_switched_off(Y: Array, y_var: Array) -> Array:
    """Y with gaps where a known noise dwarfs the spread of the best known values, and explains the value itself."""
    kept = Y.copy()
    for y, variance in zip(kept.T, y_var.T, strict=True):
        if (seen := ~np.isnan(y)).any():
            least = np.quantile(variance[seen], 0.25, method="higher")
            best = y[seen & (variance <= least)]
            if usual := best.var() + least:
                y[(variance > DWARFING * usual) & ((y - best.mean()) ** 2 < WILD**2 * variance)] = np.nan
    return kept


class Spread:
    """Summaries of the columns of X and Y, each computed when first asked for."""

    def __init__(self, data: Data) -> None:
        self.data = data if data.y_var is None else replace(data, Y=_without_switched_off(data.Y, data.y_var))

    @cached_property
    def x_std(self) -> Array:
        """Zero for a constant column. One whose spread is mostly a few wild values gets that of the others."""
        X = self.data.X - self.data.X[0]
        X -= np.einsum("nc->c", X) / len(X)
        std = np.sqrt(np.einsum("nc,nc->c", X, X) / len(X))
        for column in np.flatnonzero(np.maximum(X.max(axis=0), -X.min(axis=0)) > WILD * std):
            tame = np.clip(X[:, column], *np.quantile(X[:, column], [0.05, 0.95], method="nearest")).std()
            std[column] = min(std[column], 3 * tame) if tame > 1e-9 * std[column] else std[column]
        return std

    @cached_property
    def y_mean(self) -> Array:
        first = self.data.Y[self.data.observed.argmax(axis=1), np.arange(self.data.m)]
        return first + self._mean_observed(self.data.Y - first)

    @cached_property
    def y_variance(self) -> Array:
        """Zero for a constant output."""
        return self._mean_observed((self.data.Y - self.y_mean) ** 2)

    def _mean_observed(self, values: Array) -> Array:
        if (weights := self.data.per_value.get("weights")) is not None:
            return np.nansum(weights * values, axis=0) / np.sum(weights, axis=0, where=self.data.observed.T)
        return values.sum(axis=0) / len(values) if self.data.is_complete else np.nanmean(values, axis=0)

    @cached_property
    def y_correlation(self) -> Array:
        """Shrunk towards none, so that it is positive definite whatever is missing."""
        Y = self.data.Y[evenly_spaced(self.data.n, 20_000)]
        centred = np.nan_to_num(Y - self.y_mean)
        standard = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-150)
        correlation = 0.9 * standard.T @ standard
        np.fill_diagonal(correlation, 1)
        return correlation


@dataclass(frozen=True)
class Scales:
    """A component's view of the data: which outputs it models, and how much of their variance."""

    spread: Spread
    outputs: tuple[int, ...]
    y_variance: Array  # (m,), never zero
    share: float = SIGNAL_SHARE
    stretch: float = 1.0  # of starting length scales, so that the terms of a sum start apart
    rank: int = 0  # among the terms of a sum
    cycles: tuple[float, ...] = ()  # the periods that other terms have taken
    # Who sets the overall size: this component, in Y's units or as a pure ratio, or another one.
    size: Literal["output", "ratio", "held"] = "output"
    has_noise: bool = True  # of the Gaussian kind, which a kernel of short length scales can imitate

    @staticmethod
    def of(data: Data, fixed_mean: Any = None) -> Scales:
        """Under a fixed mean, the kernel has to explain each output's distance from it too."""
        spread = Spread(data)
        variance = spread.y_variance
        if fixed_mean is not None and np.shape(fixed_mean) in ((), (data.m,)):
            variance = variance + (spread.y_mean - fixed_mean) ** 2
        if not variance.min() > 0:
            share = np.where(data.observed.sum(axis=1) > EQUAL_BY_CHANCE, NOISE_FLOOR, 1.0)
            variance = np.where(variance > 0, variance, share * np.where(spread.y_mean == 0, 1.0, spread.y_mean**2))
        return Scales(spread, tuple(range(data.m)), variance)

    @property
    def m(self) -> int:
        return len(self.outputs)

    @property
    def d(self) -> int:
        return self.spread.data.d

    @property
    def mean_variance(self) -> float:
        return float(self.y_variance.sum()) / self.m

    def but(self, **changes: Any) -> Scales:
        return replace(self, **changes)

    def among(self, outputs: Sequence[int]) -> Scales:
        return self.but(outputs=tuple(self.outputs[j] for j in outputs), y_variance=self.y_variance[list(outputs)])

    def _units(self, spreads: Array, shared: bool) -> tuple[Any, Any]:
        """Each column's unit and whether it is constant, or one of each for all columns."""
        if shared:
            spreads = np.sqrt(np.mean(spreads**2))
        return np.where(spreads > 0, spreads, 1.0), spreads == 0

    def lengths(self, columns: Sequence[int], shared: bool) -> Guess:
        """Typical distances grow as √d, and so do the start and the prior."""
        spreads = self.spread.x_std[list(columns)]
        unit, constant = self._units(spreads, shared)
        varying = int(np.count_nonzero(spreads)) or 1
        unit = unit * np.sqrt(varying)
        start = self.stretch * unit * self.spread.data.n ** (-FINENESS / varying)
        centre = 0.5 + 0.8 * np.log(varying)  # the more columns, the likelier that any one does not matter
        return Guess(start, unit, centre=centre, width=1.7, limits=(-14, 9), held=constant, role="length")

    def slopes(self, columns: Sequence[int], shared: bool) -> Guess:
        """Length scales of a dot product, which sees a column's distance from zero."""
        X = self.spread.data.X[:, list(columns)]
        unit, constant = self._units(np.sqrt(len(columns) * np.mean(X**2, axis=0)), shared)
        return Guess(unit, unit, width=3.0, limits=(-14, 14), held=constant)

    def shifts(self, columns: Sequence[int], ndim: int) -> Guess:
        """Only differences between outputs matter, so the first output's shifts are held."""
        unit, constant = self._units(self.spread.x_std[list(columns)], ndim < 2)
        first = np.arange(self.m) == 0
        held = constant | [first[0], first, first[:, None]][ndim]
        start, data = np.zeros(held.shape), self.spread.data
        if ndim and len(columns) == 1 and not np.any(constant):
            start += _leads(data.X[:, columns[0]], data.Y[:, list(self.outputs)]).reshape(held.shape)
        return Guess(start, unit, "real", width=1.0, held=held)

    def periods(self, columns: Sequence[int], start: Any) -> Guess:
        """The likelihood has a narrow peak at the period, so an unset one starts from the strongest cycle left."""
        if start is None:
            data = self.spread.data
            seen = data.observed[self.outputs[0]]
            found = np.array(
                [next_period(data.X[seen, c], data.Y[seen, self.outputs[0]], self.cycles) for c in columns]
            )
            start = found[0] if len(columns) == 1 else found
        return Guess(start, start, width=2.0, limits=(-9, 9), role="period")

    def ratio(self, start: Any = 1.0, most: float = 1e4) -> Guess:
        """A positive number without units."""
        return Guess(start, start, width=2.0, limits=(-9, np.log(most / np.asarray(start))), role="ratio")

    def variance(self) -> Guess:
        unit = self.mean_variance if self.size == "output" else 1.0
        start = 1.0 if self.size == "held" else self.share * unit
        return Guess(start, unit, width=3.0, limits=(-18, 14), held=self.size == "held", role="signal")

    def variances(self, share: float, shared: bool) -> Guess:
        unit = self.mean_variance if shared else self.y_variance
        return Guess(share * self.share * unit, unit, centre=np.log(share), width=3.0, limits=(-18, 14), role="signal")

    def own_variances(self, shared: bool) -> Guess:
        """κ of W Wᵀ + diag(κ). Many would together bend the kernel to fit their noise, so they start dormant."""
        share = MANY_OUTPUTS_SHARE / self.m**2
        if share >= OWN_SHARE or not self.has_noise:
            return self.variances(OWN_SHARE, shared)
        return replace(self.variances(share, shared), awake=np.log(OWN_SHARE))

    def _correlation(self) -> Array:
        return self.spread.y_correlation[np.ix_(self.outputs, self.outputs)]

    def output_covariance(self) -> Guess:
        std = np.sqrt(self.y_variance)
        start = self.share * self._correlation() * np.outer(std, std)
        return Guess(start, self.y_variance, "covariance", centre=-1.0, width=3.0, limits=(-18, 14), role="signal")

    def loadings(self, count: int) -> Guess:
        """W of W Wᵀ + diag(κ): principal components of the outputs, later ones for later terms of a sum."""
        require_memory(PARAMETER_BYTES * self.m * count, f"learning W of rank {count:,}")
        std = np.sqrt(self.y_variance)[:, None]
        values, vectors = np.linalg.eigh(self._correlation())
        chosen = -1 - (self.rank * count + np.arange(count)) % self.m
        start = std * _upright(vectors[:, chosen] * np.sqrt(values[chosen]))
        return Guess(start, std, "real", width=10.0, role="loading")

    def positions(self, dimensions: int) -> Array:
        """Places for the outputs, near together where their levels and their correlations are alike."""
        level = self.spread.y_mean[list(self.outputs)]
        features = np.column_stack([(level - level.mean()) / np.sqrt(self.mean_variance), self._correlation()])
        left, sizes, _ = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
        places = np.zeros((self.m, dimensions))
        places[:, : self.m] = _upright(left * sizes)[:, :dimensions]
        return 0.5 * places / (places[:, 0].std() or 1.0)

    def noise(self, ndim: int) -> Guess:
        """One variance for all outputs, one for each, or their covariance."""
        unit = self.y_variance if ndim else self.mean_variance
        start = NOISE_SHARE * (np.diag(unit) if ndim == 2 else unit)
        limits = (np.log(NOISE_FLOOR), 5.0)
        return Guess(start, unit, "covariance" if ndim == 2 else "positive", -4.0, 3.0, limits, role="noise")

    def level(self, shared: bool) -> Guess:
        """A constant mean."""
        mean, std = self.spread.y_mean[list(self.outputs)], np.sqrt(self.y_variance)
        start, unit = (mean.sum() / self.m, std.sum() / self.m) if shared else (mean, std)
        return Guess(start, unit, "real", width=10.0, origin=start)


def _upright(vectors: Array) -> Array:
    """Columns whose arbitrary signs are set so that their first entries are not negative."""
    return np.where(vectors[0] < 0, -vectors, vectors)


def _leads(x: Array, Y: Array) -> Array:
    """How far each output leads the first: their cross-correlation's peak, within a quarter of the range."""
    order, grid = np.argsort(x), np.linspace(x.min(), x.max(), 512)
    curves = [np.interp(grid, x[order][~np.isnan(y)], y[~np.isnan(y)]) for y in Y[order].T]
    first, lags = curves[0] - curves[0].mean(), np.arange(-128, 129)
    peaks = [
        np.abs(np.correlate(first, curve - curve.mean(), "full")[len(grid) - 1 + lags]).argmax() for curve in curves
    ]
    return lags[peaks] * (grid[1] - grid[0])
