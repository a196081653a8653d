"""Transforms of outputs that are skewed or bounded. The GP models z = warp(y), and predicts in y's units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.input_warps import LogInputs, Ranks, Rescaled
from fastgp.parameters import Component, Parameter, parameter

__all__ = ["BoxCox", "Log", "LogInputs", "Logit", "Ranks", "Rescaled", "YeoJohnson"]

MOST_POWER = 2.0
LEAST_POWER = 1e-18  # zero to rounding, and yet safe to divide by


def _densities(data: Data) -> Array:
    """How many times each value's density counts. A censored one has a probability instead, which no warp changes."""
    return data.filled("weights") * (data.filled("censored") == 0)


class Warp(Component):
    """A rising function of values (n, m)."""

    expected = "positive values"

    def impossible(self, Y: Array) -> Array:
        return Y <= 0

    def _checked(self, Y: Array, name: str = "Y") -> Array:
        for row, column in np.argwhere(self.impossible(Y))[:1]:
            raise ValueError(
                f"{name} is {Y[row, column]:g} in column {column} at row {row}, but this warp needs {self.expected}; "
                "warp='yeojohnson' takes any"
            )
        return Y

    def forward(self, Y: Array, name: str = "Y") -> Array:
        raise NotImplementedError

    def inverse(self, Z: Array) -> Array:
        raise NotImplementedError

    def inverse_slope(self, Z: Array) -> Array:
        raise NotImplementedError

    def log_slopes(self, Y: Array) -> Array:
        raise NotImplementedError

    def started(self, Y: Array) -> Warp:
        """With whatever is unset taken from the values alone."""
        return self

    def applied(self, data: Data) -> Data:
        if (Z := self.forward(data.Y)).shape != data.Y.shape:
            raise ValueError(f"warp has values for {Z.shape[-1]} outputs but Y has {data.m}")
        return replace(data, Y=Z)

    def carried(self, data: Data) -> Data:
        """`applied`, with known variances in Y's units taken along to first order."""
        warped = self.applied(data)
        if data.y_var is None:
            return warped
        y_var = data.y_var / np.nan_to_num(self.inverse_slope(warped.Y), nan=1.0) ** 2
        return replace(warped, per_value={**data.per_value, "y_var": y_var})

    def log_jacobian(self, data: Data) -> float:
        return float(np.nansum(_densities(data) * self.log_slopes(data.Y)))

    def gradient(self, data: Data, weights: Array) -> dict[str, Any]:
        """Of sum(weights * z) plus the log Jacobian, in the warp's parameters."""
        return {}


def _power_of(logs: Array, power: Any) -> Array:
    """(xᵖ − 1)/p, from log x."""
    power = np.maximum(power, LEAST_POWER)
    return np.expm1(logs * power) / power


def _logs_of(Z: Array, power: Any) -> Array:
    """Its inverse. Values below those of any positive x give log 0."""
    power = np.maximum(power, LEAST_POWER)
    with np.errstate(divide="ignore"):
        return np.log1p(np.maximum(power * Z, -1)) / power


def _power_slopes(logs: Array, power: Any) -> Array:
    t = logs * power
    is_small = np.abs(t) < 1e-3
    wide = np.where(is_small, 1.0, t)
    return logs**2 * np.where(is_small, 1 / 2 + t / 3 + t**2 / 8, (wide * np.exp(wide) - np.expm1(wide)) / wide**2)


class Power(Warp):
    """The Box–Cox family: z = ((y/scale)^power − 1)/power, which at a power of zero is log(y/scale)."""

    power: Any = 0.0
    scale: Any = 1.0

    def _checked(self, Y: Array, name: str = "Y") -> Array:
        if self.power is None:
            raise ValueError("warp.power is not set; give it a value, or call fit to learn it")
        if np.shape(self.power) not in ((), Y.shape[1:]):
            raise ValueError(f"warp.power has {np.size(self.power)} values but there are {Y.shape[1]} outputs")
        return super()._checked(Y, name)

    def _logs(self, Y: Array, name: str = "Y") -> Array:
        """The derivative of the log slope in the power."""
        return np.log(self._checked(Y, name) / self.scale)

    def forward(self, Y: Array, name: str = "Y") -> Array:
        return _power_of(self._logs(Y, name), self.power)

    def inverse(self, Z: Array) -> Array:
        return self.scale * np.exp(_logs_of(Z, self.power))

    def inverse_slope(self, Z: Array) -> Array:
        return self.inverse(Z) / np.maximum(1 + self.power * Z, 1e-300)

    def log_slopes(self, Y: Array) -> Array:
        return self._logs(Y) * (self.power - 1) - np.log(self.scale)


@dataclass(frozen=True, eq=False, repr=False)
class Log(Power):
    """z = log y."""


@dataclass(frozen=True, eq=False, repr=False)
class BoxCox(Power):
    """z = ((y/scale)^power − 1)/power. `fit` learns a power in [0, 2] for each output, and for an unset one
    makes `scale` the output's geometric mean, so that z has the same size at any power and in any units."""

    power: Any = parameter("variance")
    scale: Any = 1.0

    @property
    def limits(self) -> tuple[Array, Array]:
        low, high = self.own_rules.get("power", Parameter()).limits
        return np.maximum(low, 0), np.where(np.isfinite(high), high, MOST_POWER)

    def _typical(self, Y: Array) -> Array:
        return np.exp(np.nanmean(Log().forward(Y), axis=0))

    def started(self, Y: Array) -> BoxCox:
        """The powers that make each output most nearly normal on its own."""
        if self.power is not None:
            return self
        scale, powers = self._typical(Y), np.linspace(0, MOST_POWER, 21)
        trials = (self.at(power=power, scale=scale) for power in powers)
        spreads = [np.nanstd(t.forward(Y), axis=0) / np.exp(np.nanmean(t.log_slopes(Y), axis=0)) for t in trials]
        return self.replace(power=np.clip(powers[np.argmin(spreads, axis=0)], *self.limits), scale=scale)

    def power_slopes(self, Y: Array) -> Array:
        """∂z/∂power, with zeros where Y is missing."""
        return _power_slopes(np.nan_to_num(self._logs(Y)), self.power)

    def gradient(self, data: Data, weights: Array) -> dict[str, Any]:
        by_output = np.sum(weights * self.power_slopes(data.Y), axis=0)
        by_output += np.nansum(_densities(data) * self._logs(data.Y), axis=0)
        return {"power": by_output if np.ndim(self.power) else float(by_output.sum())}


@dataclass(frozen=True, eq=False, repr=False)
class YeoJohnson(BoxCox):
    """With t = (y − origin)/scale: z = ((1 + t)^power − 1)/power above the origin, and below it the mirror image at
    2 − power. It takes zeros and either sign. For an unset power, `fit` makes `scale` the median of |y − origin|."""

    origin: Any = 0.0

    def check(self) -> None:
        if self.power is not None and np.max(self.power) > MOST_POWER:
            raise ValueError(f"power is {self.power}; expected at most {MOST_POWER:g}")

    def impossible(self, Y: Array) -> Array:
        return np.zeros(Y.shape, dtype=bool)

    def _typical(self, Y: Array) -> Array:
        return np.array([np.median(y[y > 0]) if (y > 0).any() else 1.0 for y in np.abs(Y - self.origin).T])

    def _logs(self, Y: Array, name: str = "Y") -> Array:
        t = (self._checked(Y, name) - self.origin) / self.scale
        return np.sign(t) * np.log1p(np.abs(t))

    def _powers(self, sides: Array) -> Array:
        return np.where(sides < 0, MOST_POWER - self.power, self.power)

    def forward(self, Y: Array, name: str = "Y") -> Array:
        logs = self._logs(Y, name)
        return np.sign(logs) * _power_of(np.abs(logs), self._powers(logs))

    def inverse(self, Z: Array) -> Array:
        return self.origin + self.scale * np.sign(Z) * np.expm1(_logs_of(np.abs(Z), self._powers(Z)))

    def inverse_slope(self, Z: Array) -> Array:
        powers = self._powers(Z)
        return self.scale * np.exp(_logs_of(np.abs(Z), powers) * (1 - powers))

    def power_slopes(self, Y: Array) -> Array:
        logs = np.nan_to_num(self._logs(Y))
        return _power_slopes(np.abs(logs), self._powers(logs))


@dataclass(frozen=True, eq=False, repr=False)
class Logit(Warp):
    """z = log((y + margin)/(1 − y + margin)), for fractions. Predictions stay within [0, 1].

    A margin lets y be exactly 0 or 1. Unset, it is none or, if some value needs one, half the least gap from an end.
    """

    margin: Any = None

    expected = "fractions, and a margin if one is exactly 0 or 1"

    def check(self) -> None:
        if self.margin is not None and not 0 <= self.margin < np.inf:
            raise ValueError(f"margin is {self.margin!r}; expected a small number, not below zero")

    def impossible(self, Y: Array) -> Array:
        return (Y <= 0) | (Y >= 1) if self.margin == 0 else (Y < 0) | (Y > 1)

    def started(self, Y: Array) -> Logit:
        if self.margin is not None:
            return self
        gaps = np.minimum(self._checked(Y), 1 - Y)
        return Logit(float(np.min(gaps, where=gaps > 0, initial=0.5) / 2 * np.any(gaps == 0)))

    def _sides(self, Y: Array, name: str = "Y") -> tuple[Array, Array]:
        margin = self.margin or 0.0
        return np.log(Logit(margin)._checked(Y, name) + margin), np.log(1 - Y + margin)

    def forward(self, Y: Array, name: str = "Y") -> Array:
        return np.subtract(*self._sides(Y, name))

    def _unclipped(self, Z: Array) -> Array:
        margin = self.margin or 0.0
        return (1 + 2 * margin) * np.exp(np.minimum(Z, 0)) / (1 + np.exp(-np.abs(Z))) - margin

    def inverse(self, Z: Array) -> Array:
        return np.clip(self._unclipped(Z), 0, 1)

    def inverse_slope(self, Z: Array) -> Array:
        margin, y = self.margin or 0.0, self._unclipped(Z)
        return np.where(np.abs(y - 0.5) > 0.5 + 1e-12, 0.0, (y + margin) * (1 - y + margin) / (1 + 2 * margin))

    def log_slopes(self, Y: Array) -> Array:
        return np.log1p(2 * (self.margin or 0.0)) - np.add(*self._sides(Y))


NAMED: dict[str, type[Warp]] = {"log": Log, "boxcox": BoxCox, "yeojohnson": YeoJohnson, "logit": Logit}


def as_warp(warp: Any) -> Warp | None:
    if isinstance(warp, str) and warp in NAMED:
        return NAMED[warp]()
    if warp is not None and not isinstance(warp, Warp):
        raise ValueError(f"warp is {warp!r}; expected one of {list(NAMED)}, or an object from fastgp.warps")
    return warp
