"""A GP conditioned on labels, counts or other data that it sees through a likelihood."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastgp.data import tables
from fastgp.data.dataset import Data, as_outputs
from fastgp.likelihoods import Likelihood, labels
from fastgp.likelihoods.classes import Labels
from fastgp.linalg.arrays import Array
from fastgp.posterior.base import Posterior, _check_by
from fastgp.posterior.latent_prediction import ClassPrediction, LatentPrediction
from fastgp.posterior.relevance import shuffling_effects
from fastgp.solvers.protocol import Factorisation


def refuse_known_variance(y_var: Any, likelihood: Likelihood) -> None:
    if y_var is not None:
        raise ValueError(f"y_var needs Gaussian regression, but the likelihood is {likelihood!r}; leave it out")


def _covariance_of(factorisation: Factorisation, points: Array, rows: slice) -> Array:
    return factorisation.predictor.output_covariance(points[rows])


class LatentPosterior(Posterior):
    """`covariance`, `sample`, `gradient`, `relevance` and `output_correlation` are of the latent functions."""

    @property
    def _likelihoods(self) -> list[Likelihood]:
        return self.gp.likelihood.per_output(self.data.m)

    @cached_property
    def _latent_data(self) -> Data:
        return self.gp.likelihood.latent_data(self.data)

    @property
    def classes(self) -> Any:
        """In sorted order. If the outputs' classes differ, a list with those of each, or None."""
        each = [labels.classes_of(part) if isinstance(part, Labels) else None for part in self._likelihoods]
        if all(own is None for own in each):
            raise AttributeError(f"the likelihood {self.gp.likelihood!r} has no classes")
        return each[0] if len(set(map(repr, each))) == 1 else each

    def _refuse_noise(self, noise: bool) -> None:
        if noise:
            raise ValueError(f"noise=True needs Gaussian regression, but the likelihood is {self.gp.likelihood!r}")

    def _outputs(self, Y: Any, rows: int, name: str = "Y") -> Array:
        codes = labels.encode(name, self._likelihoods, labels.read(name, Y, self.data.named_outputs))
        return as_outputs(name, codes, rows, self.data.m)

    def _given(self, given: Any, rows: int) -> Array:
        """A table may leave some outputs out."""
        names, present = self.data.named_outputs, tables.names_of(given)
        kept = [j for j, name in enumerate(names or ()) if name in (present or ())]
        if names is None or not kept:
            return self._outputs(given, rows, "given")
        values, fields = np.full((rows, self.data.m), np.nan), labels.read("given", given, [names[j] for j in kept])
        values[:, kept] = as_outputs(
            "given", labels.encode("given", [self._likelihoods[j] for j in kept], fields), rows
        )
        return values

    def _known_variance(self, y_var: Any, rows: int, Y: Array | None = None) -> None:
        refuse_known_variance(y_var, self.gp.likelihood)

    def _through_likelihood(self, mean: Array, variance: Array, covariance: Callable[[], Array]) -> LatentPrediction:
        found: Any = self.factorisation
        likelihoods = [part.at(found.theta) for part in found.model.likelihoods]
        return LatentPrediction(likelihoods, self.data.shaped(mean), self.data.shaped(variance), covariance)

    def _at(self, points: Array) -> LatentPrediction:
        found, points = self.factorisation, points.copy()
        if self.gp.likelihood.is_joint:
            return ClassPrediction(
                self.gp.likelihood, found.predictor.mean(points), partial(_covariance_of, found, points)
            )
        return self._through_likelihood(
            *found.predictor.moments(points), partial(found.predictor.output_covariance, points)
        )

    def latent_mean(self, X: Any) -> Array:
        """O(n) a point, where anything about an observation takes O(n²)."""
        return self._latent_data.shaped(self.factorisation.predictor.mean(self._points(X)))

    def mean(self, X: Any) -> Array:
        """Of a new observation, so for labels their probabilities. It depends on the latent variance too."""
        return self.predict(X).mean

    def predict(self, X: Any, y_var: Any = None, given: Any = None) -> LatentPrediction:
        """Predictions at the rows of X. `given` holds outputs already known there, which inform every row."""
        points, data = self.data.admit("X", X)
        self._known_variance(y_var, len(points))
        if given is None:
            return self._labelled(self._at(points), X)
        informed = LatentPosterior(self.gp, data.extended(points, self._given(given, len(points))))
        return self._labelled(informed._imputed(self.data.n), X)

    def _imputed(self, first_row: int) -> LatentPrediction:
        prediction, Y = self._at(self.data.X[first_row:]), self._latent_data.Y[first_row:]
        return prediction.knowing(Y.reshape(prediction.latent_mean.shape))

    def impute(self) -> LatentPrediction:
        """The training Y with its missing cells predicted from all observed ones, which keep a std of zero."""
        return self._labelled(self._imputed(0))

    def loo(self, by: str = "row") -> LatentPrediction:
        """Each training value predicted without the sites of its row, or of its cell. NaN where Y is."""
        _check_by(by)
        found: Any = self.factorisation
        mean, covariance = found.cavities("row" if self.gp.likelihood.is_joint else by)
        blank = np.where(self._latent_data.observed.T, 0.0, np.nan)
        if self.gp.likelihood.is_joint:
            return self._labelled(ClassPrediction(self.gp.likelihood, mean + blank, covariance.__getitem__))
        variance = np.maximum(np.einsum("bjj->bj", covariance), 0)
        return self._labelled(self._through_likelihood(mean + blank, variance + blank, covariance.copy))

    def _of_latent_functions(self) -> Posterior:
        """A view with a column for each latent function, for the methods that never pass through the likelihood."""
        return Posterior(self.gp, self._latent_data, self.report, self.factorisation)

    def covariance(self, X: Any, Z: Any = None, noise: bool = False) -> Array:
        self._refuse_noise(noise)
        return self._of_latent_functions().covariance(X, Z)

    def sample(self, X: Any, count: int = 1, seed: Any = 0, noise: bool = False, exact: bool = False) -> Array:
        self._refuse_noise(noise)
        return self._of_latent_functions().sample(X, count, seed, False, exact)

    def gradient(self, X: Any) -> Any:
        return self._of_latent_functions().gradient(X)

    def output_correlation(self) -> Array:
        return self._of_latent_functions().output_correlation()

    @cached_property
    def _relevance(self) -> Array:
        return shuffling_effects(
            self.factorisation.predictor.mean, self.gp.likelihood.latent_guesses(self._latent_data)
        )
