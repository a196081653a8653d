"""Rows added to a factorisation by block elimination, whatever solver made it.

With C the covariance of the old cells, K theirs with the e added ones, and D that of the added ones:
G = C⁻¹K and S = D − KᵀG. Adding a cell takes one solve with C, and a Cholesky factor of order e.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data
from fastgp.linalg import Cholesky, NotPositiveDefinite, Symmetric, multiply
from fastgp.linalg.products import paired_products
from fastgp.solvers.choice import choose
from fastgp.solvers.exact import SolvingPredictor
from fastgp.solvers.protocol import LOG_2PI, Factorisation, Solver, Unsuitable

# So few cells are added without asking whether to start afresh.
FEW_CELLS = 32
# Of a cell's prior variance. A smaller pivot is rounding error, which only a fresh factor's jitter can mend.
LEAST_PIVOT = 1e-11


class Border(NamedTuple):
    """The added cells, row by row, so that a later update only appends."""

    rows: Indices
    outputs: Indices
    points: Array
    G: Array  # (m·n, e), over the old rows
    S: Array  # (e, e); only the upper triangle is kept
    errors: Array  # each value less its prediction from the old rows
    prior_variance: Array


def _widened(base: Factorisation, border: Border | None, data: Data, first_row: int) -> Border:
    """`border` and the observed cells of `data` from `first_row` on."""
    model, theta, n = base.model, base.theta, base.data.n
    offsets, outputs = np.nonzero(data.observed[:, first_row:].T)
    rows, count = first_row + offsets, len(offsets)
    points = model.cells(data.X[rows], outputs)
    K = model.program.matrix(theta, model.all_cells(base.data.X), points)
    G = base.solve(K.reshape(model.m, n, count)).reshape(K.shape)
    errors = data.Y[rows, outputs] - base.predictor.mean(data.X[first_row:])[offsets, outputs]
    new = whole = Border(
        rows, outputs, points, G, np.zeros((count, count)), errors, model.program.diagonal(theta, points)
    )
    if border is not None:
        joined = {
            name: np.concatenate([getattr(border, name), getattr(new, name)], axis=int(name == "G"))
            for name in Border._fields
            if name != "S"
        }
        whole = Border(**joined, S=np.zeros((len(border.S) + count,) * 2))
        whole.S[:-count, :-count] = border.S
    noise = (whole.rows[:, None] == rows) * theta[model.noise][np.ix_(whole.outputs, outputs)]
    whole.S[:, -count:] = model.program.matrix(theta, whole.points, points) + noise - multiply(whole.G.T, K)
    if data.y_var is not None:
        np.einsum("ii->i", whole.S)[-count:] += data.y_var[rows, outputs]
    return whole


class Updated(SolvingPredictor):
    def __init__(self, base: Factorisation, data: Data, border: Border) -> None:
        super().__init__(base.plan.renamed(base.plan.name, base.model, data), base.theta)
        self.base, self.border, self.jitter, self.converged = base, border, base.jitter, base.converged
        self.appended = data.n - base.data.n
        self.cholesky = Cholesky(Symmetric.of(border.S), jitters=(0.0,))
        weights = self.cholesky.solve(border.errors)
        self.alpha = self._joined(base.alpha[:, :, None], weights[:, None])[:, :, 0]
        surprise = float(np.dot(border.errors, weights)) + self.cholesky.log_determinant + len(weights) * LOG_2PI
        self.log_likelihood = base.log_likelihood - surprise / 2

    def _joined(self, old: Array, added: Array) -> Array:
        """A solution over all rows, from the one over the old rows alone and its own added part."""
        solved = np.zeros((self.data.m, self.data.n, added.shape[1]))
        solved[:, : self.base.data.n] = old - multiply(self.border.G, added).reshape(old.shape)
        solved[self.border.outputs, self.border.rows] = added
        return solved

    def solve(self, vectors: Array) -> Array:
        old = np.where(self.base.data.observed[:, :, None], vectors[:, : self.base.data.n], 0.0)
        left = vectors[self.border.outputs, self.border.rows] - multiply(self.border.G.T, old.reshape(-1, old.shape[2]))
        return self._joined(self.base.solve(old), self.cholesky.solve(left, overwrite=True))

    def precision_blocks(self) -> Array:
        count, (m, n) = len(self.border.S), self.base.alpha.shape
        root = self._joined(np.zeros((m, n, count)), self.cholesky.unwhiten(np.eye(count)))
        found = np.einsum("inr,jnr->nij", root, root)
        found[:n] += self.base.precision_blocks()
        return found

    @property
    def doubles_per_point(self) -> int:
        return (self.base.data.n + 2 * len(self.border.S)) * self.model.m

    def _whitened_covariance(self, X: Array) -> Array:
        """S^−½ times the old posterior's covariance of the added cells with X, as (e, m, n*)."""
        model, theta, cells = self.model, self.theta, self.model.all_cells(X)
        through_old = model.program.matvec(theta, cells, model.all_cells(self.base.data.X), self.border.G)
        covariance = model.program.matrix(theta, self.border.points, cells) - through_old.T
        return self.cholesky.whiten(covariance, overwrite=True).reshape(-1, model.m, len(X))

    def explained_variance(self, X: Array) -> Array:
        whitened = self._whitened_covariance(X)
        before = self.model.prior_variance(self.theta, X) - self.base.predictor.moments(X)[1]
        return before + np.einsum("ejb,ejb->bj", whitened, whitened)

    def explained_output_covariance(self, X: Array) -> Array:
        whitened = self._whitened_covariance(X)
        before = self.model.prior_output_covariance(self.theta, X) - self.base.predictor.output_covariance(X)
        return before + paired_products(whitened, whitened)


def _is_cheaper_afresh(base: Factorisation, data: Data, added: int, solver: str | Solver, budget: float) -> bool:
    """Of `added` cells, the cost of their solves and their factor against that of an exact plan for all."""
    cells, old = data.count - base.data.count, base.data.Y.size
    if base.plan.memory + 24.0 * cells * (old + cells) > budget:
        return True
    if cells <= FEW_CELLS:
        return False
    try:
        fresh = choose(base.model, data, solver, budget)
    except (Unsuitable, MemoryError):
        return False
    # A border also slows every later update and prediction, so one that outgrows a quarter of the rest goes.
    flops = added * (4.0 * old * base.data.n + 2.0 * old * cells) + cells**3
    return fresh.exact and (flops > fresh.flops / 3 or 4 * cells > base.data.count)


def extend(factorisation: Factorisation, data: Data, solver: str | Solver, budget: float) -> Updated | None:
    """The factorisation of `data`, which begins with its own rows; or None where a fresh one is the better way."""
    if data.per_value.keys() & {"weights", "copies"}:
        return None
    base, border = (
        (factorisation.base, factorisation.border) if isinstance(factorisation, Updated) else (factorisation, None)
    )
    added = data.count - factorisation.data.count
    if not base.plan.exact or not (added or border) or _is_cheaper_afresh(base, data, added, solver, budget):
        return None
    if added or border is None:
        border = _widened(base, border, data, factorisation.data.n)
    try:
        updated = Updated(base, data, border)
    except NotPositiveDefinite:
        return None
    return (
        updated if (updated.cholesky.triangle().diagonal() ** 2 > LEAST_PIVOT * border.prior_variance).all() else None
    )
