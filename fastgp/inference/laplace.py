"""Laplace's approximation: the Gaussian at the posterior's mode, which Newton's method finds."""

from __future__ import annotations

import contextlib
import math
from abc import abstractmethod
from functools import cached_property

import numpy as np

from fastgp.data.dataset import Data
from fastgp.inference.sites import Carried, DenseSitePlan, DenseSites, OnCells
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg import Cholesky, NotPositiveDefinite, Symmetric, multiply
from fastgp.linalg.arrays import Array

MOST_STEPS, MOST_HALVINGS = 200, 60
NEAR_MODE = 1e-5  # nats; from here on a gain is too small to check against rounding
LEAST_GAIN = 1e-12
CAUTIOUS_STEPS, CAUTIOUS_GAIN = 25, 0.05


class AtMode(OnCells):
    """The method, whatever the algebra. Below, H is minus the Hessian of the log likelihood in f."""

    f: Array
    height: float  # the log posterior density at f, up to a constant

    @abstractmethod
    def linearise(self, f: Array) -> Array:
        """Place the sites at f, and return the slope of the log likelihood there."""

    @abstractmethod
    def relax(self, vector: Array) -> Array:
        """(I + HK)⁻¹ · vector."""

    @abstractmethod
    def log_determinant(self) -> float:
        """Of I + KW."""

    @abstractmethod
    def determinant_slope(self) -> Array:
        """The gradient in f of −½ `log_determinant`."""

    @abstractmethod
    def pullback(self, left: Array, right: Array) -> Array:
        """The gradient through K of sum(left * (K @ right)) − ½ `log_determinant`, for two columns each."""

    def weigh(self, vector: Array) -> Array:
        """W · vector."""
        return self.W * vector

    def _height(self, weights: Array, f: Array) -> float:
        with np.errstate(all="ignore"):
            height = float(self.observations.log_density(f).sum() - 0.5 * np.dot(weights, f - self.level))
        return height if math.isfinite(height) else -math.inf

    def _advance(self, step: Array, change: Array, checked: bool = True) -> bool:
        for _ in range(MOST_HALVINGS):
            height = self._height(self.weights + step, self.f + change)
            if height > self.height or not checked:
                self.weights, self.f, self.height = self.weights + step, self.f + change, height
                return True
            step, change = step / 2, change / 2
        return False

    def approach(self, last: Array | None) -> None:
        """Move from the prior mean to somewhere that Newton's method can start from."""
        if last is not None:
            slope = self.linearise(last)
            step = self.relax(slope + self.weigh(last - self.level))
            self._advance(step, self.times(step))

    def climb(self, start: Carried, tolerance: float) -> None:
        self.weights, self.f = np.zeros(len(self.level)), self.level
        self.height = self._height(self.weights, self.f)
        if self.height == -math.inf:
            raise NotPositiveDefinite("the likelihood's log density is not finite at the prior mean")
        self.approach(start.mode)
        previous = math.inf
        for _ in range(MOST_STEPS):
            residual = self.linearise(self.f) - self.weights
            step = self.relax(residual)
            change = self.times(step)
            gain = abs(float(np.dot(residual, change)))
            # The determinant is only first order in the distance from the mode, where the gain is second order.
            settled = gain < max(tolerance**2, LEAST_GAIN) or previous <= gain < NEAR_MODE
            if not self._advance(step, change, gain > NEAR_MODE) or settled:
                break
            previous = gain
        self.converged = self.converged and gain < 100 * NEAR_MODE
        self.carried = Carried(mode=self.f if self.model.is_log_concave else None)

    @cached_property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self.height - 0.5 * self.log_determinant()

    @cached_property
    def pull(self) -> Array:
        """How the determinant responds, through the mode, to a change in the prior mean."""
        return self.relax(self.determinant_slope())

    def covariance_gradient(self) -> Array:
        other = 0.25 * self.weights + 0.5 * self.pull
        return self.pullback(np.column_stack([self.weights, other]), np.column_stack([other, self.weights]))

    def gradient(self) -> Array:
        return super().gradient() + self.model.mean_pullback(self.data.X, self.cells.scatter(self.pull))


class CellByCell(AtMode):
    """For likelihoods of one cell each, so that H is diagonal."""

    H: Array

    @abstractmethod
    def place(self, precisions: Array) -> None: ...

    @property
    @abstractmethod
    def variance(self) -> Array:
        """The derivative of `log_determinant` in each W, which is that cell's posterior variance."""

    def linearise(self, f: Array) -> Array:
        slope, second, self.third = self.observations.derivatives(f)
        self.H = -second
        self.place(self.H)
        return slope

    def determinant_slope(self) -> Array:
        return 0.5 * self.variance * self.third * (self.floor < self.H)

    @cached_property
    def likelihood_scores(self) -> Array:
        weights = [np.ones(len(self.f)), self.times(self.pull), 0.5 * self.variance * (self.floor < self.H)]
        return self.observations.scores("sensitivities", [self.f], np.array(weights))


class DenseLaplace(DenseSites, CellByCell):
    """Where H is negative, as at an outlier, the site has no precision. The mode and the gradient use H itself."""

    def approach(self, last: Array | None) -> None:
        """With several modes, steps on a lower bound lead to one that explains most of the data."""
        if self.model.is_log_concave:
            super().approach(last)
            return
        for _ in range(CAUTIOUS_STEPS):
            before = self.height
            self.place(self.observations.majorant(self.f))
            step = self.cholesky.solve((self.observations.derivatives(self.f)[0] - self.weights) / self.W)
            self._advance(step, self.times(step))
            if self.height - before < CAUTIOUS_GAIN:
                break

    def linearise(self, f: Array) -> Array:
        slope = super().linearise(f)
        self.bent = np.flatnonzero(-self.floor > self.H)
        self.correction: tuple[Array, Cholesky] | None = None
        if len(self.bent):  # Woodbury's identity gives back what W has too much, unless f is near no mode
            responses = np.zeros((len(f), len(self.bent)))
            responses[self.bent, np.arange(len(self.bent))] = 1 / self.W[self.bent]
            self.cholesky.solve(responses, overwrite=True)
            capacity = Symmetric.of(multiply(self.K[self.bent], responses), -1.0)
            capacity.diagonal[:] += 1 / (self.W - self.H)[self.bent]
            with contextlib.suppress(NotPositiveDefinite):
                self.correction = responses, Cholesky(capacity, (0.0,))
        return slope

    def relax(self, vector: Array) -> Array:
        relaxed = self.cholesky.solve(vector / self.W)
        if self.correction is not None:
            responses, capacity = self.correction
            relaxed += multiply(responses, capacity.solve(self.times(relaxed)[self.bent, None]))[:, 0]
        return relaxed

    @cached_property
    def variance(self) -> Array:
        return self.variances(self.precision())[0]

    def pullback(self, left: Array, right: Array) -> Array:
        weights = self.precision()
        weights.add_product(left, right.T, -2.0)
        return -0.5 * self.plan.pullback(self.theta, weights)


class LaplacePlan(DenseSitePlan):
    name = "laplace"

    def __init__(self, model: LatentModel, data: Data) -> None:
        super().__init__(model, data, sweeps=3 if model.is_log_concave else 8)

    def approximate(self, theta: Array, start: Carried, tolerance: float) -> DenseLaplace:
        found = DenseLaplace(self, theta)
        found.climb(start, tolerance)
        return found
