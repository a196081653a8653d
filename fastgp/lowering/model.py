"""A prior, lowered: its terms, noise and mean as slots of θ. This is all that a solver sees of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastgp._native.core import Program
from fastgp.arrays import Array, Indices, blocks
from fastgp.data.dataset import Data
from fastgp.linalg import multiply
from fastgp.lowering.program import Layout, Term, compile_program, point_slopes, with_outputs


class NotJointlyNormal(ValueError):
    """Something that needs one covariance of all the outputs was asked of a model that has none."""


@dataclass(frozen=True, eq=False)
class Model:
    """Y = basis(X) · θ[coefficients] + f + ε, with cov f = Σ terms and cov ε = θ[noise] ⊗ I."""

    layout: Layout
    terms: Sequence[Term]
    noise: Indices  # (m, m)
    basis: Callable[[Array], Array]  # (n, d) -> (n, q)
    coefficients: Indices  # (q, m)

    @property
    def m(self) -> int:
        return len(self.noise)

    @property
    def has_correlated_noise(self) -> bool:
        return self.m > 1 and int(np.count_nonzero(self.noise != self.layout.zero)) > self.m

    @property
    def is_separable(self) -> bool:
        """Whether cov f is one Kronecker product B ⊗ K."""
        return len(self.terms) == 1 and self.terms[0].is_separable and self.terms[0].outputs == tuple(range(self.m))

    @cached_property
    def program(self) -> Program:
        """All terms as one program over `cells`."""
        return compile_program([product for term in self.terms for product in term.flattened(self.m)])

    @cached_property
    def linear_slots(self) -> Indices:
        """For each output, the slots of its row of the noise and then of its mean."""
        return np.concatenate([self.noise, self.coefficients.T], axis=1)

    def cells(self, X: Array, outputs: Indices | int) -> Array:
        """The points that `program` takes, for one output at each row of X."""
        return X if self.m == 1 and all(term.is_separable for term in self.terms) else with_outputs(X, outputs)

    def all_cells(self, X: Array) -> Array:
        """Every output at every row, output by output."""
        if self.m == 1:
            return self.cells(X, 0)
        return self.cells(np.tile(X, (self.m, 1)), np.repeat(np.arange(self.m), len(X)))

    def prior_mean(self, theta: Array, X: Array) -> Array:
        """(n, m)."""
        return multiply(self.basis(X), theta[self.coefficients])

    def mean_pullback(self, X: Array, weights: Array) -> Array:
        """The gradient of the prior mean's sum under weights (m, n)."""
        return np.bincount(
            self.coefficients.ravel(), np.einsum("nq,jn->qj", self.basis(X), weights).ravel(), self.layout.size
        )

    def named(self, theta: Array, gradient: Array) -> dict[str, Any]:
        """A gradient in θ as one in the parameters, by path."""
        for slots in (
            self.noise,
            *(np.reshape(term.table, (len(term.outputs), -1)) for term in self.terms if term.table),
        ):
            gradient[slots] = (gradient[slots] + gradient[slots.T]) / 2
        return self.layout.unpack(self.layout.pull(theta, gradient))

    def residuals(self, theta: Array, data: Data) -> Array:
        """Y less its prior mean as (m, n), with zeros in the missing cells."""
        residuals = np.ascontiguousarray((data.Y - self.prior_mean(theta, data.X)).T)
        return residuals if data.is_complete else np.nan_to_num(residuals, copy=False)

    def prior_variance(self, theta: Array, X: Array) -> Array:
        """The variance of f, (n, m)."""
        if self.is_separable:
            term = self.terms[0]
            return term.program.diagonal(theta, X)[:, None] * term.B(theta).diagonal()
        return self.program.diagonal(theta, self.all_cells(X)).reshape(self.m, -1).T

    def prior_output_covariance(self, theta: Array, X: Array) -> Array:
        """The covariance of f between the outputs of each row, (n, m, m)."""
        total = np.zeros((len(X), self.m, self.m))
        for term in self.terms:
            outputs = np.array(term.outputs)
            if term.is_separable:
                within = term.program.diagonal(theta, X)[:, None, None]
            else:  # the convolved kernel is stationary, so any one row will do
                cells = with_outputs(np.zeros((len(outputs), X.shape[1])), outputs)
                within = term.program.matrix(theta, cells, cells)
            total[:, outputs[:, None], outputs] += within * term.B(theta)
        return total

    def prior_covariance(self, theta: Array, X: Array, Z: Array) -> Array:
        """cov(f(X), f(Z)), stacked output by output."""
        return self.program.matrix(theta, self.all_cells(X), self.all_cells(Z))

    def apply(self, theta: Array, X: Array, Z: Array, weights: Array) -> Array:
        """cov(f(X), f(Z)) times weights (m, len(Z)), as (len(X), m). No matrix is stored."""
        if self.m == 1:
            return self.program.matvec(theta, self.cells(X, 0), self.cells(Z, 0), weights.T)
        if not all(term.is_separable for term in self.terms):
            stacked = self.program.matvec(theta, self.all_cells(X), self.all_cells(Z), weights.reshape(-1, 1))
            return stacked.reshape(self.m, -1).T
        total = np.zeros((len(X), self.m))
        for term in self.terms:
            outputs = list(term.outputs)
            total[:, outputs] += term.program.matvec(theta, X, Z, multiply(weights[outputs].T, term.B(theta)))
        return total

    def slopes(self, theta: Array, Z: Array, weights: Array, X: Array, output: int) -> Array:
        """The gradient in each X[b] of Σᵢᵣ weights[i, r, b] · cov(fᵢ(Z[r]), f_output(X[b])). b may be broadcast."""
        total = np.zeros(X.shape)
        for term in (term for term in self.terms if output in term.outputs):
            mixing = term.B(theta)[term.outputs.index(output)]
            own = weights if term.outputs == tuple(range(self.m)) else weights[list(term.outputs)]
            if term.is_separable:
                total += point_slopes(term.program, theta, Z, X, np.einsum("i,irb->rb", mixing, own))
            else:
                mixed = (mixing[:, None, None] * own).reshape(self.m * len(Z), -1)
                total += point_slopes(term.program, theta, self.all_cells(Z), with_outputs(X, output), mixed)[:, :-1]
        return total

    def prior_variance_slopes(self, theta: Array, X: Array) -> Array:
        """(n, m, d)."""
        found = np.zeros((len(X), self.m, X.shape[1]))
        for term in self.terms:
            if not all(factor.is_stationary for factor in term.factors):
                for rows in blocks(len(X), 1 << 16):
                    own = 2 * point_slopes(term.program, theta, X[rows], X[rows], np.eye(len(X[rows])))
                    found[rows, list(term.outputs)] += term.B(theta).diagonal()[:, None] * own[:, None]
        return found

    def groups(self) -> list[list[int]]:
        """The outputs, split into groups that no term and no noise links."""
        group = np.arange(self.m)
        linked = [np.flatnonzero(row != self.layout.zero) for row in self.noise] + [list(t.outputs) for t in self.terms]
        for outputs in linked:
            if len(outputs) > 1:
                group[np.isin(group, group[outputs])] = group[outputs].min()
        return [np.flatnonzero(group == leader).tolist() for leader in np.unique(group)]

    def restricted(self, outputs: list[int]) -> Model:
        """The model of one of `groups`, on the same θ."""
        terms = [
            replace(term, outputs=tuple(map(outputs.index, term.outputs)))
            for term in self.terms
            if term.outputs[0] in outputs
        ]
        noise = self.noise[np.ix_(outputs, outputs)]
        return replace(self, terms=terms, noise=noise, coefficients=self.coefficients[:, outputs])
