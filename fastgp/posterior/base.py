"""A GP conditioned on data."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from fastgp.data import tables
from fastgp.data.dataset import Data
from fastgp.fitting.report import Report
from fastgp.io.writing import Place, save
from fastgp.linalg.arrays import Array, Indices, add_to_diagonals, evenly_spaced, require_count
from fastgp.linalg.memory import require_memory
from fastgp.posterior.conditionals import Imputation, Moments, leave_one_out
from fastgp.posterior.covariance import joint_covariance, square_covariance
from fastgp.posterior.gradients import Gradient, mean_gradient, std_gradient
from fastgp.posterior.prediction import Labels, Prediction
from fastgp.posterior.relevance import DEFAULT_THRESHOLD, selected, shuffling_effects
from fastgp.posterior.sampling import latent_draws, noise_draws
from fastgp.posterior.summary import as_html, summarise
from fastgp.runtime.parallel import spread_rows
from fastgp.solvers.protocol import Factorisation
from fastgp.solvers.updated import extend

AnyPrediction = TypeVar("AnyPrediction")

CHANCE, MOST_VALUES_FOR_CHANCE = 2.7, 5000  # beyond that many values, chance is far below the default threshold


def _check_by(by: str) -> None:
    if by not in ("row", "cell"):
        raise ValueError(f"by is {by!r}; expected 'row' or 'cell'")


class Posterior:
    """Immutable. `gp` is the prior at its final parameters, and `report` says how the fit ended, if there was one."""

    gp: Any  # a GP, or another model
    data: Data
    report: Report | None
    appended = 0  # how many of the last rows `update` added to the factorisation of the others

    def __init__(
        self, gp: Any, data: Data, report: Report | None = None, factorisation: Factorisation | None = None
    ) -> None:
        self.__dict__.update(gp=gp, data=data, report=report, _factorisation=factorisation)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a Posterior is immutable, so {name} cannot be set")

    def __getstate__(self) -> dict[str, Any]:
        """Data and parameters only: the factors are rebuilt on first use."""
        return {
            "gp": self.gp,
            "data": self.data,
            "report": self.report,
            "appended": self.appended,
            "_factorisation": None,
        }

    @property
    def factorisation(self) -> Factorisation:
        if self.__dict__["_factorisation"] is None:
            found = self.gp.factorise(self.data.before(self.appended) if self.appended else self.data)
            self.__dict__["_factorisation"] = self._extended(found, self.data) if self.appended else found
        return self.__dict__["_factorisation"]

    def ready(self) -> Posterior:
        """Itself, factorised now so that any error in the model shows now."""
        self.factorisation  # noqa: B018
        return self

    def _extended(self, factorisation: Factorisation, data: Data) -> Factorisation:
        """The factorisation of data that begin with those of another."""
        return extend(factorisation, data, self.gp.solver, self.gp.max_memory) or self.gp.factorise(data)

    @property
    def log_likelihood(self) -> float:
        return self.factorisation.log_likelihood

    @property
    def solver(self) -> str:
        return self.factorisation.plan.name

    @property
    def exact(self) -> bool:
        return self.factorisation.plan.exact

    @property
    def converged(self) -> bool:
        return (self.report is None or self.report.converged) and self.factorisation.converged

    @property
    def jitter(self) -> float:
        """The largest variance added to the covariance's diagonal to make it positive definite."""
        return self.factorisation.jitter

    def _points(self, X: Any, name: str = "X") -> Array:
        """New inputs, if there is room for a result at each."""
        points = self.data.points(name, X)
        require_memory(8.0 * self.data.m * len(points), f"a result of {len(points):,} rows and {self.data.m:,} outputs")
        return points

    def _outputs(self, Y: Any, rows: int) -> Array:
        """New values of Y as `data` holds them."""
        return self.data.values("Y", Y, rows)

    def _known_variance(self, y_var: Any, rows: int, Y: Array | None = None) -> Array | None:
        return self.data.beside(rows, Y, y_var=y_var).get("y_var")

    def _labelled(self, prediction: AnyPrediction, X: Any = None) -> AnyPrediction:
        """A new prediction with the outputs' names, and the library and the index of the table it is for."""
        rows = self.data.row_labels if X is None else tables.index_of(X)
        prediction.__dict__["labels"] = Labels(self.data.named_outputs, tables.library_of(X), rows)
        return prediction

    def mean(self, X: Any) -> Array:
        """The predictive mean alone: O(n) a point, where `predict` takes O(n²)."""
        return self.data.shaped(spread_rows(self._mean_at, self._points(X)))

    # Workers get these methods rather than the factorisation's, so that no factors are sent to them.
    def _mean_at(self, points: Array) -> Array:
        return self.factorisation.predictor.mean(points)

    def _moments_at(self, points: Array) -> tuple[Array, Array]:
        return self.factorisation.predictor.moments(points)

    def predict(self, X: Any, y_var: Any = None, given: Any = None) -> Prediction:
        """Predictions at the rows of X, whose known noise variances are `y_var`.

        `given` holds outputs already known at those rows, and NaN elsewhere. All of them inform every row.
        """
        points = self._points(X)
        known = self._known_variance(y_var, len(points))
        if given is not None:
            data = self.data.extended(points, self.data.values("given", given, len(points), partial=True), y_var=known)
            return self._labelled(
                self._prediction(Imputation(self._extended(self.factorisation, data), self.data.n).moments()), X
            )
        mean, latent = spread_rows(self._moments_at, points)
        variance = latent + self._noise.diagonal()
        if known is not None:
            variance += known
        moments = Moments(mean, variance, latent, partial(self._output_covariance, points.copy(), known))
        return self._labelled(self._prediction(moments), X)

    @property
    def _noise(self) -> Array:
        return self.factorisation.theta[self.factorisation.model.noise]

    def _output_covariance(self, X: Array, known: Array | None) -> Array:
        return add_to_diagonals(
            self.factorisation.predictor.output_covariance(X) + self._noise, 0.0 if known is None else known
        )

    def _prediction(self, moments: Moments) -> Prediction:
        shaped = self.data.shaped
        std, latent_std = (np.sqrt(variance, out=variance) for variance in (moments.variance, moments.latent_variance))
        return Prediction(shaped(moments.mean), shaped(std), shaped(latent_std), moments.output_covariance)

    def impute(self) -> Prediction:
        """The training Y with its missing cells predicted from all observed ones, which keep a std of zero."""
        return self._labelled(self._prediction(Imputation(self.factorisation, 0).moments()))

    def loo(self, by: str = "row") -> Prediction:
        """Each training value predicted with its whole row, or only its cell, left out. NaN where Y is."""
        _check_by(by)
        return self._labelled(self._prediction(leave_one_out(self.factorisation, by)))

    def log_predictive_density(self, X: Any, Y: Any, y_var: Any = None, by: str = "cell") -> Array:
        """The log density of held-out values: of each cell, shaped like Y, or of each row's cells together, (n*,).

        It is NaN where nothing is observed.
        """
        _check_by(by)
        prediction = self.predict(X, y_var)
        return prediction.log_density(Y) if by == "cell" else prediction.row_log_density(Y)

    def covariance(self, X: Any, Z: Any = None, noise: bool = False) -> Array:
        """The function's covariance between X and Z, stacked output by output: (m·len(X), m·len(Z)).

        With `noise` it is that of new observations. Those at Z are other observations, unless Z is X or None.
        """
        first, data = self.data.admit("X", X)
        if Z is not None and Z is not X:
            return joint_covariance(self.factorisation, first, data.points("Z", Z))
        found = square_covariance(self.factorisation, first)
        if noise:
            np.einsum("ibjb->bij", found.reshape((data.m, len(first)) * 2))[:] += self._noise
        return found

    def sample(self, X: Any, count: int = 1, seed: Any = 0, noise: bool = False, exact: bool = False) -> Array:
        """Joint draws of the function, or with `noise` of new observations, shaped (count, *mean.shape).

        Up to 4096 values (rows times outputs) are drawn exactly, or 512 on over 16,384 training values. Beyond that
        covariances between points are approximate, unless `exact` is true; see docs/posterior-tools.md.
        """
        require_count("count", count)
        points, rng = self._points(X), np.random.default_rng(seed)
        if len(points) == 0:
            return self.data.shaped(np.empty((count, 0, self.data.m)))
        draws = latent_draws(self.factorisation, points, count, exact, rng)
        if noise:
            draws += noise_draws(self._noise, None, len(points), count, rng)
        return self.data.shaped(np.add(draws.T, self.factorisation.predictor.mean(points), order="C"))

    def gradient(self, X: Any) -> Gradient:
        """The derivatives in X of the mean and of the latent std, each shaped (*mean.shape, d)."""
        points = self._points(X).copy()
        require_memory(8.0 * self.data.m * points.size, f"the gradient at {len(points):,} points")

        def shaped(differentiate: Callable[[Factorisation, Array], Array]) -> Array:
            found = differentiate(self.factorisation, points)
            return found[:, 0] if self.data.is_vector else found

        return Gradient(shaped(mean_gradient), partial(shaped, std_gradient))

    def update(self, X: Any, Y: Any, y_var: Any = None) -> Posterior:
        """The posterior with these rows added, at the same parameters. An exact solver takes O(n²) a value."""
        points, data = self.data.admit("X", X)
        values = self._outputs(Y, len(points))
        data = data.extended(points, values, y_var=self._known_variance(y_var, len(points), values)).owned()
        return self._with_more(data)

    def _with_more(self, data: Data) -> Posterior:
        if type(self) is not Posterior:  # its factorisation is not simply that of its data
            return self.gp.posterior(data, self.report)
        factorisation = self._extended(self.factorisation, data)
        updated = Posterior(self.gp, data, self.report, factorisation)
        updated.__dict__["appended"] = factorisation.appended
        return updated

    @cached_property
    def _relevance(self) -> Array:
        return shuffling_effects(self.factorisation.predictor.rough_mean, self.data)

    def relevance(self) -> Array:
        """(d,): how far predictions move, in standard deviations of Y, when each column is shuffled."""
        return self._relevance.copy()

    def selected_inputs(self, threshold: float | None = None) -> Indices:
        """The positions of the columns whose relevance is at least `threshold` times the largest.

        By default that is a tenth, and they must also matter more than the luckiest of d useless columns would.
        """
        if threshold is not None:
            return selected(self._relevance, threshold)
        found = selected(self._relevance, DEFAULT_THRESHOLD)
        return found[self._relevance[found] > self._relevance_by_chance()]

    def _relevance_by_chance(self) -> float:
        """Fitted to noise, a column's relevance reaches a few times the leave-one-out error over √n."""
        data = self.data
        if type(self) is not Posterior or data.count > MOST_VALUES_FOR_CHANCE or not self.exact:
            return 0.0
        errors = np.nanstd(data.Y - leave_one_out(self.factorisation, "row").mean, axis=0)
        shares = errors / np.maximum(np.nanstd(data.Y, axis=0), 1e-300) / np.sqrt(data.observed.sum(axis=1))
        return float(CHANCE * np.sqrt(np.log(data.d)) * np.median(shares))

    def output_correlation(self) -> Array:
        """(m, m): the prior correlation between the outputs' functions at one input."""
        X = self.data.X[evenly_spaced(self.data.n, 16)]
        covariance = self.factorisation.model.prior_output_covariance(self.factorisation.theta, X).mean(axis=0)
        std = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        correlation = np.clip(covariance / np.outer(std, std), -1, 1)
        np.fill_diagonal(correlation, 1)
        return correlation

    def save(self, path: Place) -> None:
        """Write the parameters and the training data to one file, atomically, for `fastgp.load`."""
        save(path, self.gp, self.data, self.report, self.appended)

    def __str__(self) -> str:
        return summarise(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def __repr__(self) -> str:
        return f"<Posterior of {self.gp!r} on {self.data.n} rows>"
