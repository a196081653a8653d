"""Priors for `fastgp.Parameter(value, prior=...)`. Each is a density of the value, entry by entry."""

import math
from dataclasses import dataclass

import numpy as np

from fastgp.arrays import Array

__all__ = ["Gamma", "LogNormal", "Normal"]


def _require_positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} is {value}; expected a positive number")


@dataclass(frozen=True)
class Normal:
    mean: float
    std: float

    def __post_init__(self) -> None:
        _require_positive(std=self.std)

    def logpdf(self, value: Array) -> Array:
        return -0.5 * ((value - self.mean) / self.std) ** 2 - math.log(self.std * math.sqrt(2 * math.pi))


@dataclass(frozen=True)
class LogNormal:
    """The value's natural logarithm is normal around ln(median), with standard deviation `sigma`."""

    median: float
    sigma: float

    def __post_init__(self) -> None:
        _require_positive(median=self.median, sigma=self.sigma)

    def logpdf(self, value: Array) -> Array:
        return Normal(math.log(self.median), self.sigma).logpdf(np.log(value)) - np.log(value)


@dataclass(frozen=True)
class Gamma:
    shape: float
    rate: float

    def __post_init__(self) -> None:
        _require_positive(shape=self.shape, rate=self.rate)

    def logpdf(self, value: Array) -> Array:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        return (self.shape - 1) * np.log(value) - self.rate * value + constant
