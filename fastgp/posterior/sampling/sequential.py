"""Draws on large data: from coarse to fine, each value given its neighbours among the data and the values before it.

This is the Vecchia approximation of the data followed by the new points, so it takes no solve with all the data.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.arrays import Array, blocks
from fastgp.data.dataset import Data
from fastgp.solvers.protocol import Factorisation
from fastgp.solvers.vecchia.cells import KNOWN, ROW, SHARE, CellTable
from fastgp.solvers.vecchia.kriging import sparse_rows
from fastgp.solvers.vecchia.metric import Metric
from fastgp.solvers.vecchia.neighbors import Finder

NEIGHBORS = 60
NUGGET = 1e-10  # of the prior variance, which keeps the weights of very near points moderate
PROBES = 512  # draws that measure each std, to about 3%


class Joined(CellTable):
    """The observed cells, and then noiseless ones for every output at some new rows."""

    def __init__(self, observed: CellTable, X: Array, nugget: Array, metric: Metric) -> None:
        model, data, blank = observed.model, observed.data, np.zeros(nugget.shape)
        new = CellTable(model, Data(X, blank), metric)
        new.table[:, ROW] += data.n
        new.table[:, SHARE], new.table[:, KNOWN] = 0, nugget[new.rows, new.outputs]
        self.model, self.data = model, replace(data, per_value={}, repeats=None).extended(X, blank)
        self.rows, self.outputs = np.append(observed.rows, new.rows + data.n), np.append(observed.outputs, new.outputs)
        self.table, self.count = np.vstack([observed.table, new.table]), observed.count + new.count


def _whitener(finder: Finder, first: int) -> tuple[Any, Array]:
    """A sparse unit triangle W and stds s, with W·draws = s·normals for the cells from `first` on."""
    numbers = np.arange(first, finder.cells.count)
    neighbors = finder.earlier(numbers, min(NEIGHBORS, finder.cells.count))
    weights = np.empty((len(numbers), neighbors.shape[1] + 1))
    variances = finder.conditioner.condition(finder.cells.table[first:], neighbors, weights)[1]
    # The data move only the mean.
    columns = np.column_stack([neighbors, numbers]) - first
    weights[columns < 0] = 0
    triangle = sparse_rows(columns, weights, len(numbers))
    triangle.eliminate_zeros()
    return triangle, np.sqrt(variances)[:, None]


def sequential_draws(factorisation: Factorisation, X: Array, count: int, rng: np.random.Generator) -> Array:
    """(m, n*, count), about the predictive mean."""
    from scipy.sparse.linalg import spsolve_triangular

    model, theta, data = factorisation.model, factorisation.theta, factorisation.data
    metric = Metric(model, theta, data.X)
    cells = Joined(CellTable(model, data, metric), X, NUGGET * model.prior_variance(theta, X), metric)
    triangle, std = _whitener(Finder(cells, theta, metric), data.count)
    # Near points crowd the data out of a value's neighbours, which can put its variance out twofold. So that
    # variance is measured with further draws, and scaled to the predictive one.
    variance = np.zeros(len(std))
    for block in blocks(PROBES, len(std), least=32):
        probes = spsolve_triangular(triangle, std * rng.choice([-1.0, 1.0], (len(std), block.stop - block.start)))
        variance += np.einsum("ip,ip->i", probes, probes) / PROBES
    rows, outputs = cells.rows[data.count :] - data.n, cells.outputs[data.count :]
    scale = np.sqrt(factorisation.predictor.moments(X)[1][rows, outputs] / np.where(variance > 0, variance, np.inf))
    draws = np.empty((model.m, len(X), count))
    draws[outputs, rows] = scale[:, None] * spsolve_triangular(triangle, std * rng.standard_normal((len(std), count)))
    return draws
