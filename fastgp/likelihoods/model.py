"""A model whose outputs are latent functions, seen through likelihoods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.likelihoods.base import Likelihood, Lowered, Triple
from fastgp.linalg.arrays import Array, Indices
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


class Observations:
    """The observed cells of Y (n, m) in stacked order, each under its likelihood at one θ."""

    def __init__(self, model: LatentModel, theta: Array, Y: Array) -> None:
        self.seen = ~np.isnan(Y.T)
        self.y, self.size = Y.T[self.seen], len(theta)
        # A joint likelihood sees all of a row's cells at once, with its functions along the first axis.
        self.shape = (model.m, -1) if model.is_joint else (-1,)
        counts = [len(self.y)] if model.is_joint else self.seen.sum(axis=1).tolist()
        self.parts = [
            (part.at(theta), part.slots, slice(end - count, end))
            for part, count, end in zip(model.likelihoods, counts, np.cumsum(counts).tolist(), strict=False)
        ]

    def _arguments(self, cells: slice, arrays: Sequence[Array]) -> list[Array]:
        return [array[cells].reshape(self.shape) for array in (self.y, *arrays)]

    def _each(self, method: str, *arrays: Array) -> Any:
        if len(self.parts) == 1 and len(self.shape) == 1:  # small fits are mostly overhead
            return getattr(self.parts[0][0], method)(self.y, *arrays)
        found = [getattr(part, method)(*self._arguments(cells, arrays)) for part, _, cells in self.parts]
        if isinstance(found[0], tuple):
            return tuple(np.concatenate(pieces, axis=None) for pieces in zip(*found, strict=True))
        return np.concatenate(found, axis=None)

    def log_density(self, f: Array) -> Array:
        return self._each("log_density", f)

    def derivatives(self, f: Array) -> Triple:
        return self._each("derivatives", f)

    def first_site(self, mean: Array, variance: Array) -> Triple:
        return self._each("first_site", mean, variance)

    def majorant(self, f: Array) -> Array:
        return self._each("majorant", f)

    def expected(self, mean: Array, variance: Array) -> Triple:
        return self._each("expected", mean, variance)

    def tilted(self, mean: Array, variance: Array) -> Triple:
        return self._each("tilted", mean, variance)

    def matched(self, mean: Array, variance: Array) -> Triple:
        return self._each("matched", mean, variance)

    def scores(self, method: str, arrays: Sequence[Array], weights: Array | float = 1.0) -> Array:
        """(2, slots): sums over cells of weights · derivatives in the likelihoods' parameters, and of their squares.

        The first row is a gradient, and the second stands in for its curvature. Several rows of weights are summed.
        """
        found = np.zeros((2, self.size))
        for part, slots, cells in self.parts:
            for name, rows in (getattr(part, method)(*self._arguments(cells, arrays)) if slots else {}).items():
                own = weights if isinstance(weights, float) else weights[..., cells]
                scores = np.atleast_2d(own * np.asarray(rows)).sum(axis=0)
                found[:, slots[name]] += scores.sum(), np.dot(scores, scores)
        return found
