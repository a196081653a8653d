"""A Student-t process: the moments of a regression, with heavier tails."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastgp.aliases import RowOrCell
from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.fitting.report import Report
from fastgp.posterior.conditioned import Query
from fastgp.posterior.distributions.elliptical import StudentPrediction
from fastgp.posterior.normal import Regression
from fastgp.posterior.prediction import Prediction
from fastgp.solvers.conditionals import Moments

if TYPE_CHECKING:
    from fastgp.fittable import Fittable


class StudentRegression(Regression):
    """The model factorises as the normal one with the same predictive mean and covariance."""

    uncertainty = None  # the process has its own, in the outputs' covariance

    def __init__(self, model: Fittable, data: Data, report: Report | None, prior_df: float) -> None:
        super().__init__(model, data, report)
        self.df = prior_df + data.n

    @property
    def log_likelihood(self) -> float:
        return self.model.evidence(self.data, False)[0]

    def predict(self, query: Query) -> Prediction:
        if query.y_var is not None or query.given is not None:
            raise ValueError("a Student-t MatrixGP takes neither y_var nor given; leave out df to use them")
        return StudentPrediction.of(self.moments(query), self.data, self.df)

    def impute(self) -> Prediction:
        return StudentPrediction.of(self.imputed_moments(), self.data, self.df)

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        """A left-out row also leaves the estimate of the outputs' covariance."""
        if by != "row":
            raise ValueError(f"by is {by!r}, but a Student-t MatrixGP can leave out only whole rows; use 'row'")
        normal = self.left_out_moments(by, optimism)
        errors = self.data.Y - normal.mean
        covariance = ((self.df - 2) * normal.output_covariance() - errors[:, :, None] * errors[:, None]) / (self.df - 3)
        variance = np.einsum("bjj->bj", covariance).copy()
        latent = normal.latent_variance * variance / normal.variance
        return StudentPrediction.of(Moments(normal.mean, variance, latent, covariance.copy), self.data, self.df - 1)

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        """Normal draws, each recoloured by its own draw of the outputs' covariance."""
        from scipy.stats import wishart

        draws, mean, m = super().sample(X, count, rng, noise, exact), self.mean(X), self.data.m
        root = np.linalg.cholesky(self.factorisation.model.terms[0].B(self.factorisation.theta))
        precisions = wishart.rvs(self.df + m - 1, np.eye(m) / (self.df - 2), count, rng).reshape(count, m, m)
        recolour = np.linalg.inv(root).T @ np.linalg.inv(np.linalg.cholesky(precisions)) @ root.T
        return mean + ((draws - mean).reshape(count, len(X), m) @ recolour).reshape(draws.shape)
