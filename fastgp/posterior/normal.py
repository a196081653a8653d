"""Regression: observations are the latent functions plus normal noise."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastgp.aliases import RowOrCell
from fastgp.data.dataset import Data
from fastgp.linalg.arrays import Array, add_to_diagonals
from fastgp.posterior.conditioned import Query
from fastgp.posterior.distributions.elliptical import NormalPrediction
from fastgp.posterior.latent import Latent
from fastgp.posterior.prediction import Prediction
from fastgp.posterior.relevance import shuffling_effects
from fastgp.runtime.parallel import spread_rows
from fastgp.solvers.conditionals import Imputation, Moments, leave_one_out
from fastgp.solvers.protocol import Factorisation

CHANCE, MOST_VALUES_FOR_CHANCE = 2.7, 5000  # beyond that many values, chance is far below the default threshold


def _imputed(factorisation: Factorisation, data: Data, first_row: int) -> Moments:
    found, Y = Imputation(factorisation, first_row).moments(), data.Y[first_row:]
    if "offset" not in data.per_value:
        return found
    return found._replace(mean=np.where(np.isnan(Y), found.mean + data.per_value["offset"][first_row:], Y))


class Regression(Latent):
    """The moments of observations under additive noise. A subclass gives them a distribution."""

    def noise(self) -> Array:
        return self.factorisation.theta[self.factorisation.model.noise]

    # Workers get this object's methods rather than the factorisation's, so that no factors are sent to them.
    def mean(self, X: Array) -> Array:
        return spread_rows(self.latent_mean, X)

    def moments(self, query: Query) -> Moments:
        if query.given is not None:
            data = self.data.extended(query.X, query.given, **query.beside)
            return _imputed(self._grown(self.factorisation, data), data, self.data.n)
        mean, latent = spread_rows(self.latent_moments, query.X)
        variance = latent + self.noise().diagonal()
        if query.offset is not None:
            mean = mean + query.offset
        if query.y_var is not None:
            variance += query.y_var
        return Moments(mean, variance, latent, partial(self._output_covariance, query.X.copy(), query.y_var))

    def _output_covariance(self, X: Array, y_var: Array | None) -> Array:
        return add_to_diagonals(self.latent_covariance(X) + self.noise(), 0.0 if y_var is None else y_var)

    def imputed_moments(self) -> Moments:
        return _imputed(self.factorisation, self.data, 0)

    def left_out_moments(self, by: RowOrCell, optimism: float = 1.0) -> Moments:
        """Every leave-one-out prediction of a regression starts from these, warped and Student-t ones too."""
        found = leave_one_out(self.factorisation, by)
        mean = found.mean + (optimism - 1) * (found.mean - self.factorisation.data.Y)
        return found._replace(mean=mean + self.data.per_value.get("offset", 0.0))

    def relevance(self) -> Array:
        return shuffling_effects(self.factorisation.predictor.rough_mean, self.data.less_offset())


class NormalRegression(Regression):
    def predict(self, query: Query) -> Prediction:
        return NormalPrediction.of(self.moments(query), self.data)

    def impute(self) -> Prediction:
        return NormalPrediction.of(self.imputed_moments(), self.data)

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        return NormalPrediction.of(self.left_out_moments(by, optimism), self.data)

    def extended(self, data: Data) -> NormalRegression:
        factorisation = self._grown(self.factorisation, data)
        return NormalRegression(self.model, data, self.report, factorisation, factorisation.appended)

    def relevance_by_chance(self) -> float:
        """Fitted to noise, a column's relevance reaches a few times the leave-one-out error over √n."""
        data = self.data
        if data.count > MOST_VALUES_FOR_CHANCE or not self.exact:
            return 0.0
        errors = np.nanstd(data.Y - self.left_out_moments("row").mean, axis=0)
        shares = (
            errors / np.maximum(np.nanstd(data.less_offset().Y, axis=0), 1e-300) / np.sqrt(data.observed.sum(axis=1))
        )
        return float(CHANCE * np.sqrt(np.log(data.d)) * np.median(shares))
