"""How the errors of a fit vary in size, and how heavy their tails are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgp.arrays import Array

LOG_RANGE = 8.0  # of the noise variance about the model's own


@dataclass(frozen=True, eq=False)
class NoiseProfile:
    """The noise variance is the model's times a factor, whose logarithm is a sum of broken lines: one in each of some
    inputs, and one in the predicted mean. Under a warp, all this is of the transformed outputs."""

    features: Array  # (lines, 2): the output that a line is for, and the column that it reads, or −1 for the mean
    knots: Array  # (lines, most knots), padded with NaN
    heights: Array  # (lines, most knots)
    level: Array  # (m,): added to the lines
    reach: Array  # (m,): so much of the function's variance takes the factor too, where the kernel is what misfits
    df: float = math.inf  # of Student-t tails
    precisions: Array | None = None  # (n, m): by which the fit divided each training value's noise

    @staticmethod
    def flat(m: int, precisions: Array) -> NoiseProfile:
        """One that only weighs the training values."""
        nothing = np.empty((0, 0))
        return NoiseProfile(np.empty((0, 2)), nothing, nothing, np.zeros(m), np.zeros(m), precisions=precisions)

    def described(self, inputs: Sequence[str]) -> str:
        """With the features along which the noise's standard deviation changes by half or more, the largest first."""
        ranges: dict[str, float] = {}
        for column, heights, knots in zip(self.features[:, 1].astype(int), self.heights, self.knots, strict=True):
            name = "the mean" if column < 0 else inputs[column]
            ranges[name] = max(ranges.get(name, 1.0), math.exp(np.ptp(heights[~np.isnan(knots)]) / 2))
        ranked = sorted(ranges, key=lambda name: -ranges[name])
        shown = [f"{name} (std × {ranges[name]:.1f})" for name in ranked[:4] if ranges[name] >= 1.5]
        tails = f"; Student-t tails with {self.df:g} degrees of freedom" if self.df < math.inf else ""
        return (f"varies with {', '.join(shown)}" if shown else "nearly constant") + tails

    def check(self, n: int, d: int, m: int) -> None:
        lines = len(self.features)
        shapes = [part.shape for part in (self.features, self.heights, self.level, self.reach)]
        is_right: Any = shapes == [(lines, 2), self.knots.shape, (m,), (m,)] and self.knots.shape[:-1] == (lines,)
        is_right = is_right and np.all((self.features >= [0, -1]) & (self.features < [m, d])) and self.df > 2
        if self.precisions is not None:
            is_right = is_right and self.precisions.shape == (n, m) and np.all(self.precisions > 0)
        if not (is_right and np.isfinite([self.heights.sum(), self.level.sum()]).all() and np.all(self.reach >= 0)):
            raise ValueError("its noise profile does not describe its data")

    def factors(self, X: Array, mean: Array) -> Array:
        """(n*, m). A line stays level beyond the training data."""
        logs = np.tile(self.level, (len(X), 1))
        for (output, column), knots, heights in zip(self.features.astype(int), self.knots, self.heights, strict=True):
            used, at = ~np.isnan(knots), mean[:, output] if column < 0 else X[:, column]
            logs[:, output] += np.interp(at, knots[used], heights[used])
        return np.exp(logs.clip(-LOG_RANGE, LOG_RANGE))


def rescaled(latent: Array, factors: Array, reach: Array | float) -> Array:
    """The function's variance. Beyond `reach` it comes of being far from the data, which residuals say nothing of."""
    return latent + (factors - 1) * np.minimum(latent, reach)
