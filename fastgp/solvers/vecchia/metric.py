"""Coordinates in which near points are the ones that a model's kernel finds alike."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from fastgp.arrays import Array, evenly_spaced
from fastgp.lowering.factors import span
from fastgp.lowering.model import Model

STEPS_PER_OCTAVE = 4  # scales are rounded, so that neighbours stay the same under small changes of θ
NEGLIGIBLE = 1e-7  # of the largest scale


class Metric:
    """Each axis is a column, straight or wound on a circle, weighted by variance/ℓ² over the kernel's factors.

    The variances are those of one output or, by default, each term's mean share of the outputs'.
    """

    def __init__(self, model: Model, theta: Array, X: Array, output: int | None = None) -> None:
        weights: dict[tuple[int, float], float] = defaultdict(float)  # by column and period, which is 0 if straight
        self.shifts = np.zeros((model.m, X.shape[1]))
        among = slice(None) if output is None else slice(output, output + 1)
        shares = np.zeros((len(model.terms), model.m))
        for own, term in zip(shares, model.terms, strict=True):
            own[list(term.outputs)] = term.B(theta).diagonal()
        shares /= model.prior_variance(theta, X[:1])[0] + 1e-150
        for term, share in zip(model.terms, shares[:, among].mean(axis=1), strict=True):
            for product in term.products:
                size = share * np.prod([theta[span(factor.variance)].prod() for factor in product])
                for factor in product:
                    if (shifts := factor.shifts(theta)) is not None:
                        self.shifts[:, factor.columns] = shifts
                    for column, precision, period in np.broadcast(factor.columns, *factor.metric(theta, among)):
                        weights[column, period] += size * precision

        columns, periods = np.array(list(weights) or [(0, 0.0)]).T
        columns, self.origin = columns.astype(np.intp), X[0]
        stds = (X[evenly_spaced(len(X), 10_000)] - X[0]).std(axis=0)[columns]
        stds[(periods > 0) | (stds == 0)] = 1
        scales = np.sqrt(list(weights.values()) or [1.0]) * stds + 1e-300
        kept = scales >= NEGLIGIBLE * scales.max()
        self.steps = np.rint(STEPS_PER_OCTAVE * np.log2(scales / scales.max()))
        self.scales = (2 ** (self.steps / STEPS_PER_OCTAVE) / stds)[kept]
        self.columns, self.periods = columns[kept], periods[kept]

    def __call__(self, X: Array, outputs: Array | None = None) -> Array:
        """With `outputs`, the points move by those outputs' shifts."""
        places = X.take(self.columns, axis=1)
        places -= self.origin[self.columns]
        if outputs is not None and self.shifts.any():
            places += self.shifts[:, self.columns][outputs.astype(np.intp)]
        wound = self.periods > 0
        if not wound.any():
            return np.multiply(places, self.scales, out=places)
        angles, radii = 2 * np.pi * places[:, wound] / self.periods[wound], self.scales[wound]
        axes = [(places * self.scales)[:, ~wound], radii * np.cos(angles), radii * np.sin(angles)]
        return np.ascontiguousarray(np.hstack(axes))

    def stretch_from(self, other: Metric) -> float:
        """The most that the ratio of two axes differs from the other metric's, as a factor from 1 up.

        Axes that are slight in both do not count.
        """
        if len(self.steps) != len(other.steps):
            return np.inf
        change = np.maximum(self.steps, -6 * STEPS_PER_OCTAVE) - np.maximum(other.steps, -6 * STEPS_PER_OCTAVE)
        return float(2 ** (np.ptp(change) / STEPS_PER_OCTAVE))
