"""Regression: observations are the latent functions plus normal noise."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastgp.aliases import RowOrCell
from fastgp.arrays import Array, add_to_diagonals
from fastgp.data.dataset import Data
from fastgp.posterior.conditioned import Query
from fastgp.posterior.distributions.elliptical import NormalPrediction, StudentPrediction
from fastgp.posterior.latent import Latent
from fastgp.posterior.prediction import Prediction
from fastgp.posterior.relevance import shuffling_effects
from fastgp.posterior.uncertainty import Uncertainty
from fastgp.runtime.parallel import spread_rows
from fastgp.solvers.conditionals import Imputation, Moments, leave_one_out

CHANCE, MOST_VALUES_FOR_CHANCE = 2.7, 5000  # beyond that many values, chance is far below the default threshold


def _rescaled(covariance: Callable[[], Array], ratio: Array) -> Array:
    return covariance() * ratio[:, :, None] * ratio[:, None]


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
            grown = NormalRegression(self.model, data, self.report, self._grown(self.factorisation, data))
            return grown.imputed_moments(self.data.n)
        mean, latent, plain = spread_rows(self.latent_moments, query.X)
        known, covariance = (
            0.0 if query.y_var is None else query.y_var,
            partial(self._output_covariance, query.X.copy()),
        )
        if query.offset is not None:
            mean = mean + query.offset
        variance, at_optimum = latent + (self.new_noise().diagonal() + known), None
        if self.uncertainty:
            at_optimum = plain + (self.noise().diagonal() + known)
        return Moments(mean, variance, latent, partial(covariance, known), at_optimum)

    def _output_covariance(self, X: Array, y_var: Array | float) -> Array:
        return add_to_diagonals(self.latent_covariance(X) + self.new_noise(), y_var)

    def imputed_moments(self, first_row: int = 0) -> Moments:
        found, data = Imputation(self.factorisation, first_row).moments(), self.data.rows(slice(first_row, None))
        missing = np.isnan(data.Y)
        if "offset" in data.per_value:
            found = found._replace(mean=np.where(missing, found.mean + data.per_value["offset"], data.Y))
        if not (doubt := self.uncertainty):
            return found
        rows, latent = missing.any(axis=1), found.latent_variance.copy()
        latent[rows] = doubt.variance(data.X[rows], latent[rows]) * missing[rows]
        return self._widened(found, latent, data.filled("y_var") * missing, doubt)

    @staticmethod
    def _widened(plain: Moments, latent: Array, known: Array, doubt: Uncertainty) -> Moments:
        """With this latent variance and a wider noise. The outputs' correlations stay."""
        noise = plain.variance - plain.latent_variance - known
        variance = np.maximum(latent + doubt.noise_stretch**2 * noise + known, plain.variance)
        ratio = np.nan_to_num(np.sqrt(variance / np.maximum(plain.variance, 1e-300)))
        return Moments(plain.mean, variance, latent, partial(_rescaled, plain.output_covariance, ratio), plain.variance)

    def left_out_moments(self, by: RowOrCell, optimism: float = 1.0) -> Moments:
        """Every leave-one-out prediction of a regression starts from these, warped and Student-t ones too."""
        found = leave_one_out(self.factorisation, by)
        mean = found.mean + (optimism - 1) * (found.mean - self.factorisation.data.Y)
        return found._replace(mean=mean + self.data.per_value.get("offset", 0.0))

    def relevance(self) -> Array:
        return shuffling_effects(self.factorisation.predictor.rough_mean, self.data.less_offset())


class NormalRegression(Regression):
    """Normal at known parameters. An unknown scale makes it a Student-t."""

    def _distribution(self, moments: Moments) -> Prediction:
        if self.uncertainty and self.uncertainty.df < np.inf:
            return StudentPrediction.of(moments, self.data, self.uncertainty.df)
        return NormalPrediction.of(moments, self.data)

    def predict(self, query: Query) -> Prediction:
        return self._distribution(self.moments(query))

    def impute(self) -> Prediction:
        return self._distribution(self.imputed_moments())

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        """The parameters have seen these values, so they are as good as known until errors are corrected for that."""
        found = self.left_out_moments(by, optimism)
        if optimism == 1 or not (doubt := self.uncertainty):
            return NormalPrediction.of(found, self.data)
        latent = doubt.stretch**2 * found.latent_variance
        return self._distribution(self._widened(found, latent, self.data.filled("y_var"), doubt))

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
