"""Predicting each cell from its own neighbours.

Every prediction is a short weighted sum of the data. Variances and covariances are those of its error under the
model, so they are positive semi-definite, agree with one another, and are never smaller than the exact ones.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices, blocks, evenly_spaced
from fastgp.linalg import multiply
from fastgp.runtime.progress import Progress
from fastgp.solvers.vecchia.cells import KNOWN, OUTPUT, ROW, SHARE, latent_cells
from fastgp.solvers.vecchia.neighbors import Finder

PROBES = 128  # cells that show how many neighbours are worth having
MOST_NEIGHBORS = 480
# The share of the variance that each further neighbour must remove on USUAL_SIZE values. On fewer, where an exact
# solver is the alternative, accuracy counts for more; on more, speed does.
WORTHWHILE, USUAL_SIZE = 5e-4, 100_000
ISOLATED = 3  # times as many neighbours for a target in a gap, where no near cell screens off those behind it


class Errors(NamedTuple):
    """Each target's error is `weights` times the residuals of its neighbours and then of itself."""

    targets: Array
    neighbors: Array
    weights: Array

    def take(self, among: Indices) -> Errors:
        return Errors(*(part[among] for part in self))


def sparse_rows(numbers: Array, weights: Array, width: int) -> Any:
    """The matrix whose rows have these weights in the numbered columns. Padding has no weight."""
    from scipy.sparse import csr_array

    starts = np.arange(len(numbers) + 1) * numbers.shape[1]
    return csr_array((weights.ravel(), np.maximum(numbers, 0).ravel(), starts), shape=(len(numbers), width))


class Kriging:
    """`count` neighbours for each target; or with None, from twice `least` up, as many as are worth their cost."""

    def __init__(self, finder: Finder, count: int | None, least: int) -> None:
        self.finder, self.cells, self.conditioner = finder, finder.cells, finder.conditioner
        self._count, self._least = count, least
        self._variances: dict[int, Array] = {}

    @cached_property
    def probes(self) -> Array:
        return self.cells.table[np.random.default_rng(0).permutation(evenly_spaced(self.cells.count, 4096))[:PROBES]]

    def _probe(self, count: int) -> Array:
        """The variances with which the probes are predicted from other rows."""
        if count not in self._variances:
            self._variances[count] = self.conditioner.condition(self.probes, self.finder.around(self.probes, count))[1]
        return self._variances[count] + 1e-300

    @cached_property
    def probe_noise(self) -> Array:
        noise = self.finder.theta[self.cells.model.noise].diagonal()[self.probes[:, OUTPUT].astype(np.intp)]
        return noise * self.probes[:, SHARE] + self.probes[:, KNOWN]

    @property
    def log_variance(self) -> float:
        """The probes' mean log variance."""
        return float(np.log(self._probe(self.count)).mean())

    @cached_property
    def count(self) -> int:
        count = self._count or min(2 * self._least, max(self._least, MOST_NEIGHBORS))
        size = self.cells.count / USUAL_SIZE
        ignored = self.probe_noise * max(0, 1 - size)  # the less noise counts, the more the function's error does
        while self._count is None and count < self.cells.count and 2 * count <= MOST_NEIGHBORS:
            gain = -np.log((self._probe(2 * count) - ignored) / (self._probe(count) - ignored)).mean()
            if gain < WORTHWHILE * np.sqrt(size) * count:
                break
            count *= 2
        return int(min(count, self.cells.count))

    def _blocks(self, count: int, each: int = 1) -> Iterator[slice]:
        """Blocks of items that have `each` targets, with a bar if they take long."""
        with Progress(None, "predict", "values", each * count) as progress:
            for block in blocks(count, each * (512 + self.count**2 // 16), least=16):
                yield block
                progress.step(each * (block.stop - block.start))

    def _latent(self, X: Array) -> Array:
        """Every output at every row, row by row."""
        m = self.cells.model.m
        return latent_cells(self.cells.model, np.repeat(X, m, axis=0), np.tile(np.arange(m), len(X)))

    @cached_property
    def _reach(self) -> Array:
        """For each output, how far a cell's nearest few typically lie."""
        gaps = self.finder.distances(self.probes, self.count // 4 + 1)
        each = (gaps[self.probes[:, OUTPUT] == output] for output in range(self.cells.model.m))
        return np.array([np.median(own) if len(own) else np.inf for own in each])

    def _sets(self, targets: Array) -> Iterator[tuple[Indices, Array]]:
        """Some of the targets at a time, with their neighbours."""
        wider, is_isolated = min(ISOLATED * self.count, MOST_NEIGHBORS), np.zeros(len(targets), dtype=bool)
        if self._count is None and self.count < min(wider, self.cells.count):
            is_isolated = self.finder.distances(targets, 1) > self._reach[targets[:, OUTPUT].astype(np.intp)]
        if len(among := np.flatnonzero(~is_isolated)):
            yield among, self.finder.around(targets[among], self.count)
        if len(among := np.flatnonzero(is_isolated)):
            yield among, self.finder.around(targets[among], wider, reaching=True)

    def _errors(self, targets: Array) -> tuple[Errors, Array, Array]:
        """The errors as combinations of the data, their values, and their variances."""
        sets, (values, variances) = list(self._sets(targets)), np.empty((2, len(targets)))
        width = max(neighbors.shape[1] for _, neighbors in sets)
        errors = Errors(targets, np.full((len(targets), width), -1, np.intc), np.zeros((len(targets), width + 1)))
        for among, neighbors in sets:
            weights, padding = np.empty((len(among), neighbors.shape[1] + 1)), width - neighbors.shape[1]
            values[among], variances[among] = self.conditioner.condition(targets[among], neighbors, weights)
            errors.neighbors[among, padding:], errors.weights[among, padding:] = neighbors, weights
        return errors, values, variances

    def moments(self, X: Array, rows: Indices, outputs: Indices) -> tuple[Array, Array]:
        """The latent mean and variance of each output at the row of X beside it."""
        mean, variance = np.empty((2, len(rows)))
        for block in self._blocks(len(rows)):
            targets = latent_cells(self.cells.model, X[rows[block]], outputs[block])
            for among, neighbors in self._sets(targets):
                mean[block][among], variance[block][among] = self.conditioner.condition(targets[among], neighbors)
        return np.negative(mean, out=mean), variance

    def slopes(self, X: Array) -> tuple[Array, Array]:
        """Each (n*, m, d): the derivatives of the mean, less the prior's, and of the variance, at fixed neighbours."""
        m, d = self.cells.model.m, X.shape[1]
        found = np.empty((len(X), m, 2, d))
        for block in self._blocks(len(X), m):
            targets = self._latent(X[block])
            for among, neighbors in self._sets(targets):
                slopes = np.empty((len(among), 2, self.cells.points(targets).shape[1]))
                self.conditioner.condition(targets[among], neighbors, slopes=slopes)
                found[block].reshape(-1, 2, d)[among] = slopes[:, :, :d]
        return -found[:, :, 0], found[:, :, 1].copy()

    def _row_covariances(self, errors: Errors, variances: Array, positions: Array) -> Array:
        """(rows, m, m), where `positions` (rows, m) says which error each cell has, or is −1."""
        found = np.zeros((*positions.shape, positions.shape[1]))
        present = positions >= 0
        np.einsum("bjj->bj", found)[present] = variances[positions[present]]
        rows, i, j = np.nonzero(np.triu(present[:, :, None] & present[:, None], 1))
        for block in blocks(len(rows), 4 * errors.weights.shape[1]):
            row, first, second = rows[block], i[block], j[block]
            pair = errors.take(positions[row, first]), errors.take(positions[row, second])
            found[row, first, second] = found[row, second, first] = self.conditioner.error_covariance(*pair)
        return found

    def output_covariance(self, X: Array) -> Array:
        m = self.cells.model.m
        found = np.empty((len(X), m, m))
        for block in self._blocks(len(X), m):
            errors, _, variances = self._errors(self._latent(X[block]))
            found[block] = self._row_covariances(errors, variances, np.arange(len(variances)).reshape(-1, m))
        return found

    def rows_left_out(self) -> tuple[Array, Array]:
        """The error (n, m) of predicting each row of the data from the others, and its covariance (n, m, m)."""
        n, m = self.cells.data.Y.shape
        values, covariances = np.zeros((n, m)), np.zeros((n, m, m))
        filled = self.cells.rows[np.flatnonzero(np.diff(self.cells.rows, prepend=-1))]
        for block in self._blocks(len(filled), m):
            rows = filled[block]
            numbers = self.cells.numbers[rows]
            errors, own, variances = self._errors(self.cells.table[numbers[numbers >= 0]])
            positions = np.where(numbers >= 0, np.cumsum(numbers >= 0).reshape(-1, m) - 1, -1)
            values[rows] = np.where(numbers >= 0, own[positions], 0)
            covariances[rows] = self._row_covariances(errors, variances, positions)
        return values, covariances

    def _combinations(self, X: Array) -> tuple[Array, Any]:
        """The cells, latent and observed, that the errors at X involve; and the errors in terms of them."""
        model = self.cells.model
        targets = latent_cells(model, np.tile(X, (model.m, 1)), np.repeat(np.arange(model.m), len(X)))
        errors = self._errors(targets)[0]
        used, numbers = np.unique(np.maximum(errors.neighbors, 0), return_inverse=True)
        numbers = np.column_stack([numbers.reshape(len(targets), -1), len(used) + np.arange(len(targets))])
        table = np.vstack([self.cells.table[used], targets])
        return table, sparse_rows(numbers, errors.weights, int(numbers.max()) + 1)

    def covariance(self, X: Array, Z: Array) -> Array:
        """Stacked output by output. The time grows with the product of the numbers of neighbours that each uses."""
        model, theta, points = self.cells.model, self.finder.theta, self.cells.points
        found = np.zeros((model.m * len(X), model.m * len(Z)))
        if found.size == 0:
            return found
        left, first = self._combinations(X)
        right, second = (left, first) if Z is X else self._combinations(Z)
        second = second.tocsc()
        for block in blocks(len(right), len(left), least=32):
            cells = right[block]
            between = model.program.matrix(theta, points(left), points(cells))
            near = np.flatnonzero(np.isin(left[:, ROW], cells[:, ROW]))
            i, j = np.nonzero(left[near, ROW, None] == cells[:, ROW])
            own, other = left[near[i], OUTPUT].astype(np.intp), cells[j, OUTPUT].astype(np.intp)
            between[near[i], j] += theta[model.noise[own, other]] * cells[j, SHARE] + (own == other) * cells[j, KNOWN]
            found += multiply(first @ between, second[:, block].toarray().T)
        return found
