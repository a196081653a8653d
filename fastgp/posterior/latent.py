"""Latent functions that are jointly normal given the data, known through one factorisation."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgp.arrays import Array, blocks, evenly_spaced
from fastgp.data.dataset import Data
from fastgp.fitting.report import Report
from fastgp.linalg import multiply
from fastgp.linalg.memory import require_memory
from fastgp.posterior.conditioned import Conditioned
from fastgp.posterior.covariance import joint_covariance, square_covariance
from fastgp.posterior.gradients import Gradient, mean_gradient
from fastgp.posterior.sampling import latent_draws, noise_draws
from fastgp.posterior.uncertainty import Uncertainty
from fastgp.solvers.protocol import Factorisation
from fastgp.solvers.updated import extend

if TYPE_CHECKING:
    from fastgp.fittable import Fittable


class Latent(Conditioned):
    """All that concerns the functions. A subclass adds how observations are distributed around them."""

    def __init__(
        self,
        model: Fittable,
        data: Data,
        report: Report | None = None,
        factorisation: Factorisation | None = None,
        appended: int = 0,
    ) -> None:
        super().__init__(model, data, report)
        self._factorisation, self.appended = factorisation, appended

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "uncertainty"} | {"_factorisation": None}

    @property
    def factorisation(self) -> Factorisation:
        if self._factorisation is None:
            found = self.model.factorise(self.data.before(self.appended) if self.appended else self.data)
            self._factorisation = self._grown(found, self.data) if self.appended else found
        return self._factorisation

    @property
    def factorisations(self) -> list[Factorisation]:
        return [self.factorisation]

    @cached_property
    def uncertainty(self) -> Uncertainty | None:
        """That of the parameters, if they were fitted under the default priors."""
        return Uncertainty(self.model, self.factorisation, self.report) if self.report and self.report.freedom else None

    @property
    def plug_in(self) -> Latent:
        twin = copy.copy(self)
        twin._factorisation, twin.report = self.factorisation, None
        return twin

    def _grown(self, factorisation: Factorisation, data: Data) -> Factorisation:
        """The factorisation of data that begin with those of another."""
        extended = extend(factorisation, data.less_offset(), self.model.solver, self.model.max_memory)
        return extended or self.model.factorise(data)

    @abstractmethod
    def noise(self) -> Array:
        """(m, m): the covariance that an observation adds to the functions'."""

    def new_noise(self) -> Array:
        """`noise`, with the uncertainty of its size."""
        doubt = self.uncertainty
        return self.noise() * (np.outer(doubt.noise_stretch, doubt.noise_stretch) if doubt else 1.0)

    def shaped(self, values: Array) -> Array:
        """Values with a last axis of functions, of which one output of classes has several."""
        return self.data.shaped(values) if values.shape[-1] == 1 else values

    def latent_mean(self, X: Array) -> Array:
        return self.shaped(self.factorisation.predictor.mean(X))

    def latent_moments(self, X: Array) -> tuple[Array, Array, Array]:
        """The mean, the variance, and that if the parameters were known, each (n*, functions)."""
        mean, plain = self.factorisation.predictor.moments(X)
        return mean, self.uncertainty.variance(X, plain) if self.uncertainty else plain, plain

    def latent_covariance(self, X: Array, rows: slice = slice(None)) -> Array:
        """Between the functions at each of some rows."""
        plain = self.factorisation.predictor.output_covariance(X[rows])
        return self.uncertainty.output_covariance(X[rows], plain) if self.uncertainty else plain

    def covariance(self, X: Array, Z: Array | None, noise: bool) -> Array:
        added = self.new_noise() if noise else None
        found = square_covariance(self.factorisation, X) if Z is None else joint_covariance(self.factorisation, X, Z)
        if self.uncertainty:
            left, down = self.uncertainty.stacked(X)
            right, across = (left, down) if Z is None else self.uncertainty.stacked(Z)
            for rows in blocks(len(found), 2 * found.shape[1]):
                found[rows] = (found[rows] + multiply(left[rows], right.T)) * np.outer(down[rows], across)
        if added is not None and Z is None:
            np.einsum("ibjb->bij", found.reshape((len(added), len(X)) * 2))[:] += added
        return found

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        added, doubt = self.new_noise() if noise else None, self.uncertainty
        if len(X) == 0:
            return self.shaped(np.empty((count, 0, self.factorisation.model.m)))
        draws = latent_draws(self.factorisation, X, count, exact, rng)
        if doubt:
            features, stretch = doubt.stacked(X)
            draws += multiply(features, rng.standard_normal((features.shape[1], count))).reshape(draws.shape)
            draws *= stretch.reshape(len(draws), -1, 1)
        if added is not None:
            draws += noise_draws(added, None, len(X), count, rng)
        if doubt:
            draws *= doubt.scales(count, rng)
        return self.shaped(np.add(draws.T, self.factorisation.predictor.mean(X), order="C"))

    def gradient(self, X: Array) -> Gradient:
        require_memory(8.0 * self.factorisation.model.m * X.size, f"the gradient at {len(X):,} points")
        return Gradient(self._slopes(mean_gradient, X), partial(self._slopes, self._std_gradient, X.copy()))

    def _std_gradient(self, factorisation: Factorisation, X: Array) -> Array:
        """Zero where the std is: it has a corner there."""
        slopes, std = factorisation.predictor.variance_slopes(X), np.sqrt(self.latent_moments(X)[1])[:, :, None]
        if doubt := self.uncertainty:
            slopes += doubt.added_slopes(X)
            slopes *= doubt.stretch[:, None] ** 2
        return slopes / np.where(std > 0, 2 * std, np.inf)

    def _slopes(self, differentiate: Callable[[Factorisation, Array], Array], X: Array) -> Array:
        found = differentiate(self.factorisation, X)
        return found[:, 0] if self.data.is_vector and found.shape[1] == 1 else found

    def output_correlation(self) -> Array:
        X = self.data.X[evenly_spaced(self.data.n, 16)]
        covariance = self.factorisation.model.prior_output_covariance(self.factorisation.theta, X).mean(axis=0)
        std = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        correlation = np.clip(covariance / np.outer(std, std), -1, 1)
        np.fill_diagonal(correlation, 1)
        return correlation
