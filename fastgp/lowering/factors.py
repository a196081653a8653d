"""The factors that a covariance program multiplies. Each says what a solver needs to know of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fastgp.arrays import Array
from fastgp.lowering.interpreted import Formula

NO_SLOTS = range(0)
CATEGORY_PERIOD = (3 + 5**0.5) / 2  # whole numbers wound on this circle fall far apart, like the seeds of a sunflower


def span(slots: range) -> slice:
    return slice(slots.start, slots.stop)


@dataclass(frozen=True, eq=False)
class Factor:
    """variance · profile(Σ over columns of a term weighted by its length scale)."""

    columns: Sequence[int] = ()
    profile: str = "identity"
    variance: range = NO_SLOTS
    lengthscale: range = NO_SLOTS
    extra: range = NO_SLOTS  # the profile's shape, or the periods, shifts or table
    order: float = 2.0
    formula: Formula | None = None

    kind: ClassVar[str]  # its loop in _native/native.h; for the compiler alone
    is_stationary: ClassVar[bool] = True  # so k(x, x) is the same everywhere
    is_radial: ClassVar[bool] = False  # it falls with distance in its `metric`, so the nearest points tell the most
    reads_codes: ClassVar[bool] = False  # its columns are categories, in which there is no derivative
    reads_output: ClassVar[bool] = False  # from a point's last column

    @property
    def splits_by_column(self) -> bool:
        """The exponential of a sum over columns is a product over them."""
        return self.profile == "squared_exponential"

    def axes(self) -> list[Factor]:
        """Factors of as few columns each as can be, whose product is this one."""
        if not self.splits_by_column:
            return [self]

        def own(slots: range, c: int) -> range:
            return slots[c : c + 1] if len(slots) > 1 else slots

        return [
            replace(
                self,
                columns=(column,),
                variance=NO_SLOTS if c else self.variance,
                lengthscale=own(self.lengthscale, c),
                extra=own(self.extra, c),
            )
            for c, column in enumerate(self.columns)
        ]

    def lengths(self, theta: Array) -> Array | float:
        """The shortest distance over which it changes: along each of its columns, or one for all."""
        return theta[span(self.lengthscale)] if self.lengthscale else np.inf

    def metric(self, theta: Array, outputs: slice) -> tuple[Array | float, Array | float]:
        """For neighbours among some outputs: each column's weight 1/ℓ², and its period, which is 0 if straight."""
        return self.lengths(theta) ** -2.0, 0.0

    def shifts(self, theta: Array) -> Array | None:
        """(m, columns): how far each output's points move before they are compared, if they do."""
        return None


class Constant(Factor):
    kind = "constant"


class Table(Factor):
    """B between two points' outputs. `columns` holds each output's row of B, or −1."""

    kind, reads_output = "table", True


class Euclidean(Factor):
    kind, is_radial = "euclidean", True


class PowerNorm(Factor):
    kind = "power_norm"


class Dot(Factor):
    kind, is_stationary = "dot", False


class Python(Factor):
    """A `formula`, which only `InterpretedProgram` runs. Nothing is known of it."""

    is_stationary = False


class Hamming(Factor):
    kind, reads_codes = "hamming", True

    def metric(self, theta: Array, outputs: slice) -> tuple[Array, float]:
        return theta[span(self.lengthscale)] ** -2.0, CATEGORY_PERIOD


class Periodic(Factor):
    kind = "periodic"

    def lengths(self, theta: Array) -> Array:
        return np.minimum(theta[span(self.lengthscale)], 1) * theta[span(self.extra)] / np.pi

    def metric(self, theta: Array, outputs: slice) -> tuple[Array, Array]:
        return theta[span(self.lengthscale)] ** -2.0, theta[span(self.extra)]


class Convolved(Factor):
    kind, reads_output = "convolved", True

    def _by_output(self, theta: Array, slots: range) -> Array:
        return theta[span(slots)].reshape(-1, len(self.columns))

    def lengths(self, theta: Array) -> Array:
        return self._by_output(theta, self.lengthscale).min(axis=0)

    def metric(self, theta: Array, outputs: slice) -> tuple[Array, float]:
        return (self._by_output(theta, self.lengthscale)[outputs] ** -2.0).mean(axis=0), 0.0

    def shifts(self, theta: Array) -> Array:
        return self._by_output(theta, self.extra)
