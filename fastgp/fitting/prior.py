"""Everything that defines a GP before it meets data. `fastgp.GP` adds the methods that take data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data, distinct_rows
from fastgp.kernels import ICM, Kernel
from fastgp.likelihoods import Likelihood
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg.memory import DEFAULT_BUDGET
from fastgp.lowering.model import Model
from fastgp.lowering.program import Known, Layout, Scope, Term
from fastgp.lowering.scales import Guesses, Scales, nested
from fastgp.means import Mean, coefficient_slots, is_shared, ones
from fastgp.parameters import Component, parameter

AnyPrior = TypeVar("AnyPrior", bound="Prior")


@dataclass(frozen=True, eq=False, repr=False)
class Prior(Component):
    kernel: Any = None
    noise: Any = parameter("variance")
    mean: Any = parameter("real", unset=0.0)
    likelihood: Any = None
    warp: Any = None
    solver: Any = "auto"
    max_memory: float = DEFAULT_BUDGET
    input_warp: Any = None

    def _is_setting(self, name: str, value: Any) -> bool:
        if name == "mean" and (callable(value) or isinstance(value, str)):
            raise TypeError(
                f"mean is {value!r}; expected numbers, or one of fastgp.means, such as Linear() or Basis(f)"
            )
        return isinstance(value, Mean) if name == "mean" else isinstance(value, str)

    def check(self) -> None:
        if self.kernel is not None and not isinstance(self.kernel, Kernel):
            raise TypeError(f"kernel is {self.kernel!r}; expected a kernel from fastgp.kernels, such as Matern52()")
        if isinstance(self.noise, str) and self.noise not in ("full", "varying"):
            expected = "a variance, one for each output, a matrix, 'full' or 'varying'"
            raise ValueError(f"noise is {self.noise!r}; expected {expected}")
        if not isinstance(self.max_memory, int | float) or not self.max_memory > 0:
            raise ValueError(f"max_memory is {self.max_memory!r}; expected a number of bytes")

    @property
    def is_latent(self) -> bool:
        """Whether Y is seen through a likelihood object, which then holds any noise."""
        return isinstance(self.likelihood, Likelihood)

    def own_parameters(self) -> dict[str, Any]:
        return {name: v for name, v in super().own_parameters().items() if name != "noise" or not self.is_latent}

    def for_outputs(self: AnyPrior, m: int) -> AnyPrior:
        """The prior as it applies to m outputs: with several, an input kernel means ICM(kernel)."""
        if m == 1 or self.kernel is None or self.kernel.spans_outputs or self.is_latent and self.likelihood.is_joint:
            return self
        return self.replace(kernel=ICM(self.kernel))

    def lower(self, data: Data) -> tuple[Model, Array]:
        """The model that solvers work on, and its θ."""
        if self.kernel is None:
            raise ValueError("kernel is not set; give one, or call fit to choose it")
        prior = self.for_outputs(data.m)
        parameters = prior.parameters
        scope = Scope(Layout(parameters), data.d, data.m)
        own = scope.inside("kernel")
        terms = self.kernel.terms(own) if data.m == 1 or prior.kernel.spans_outputs else _shared_terms(self.kernel, own)
        if bare := set(range(data.m)).difference(*(term.outputs for term in terms)):
            raise ValueError(f"no term of the kernel covers output {min(bare)}; each output needs at least one")
        if isinstance(self.mean, Mean):
            basis, coefficients = self.mean.basis, self.mean.lower(scope.inside("mean"), data.X)
        else:
            basis, coefficients = ones, coefficient_slots(scope, "mean")
        if self.is_latent:
            return LatentModel.of(self.likelihood, scope, terms, basis, coefficients), scope.layout.pack(parameters)
        model = Model(scope.layout, terms, _noise_slots(scope), basis, coefficients)
        theta = scope.layout.pack(parameters)
        _refuse_contradictions(theta[model.noise].diagonal(), data)
        return model, theta

    def scales(self, data: Data) -> Scales:
        data = self.likelihood.latent_guesses(data) if self.is_latent else data
        scales = Scales.of(data, self.mean if self.is_fixed("mean") else None)
        return scales.but(has_noise=False) if self.is_latent else scales

    def guess(self, scales: Scales) -> Guesses:
        """How to search for each parameter."""
        noise_axes = (
            2 if isinstance(self.noise, str) else int(scales.m > 1) if self.noise is None else np.ndim(self.noise)
        )
        guesses = nested("kernel", self.kernel.guess(scales)) | {"noise": scales.noise(noise_axes)}
        if self.is_latent:
            guesses |= nested("likelihood", self.likelihood.guess(scales))
        if isinstance(self.mean, Mean):
            return guesses | nested("mean", self.mean.guess(scales))
        return guesses | {"mean": scales.level(is_shared(self.mean, 0, scales.m))}


def _shared_terms(kernel: Kernel, scope: Scope) -> list[Term]:
    """Independent functions that all have this input kernel."""
    identity = scope.layout.derive(scope.m**2, Known(np.eye(scope.m)))
    return [Term(tuple(range(scope.m)), identity, kernel.products(scope))]


def _noise_slots(scope: Scope) -> Indices:
    m = scope.m
    slots = scope.per_output("noise", (), (m,), (m, m))
    if len(slots) == m * m:
        return np.arange(slots.start, slots.stop).reshape(m, m)
    noise = np.full((m, m), scope.layout.zero)
    np.fill_diagonal(noise, slots)
    return noise


def _refuse_contradictions(noise: Array, data: Data) -> None:
    """Without noise, equal inputs must have equal outputs. Jitter would hide that they do not."""
    for output in () if noise.all() else np.flatnonzero(noise == 0):
        exact = data.observed[output] if data.y_var is None else data.observed[output] & (data.y_var[:, output] == 0)
        rows = np.flatnonzero(exact)
        first, kind = distinct_rows(data.X[rows])
        twins = rows[first[kind]]
        for clash in np.flatnonzero(data.Y[rows, output] != data.Y[twins, output])[:1]:
            raise ValueError(
                f"rows {twins[clash]} and {rows[clash]} of X are equal but column {output} of Y differs there, "
                "which noise=0 rules out; allow some noise, or drop one of the rows"
            )
