"""A model whose outputs are latent functions, seen through likelihoods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.likelihoods.base import Likelihood, Lowered
from fastgp.lowering.model import Model
from fastgp.lowering.program import Known, Scope, Term


@dataclass(frozen=True, eq=False)
class LatentModel(Model):
    """It has no noise: every slot of that is the zero slot."""

    likelihoods: Sequence[Lowered]  # for each latent function

    @staticmethod
    def of(
        likelihood: Likelihood,
        scope: Scope,
        terms: Sequence[Term],
        basis: Callable[[Array], Array],
        coefficients: Indices,
    ) -> LatentModel:
        noise, lowered = np.full((scope.m, scope.m), scope.layout.zero), likelihood.lower(scope.inside("likelihood"))
        return LatentModel(scope.layout, terms, noise, basis, coefficients, lowered)

    @property
    def is_joint(self) -> bool:
        return self.likelihoods[0].likelihood.is_joint

    @property
    def is_log_concave(self) -> bool:
        return all(part.likelihood.log_concave for part in self.likelihoods)

    @cached_property
    def is_uncorrelated(self) -> bool:
        """Whether each latent function has one term, whose B is the identity."""
        known = [slots for slots, derived in self.layout.derived if isinstance(derived, Known)]
        fixed = all(not term.table or term.table in known for term in self.terms)
        return fixed and sum(len(term.outputs) for term in self.terms) == self.m

    def alone(self, terms: Sequence[Term], output: int = 0) -> LatentModel:
        """One output on the same θ, whose kernel is the sum of these terms' input kernels."""
        own, inputs = slice(output, output + 1), [Term((0,), range(0), term.products) for term in terms]
        return LatentModel(
            self.layout, inputs, self.noise[own, own], self.basis, self.coefficients[:, own], self.likelihoods[own]
        )
