"""The Vecchia likelihood, Σ log p(cell | its neighbours), as sums over pieces that can live anywhere."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, Indices, blocks
from fastgp.linalg import multiply
from fastgp.runtime.parallel import Resident, cluster_size
from fastgp.solvers.protocol import LOG_2PI, Evaluation
from fastgp.solvers.vecchia.neighbors import Finder

# The curvature is an average, which a sample of the terms gives well enough.
CURVATURE_TERMS, LEAST_CURVATURE_TERMS, CURVATURE_FLOPS = 6000, 1000, 2e9


@dataclass(frozen=True, eq=False)
class Terms:
    """Some terms of the likelihood, with all that they need but θ.

    This is the seam for working elsewhere: it pickles, and its methods take θ and return small sums that add up
    over the pieces from `split`.
    """

    program: core.Program
    linear_slots: Indices
    correlated: bool
    table: Array  # of cells
    targets: Array  # rows of the table
    neighbors: Array  # (len(targets), k) rows of the table
    first: int = 0  # of a piece: where its terms begin among all

    @staticmethod
    def of(finder: Finder, count: int, targets: Indices | None = None) -> Terms:
        """The terms of some cells, or of all, with `count` neighbours each."""
        cells, model = finder.cells, finder.cells.model
        targets = np.arange(cells.count) if targets is None else targets
        neighbors = finder.earlier(targets, min(count, cells.count))
        return Terms(model.program, model.linear_slots, model.has_correlated_noise, cells.table, targets, neighbors)

    def split(self, count: int) -> list[Terms]:
        """Pieces that each hold only the cells that they use."""
        if count == 1:
            return [self]
        pieces = []
        for part in np.array_split(np.arange(len(self.targets)), min(count, len(self.targets))):
            targets, neighbors = self.targets[part], self.neighbors[part]
            used = np.zeros(len(self.table) + 1, dtype=bool)
            used[targets] = used[neighbors] = True
            number = np.append(np.cumsum(used[:-1]) - 1, -1).astype(np.intc)
            table = self.table[used[:-1]]
            pieces.append(
                replace(self, table=table, targets=number[targets], neighbors=number[neighbors], first=int(part[0]))
            )
        return pieces

    @property
    def slots(self) -> Indices:
        return np.concatenate([self.program.slots, self.linear_slots.ravel()])

    def conditioner(self, theta: Array) -> core.Conditioner:
        return core.Conditioner(self.program, theta, self.linear_slots, self.correlated, self.table)

    def log_likelihood(self, theta: Array, differentiate: bool) -> tuple[float, Array]:
        """The value, and its gradient in θ if that is asked for."""
        conditioner, total, gradient = self.conditioner(theta), 0.0, np.zeros(len(self.slots))
        for block in blocks(len(self.targets), 64):
            errors, variances = conditioner.condition(
                self.table[self.targets[block]], self.neighbors[block], gradient=gradient if differentiate else None
            )
            with np.errstate(all="ignore"):  # the optimiser rejects a value that is not finite
                total -= 0.5 * float(np.sum(np.log(variances) + errors**2 / variances + LOG_2PI))
        return total, np.bincount(self.slots, gradient, len(theta))

    def information(self, theta: Array, directions: Array, share: float, count: int) -> Array:
        """Σ ∂e ∂eᵀ/d + ∂d ∂dᵀ/2d² over the terms' errors e and variances d, from about a `share` of them.

        The sample is drawn from all `count` terms, so that it is the same however they are split.
        """
        conditioner, moves = self.conditioner(theta), directions[self.slots]
        # The first terms, which are the coarse ones, are few but tell most about long scales: all are taken.
        coarse = int(count * share / 4) if share < 1 else 0
        drawn = np.random.default_rng(0).choice(count - coarse, int(np.ceil((count - coarse) * share)), replace=False)
        total = np.zeros((directions.shape[1],) * 2)
        for among_all, weight in (np.arange(coarse), 1.0), (coarse + np.sort(drawn), (count - coarse) / len(drawn)):
            sample = among_all[(among_all >= self.first) & (among_all < self.first + len(self.targets))] - self.first
            for block in blocks(len(sample), 2 * sum(moves.shape)):
                chosen = sample[block]
                tangents = np.empty((2 * len(chosen), len(moves)))
                conditioner.condition(self.table[self.targets[chosen]], self.neighbors[chosen], tangents=tangents)
                moved = multiply(tangents, moves)
                total += weight * multiply(moved.T, moved)
        return total


class VecchiaLikelihood:
    """Terms whose neighbours are fixed, which makes it smooth in θ. Under Dask the pieces stay on the workers."""

    def __init__(self, terms: Terms) -> None:
        self.count, self.slot_count = len(terms.targets), len(terms.slots)
        self.pieces = Resident(terms.split(cluster_size()))

    def __call__(self, theta: Array) -> Evaluation:
        return Summed(self, theta)


class Summed(Evaluation):
    """The gradient comes with the value, because nearly every step is taken and it costs less than a second pass."""

    def __init__(self, likelihood: VecchiaLikelihood, theta: Array) -> None:
        self.likelihood, self.theta = likelihood, theta
        values, self.gradients = zip(*likelihood.pieces.map(Terms.log_likelihood, theta, True), strict=True)
        self.log_likelihood = sum(values)

    def gradient(self) -> Array:
        return np.sum(self.gradients, axis=0)

    def curvature(self, directions: Array) -> Array:
        likelihood, p = self.likelihood, directions.shape[1]
        affordable = CURVATURE_FLOPS / (4 * p * (likelihood.slot_count + p))
        terms = max(LEAST_CURVATURE_TERMS, 4 * p, min(affordable, max(CURVATURE_TERMS, likelihood.count / 16)))
        share = min(1.0, terms / likelihood.count)
        return np.sum(likelihood.pieces.map(Terms.information, self.theta, directions, share, likelihood.count), axis=0)
