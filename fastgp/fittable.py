"""The methods by which any model meets data: check it once, deal with a warp, and delegate."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar

from fastgp.data.dataset import Data, prepare
from fastgp.fitting.binding import bind
from fastgp.fitting.column_order import check_order, remembering_names
from fastgp.fitting.report import Report
from fastgp.fitting.search import Fitted, Options
from fastgp.fitting.warping import learn_warped
from fastgp.linalg.memory import require_memory
from fastgp.parameters import Component, describe
from fastgp.posterior.base import Posterior
from fastgp.posterior.warped import WarpedPosterior
from fastgp.runtime.progress import Progress
from fastgp.solvers.protocol import Factorisation

Evidence = tuple[float, dict[str, Any]]


class ConvergenceWarning(UserWarning):
    """A fit stopped short of an optimum."""


class Fittable(Component):
    """A model supplies `factorise`, `evidence` and `learn`, which see checked data and no warp."""

    warp: Any = None
    has_factorisation: ClassVar[bool] = True

    def factorise(self, data: Data) -> Factorisation:
        raise NotImplementedError

    def evidence(self, data: Data, differentiate: bool) -> Evidence:
        """The log likelihood and, if asked for, its gradient by path. "Y" holds a function for the one in Y."""
        raise NotImplementedError

    def learn(self, data: Data, options: Options) -> Fitted[Any]:
        raise NotImplementedError

    def meet(self, X: Any, Y: Any, y_var: Any) -> tuple[Fittable, Data]:
        """The checked data, and the model with whatever they imply."""
        return self, prepare(X, Y, y_var=y_var)

    def _met(self, X: Any, Y: Any, y_var: Any, max_memory: float | None = None) -> tuple[Fittable, Data]:
        model, data = self.meet(X, Y, y_var)
        check_order(self, data)
        require_memory(24.0 * data.m**2, f"a model of {data.m:,} outputs", advice="is Y transposed?")
        return bind(model if max_memory is None else model.replace(max_memory=max_memory), data), data

    def _posterior(self, data: Data, report: Report | None, factorisation: Factorisation | None) -> Posterior:
        return Posterior(self, data, report, factorisation)

    def posterior(
        self, data: Data, report: Report | None = None, factorisation: Factorisation | None = None
    ) -> Posterior:
        """The posterior on checked data. Without a factorisation, it makes one on first use."""
        model = remembering_names(self, data)
        if self.warp is not None:
            return WarpedPosterior(model, data, report, factorisation)
        return model._posterior(data, report, factorisation)

    def described(self) -> list[tuple[str, str]]:
        """Labels and texts for a summary."""
        shown = {name: getattr(self, name) for name in self.arguments() if name not in ("solver", "max_memory")}
        return [(name, describe(value).replace(") + ", ")\n+ ")) for name, value in shown.items() if value is not None]

    def _evidence(self, X: Any, Y: Any, y_var: Any, differentiate: bool) -> Evidence:
        model, data = self._met(X, Y, y_var)
        if self.warp is None:
            value, gradient = model.evidence(data, differentiate)
            gradient.pop("Y", None)
            return value, gradient
        value, gradient = model.replace(warp=None).evidence(self.warp.applied(data), differentiate)
        if differentiate:
            gradient |= {f"warp.{name}": v for name, v in self.warp.gradient(data.Y, gradient["Y"]().T).items()}
            gradient = {path: gradient[path] for path in model.parameters}
        return value + self.warp.log_jacobian(data.Y), gradient

    def log_likelihood(self, X: Any, Y: Any, y_var: Any = None) -> float:
        """The log marginal likelihood, 2π term included. For regression under "auto" it is exact."""
        return self._evidence(X, Y, y_var, False)[0]

    def log_likelihood_and_gradient(self, X: Any, Y: Any, y_var: Any = None) -> Evidence:
        """The log marginal likelihood, and its gradient with the keys and shapes of `parameters`."""
        return self._evidence(X, Y, y_var, True)

    def condition(self, X: Any, Y: Any, y_var: Any = None, *, max_memory: float | None = None) -> Posterior:
        """The posterior at exactly these parameters."""
        model, data = self._met(X, Y, y_var, max_memory)
        return model.posterior(data.owned()).ready()

    def fit(
        self,
        X: Any,
        Y: Any,
        y_var: Any = None,
        *,
        seed: Any = 0,
        restarts: int = 0,
        starts: str = "data",
        objective: str = "evidence",
        priors: bool = True,
        tolerance: float | None = None,
        progress: bool | None = None,
        max_memory: float | None = None,
    ) -> Posterior:
        """The posterior at learned parameters.

        restarts   how many more starts to try, drawn with `seed` from `starts`: "data" or "vague".
        objective  "evidence" (the marginal likelihood) or "loo" (leave-one-out predictive density).
        priors     False drops the weak default priors, for plain maximum likelihood.
        tolerance  stop when a step promises fewer nats than this.
        progress   whether to show a bar; by default, on long fits in a terminal or a notebook.
        max_memory in place of the model's own.
        """
        model, data = self._met(X, Y, y_var, max_memory)
        data = data.owned()
        with Progress(progress) as counter:
            options = Options(counter, seed, restarts, starts, objective, priors, tolerance)
            fitted = model.learn(data, options) if self.warp is None else learn_warped(model, data, options)
        if not fitted.report.converged:
            warnings.warn(f"the fit {fitted.report}", ConvergenceWarning, stacklevel=2)
        return fitted.prior.posterior(data, fitted.report, fitted.factorisation)
