"""What a posterior says about new or held-out values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist

import numpy as np

from fastgp.arrays import Array


@dataclass(frozen=True, eq=False)
class Prediction:
    """Normal predictions, shaped (n*,) or (n*, m) as Y was.

    `std` is of a new observation, noise included; `latent_std` is of the function.
    """

    mean: Array
    std: Array
    latent_std: Array
    # Computed only on request, since it is m times the size of the rest.
    _output_covariance: Callable[[], Array] = field(repr=False)

    @property
    def median(self) -> Array:
        return self.quantile(0.5)

    def quantile(self, probability: float) -> Array:
        """The value that a new observation stays below with this probability."""
        return self.mean + NormalDist().inv_cdf(probability) * self.std

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """(low, high), which holds a new observation with probability `level`."""
        if not 0 < level < 1:
            raise ValueError(f"level is {level}; expected a probability between 0 and 1, such as 0.95")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @cached_property
    def output_covariance(self) -> Array:
        """(n*, m, m): the covariance between a row's outputs, noise included, so its diagonal is std²."""
        return self._output_covariance()


def add_to_diagonals(matrices: Array, values: Array | float) -> Array:
    np.einsum("bjj->bj", matrices)[:] += values
    return matrices
