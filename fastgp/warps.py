"""Transforms of positive, skewed outputs. The GP models z = warp(y), and predictions come back in y's units."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.linalg.arrays import Array
from fastgp.parameters import Component, parameter

__all__ = ["BoxCox", "Log"]

LEAST_POWER = 1e-18  # zero to rounding, and yet safe to divide by


def _densities(data: Data) -> Array:
    """How many times each value's density counts. A censored one has a probability instead, which no warp changes."""
    return data.filled("weights") * (data.filled("censored") == 0)


class Warp(Component):
    """The Box–Cox family: z = ((y/scale)^power − 1)/power, which at a power of zero is log(y/scale)."""

    power: Any = 0.0
    scale: Any = 1.0

    def applied(self, data: Data) -> Data:
        return replace(data, Y=self.forward(data.Y))

    def _logs(self, Y: Array, name: str = "Y") -> Array:
        if self.power is None:
            raise ValueError("warp.power is not set; give it a value, or call fit to learn it")
        if np.shape(self.power) not in ((), Y.shape[1:]):
            raise ValueError(f"warp.power has {np.size(self.power)} values but there are {Y.shape[1]} outputs")
        for row, column in np.argwhere(Y <= 0)[:1]:
            raise ValueError(
                f"{name} is {Y[row, column]:g} in column {column} at row {row}, but a warp needs positive values; "
                "add a constant, or use no warp"
            )
        return np.log(Y / self.scale)

    @property
    def _safe_power(self) -> Array:
        return np.maximum(self.power, LEAST_POWER)

    def forward(self, Y: Array, name: str = "Y") -> Array:
        """For values (n, m)."""
        return np.expm1(self._logs(Y, name) * self._safe_power) / self._safe_power

    def inverse(self, Z: Array) -> Array:
        """Values of z below those of any positive y give zero."""
        with np.errstate(divide="ignore"):
            return self.scale * np.exp(np.log1p(np.maximum(self._safe_power * Z, -1)) / self._safe_power)

    def inverse_slope(self, Z: Array) -> Array:
        return self.inverse(Z) / np.maximum(1 + self.power * Z, 1e-300)

    def log_slopes(self, Y: Array) -> Array:
        return self._logs(Y) * self.power - np.log(Y)

    def log_jacobian(self, data: Data) -> float:
        return float(np.nansum(_densities(data) * self.log_slopes(data.Y)))

    def gradient(self, data: Data, weights: Array) -> dict[str, Any]:
        """Of sum(weights * z) plus the log Jacobian, in the warp's parameters."""
        return {}


@dataclass(frozen=True, eq=False, repr=False)
class Log(Warp):
    """z = log y."""


@dataclass(frozen=True, eq=False, repr=False)
class BoxCox(Warp):
    """z = ((y/scale)^power − 1)/power. `fit` learns a power in [0, 2] for each output, and for an unset one
    makes `scale` the output's geometric mean, so that z has the same size at any power and in any units."""

    power: Any = parameter("variance")
    scale: Any = 1.0

    def power_slopes(self, Y: Array) -> Array:
        """∂z/∂power, with zeros where Y is missing."""
        logs = np.nan_to_num(self._logs(Y))
        t = logs * self.power
        is_small = np.abs(t) < 1e-3
        wide = np.where(is_small, 1.0, t)
        return logs**2 * np.where(is_small, 1 / 2 + t / 3 + t**2 / 8, (wide * np.exp(wide) - np.expm1(wide)) / wide**2)

    def gradient(self, data: Data, weights: Array) -> dict[str, Any]:
        by_output = np.sum(weights * self.power_slopes(data.Y), axis=0)
        by_output += np.nansum(_densities(data) * self._logs(data.Y), axis=0)
        return {"power": by_output if np.ndim(self.power) else float(by_output.sum())}


def as_warp(warp: Any) -> Warp | None:
    named = {"log": Log, "boxcox": BoxCox}
    if isinstance(warp, str) and warp in named:
        return named[warp]()
    if warp is not None and not isinstance(warp, Warp):
        raise ValueError(f"warp is {warp!r}; expected one of {list(named)}, or an object from fastgp.warps")
    return warp
