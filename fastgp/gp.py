"""The Gaussian process, and `fit`."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from fastgp.data import Data
from fastgp.fittable import Evidence, Fittable
from fastgp.fitting.default import fit_prior
from fastgp.fitting.latent import factorise_latent, fit_latent
from fastgp.fitting.search import Fitted, Options
from fastgp.latent_posterior import LatentPosterior, meet
from fastgp.posterior import Posterior
from fastgp.prior import Prior
from fastgp.report import Report
from fastgp.solvers.choice import check_solver, choose
from fastgp.solvers.inference.choice import is_inference
from fastgp.solvers.protocol import Factorisation
from fastgp.warps import as_warp


class GP(Prior, Fittable):
    """An immutable Gaussian process prior.

    kernel      from `fastgp.kernels`. With none, `fit` chooses one.
    noise       a variance: one number, (m,), an (m, m) covariance, or "full" to learn one.
    mean        a number, one for each output, or a function from `fastgp.means`.
    likelihood  a name such as "poisson", an object from `fastgp.likelihoods`, or a list with one for each output.
                With none, booleans, text and categoricals are classes and numbers are Gaussian.
    warp        "log" or "boxcox", to model a transform of positive, skewed outputs.
    solver      "auto", "exact", another solver's name, or an object from `fastgp.solvers`.
    max_memory  the bytes that a solver may use.

    A parameter given as a number is used as is, and is the start for `fit`. One left as None is learned.
    """

    def check(self) -> None:
        super().check()
        if not self.is_latent and not is_inference(self.solver):
            check_solver(self.solver)
        self.__dict__["warp"] = as_warp(self.warp)

    def meet(self, X: Any, Y: Any, y_var: Any) -> tuple[Fittable, Data]:
        return meet(self, X, Y, y_var)

    def _posterior(self, data: Data, report: Report | None, factorisation: Factorisation | None) -> Posterior:
        return (LatentPosterior if self.is_latent else Posterior)(self, data, report, factorisation)

    def factorise(self, data: Data, solver: Any = None) -> Factorisation:
        if self.is_latent:
            return factorise_latent(self, data)
        model, theta = self.lower(data)
        return choose(model, data, solver or self.solver, self.max_memory).factor(theta)

    def evidence(self, data: Data, differentiate: bool) -> Evidence:
        found = self.factorise(data, "exact" if self.solver == "auto" else self.solver)
        if not differentiate:
            return found.log_likelihood, {}
        return found.log_likelihood, found.model.named(found.theta, found.gradient()) | {"Y": -found.alpha}

    def learn(self, data: Data, options: Options) -> Fitted[Any]:
        return (fit_latent if self.is_latent else fit_prior)(self, data, options)


def fit(X: Any, Y: Any, y_var: Any = None, **options: Any) -> Posterior:
    """`GP(...).fit(X, Y, ...)` in one call, with the options of both.

    X is (n, d) in any units. Y is (n,) or (n, m), with NaN where a value was not observed.
    """
    of_prior = {entry.name: options.pop(entry.name) for entry in fields(GP) if entry.name in options}
    return GP(**of_prior).fit(X, Y, y_var, **options)
