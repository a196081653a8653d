"""A normal term to add to the latent functions, independent from row to row."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array, Mask, add_to_diagonals


class Addend(NamedTuple):
    mean: Array  # (n*, functions)
    diagonal: Array  # (n*, functions): a row's covariance is this, plus root · rootᵀ
    root: Array  # (n*, functions, any)

    @property
    def variance(self) -> Array:
        return self.diagonal + np.sum(self.root**2, axis=2)

    def widen(self, std: Array) -> Array:
        return np.sqrt(std**2 + self.variance.reshape(std.shape))

    def covariance(self, rows: slice = slice(None)) -> Array:
        return add_to_diagonals(self.root[rows] @ self.root[rows].transpose(0, 2, 1), self.diagonal[rows])

    def added_to(self, covariance: Callable[..., Array], *rows: slice) -> Array:
        return covariance(*rows) + self.covariance(*rows)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        shared = self.root @ rng.normal(size=(len(self.root), self.root.shape[2], count))
        return (
            self.mean + shared.transpose(2, 0, 1) + np.sqrt(self.diagonal) * rng.normal(size=(count, *self.mean.shape))
        )

    def only(self, cells: Mask) -> Addend:
        return Addend(self.mean * cells, self.diagonal * cells, self.root * cells[:, :, None])

    def without_variance(self) -> Addend:
        return Addend(self.mean, 0 * self.diagonal, 0 * self.root)
