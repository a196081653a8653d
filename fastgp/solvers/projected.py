"""Outputs that are an orthogonal mixture of a few independent GPs, plus white noise in all other directions."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from fastgp.data.dataset import Data
from fastgp.linalg import along, multiply
from fastgp.linalg.arrays import Array
from fastgp.lowering.model import Model
from fastgp.solvers.protocol import LOG_2PI, Factorisation, Plan
from fastgp.solvers.separable import mix


class ProjectedPlan(Plan):
    """`model` is the equivalent sum of rank-one ICMs, and `latents` the factorisation of the projected data."""

    def __init__(self, model: Model, data: Data, latents: Factorisation, U: Array, scale: Array, noise: float) -> None:
        super().__init__(model, data)
        self.latents, self.U, self.scale, self.noise = latents, U, scale, noise
        inner = latents.plan
        self.name, self.exact = f"{inner.name}, projected", inner.exact
        self.flops, self.memory = inner.flops, inner.memory

    def factor(self, theta: Array) -> Projected:
        """Only at the θ that `latents` was made for."""
        return Projected(self, theta)


class Projected(Factorisation):
    plan: ProjectedPlan

    def __init__(self, plan: ProjectedPlan, theta: Array) -> None:
        super().__init__(plan, theta)
        self.latents, self.jitter, (m, q) = plan.latents, plan.latents.jitter, plan.U.shape
        self.loadings, self.projection = plan.scale[:, None] * plan.U, plan.U / plan.scale[:, None]
        self.rest = (np.eye(m) - plan.U @ plan.U.T) / np.outer(plan.scale, plan.scale) / plan.noise  # a precision
        self.residuals = self.model.residuals(theta, self.data)
        self.outside = multiply(self.rest, self.residuals)
        volume = (m - q) * (LOG_2PI + math.log(plan.noise)) + 2 * np.log(plan.scale).sum()
        self.log_outside = -0.5 * float(np.sum(self.residuals * self.outside) + self.data.n * volume)

    @property
    def log_likelihood(self) -> float:  # type: ignore[override]
        return self.latents.log_likelihood + self.log_outside

    @cached_property
    def alpha(self) -> Array:  # type: ignore[override]
        return multiply(self.projection, self.latents.alpha) + self.outside

    def solve(self, vectors: Array) -> Array:
        return mix(self.projection, self.latents.solve(mix(self.projection.T, vectors))) + mix(self.rest, vectors)

    def covariance_gradient(self) -> Array:
        raise NotImplementedError("OrthogonalMixing differentiates its own parameters")

    def precision_blocks(self) -> Array:
        return self.projection @ self.latents.precision_blocks() @ self.projection.T + self.rest

    def mean(self, X: Array) -> Array:
        return self.model.prior_mean(self.theta, X) + multiply(self.latents.mean(X), self.loadings.T)

    def moments(self, X: Array) -> tuple[Array, Array]:
        mean, variance = self.latents.moments(X)
        level = self.model.prior_mean(self.theta, X)
        return level + multiply(mean, self.loadings.T), multiply(variance, self.loadings.T**2)

    def mean_slopes(self, X: Array) -> Array:
        return along(self.loadings, self.latents.mean_slopes(X))

    def variance_slopes(self, X: Array) -> Array:
        return along(self.loadings**2, self.latents.variance_slopes(X))

    def output_covariance(self, X: Array) -> Array:
        return (self.loadings * self.latents.moments(X)[1][:, None, :]) @ self.loadings.T

    def covariance(self, X: Array, Z: Array) -> Array:
        m, q = self.loadings.shape
        each = np.einsum("qaqb->qab", self.latents.covariance(X, Z).reshape(q, len(X), q, len(Z)))
        joint = np.einsum("iq,jq,qab->iajb", self.loadings, self.loadings, each, optimize=True)
        return joint.reshape(m * len(X), m * len(Z))
