"""The Gaussian process, and `fit`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgp.aliases import ParameterLike, TableLike
from fastgp.arrays import Array, as_points
from fastgp.data import tables
from fastgp.data.dataset import Data, prepare
from fastgp.fittable import Beside, Evidence, Fittable
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.prior import Prior
from fastgp.fitting.report import Report
from fastgp.inference.choice import check_inference, is_inference
from fastgp.input_warps import Rescaled, as_input_warp
from fastgp.kernels import Kernel
from fastgp.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, Tobit, as_likelihood, labels
from fastgp.likelihoods.beside import check_kinds, check_values
from fastgp.means import Mean
from fastgp.posterior.base import Posterior
from fastgp.posterior.conditioned import Conditioned
from fastgp.posterior.likelihood import ThroughLikelihood, check_codes, refuse_known_variance
from fastgp.posterior.warped_inputs import OnWarpedInputs
from fastgp.selection.default import fit_prior
from fastgp.selection.route import factorise_latent
from fastgp.solvers.choice import allows_any_kernel, check_solver, choose, for_evidence, resolved
from fastgp.solvers.protocol import Differentiable, Factorisation, Solver
from fastgp.solvers.structured import Grid
from fastgp.warps import Warp, as_warp

MOST_VALUES_WITHOUT_STRUCTURE = 2000


class GP(Prior, Fittable):
    """An immutable Gaussian process prior.

    kernel      from `fastgp.kernels`. With none, `fit` chooses one.
    noise       a variance: one number, (m,), an (m, m) covariance, or "full" to learn one. "varying" learns
                how it changes with the inputs.
    mean        a number, one for each output, or a function from `fastgp.means`.
    likelihood  a name such as "poisson", an object from `fastgp.likelihoods`, or a list with one for each output.
                With none, booleans, text and categoricals are classes and numbers are Gaussian.
    warp        "log", "boxcox" or "yeojohnson" to model a transform of skewed outputs, or "logit" for fractions.
    solver      "auto", "exact", another solver's name, or an object from `fastgp.solvers`.
    max_memory  the bytes that a solver may use.
    input_warp  "log" or "ranks", for inputs that are unevenly spread. The kernel and the mean see the result.

    A parameter given as a number is used as is, and is the start for `fit`. One left as None is learned.
    """

    if TYPE_CHECKING:  # a field is given in any of several forms, and is read in one
        kernel: Kernel | None
        noise: float | Array | str | None
        mean: float | Array | Mean | None
        likelihood: Likelihood | str | None
        warp: Warp | None
        solver: Solver | str
        input_warp: Rescaled | None

        def __init__(
            self,
            kernel: Kernel | None = None,
            noise: ParameterLike | str = None,
            mean: ParameterLike | Mean = None,
            likelihood: Likelihood | str | Sequence[Likelihood | str] | None = None,
            warp: Warp | str | None = None,
            solver: Solver | str = "auto",
            max_memory: float = ...,
            input_warp: Rescaled | str | None = None,
        ) -> None: ...

    def check(self) -> None:
        super().check()
        self._settle(warp=as_warp(self.warp), input_warp=as_input_warp(self.input_warp))
        if self.likelihood is not None:
            self._settle_noise(as_likelihood(self.likelihood), self.arguments()["noise"])
        if self.is_latent:
            check_inference(self.solver, self.likelihood)
            if self.warp is not None and not isinstance(self.likelihood, Tobit):
                raise ValueError(f"warp needs Gaussian regression, but the likelihood is {self.likelihood!r}")
        elif not is_inference(self.solver):
            check_solver(self.solver)

    def _settle_noise(self, likelihood: Any, noise: Any) -> None:
        """Plain regression keeps its noise, and the name "gaussian". Any other likelihood holds the noise itself."""
        if type(likelihood) is Gaussian and not is_inference(self.solver):
            likelihood, noise = "gaussian", likelihood.arguments()["noise"] if noise is None else noise
        elif isinstance(self.noise, str) or getattr(self.noise, "ndim", 0) > 1:
            kind = "varies" if str(self.noise) == "varying" else "is correlated between outputs"
            raise ValueError(f"noise that {kind} needs likelihood='gaussian', not {likelihood!r}")
        elif noise is not None:
            likelihood, noise = likelihood.with_noise(noise), None
        self._settle(likelihood=likelihood, noise=noise)

    def read_data(self, X: TableLike, Y: TableLike, beside: Beside) -> tuple[GP, Data]:
        """With the likelihood and the classes that Y implies, and its labels as class numbers."""
        normal = Gaussian if beside.get("censored") is None else Tobit
        likelihood = self.likelihood or labels.implied(Y) or (normal() if is_inference(self.solver) else None)
        if not isinstance(likelihood, Likelihood):
            return super().read_data(X, Y, beside)
        columns = tables.read_outputs("Y", Y)
        likelihood = labels.with_classes(likelihood, columns, self.likelihood is None)
        codes = labels.encode("Y", likelihood.per_output(len(columns)), columns)
        data = prepare(X, Y, codes=codes[:, 0] if tables.is_vector(Y) else codes, **beside)
        return self.replace(likelihood=likelihood), data

    def _bound_to(self, X: TableLike, Y: TableLike, beside: Beside, max_memory: float | None = None) -> tuple[GP, Data]:
        model, data = super()._bound_to(X, Y, beside, max_memory)
        return model if model.input_warp is None else model.replace(input_warp=model.input_warp.for_data(data)), data

    def _seen(self, data: Data) -> Data:
        return data if self.input_warp is None else self.input_warp.applied(data)

    def suited_to(self, data: Data) -> GP:
        if not isinstance(self.likelihood, Likelihood):
            check_kinds([], data.per_value)
            return self.replace(likelihood=Tobit()).suited_to(data) if "censored" in data.per_value else self
        refuse_known_variance(data.y_var, self.likelihood)
        check_kinds(parts := self.likelihood.per_output(data.m), data.per_value)
        check_values(parts, data)
        return self

    def kinds_for_filler(self, data: Data) -> tuple[str, ...]:
        """Noise that differs between rows would cost many values of several outputs their Kronecker structure."""
        if isinstance(resolved(self.solver), Grid):  # which a trial's draws would scatter
            return ()
        if isinstance(self.likelihood, Likelihood):  # one label says too little for its blur to matter
            is_sharp = not all(isinstance(part, Bernoulli | Categorical) for part in self.likelihood.per_output(data.m))
            return ("blur", "offset") if is_sharp else ("offset",)
        is_affordable = (
            data.m == 1 or data.count <= MOST_VALUES_WITHOUT_STRUCTURE or self.solver not in ("auto", "exact")
        )
        return ("y_var", "offset") if allows_any_kernel(self.solver) and is_affordable else ("offset",)

    def latent_variance(self, data: Data) -> Array:
        if isinstance(self.likelihood, Likelihood):
            return super().latent_variance(self.likelihood.latent_guesses(self.likelihood.latent_data(data)))
        return super().latent_variance(data.less_offset())

    def check_data(self, data: Data) -> None:
        if isinstance(self.likelihood, Likelihood):
            check_codes(self.likelihood, data)
            data = self.likelihood.latent_data(data)
        else:
            data = data.less_offset()
        if isinstance(points := getattr(self.solver, "points", None), np.ndarray):
            as_points("points", points, data.d)
        self.lower(self._seen(data))

    def conditioned(
        self, data: Data, report: Report | None, factorisation: Factorisation | None = None, appended: int = 0
    ) -> Conditioned:
        if self.input_warp is not None:
            inner = self.at(input_warp=None).conditioned(self._seen(data), report, factorisation, appended)
            return OnWarpedInputs(inner, self, self.input_warp, data)
        if isinstance(self.likelihood, Likelihood):
            return ThroughLikelihood(self, self.likelihood, data, report, factorisation)
        return super().conditioned(data, report, factorisation, appended)

    def factorise(self, data: Data, solver: Any = None) -> Differentiable:
        data = self._seen(data)
        if isinstance(self.likelihood, Likelihood):
            return factorise_latent(self, self.likelihood.latent_data(data))
        model, theta = self.lower(data := data.less_offset())
        return choose(model, data, solver or self.solver, self.max_memory).factor(theta)

    def evidence(self, data: Data, differentiate: bool) -> Evidence:
        found = self.factorise(data, for_evidence(self.solver))
        if not differentiate:
            return found.log_likelihood, {}
        gradient = found.model.named(found.theta, found.gradient())
        return found.log_likelihood, gradient | {"Y": found.value_gradient}

    def learn(self, data: Data, options: Options) -> Fitted[Any]:
        data = self._seen(data)
        if data.per_value.keys() - {"weights", "copies"}:
            options = replace(options, may_warp=False)
        return fit_prior(self, data if self.is_latent else data.less_offset(), options)


@cache
def _option_names() -> tuple[list[str], list[str]]:
    of_prior = [entry.name for entry in fields(GP)]
    return of_prior, [
        name for name in inspect.signature(GP.fit).parameters if name not in ("self", "X", "Y", *of_prior)
    ]


def split_options(options: dict[str, Any]) -> tuple[GP, dict[str, Any]]:
    """The GP that the options of `fit` describe, and those that are left for fitting it."""
    of_prior, of_fit = _option_names()
    if unknown := [name for name in options if name not in of_prior + of_fit]:
        raise TypeError(f"there is no option {unknown[0]!r}; expected some of {of_prior + of_fit}")
    gp = GP(**{name: value for name, value in options.items() if name in of_prior})
    return gp, {name: value for name, value in options.items() if name not in of_prior}


def fit(X: TableLike, Y: TableLike, y_var: TableLike | None = None, **options: Any) -> Posterior[GP]:
    """`GP(...).fit(X, Y, ...)` in one call, with the options of both.

    X is (n, d) in any units. Y is (n,) or (n, m), with NaN where a value was not observed.
    """
    gp, of_fit = split_options(options)
    return gp.fit(X, Y, y_var, **of_fit)
