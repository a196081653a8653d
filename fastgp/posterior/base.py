"""A model conditioned on data, as its user sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from fastgp.aliases import Place, RowOrCell, Seed, TableLike
from fastgp.arrays import Array, Indices, require_count, require_probability
from fastgp.data import tables
from fastgp.data.dataset import Data
from fastgp.data.values import as_counted
from fastgp.fitting.prior import Prior
from fastgp.fitting.report import Report
from fastgp.linalg.memory import require_memory
from fastgp.posterior.absence import with_filler
from fastgp.posterior.averaged import Averaged
from fastgp.posterior.checks import findings
from fastgp.posterior.conditioned import Conditioned, Query
from fastgp.posterior.distributions.likelihood import LatentPrediction
from fastgp.posterior.distributions.pinned import Pinned
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.held_out import HeldOut, held_out
from fastgp.posterior.prediction import Headings, Prediction
from fastgp.posterior.relevance import DEFAULT_THRESHOLD, selected
from fastgp.posterior.scores import Tally, tally
from fastgp.posterior.summary import as_html, summarise
from fastgp.posterior.uncertainty import parameter_intervals
from fastgp.solvers.protocol import Factorisation

if TYPE_CHECKING:
    from fastgp.fittable import Fittable

AnyModel = TypeVar("AnyModel", bound="Fittable", covariant=True)


def _check_by(by: str) -> None:
    if by not in ("row", "cell"):
        raise ValueError(f"by is {by!r}; expected 'row' or 'cell'")


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Generic[AnyModel]):
    """Immutable. `gp` is the prior at its final parameters: in an average, that of the heaviest of the `members`.

    Under a likelihood, `covariance`, `sample`, `gradient`, `relevance` and `output_correlation` are of the latent
    functions. Under a warp, the last two are of the transformed outputs.
    """

    gp: AnyModel
    conditioned: Conditioned

    @staticmethod
    def averaging(members: Sequence[tuple[float, Posterior[AnyModel]]]) -> Posterior[AnyModel]:
        """For weights that add up to one, heaviest first."""
        first = members[0][1]
        return first if len(members) == 1 else Posterior(first.gp, Averaged(members))

    def __getstate__(self) -> dict[str, Any]:
        return {"gp": self.gp, "conditioned": self.conditioned}

    @property
    def data(self) -> Data:
        return self.conditioned.data

    @property
    def report(self) -> Report | None:
        """How the fit ended, if there was one."""
        return self.conditioned.report

    @property
    def members(self) -> list[tuple[float, Posterior[AnyModel]]]:
        """The models behind the predictions as (weight, posterior) pairs, heaviest first."""
        return list(self.conditioned.members) or [(1.0, self)]

    @property
    def factorisation(self) -> Factorisation:
        """That of a model which is one GP."""
        (only,) = self.conditioned.factorisations
        return only

    @property
    def log_likelihood(self) -> float:
        return self.conditioned.log_likelihood

    @property
    def solver(self) -> str:
        return self.conditioned.solver

    @property
    def exact(self) -> bool:
        return self.conditioned.exact

    @property
    def converged(self) -> bool:
        is_fitted = all(member.report is None or member.report.converged for _, member in self.members)
        return is_fitted and all(part.converged for part in self.conditioned.factorisations)

    @property
    def jitter(self) -> float:
        """The largest variance added to the covariance's diagonal to make it positive definite."""
        return max(part.jitter for part in self.conditioned.factorisations)

    @property
    def classes(self) -> np.ndarray | list[np.ndarray | None]:
        """Sorted, unless they are ordinal. If the outputs' classes differ, a list with those of each, or None."""
        each = self.conditioned.classes
        if all(own is None for own in each):
            raise AttributeError("this posterior has no classes, since none of its outputs is a label")
        return each[0] if each[0] is not None and len(set(map(repr, each))) == 1 else each

    def rebuilt(self, data: Data) -> Posterior[AnyModel]:
        """The same models on checked data, with no factors until they are needed."""
        return self.averaging([(weight, one.gp.posterior(data, one.report)) for weight, one in self.members])

    def _points(self, X: TableLike) -> Array:
        """New inputs, if there is room for a result at each."""
        points, m = self.data.points("X", X), self.data.m
        require_memory(8.0 * m * len(points), f"a result of {len(points):,} rows and {m:,} outputs")
        return points

    def _with_headings(self, prediction: Prediction, X: TableLike | None = None) -> Prediction:
        """With the outputs' names, and the library and the index of the table that it is for."""
        rows = self.data.row_labels if X is None else tables.index_of(X)
        return prediction.with_headings(Headings(self.data.named_outputs, tables.library_of(X), rows))

    def _query(self, X: TableLike, given: TableLike | None = None, **beside: Any) -> Query:
        tables.require_aligned(X=X, given=given, **beside)
        points = self._points(X)
        known = None if given is None else self.conditioned.read_outputs("given", given, len(points), partial=True)
        checked = self.data.beside(len(points), None, **beside)
        if known is not None:
            self.data.require_beside(**checked)
        if checked.keys() - {"y_var"}:
            self.gp.suited_to(Data(points, np.full((len(points), self.data.m), np.nan), checked))
        return Query(points, given=known, **checked)

    def mean(self, X: TableLike, *, offset: TableLike | None = None, trials: TableLike | None = None) -> Array:
        """The mean of a new observation: O(n) a point, where `predict` takes O(n²).

        Under a warp or a likelihood it depends on the variance, and so costs as much as `predict`.
        """
        if offset is not None or trials is not None:
            return self.predict(X, offset=offset, trials=trials).mean
        return self.conditioned.mean(self._points(X))

    def latent_mean(self, X: TableLike) -> Array:
        """The mean of the function that `sample` draws, with no offset. Under a likelihood it takes O(n) a point."""
        return self.conditioned.latent_mean(self._points(X))

    def predict(
        self,
        X: TableLike,
        y_var: TableLike | None = None,
        given: TableLike | None = None,
        *,
        offset: TableLike | None = None,
        trials: TableLike | None = None,
    ) -> Prediction:
        """Predictions at the rows of X, with their known noise variances, `offset` and `trials`: by default 0, 0 and 1.

        `given` holds outputs already known at those rows, and NaN elsewhere. All of them inform every row, except
        in an `Autoregressive`, where a value informs the later outputs of its own row.
        """
        query = self._query(X, given, y_var=y_var, offset=offset, trials=trials)
        return self._with_headings(self.conditioned.predict(query), X)

    def impute(self) -> Prediction:
        """The training Y with its missing cells predicted from all observed ones, which keep a std of zero."""
        found = self.conditioned.impute()
        if self.report and len(cells := self.report.set_aside) and not isinstance(found, LatentPrediction):
            found = Pinned(found, cells)
        return self._with_headings(found)

    def loo(self, by: RowOrCell = "row", corrected: bool = False) -> Prediction:
        """Each training value predicted with its whole row, or only its cell, left out. NaN where Y is.

        The parameters have still seen it. If `corrected`, errors grow by `report.optimism` to allow for that.
        """
        _check_by(by)
        return self._with_headings(self.conditioned.loo(by, self.report.optimism if corrected and self.report else 1.0))

    @cached_property
    def held_out(self) -> HeldOut:
        return held_out(self)

    @cached_property
    def held_out_scores(self) -> list[dict[str, float]]:
        """Of each output, or of none if this model cannot leave values out."""
        try:
            _, data, prediction, _ = self.held_out
        except (ValueError, MemoryError):
            return []
        return [
            own.scores()
            for own in tally([Tally() for _ in data.Y.T], prediction, data.Y, data.per_value.get("censored"))
        ]

    def checks(self) -> list[str]:
        """Reasons to doubt the fit, each a sentence that says what to do. A clean fit has none."""
        return findings(self)

    def log_predictive_density(
        self,
        X: TableLike,
        Y: TableLike,
        y_var: TableLike | None = None,
        by: RowOrCell = "cell",
        *,
        offset: TableLike | None = None,
        trials: TableLike | None = None,
        censored: TableLike | None = None,
    ) -> Array:
        """The log density of held-out values: of each cell, shaped like Y, or of each row's cells together, (n*,).

        It is NaN where nothing is observed.
        """
        _check_by(by)
        self.data.require_beside(offset=offset, trials=trials)
        prediction = self.predict(X, y_var, offset=offset, trials=trials)
        if by == "cell":
            return prediction.log_density(Y, censored)
        if censored is not None:
            raise ValueError("by is 'row', but censored values have probabilities only as single cells; use 'cell'")
        return prediction.row_log_density(Y)

    def covariance(self, X: TableLike, Z: TableLike | None = None, noise: bool = False) -> Array:
        """The function's covariance between X and Z, stacked output by output: (m·len(X), m·len(Z)).

        With `noise` it is that of new observations. Those at Z are other observations, unless Z is X or None.
        """
        first, data = self.data.admit("X", X)
        return self.conditioned.covariance(first, None if Z is None or Z is X else data.points("Z", Z), noise)

    def sample(
        self,
        X: TableLike,
        count: int = 1,
        seed: Seed = 0,
        noise: bool = False,
        exact: bool = False,
        *,
        offset: TableLike | None = None,
    ) -> Array:
        """Joint draws of the function, or with `noise` of new observations, shaped (count, *mean.shape).

        Up to 4096 values (rows times outputs) are drawn exactly, or 512 on over 16,384 training values. Beyond that
        covariances between points are approximate, unless `exact` is true; see docs/posterior-tools.md.
        """
        require_count("count", count)
        return self.conditioned.shifted_sample(
            self._query(X, offset=offset), count, np.random.default_rng(seed), noise, exact
        )

    def gradient(self, X: TableLike) -> Gradient:
        """The derivatives in X of the mean and of the latent std, each shaped (*mean.shape, d)."""
        return self.conditioned.gradient(self._points(X))

    def update(self, X: TableLike, Y: TableLike, y_var: TableLike | None = None, **beside: Any) -> Posterior[AnyModel]:
        """The posterior with these rows added, at the same parameters. An exact solver takes O(n²) a value.

        It takes `offset`, `trials`, `weights` and `censored` as `fit` does.
        """
        tables.require_aligned(X=X, Y=Y, y_var=y_var, **beside)
        self.data.require_beside(**beside)
        points, data = self.data.admit("X", X)
        values = self.conditioned.read_outputs("Y", Y, len(points))
        beside = data.beside(len(points), values, y_var=y_var, **beside)
        gp = self.gp.suited_to(Data(points, *as_counted(values, beside), named_outputs=data.named_outputs))
        data = data.extended(points, values, **beside).owned()
        if gp is self.gp and (gp.filler is not None or not data.lacks_inputs):
            return self.extended(data)
        members = [
            (w, with_filler(one.gp.suited_to(data), data).posterior(data, one.report)) for w, one in self.members
        ]
        return self.averaging(members)

    def extended(self, data: Data) -> Posterior[AnyModel]:
        """`update`, for checked data that begin with its own."""
        found = self.conditioned.extended(data)
        return Posterior(found.members[0][1].gp if found.members else self.gp, found)

    @cached_property
    def _relevance(self) -> Array:
        return self.conditioned.relevance()

    def relevance(self) -> Array:
        """(d,): how far predictions move, in standard deviations of Y, when each column is shuffled."""
        return self._relevance.copy()

    def selected_inputs(self, threshold: float | None = None) -> Indices:
        """The positions of the columns whose relevance is at least `threshold` times the largest.

        By default that is a tenth, and they must also matter more than any of d useless columns would by chance.
        """
        if threshold is not None:
            return selected(self._relevance, threshold)
        found = selected(self._relevance, DEFAULT_THRESHOLD)
        return found[self._relevance[found] > self.conditioned.relevance_by_chance()]

    def parameter_intervals(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """(low, high) for each learned entry of `gp.parameters`, from the curvature of the fit at its optimum."""
        require_probability("level", level)
        if self.report is None:
            raise ValueError("this posterior's parameters were given, so they have no intervals; use fit")
        if not isinstance(self.gp, Prior):
            raise ValueError(f"parameter_intervals is for a GP, not for {type(self.gp).__name__}")
        prior: Any = self.gp.replace(warp=None)
        return parameter_intervals(prior, self.members[0][1].factorisation, self.report, level)

    def output_correlation(self) -> Array:
        """(m, m): the prior correlation between the outputs' functions at one input."""
        return self.conditioned.output_correlation()

    def save(self, path: Place) -> None:
        """Write the parameters and the training data to one file, atomically, for `fastgp.load`."""
        from fastgp.io.writing import save

        save(path, self)

    def __str__(self) -> str:
        return summarise(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def __repr__(self) -> str:
        return f"<Posterior of {self.gp!r} on {self.data.n} rows>"
