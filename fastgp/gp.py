"""The prior, and everything that brings data to it."""

from __future__ import annotations

import warnings
from dataclasses import fields
from typing import Any

from fastgp.binding import bind
from fastgp.data import Data, prepare
from fastgp.fitting.default import fit_prior
from fastgp.fitting.search import Options
from fastgp.posterior import Posterior
from fastgp.prior import Prior
from fastgp.progress import Progress
from fastgp.report import Report
from fastgp.solvers.choice import check_solver, choose
from fastgp.solvers.protocol import Factorisation


class ConvergenceWarning(UserWarning):
    """A fit stopped short of an optimum."""


class GP(Prior):
    """An immutable Gaussian process prior.

    kernel      from `fastgp.kernels`. With none, `fit` chooses one.
    noise       a variance: one number, (m,), an (m, m) covariance, or "full" to learn one.
    mean        a number, one for each output, or a function from `fastgp.means`.
    solver      "auto", "exact", another solver's name, or an object from `fastgp.solvers`.
    max_memory  the bytes that a solver may use.

    A parameter given as a number is used as is, and is the start for `fit`. One left as None is learned.
    """

    def check(self) -> None:
        super().check()
        check_solver(self.solver)

    def factorise(self, data: Data, solver: Any = None) -> Factorisation:
        model, theta = self.lower(data)
        return choose(model, data, solver or self.solver, self.max_memory).factor(theta)

    def posterior(
        self, data: Data, report: Report | None = None, factorisation: Factorisation | None = None
    ) -> Posterior:
        """The posterior on checked data. Without a factorisation, it makes one on first use."""
        return Posterior(self, data, report, factorisation)

    def _for_likelihood(self, X: Any, Y: Any, y_var: Any) -> Factorisation:
        data = prepare(X, Y, y_var)
        return bind(self, data).factorise(data, "exact" if self.solver == "auto" else self.solver)

    def log_likelihood(self, X: Any, Y: Any, y_var: Any = None) -> float:
        """The log marginal likelihood, 2π term included. It is exact unless the solver is named otherwise."""
        return self._for_likelihood(X, Y, y_var).log_likelihood

    def log_likelihood_and_gradient(self, X: Any, Y: Any, y_var: Any = None) -> tuple[float, dict[str, Any]]:
        """The log marginal likelihood, and its gradient with the keys and shapes of `parameters`."""
        factorisation = self._for_likelihood(X, Y, y_var)
        return factorisation.log_likelihood, factorisation.model.named(factorisation.theta, factorisation.gradient())

    def condition(self, X: Any, Y: Any, y_var: Any = None) -> Posterior:
        """The posterior at exactly these parameters."""
        data = prepare(X, Y, y_var).owned()
        gp = bind(self, data)
        return gp.posterior(data, None, gp.factorise(data))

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
    ) -> Posterior:
        """The posterior at learned parameters.

        restarts   how many more starts to try, drawn with `seed` from `starts`: "data" or "vague".
        objective  "evidence" (the marginal likelihood) or "loo" (leave-one-out predictive density).
        priors     False drops the weak default priors, for plain maximum likelihood.
        tolerance  stop when a step promises fewer nats than this.
        progress   whether to show a bar; by default, on long fits in a terminal or a notebook.
        """
        data = prepare(X, Y, y_var).owned()
        with Progress(progress) as counter:
            fitted = fit_prior(
                bind(self, data), data, Options(counter, seed, restarts, starts, objective, priors, tolerance)
            )
        if not fitted.report.converged:
            warnings.warn(f"the fit {fitted.report}", ConvergenceWarning, stacklevel=2)
        return fitted.prior.posterior(data, fitted.report, fitted.factorisation)


def fit(X: Any, Y: Any, y_var: Any = None, **options: Any) -> Posterior:
    """`GP(...).fit(X, Y, ...)` in one call, with the options of both.

    X is (n, d) in any units. Y is (n,) or (n, m), with NaN where a value was not observed.
    """
    of_prior = {entry.name: options.pop(entry.name) for entry in fields(GP) if entry.name in options}
    return GP(**of_prior).fit(X, Y, y_var, **options)
