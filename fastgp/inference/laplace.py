"""Laplace's approximation: the Gaussian at the posterior's mode, which Newton's method finds."""

from __future__ import annotations

import contextlib
import math
from abc import abstractmethod
from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.inference.regression import CellRegression, Pair
from fastgp.inference.sites import Carried, OnCells
from fastgp.linalg import Cholesky, NotPositiveDefinite, Symmetric, multiply

MOST_STEPS, MOST_HALVINGS = 200, 60
NEAR_MODE = 1e-5  # nats; from here on a gain is too small to check against rounding
LEAST_GAIN = 1e-12
CAUTIOUS_STEPS, CAUTIOUS_GAIN = 25, 0.05


class AtMode(OnCells):
    """Below, H is minus the Hessian of the log likelihood in f."""

    name = "laplace"
    f: Array
    density: float  # the log likelihood at f

    @abstractmethod
    def linearise(self, f: Array) -> Array:
        """Place the sites at f, and return the slope of the log likelihood there."""

    @abstractmethod
    def determinant_slope(self) -> Array:
        """The gradient in f of −½ log |I + KW|."""

    def corrected(self, step: Array, change: Array) -> Pair:
        """A response under W, as one under H."""
        return step, change

    def _log_density(self, f: Array) -> float:
        with np.errstate(all="ignore"):
            total = float(self.observations.log_density(f).sum())
        return total if math.isfinite(total) else -math.inf

    def _advance(self, step: Array, change: Array, checked: bool = True) -> float:
        """Go as much of the way as raises the log posterior density, and return the rise."""
        for _ in range(MOST_HALVINGS):
            density = self._log_density(self.f + change)
            gain = density - self.density - float(np.dot(change, self.weights + 0.5 * step))
            if gain > 0 or not checked:
                self.weights, self.f, self.density = self.weights + step, self.f + change, density
                return gain
            step, change = step / 2, change / 2
        return -math.inf

    def _step(self) -> Pair:
        return self.regression.step_from(self.weights, self.f - self.level)

    def approach(self, last: Array | None) -> None:
        """Move from the prior mean to somewhere that Newton's method can start from."""
        if last is not None:
            self.linearise(last)
            self._advance(*self._step())

    def iterate(self, start: Carried, tolerance: float) -> bool:
        self.weights, self.f, self.density = np.zeros(len(self.level)), self.level, self._log_density(self.level)
        if self.density == -math.inf:
            raise NotPositiveDefinite("the likelihood's log density is not finite at the prior mean")
        self.approach(start.mode)
        # The determinant is only first order in the distance from the mode, where the gain is second order.
        previous, enough = math.inf, max(tolerance**2, LEAST_GAIN)
        near = max(NEAR_MODE, tolerance) if self.plan.algebra.is_approximate else NEAR_MODE
        for _ in range(MOST_STEPS):
            residual = self.linearise(self.f) - self.weights
            step, change = self.corrected(*self._step())
            gain = abs(float(np.dot(residual, change)))
            if self._advance(step, change, gain > near) == -math.inf or gain < enough or previous <= gain < near:
                break
            previous = gain
        self.carried = Carried(mode=self.f if self.model.is_log_concave else None)
        fit = float(np.dot(self.weights, self.f - self.level))
        self.log_likelihood = self.density - 0.5 * (fit + self.regression.log_determinant())
        return gain < 100 * near

    @cached_property
    def pull(self) -> Pair:
        """How the determinant responds, through the mode, to a change in the prior mean; and K times that."""
        return self.corrected(*self.regression.respond(self.determinant_slope()))

    def gradient(self) -> Array:
        return self.regression.pulled_gradient(self.pull) + self.likelihood_scores[0]


class CellByCell(AtMode):
    """For likelihoods of one cell each, so that H is diagonal.

    Where H is negative, as at an outlier, the site has no precision. The mode and the gradient use H itself.
    """

    regression: CellRegression

    def _place(self, precisions: Array, slope: Array, f: Array) -> None:
        W = np.maximum(precisions, self.floor)
        self.regression.place(W, slope + W * (f - self.level))

    def approach(self, last: Array | None) -> None:
        """With several modes, steps on a lower bound lead to one that explains most of the data."""
        if self.model.is_log_concave:
            super().approach(last)
            return
        for _ in range(CAUTIOUS_STEPS):
            self._place(self.observations.majorant(self.f), self.observations.derivatives(self.f)[0], self.f)
            if self._advance(*self._step()) < CAUTIOUS_GAIN:
                break

    def linearise(self, f: Array) -> Array:
        slope, second, self.third = self.observations.derivatives(f)
        self.H = -second
        self._place(self.H, slope, f)
        self.bent = np.flatnonzero(-self.floor > self.H) if not self.model.is_log_concave else np.arange(0)
        self.correction: tuple[Pair, Cholesky] | None = None
        if len(self.bent):  # Woodbury's identity gives back what W has too much, unless f is near no mode
            forces = np.zeros((len(f), len(self.bent)))
            forces[self.bent, np.arange(len(self.bent))] = 1
            responses = self.regression.respond(forces)
            capacity = Symmetric.of(responses[1][self.bent], -1.0)
            capacity.diagonal[:] += 1 / (self.regression.W - self.H)[self.bent]
            with contextlib.suppress(NotPositiveDefinite):
                self.correction = responses, Cholesky(capacity, (0.0,))
        return slope

    def corrected(self, step: Array, change: Array) -> Pair:
        if self.correction is None:
            return step, change
        (steps, changes), capacity = self.correction
        shares = capacity.solve(change[self.bent, None])
        return step + multiply(steps, shares)[:, 0], change + multiply(changes, shares)[:, 0]

    @cached_property
    def _by_precision(self) -> Array:
        """The derivative of ½ log |I + KW| in each H."""
        return 0.5 * self.regression.variances()[0] * (self.floor < self.H)

    def determinant_slope(self) -> Array:
        return self._by_precision * self.third

    @cached_property
    def likelihood_scores(self) -> Array:
        shares = np.array([np.ones(len(self.f)), self.pull[1], self._by_precision])
        return self.observations.scores("sensitivities", [self.f], shares)
