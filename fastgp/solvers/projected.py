"""Outputs that are an orthogonal mixture of a few independent GPs, plus white noise in all other directions."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.linalg import along, multiply
from fastgp.lowering.model import Model
from fastgp.solvers.protocol import LOG_2PI, Differentiable, Factorisation, Predictor
from fastgp.solvers.separable import mix


class Projected(Factorisation, Predictor):
    """`model` is the equivalent sum of rank-one ICMs, and `latents` the factorisation of the projected data."""

    def __init__(
        self, model: Model, data: Data, theta: Array, latents: Differentiable, U: Array, scale: Array, noise: float
    ) -> None:
        super().__init__(latents.plan.renamed(f"{latents.plan.name}, projected", model, data), theta)
        self.latents, self.jitter, (m, q) = latents, latents.jitter, U.shape
        self.U, self.loadings, self.projection = U, scale[:, None] * U, U / scale[:, None]
        self.rest = (np.eye(m) - U @ U.T) / np.outer(scale, scale) / noise  # a precision
        self.residuals = self.model.residuals(theta, self.data)
        self.outside = multiply(self.rest, self.residuals)
        volume = (m - q) * (LOG_2PI + math.log(noise)) + 2 * np.log(scale).sum()
        self.log_outside = -0.5 * float(np.sum(self.residuals * self.outside) + self.data.n * volume)

    @property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self.latents.log_likelihood + self.log_outside

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return multiply(self.projection, self.latents.alpha) + self.outside

    def solve(self, vectors: Array) -> Array:
        return mix(self.projection, self.latents.solve(mix(self.projection.T, vectors))) + mix(self.rest, vectors)

    def precision_blocks(self) -> Array:
        return self.projection @ self.latents.precision_blocks() @ self.projection.T + self.rest

    @property
    def predictor(self) -> Predictor:
        return self

    def mean(self, X: Array) -> Array:
        return self.model.prior_mean(self.theta, X) + multiply(self.latents.predictor.mean(X), self.loadings.T)

    def moments(self, X: Array) -> tuple[Array, Array]:
        mean, variance = self.latents.predictor.moments(X)
        level = self.model.prior_mean(self.theta, X)
        return level + multiply(mean, self.loadings.T), multiply(variance, self.loadings.T**2)

    def mean_slopes(self, X: Array) -> Array:
        return along(self.loadings, self.latents.predictor.mean_slopes(X))

    def variance_slopes(self, X: Array) -> Array:
        return along(self.loadings**2, self.latents.predictor.variance_slopes(X))

    def output_covariance(self, X: Array) -> Array:
        return (self.loadings * self.latents.predictor.moments(X)[1][:, None, :]) @ self.loadings.T

    def covariance(self, X: Array, Z: Array) -> Array:
        m, q = self.loadings.shape
        each = np.einsum("qaqb->qab", self.latents.predictor.covariance(X, Z).reshape(q, len(X), q, len(Z)))
        joint = np.einsum("iq,jq,qab->iajb", self.loadings, self.loadings, each, optimize=True)
        return joint.reshape(m * len(X), m * len(Z))
