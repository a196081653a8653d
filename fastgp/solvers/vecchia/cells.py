"""The observed cells as the table that the native loops read, from coarse to fine."""

from __future__ import annotations

import copy
from functools import cached_property

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, Indices, blocks
from fastgp.data.dataset import Data
from fastgp.lowering.model import Model
from fastgp.solvers.vecchia.metric import Metric

VALUE, ROW, OUTPUT, SHARE, KNOWN, BASIS = range(6)  # as in _native/native.h


def coarse_to_fine(places: Array) -> Indices:
    """An order whose every beginning covers the points evenly, as a maximin order does, for the cost of a sort.

    It takes every 2ᵏ-th point along a k-d tree, for ever smaller k. Each pass moves through space, which is
    kind to the cache.
    """
    along = core.tree_order(places, 2)
    passes = [along[2**k :: 2 ** (k + 1)] for k in reversed(range(len(along).bit_length()))]
    return np.concatenate([along[:1], *passes]).astype(np.intp)


def latent_cells(model: Model, X: Array, outputs: Indices) -> Array:
    """Cells of the noiseless function, in no row of the data, and with values of zero."""
    notes = np.zeros((len(X), BASIS))
    notes[:, ROW], notes[:, OUTPUT] = -1, outputs
    return np.hstack([notes, model.basis(X), model.cells(X, outputs)])


class CellTable:
    """Cell i is output `outputs[i]` at row `rows[i]`. The cells of a row are consecutive."""

    def __init__(self, model: Model, data: Data, metric: Metric) -> None:
        self.model, self.data = model, data
        order = coarse_to_fine(metric(data.X))
        places, self.outputs = np.nonzero(data.observed.T[order])
        self.rows, self.count = order[places], data.count
        self.table = np.empty((self.count, latent_cells(model, data.X[:1], self.outputs[:1]).shape[1]))
        for block in blocks(self.count, 4 * self.table.shape[1]):
            rows, outputs, cells = self.rows[block], self.outputs[block], self.table[block]
            cells[:] = latent_cells(model, data.X[rows], outputs)
            cells[:, VALUE], cells[:, ROW] = data.Y[rows, outputs], rows
            cells[:, SHARE] = 1 if data.copies is None else 1 / data.copies[rows, outputs]
            cells[:, KNOWN] = 0 if data.y_var is None else data.y_var[rows, outputs]

    def under(self, model: Model) -> CellTable:
        """The same cells for a model that differs only in its kernel's factors."""
        other = copy.copy(self)
        other.model = model
        return other

    @cached_property
    def numbers(self) -> Array:
        """(n + 1, m): each cell's number, or −1. The last row, that of latent cells, is blank."""
        numbers = np.full((self.data.n + 1, self.data.m), -1, dtype=np.intc)
        numbers[self.rows, self.outputs] = np.arange(self.count)
        return numbers

    def points(self, cells: Array) -> Array:
        """The part of some rows of a table that the program takes. It starts with x."""
        return cells[:, BASIS + len(self.model.coefficients) :]

    def scatter(self, values: Array) -> Array:
        """(N, …) to (m, n, …)."""
        stacked = np.zeros((self.data.m, self.data.n, *values.shape[1:]))
        stacked[self.outputs, self.rows] = values
        return stacked
