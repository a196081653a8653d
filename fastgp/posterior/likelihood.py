"""Labels, counts and other observations that see the latent functions through a likelihood."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgp.aliases import RowOrCell, TableLike
from fastgp.arrays import Array
from fastgp.data import tables
from fastgp.data.dataset import Data, as_outputs
from fastgp.fitting.report import Report
from fastgp.likelihoods import Gaussian, Likelihood, labels
from fastgp.likelihoods.classes import Labels
from fastgp.posterior.conditioned import Query
from fastgp.posterior.distributions.likelihood import ClassPrediction, LikelihoodPrediction
from fastgp.posterior.latent import Latent
from fastgp.posterior.prediction import Prediction
from fastgp.posterior.relevance import shuffling_effects
from fastgp.solvers.protocol import Factorisation

if TYPE_CHECKING:
    from fastgp.fittable import Fittable

Beside = Mapping[str, Array]


def refuse_known_variance(y_var: object, likelihood: Likelihood) -> None:
    if y_var is not None:
        raise ValueError(f"y_var needs Gaussian regression, but the likelihood is {likelihood!r}; leave it out")


def check_codes(likelihood: Likelihood, data: Data) -> None:
    """Refuse data, already in numbers, that the likelihood cannot have produced."""
    refuse_known_variance(data.y_var, likelihood)
    for name, part, column in zip(data.output_names, likelihood.per_output(data.m), data.Y.T, strict=True):
        values = column[~np.isnan(column)]
        wrong = ~np.isin(values, range(len(part.classes))) if isinstance(part, Labels) else part.impossible(values)[0]
        for value in values[wrong][:1]:
            raise ValueError(f"the output {name!r} has {value}, which is impossible under {part!r}")


class ThroughLikelihood(Latent):
    def __init__(
        self,
        model: Fittable,
        likelihood: Likelihood,
        data: Data,
        report: Report | None = None,
        factorisation: Factorisation | None = None,
    ) -> None:
        super().__init__(model, data, report, factorisation)
        self.likelihood = likelihood

    def _parts(self) -> list[Any]:
        found: Any = self.factorisation
        return [part.at(found.theta) for part in found.model.likelihoods]

    def noise(self) -> Array:
        if not isinstance(self.likelihood, Gaussian):
            raise ValueError(f"noise=True needs Gaussian regression, but the likelihood is {self.likelihood!r}")
        return np.diag([part.noise for part in self._parts()])

    @property
    def classes(self) -> list[np.ndarray | None]:
        parts = self.likelihood.per_output(self.data.m)
        return [labels.classes_of(part) if isinstance(part, Labels) else None for part in parts]

    def read_outputs(self, name: str, Y: TableLike, rows: int, partial: bool = False) -> Array:
        names, parts = self.data.named_outputs, self.likelihood.per_output(self.data.m)
        present = (tables.names_of(Y) if partial else None) or ()
        kept = [j for j, output in enumerate(names or ()) if output in present] or list(range(self.data.m))
        fields = tables.read_outputs(name, Y, names and [names[j] for j in kept])
        values = np.full((rows, self.data.m), np.nan)
        values[:, kept] = as_outputs(name, labels.encode(name, [parts[j] for j in kept], fields), rows, len(kept))
        return values

    def _of_cells(
        self, moments: tuple[Array, Array], covariance: Callable[[], Array], beside: Beside, known: Array | None = None
    ) -> Prediction:
        parts, mean, std = self._parts(), moments[0] + beside.get("offset", 0.0), np.sqrt(moments[1])
        if "trials" in beside:
            parts = [part.with_trials(trials) for part, trials in zip(parts, beside["trials"].T, strict=True)]
        known = None if known is None else self.shaped(known)
        return LikelihoodPrediction(parts, self.shaped(mean), self.shaped(std), covariance, known)

    def _at(self, X: Array, beside: Beside, known: Array | None = None) -> Prediction:
        found = self._at_optimum(X := X.copy(), beside, known)
        if not self.uncertainty:
            return found
        std = self.shaped(np.sqrt(self.uncertainty.variance(X, tables.wide(found.latent_std) ** 2)))
        covariance = partial(self.latent_covariance, X)
        return replace(found, latent_std=std, _latent_covariance=covariance, _plug_in_std=found.latent_std)

    def _at_optimum(self, X: Array, beside: Beside, known: Array | None) -> Any:
        covariance = partial(self.plug_in.latent_covariance, X)
        if self.likelihood.is_joint:
            mean = self.latent_mean(X) + beside.get("offset", 0.0)
            return ClassPrediction.of(self.likelihood, mean, covariance, known)
        return self._of_cells(self.factorisation.predictor.moments(X), covariance, beside, known)

    def mean(self, X: Array) -> Array:
        return self._at_optimum(X, {}, None).mean

    def _imputed(self, first_row: int) -> Prediction:
        rows = self.likelihood.latent_data(self.data).rows(slice(first_row, None))
        return self._at(rows.X, rows.per_value, rows.Y)

    def predict(self, query: Query) -> Prediction:
        refuse_known_variance(query.y_var, self.likelihood)
        if query.given is None:
            return self._at(query.X, query.beside)
        data = self.data.extended(query.X, query.given, **query.beside)
        return ThroughLikelihood(self.model.suited_to(data), self.likelihood, data, self.report)._imputed(self.data.n)

    def impute(self) -> Prediction:
        return self._imputed(0)

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        """Each training value predicted without the sites of its row, or of its cell."""
        found: Any = self.factorisation
        mean, covariance = found.cavities("row" if self.likelihood.is_joint else by, optimism)
        blank = np.where(self.likelihood.latent_data(self.data).observed.T, 0.0, np.nan)
        if self.likelihood.is_joint:
            mean = mean + self.data.per_value.get("offset", 0.0)
            return ClassPrediction.of(self.likelihood, mean + blank, covariance.__getitem__)
        variance = np.maximum(np.einsum("bjj->bj", covariance), 0)
        return self._of_cells((mean + blank, variance + blank), covariance.copy, self.data.per_value)

    def relevance(self) -> Array:
        guesses = self.likelihood.latent_guesses(self.likelihood.latent_data(self.data))
        return shuffling_effects(self.factorisation.predictor.mean, guesses)
