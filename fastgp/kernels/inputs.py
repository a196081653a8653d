"""Kernels over the inputs. Below, r² = Σ (x − z)²/ℓ² over the kernel's columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fastgp.kernels.base import Kernel, as_positions, resolve_positions
from fastgp.lowering import factors
from fastgp.lowering.factors import Factor
from fastgp.lowering.program import Products, Scope
from fastgp.lowering.scales import Guess, Guesses, Scales
from fastgp.parameters import parameter

__all__ = [
    "SE",
    "Categorical",
    "Constant",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "Periodic",
    "PoweredExponential",
    "RationalQuadratic",
]


@dataclass(frozen=True, eq=False, repr=False)
class Scaled(Kernel):
    """variance · profile(a sum over columns, each divided by its length scale).

    A scalar `lengthscale` is shared by the columns and a vector has one for each. Left unset, `fit` learns
    one for each, or a shared one with `ard=False`. `columns` picks the inputs; by default, all.
    """

    lengthscale: Any = parameter("positive")
    variance: Any = parameter("variance", unset=1.0)
    columns: Any = None
    ard: bool = True

    distances: ClassVar[tuple[str, ...]] = ("lengthscale",)
    lowers_to: ClassVar[type[Factor]] = factors.Euclidean
    profile: ClassVar[str] = "squared_exponential"

    def check(self) -> None:
        self._settle(columns=as_positions("columns", self.columns))
        if not self.ard and np.ndim(self.lengthscale) > 0:
            raise ValueError(f"lengthscale has {self.lengthscale.size} values but ard=False; give one number")

    def products(self, scope: Scope) -> Products:
        columns = resolve_positions("columns", self.columns, scope.d)
        lengthscale = scope.per_column("lengthscale", len(columns))
        factor = self.lowers_to(columns, self.profile, scope.slots("variance"), lengthscale)
        return [(self._completed(factor, scope),)]

    def _completed(self, factor: Factor, scope: Scope) -> Factor:
        """The factor with any further parameters of this kernel."""
        return factor

    def guess(self, scales: Scales) -> Guesses:
        columns = resolve_positions("columns", self.columns, scales.d)
        shared = not self.ard or isinstance(self.lengthscale, float)
        return {"variance": scales.variance(), **self._shape_guesses(scales, columns, shared)}

    def _shape_guesses(self, scales: Scales, columns: Sequence[int], shared: bool) -> Guesses:
        return {"lengthscale": scales.lengths(columns, shared)}


class SE(Scaled):
    """Squared exponential: variance · exp(−r²/2)."""


class Matern12(Scaled):
    """variance · exp(−r)."""

    profile = "matern12"


class Matern32(Scaled):
    """variance · (1 + t) exp(−t), with t = √3 r."""

    profile = "matern32"


class Matern52(Scaled):
    """variance · (1 + t + t²/3) exp(−t), with t = √5 r."""

    profile = "matern52"


@dataclass(frozen=True, eq=False, repr=False)
class RationalQuadratic(Scaled):
    """variance · (1 + r²/(2α))^−α: a mixture of squared exponentials at many length scales."""

    alpha: Any = parameter("positive")

    profile = "rational_quadratic"

    def _completed(self, factor: Factor, scope: Scope) -> Factor:
        return replace(factor, extra=scope.slots("alpha"))

    def _shape_guesses(self, scales: Scales, columns: Sequence[int], shared: bool) -> Guesses:
        return {"lengthscale": scales.lengths(columns, shared), "alpha": scales.ratio()}


@dataclass(frozen=True, eq=False, repr=False)
class PoweredExponential(Scaled):
    """variance · exp(−‖(x − z)/ℓ‖ₚ^power). `p` is 1 for the Manhattan distance and 2 for the Euclidean.

    It is a covariance when 0 < power ≤ p ≤ 2; with a single column, when 0 < power ≤ 2.
    """

    power: Any = parameter("positive")
    p: float = 2.0

    profile = "powered_exponential"

    def check(self) -> None:
        super().check()
        if not 0 < self.p <= 2:
            raise ValueError(f"p is {self.p}, which gives no valid covariance in general; expected 0 < p ≤ 2")
        known = self.columns if self.columns is not None else np.atleast_1d(self.lengthscale)
        self._check_power(len(known))

    def _check_power(self, columns: int) -> None:
        if self.power is not None and np.max(self.power) > self._most_power(columns):
            raise ValueError(
                f"power is {self.power} with p = {self.p:g}, which is not a valid (positive definite) covariance: the "
                "power can be at most 2, and over two or more columns at most p"
            )

    def _most_power(self, columns: int) -> float:
        return 2.0 if columns == 1 else self.p

    def _completed(self, factor: Factor, scope: Scope) -> Factor:
        self._check_power(len(factor.columns))
        norm = factors.Euclidean if self.p == 2 else factors.PowerNorm
        return norm(factor.columns, self.profile, factor.variance, factor.lengthscale, scope.slots("power"), self.p)

    def _shape_guesses(self, scales: Scales, columns: Sequence[int], shared: bool) -> Guesses:
        most = self._most_power(len(columns))
        return {"lengthscale": scales.lengths(columns, shared), "power": scales.ratio(0.75 * most, most)}


def _unitless(scales: Scales, columns: Sequence[int], shared: bool) -> Guess:
    return scales.ratio(1.0 if shared else np.ones(len(columns)))


@dataclass(frozen=True, eq=False, repr=False)
class Periodic(Scaled):
    """variance · exp(−2 Σ sin²(π(x − z)/period)/ℓ²). Here ℓ has no units."""

    period: Any = parameter("positive")

    distances = ("period",)
    lowers_to = factors.Periodic

    def _completed(self, factor: Factor, scope: Scope) -> Factor:
        return replace(factor, extra=scope.per_column("period", len(factor.columns)))

    def _shape_guesses(self, scales: Scales, columns: Sequence[int], shared: bool) -> Guesses:
        return {"lengthscale": _unitless(scales, columns, shared), "period": scales.periods(columns, self.period)}


class Categorical(Scaled):
    """variance · exp(−½ Σ [x ≠ z]/ℓ²), for columns of category codes. A short ℓ makes categories unrelated."""

    lowers_to = factors.Hamming

    def _shape_guesses(self, scales: Scales, columns: Sequence[int], shared: bool) -> Guesses:
        return {"lengthscale": _unitless(scales, columns, shared)}


class Linear(Scaled):
    """variance · Σ x z/ℓ². The variance and the length scales share one scale, so `fit` holds the variance."""

    lowers_to = factors.Dot
    profile = "identity"

    def guess(self, scales: Scales) -> Guesses:
        guesses = super().guess(scales)
        if not self.is_fixed("lengthscale"):
            guesses["variance"] = guesses["variance"].kept()
        return guesses

    def _shape_guesses(self, scales: Scales, columns: Sequence[int], shared: bool) -> Guesses:
        return {"lengthscale": scales.slopes(columns, shared)}


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Kernel):
    """variance, between any two points."""

    variance: Any = parameter("variance", unset=1.0)

    def products(self, scope: Scope) -> Products:
        return [(factors.Constant(variance=scope.slots("variance")),)]

    def guess(self, scales: Scales) -> Guesses:
        return {"variance": scales.variance()}
