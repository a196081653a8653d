"""The posterior of a Student-t process: normal moments, with heavier tails."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgp.linalg.arrays import Array
from fastgp.posterior.base import Posterior
from fastgp.posterior.conditionals import Moments, leave_one_out
from fastgp.posterior.prediction import Prediction


@dataclass(frozen=True, eq=False)
class StudentPrediction(Prediction):
    """Student-t with `df` degrees of freedom. `std` is its standard deviation, a little above its scale."""

    df: float

    @property
    def scale(self) -> Array:
        return self.std * math.sqrt((self.df - 2) / self.df)

    def quantile(self, probability: float) -> Array:
        from scipy.special import stdtrit

        return self.mean + stdtrit(self.df, probability) * self.scale

    def log_density(self, Y: Any) -> Array:
        from scipy.stats import t

        return t.logpdf(self._like_mean(Y), self.df, self.mean, self.scale)


class StudentPosterior(Posterior):
    @property
    def df(self) -> float:
        return self.gp.df + self.data.n

    @property
    def log_likelihood(self) -> float:
        return self.gp.evidence(self.data, False)[0]

    def _prediction(self, moments: Moments, df: float | None = None) -> Prediction:
        normal = super()._prediction(moments)
        return StudentPrediction(normal.mean, normal.std, normal.latent_std, moments.output_covariance, df or self.df)

    def predict(self, X: Any, y_var: Any = None, given: Any = None) -> Prediction:
        if y_var is not None or given is not None:
            raise ValueError("a Student-t MatrixGP takes neither y_var nor given; leave out df to use them")
        return super().predict(X)

    def loo(self, by: str = "row") -> Prediction:
        """A left-out row also leaves the estimate of the outputs' covariance."""
        if by != "row":
            raise ValueError(f"by is {by!r}, but a Student-t MatrixGP can leave out only whole rows; use 'row'")
        normal = leave_one_out(self.factorisation, by)
        errors = self.data.Y - normal.mean
        covariance = ((self.df - 2) * normal.output_covariance() - errors[:, :, None] * errors[:, None]) / (self.df - 3)
        variance = np.einsum("bjj->bj", covariance).copy()
        latent = normal.latent_variance * variance / normal.variance
        return self._labelled(self._prediction(Moments(normal.mean, variance, latent, covariance.copy), self.df - 1))

    def sample(self, X: Any, count: int = 1, seed: Any = 0, noise: bool = False, exact: bool = False) -> Array:
        """Normal draws, each recoloured by its own draw of the outputs' covariance."""
        from scipy.stats import wishart

        rng, m = np.random.default_rng(seed), self.data.m
        draws, mean = super().sample(X, count, rng, noise, exact), self.mean(X)
        root = np.linalg.cholesky(self.factorisation.model.terms[0].B(self.factorisation.theta))
        precisions = wishart.rvs(self.df + m - 1, np.eye(m) / (self.df - 2), count, rng).reshape(count, m, m)
        recolour = np.linalg.inv(root).T @ np.linalg.inv(np.linalg.cholesky(precisions)) @ root.T
        return mean + ((draws - mean).reshape(count, -1, m) @ recolour).reshape(draws.shape)
