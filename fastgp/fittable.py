"""The methods of any model that take data: check it once, deal with a warp and missing inputs, and delegate."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from fastgp.aliases import Seed, TableLike
from fastgp.arrays import Array
from fastgp.data.dataset import Data, prepare
from fastgp.data.missing import Filler
from fastgp.fitting.binding import bind
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.report import SEARCHABLE, Report
from fastgp.linalg.memory import require_memory
from fastgp.lowering.scales import Scales
from fastgp.noise.fit import fit_with_noise
from fastgp.parameters import Component, describe
from fastgp.posterior.absence import learn_with_filler, with_filler
from fastgp.posterior.base import Posterior
from fastgp.posterior.clipped import within
from fastgp.posterior.conditioned import Conditioned
from fastgp.posterior.missing import OverMissingInputs
from fastgp.posterior.normal import NormalRegression
from fastgp.posterior.varying import VaryingNoise
from fastgp.posterior.warped import Warped
from fastgp.runtime.progress import Progress
from fastgp.selection.warping import learn_warped
from fastgp.solvers.protocol import Factorisation

Evidence = tuple[float, dict[str, Any]]
Beside = dict[str, Any]  # per-value data by keyword, as the user gave them
Self = TypeVar("Self", bound="Fittable")


class ConvergenceWarning(UserWarning):
    """A fit stopped short of an optimum."""


def _column_names(data: Data) -> dict[str, tuple[str, ...]]:
    return {"X": data.input_names if data.columns else (), "Y": data.named_outputs or ()}


def _excess_weight(data: Data, report: Report) -> float:
    """The mean weight, if it has driven the noise to zero, as equal copies do, and yet is no count of copies."""
    weights = data.per_value.get("weights")
    if weights is None or not (weights % 1).any() or not any("noise" in path for path in report.at_bounds):
        return 1.0
    return float(weights.mean(axis=0, where=data.observed.T).max())


def _learned(model: Fittable, data: Data, options: Options) -> Fitted[Any]:
    return learn_with_filler(model, data, options) if data.lacks_inputs else model.learned(data, options)


class Fittable(Component):
    """A model supplies `check_data`, `factorise`, `evidence` and `learn`, which see filled data and no warp."""

    warp: Any = None
    _names_seen: dict[str, tuple[str, ...]] = {}  # of the tables that a posterior's parameters are for
    _earlier: Report | None = None  # of the fit that this model came from, if it found more than the parameters say
    filler: Filler | None = None  # what a posterior of data with missing inputs did about them

    if TYPE_CHECKING:
        solver: Any
        max_memory: float

    def _assign(self, changes: Mapping[str, Any]) -> None:
        if not changes.keys().isdisjoint(SEARCHABLE):
            self.__dict__.pop("_earlier", None)
        super()._assign(changes)

    def check_data(self, data: Data) -> None:
        """Refuse data that these parameters cannot be for, as far as that shows without solving anything."""
        raise NotImplementedError

    def factorise(self, data: Data) -> Factorisation:
        raise NotImplementedError

    def evidence(self, data: Data, differentiate: bool) -> Evidence:
        """The log likelihood and, if asked for, its gradient by path. "Y" holds a function for the one in Y."""
        raise NotImplementedError

    def learn(self, data: Data, options: Options) -> Fitted[Any]:
        raise NotImplementedError

    def read_data(self: Self, X: TableLike, Y: TableLike, beside: Beside) -> tuple[Self, Data]:
        """The model with whatever Y's type implies, and the checked data."""
        return self, prepare(X, Y, **beside)

    def suited_to(self: Self, data: Data) -> Self:
        """The model as it takes these per-value data."""
        for kind in data.per_value.keys() - {"y_var"}:
            raise ValueError(f"{type(self).__name__} takes no {kind}; use a GP")
        return self

    def kinds_for_filler(self, data: Data) -> tuple[str, ...]:
        """The per-value data in which its solver can be told what a row's missing inputs do."""
        return ()

    def filled(self, data: Data) -> Data:
        return data if self.filler is None else self.filler.applied(data)

    def latent_variance(self, data: Data) -> Array:
        """Roughly, of each latent function and its noise over the rows."""
        return Scales.of(data).y_variance

    def _bound_to(
        self: Self, X: TableLike, Y: TableLike, beside: Beside, max_memory: float | None = None
    ) -> tuple[Self, Data]:
        model, data = self.read_data(X, Y, beside)
        model = model.suited_to(data)
        if self.warp is not None and data.y_var is not None:
            raise ValueError("y_var is in Y's units, so it cannot go with a warp; transform Y and y_var yourself")
        self._check_column_order(data)
        require_memory(24.0 * data.m**2, f"a model of {data.m:,} outputs", advice="is Y transposed?")
        return bind(model if max_memory is None else model.replace(max_memory=max_memory), data), data

    def _check_column_order(self, data: Data) -> None:
        """Parameters go to columns by position, so a model that came from a table refuses it in another order."""
        for table, before in self._names_seen.items():
            now = _column_names(data)[table]
            if now != before and sorted(now) == sorted(before):
                raise ValueError(
                    f"{table} has the columns {list(now)} but this model's parameters are for {list(before)}; "
                    "give them in that order"
                )

    def conditioned(
        self, data: Data, report: Report | None, factorisation: Factorisation | None = None, appended: int = 0
    ) -> Conditioned:
        """What computes for this model's posterior. Like the methods above, it sees no warp."""
        return NormalRegression(self, data, report, factorisation, appended)

    def unwarped(
        self, data: Data, report: Report | None = None, factorisation: Factorisation | None = None, appended: int = 0
    ) -> OverMissingInputs:
        """`conditioned`, on data that are yet to be warped and filled."""
        model, data = (self, data) if self.warp is None else (self.replace(warp=None), self.warp.carried(data))
        filled, profile = model.filled(data), report.noise if report else None
        if profile is None:
            return OverMissingInputs(model.conditioned(filled, report, factorisation, appended), data)
        weighted = model.conditioned(filled.with_precisions(profile.precisions), report, factorisation, appended)
        return OverMissingInputs(VaryingNoise(weighted, profile, filled), data)

    def posterior(
        self: Self,
        data: Data,
        report: Report | None = None,
        factorisation: Factorisation | None = None,
        appended: int = 0,
    ) -> Posterior[Self]:
        """The posterior on checked data. Without a factorisation, it makes one on first use."""
        model = self.at(_names_seen=_column_names(data)) if data.columns or data.named_outputs else self
        if report and (report.bears_on_refits or self._earlier):
            model = model.at(_earlier=report)
        unwarped = self.unwarped(data, report, factorisation, appended)
        found = unwarped if self.warp is None else Warped(unwarped, self.warp, data)
        return Posterior(model, within(found, report.support) if report else found)

    def described(self) -> list[tuple[str, str]]:
        """Labels and texts for a summary."""
        shown = {name: getattr(self, name) for name in self.arguments() if name not in ("solver", "max_memory")}
        return [(name, describe(value).replace(") + ", ")\n+ ")) for name, value in shown.items() if value is not None]

    def _evidence(self, X: TableLike, Y: TableLike, beside: Beside, differentiate: bool) -> Evidence:
        model, data = self._bound_to(X, Y, beside)
        data = with_filler(model, data).filled(data)
        if self.warp is None:
            value, gradient = model.evidence(data, differentiate)
            gradient.pop("Y", None)
        else:
            value, gradient = model.replace(warp=None).evidence(self.warp.applied(data), differentiate)
            value += self.warp.log_jacobian(data)
            if differentiate:
                gradient |= {f"warp.{name}": v for name, v in self.warp.gradient(data, gradient["Y"]().T).items()}
                gradient = {path: gradient[path] for path in model.parameters}
        if "likelihood.noise" in gradient and "noise" in self.parameters:  # the data brought a likelihood
            gradient["noise"] = gradient["likelihood.noise"]
            gradient = {path: gradient[path] for path in gradient if path != "likelihood.noise"}
        return value, gradient

    def log_likelihood(self, X: TableLike, Y: TableLike, y_var: TableLike | None = None, **beside: Any) -> float:
        """The log marginal likelihood, 2π term included. For regression under "auto" it is exact.

        Like the next two, it takes `offset`, `trials`, `weights` and `censored` as `fit` does.
        """
        return self._evidence(X, Y, beside | {"y_var": y_var}, False)[0]

    def log_likelihood_and_gradient(
        self, X: TableLike, Y: TableLike, y_var: TableLike | None = None, **beside: Any
    ) -> Evidence:
        """The log marginal likelihood, and its gradient with the keys and shapes of `parameters`."""
        return self._evidence(X, Y, beside | {"y_var": y_var}, True)

    def condition(
        self: Self,
        X: TableLike,
        Y: TableLike,
        y_var: TableLike | None = None,
        *,
        max_memory: float | None = None,
        **beside: Any,
    ) -> Posterior[Self]:
        """The posterior at exactly these parameters."""
        model, data = self._bound_to(X, Y, beside | {"y_var": y_var}, max_memory)
        posterior = with_filler(model, data).posterior(data.owned())
        posterior.conditioned.factorisations  # noqa: B018 - so that any error in the model shows now
        return posterior

    def learned(self, data: Data, options: Options, filler: Filler | None = None) -> Fitted[Any]:
        """`learn`, under any warp and filler."""
        if filler is not None:
            is_bare = self.warp is None and data.per_value.keys() <= {"weights", "copies"}
            options, data = replace(options, unfilled=data.Y if is_bare else None), filler.applied(data)
        fitted = self.learn(data, options) if self.warp is None else learn_warped(self, data, options)
        if filler is fitted.prior.filler:
            return fitted
        return Fitted.averaging((w, replace(one, prior=one.prior.at(filler=filler))) for w, one in fitted.members)

    def _as_asked(self: Self) -> Self:
        """Without what the default chose: on few rows that may be a plane, which more rows could not bend."""
        if not (self._earlier and self._earlier.searched):
            return self
        varying = {"noise": "varying"} if self._earlier.noise else {}  # if the default did not learn it unasked
        asked = type(self)(**self.arguments() | varying | dict.fromkeys(self._earlier.searched))
        return asked.at(_names_seen=self._names_seen)

    def fit(
        self: Self,
        X: TableLike,
        Y: TableLike,
        y_var: TableLike | None = None,
        *,
        offset: TableLike | None = None,
        trials: TableLike | None = None,
        weights: TableLike | None = None,
        censored: TableLike | None = None,
        effort: str = "standard",
        seed: Seed = 0,
        restarts: int = 0,
        starts: str = "data",
        objective: str = "evidence",
        priors: bool = True,
        tolerance: float | None = None,
        progress: bool | None = None,
        max_memory: float | None = None,
    ) -> Posterior[Self]:
        """The posterior at learned parameters. The first five options are shaped like Y.

        y_var      known variances, added to the noise.
        offset     added to the latent function, such as the log of an exposure.
        trials     out of which a binomial value counts successes.
        weights    how many times each value counts.
        censored   −1 where the truth is at most the value, +1 where at least, and 0 where it is exact.
        effort     how widely a fit with no kernel searches: "quick" (one stationary model), "standard" or "thorough".
        restarts   how many more starts to try, drawn with `seed` from `starts`: "data" or "vague".
        objective  "evidence" (the marginal likelihood) or "loo" (leave-one-out predictive density).
        priors     False drops the weak default priors, for plain maximum likelihood.
        tolerance  stop when a step promises fewer nats than this.
        progress   whether to show a bar; by default, on long fits in a terminal or a notebook.
        max_memory in place of the model's own.
        """
        beside = {"y_var": y_var, "offset": offset, "trials": trials, "weights": weights, "censored": censored}
        is_usual = effort != "quick" and priors and objective == "evidence"
        model, data = (self._as_asked() if is_usual else self)._bound_to(X, Y, beside, max_memory)
        data, earlier = data.owned(), None if is_usual and self._earlier and self._earlier.searched else self._earlier
        if objective == "loo" and "weights" in data.per_value:
            raise ValueError(
                "objective='loo' takes no weights, since a value's copies would predict it; use 'evidence'"
            )
        with Progress(progress) as counter:
            options = Options(counter, seed, restarts, starts, objective, priors, tolerance, effort)
            fitted, data = fit_with_noise(model, data, options, _learned, earlier)
            if (excess := _excess_weight(data, fitted.report)) > 1:
                data = replace(data, per_value={**data.per_value, "weights": data.filled("weights") / excess})
                fitted, data = fit_with_noise(model, data, options, _learned, earlier)
                fitted = fitted.noting(f"weights divided by {excess:.4g}, since they left no noise")
        if not fitted.report.converged:
            warnings.warn(f"the fit {fitted.report}", ConvergenceWarning, stacklevel=2)

        def posterior(one: Fitted[Any]) -> Posterior[Self]:
            unset = tuple(name for name in one.report.searched if model.arguments()[name] is None)
            report = replace(one.report, searched=unset) if one.report.searched else one.report
            return one.prior.posterior(data, report, one.factorisation)

        return Posterior.averaging([(weight, posterior(one)) for weight, one in fitted.members])
