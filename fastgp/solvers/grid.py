"""Inputs on a grid, under a kernel that is a product over its axes: K = K₁ ⊗ K₂ ⊗ …."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices, blocks
from fastgp.data.dataset import Data, distinct_rows
from fastgp.linalg import multiply
from fastgp.linalg.eigen import LARGEST_ORDER
from fastgp.lowering.factors import Factor
from fastgp.lowering.model import Model
from fastgp.lowering.program import compile_program
from fastgp.solvers.kronecker import KroneckerPlan, require_separable
from fastgp.solvers.protocol import Plan, Unsuitable
from fastgp.solvers.regrouped import RegroupedPlan
from fastgp.solvers.shifted import Axis, Shifted, Spectral, Spectrum, contract_axes, spectral_flops

LEAST_FILL = 0.5  # of a grid's nodes, or of those that two axes span, for it to count as one
LARGE_GRID = 10_000  # nodes; a formula for derivatives visits each, where predictions go axis by axis


class GridAxis(NamedTuple):
    columns: list[int]
    first: Indices  # a row of X at each of its points
    points: Indices  # the point of each row of X


def find_axes(X: Array, groups: Sequence[Sequence[int]], least_fill: float = LEAST_FILL) -> list[GridAxis]:
    """The axes of the grid that X lies on, each a union of some groups of columns. Raises Unsuitable.

    Groups join when their values do not cross freely, as a station's longitude and latitude do not.
    """
    axes: list[GridAxis] = []
    for group in groups:
        new = GridAxis(list(group), *distinct_rows(X[:, group]))
        for position, axis in enumerate(axes):
            first, points = distinct_rows((axis.points * len(new.first) + new.points)[:, None])
            sizes = [len(axis.first), len(new.first)]
            if len(first) <= LEAST_FILL * math.prod(sizes) or min(sizes) == 1:
                axes[position] = GridAxis(axis.columns + new.columns, first, points)
                break
        else:
            axes.append(new)
        sizes = [len(axis.first) for axis in axes]
        if math.prod(sizes) * least_fill > len(X) or max(sizes) > min(LARGEST_ORDER, len(X) / 2):
            raise Unsuitable("the rows of X do not lie on a grid")
    if len(axes) < 2:
        raise Unsuitable("the rows of X do not lie on a grid over which the kernel is a product")
    return axes


def _linked_columns(factors: Sequence[Factor]) -> list[list[int]]:
    groups: dict[int, frozenset[int]] = {}
    for factor in factors:
        joined = frozenset(factor.columns).union(*(groups.get(column, ()) for column in factor.columns))
        groups |= dict.fromkeys(joined, joined)
    return sorted(map(sorted, set(groups.values())))


def plan_grid(model: Model, data: Data, with_gaps: Callable[[KroneckerPlan], Plan]) -> Plan:
    """`with_gaps` deals with the holes and the missing cells, if there are any."""
    require_separable(model, data)
    if len(model.terms[0].products) > 1:
        raise Unsuitable("a grid needs a kernel that is a product over its axes, but this one is a sum")
    first = model.terms[0].products[0][0]
    if first.splits_by_column and len(np.unique(data.X[:, first.columns[0]])) > data.n / 2:
        raise Unsuitable("the rows of X do not lie on a grid")  # as is usual, so before it is split by column
    factors = [part for factor in model.terms[0].products[0] for part in factor.axes()]
    groups = _linked_columns(factors)
    if len(groups) < 2:
        raise Unsuitable("a grid needs a kernel that is a product over its axes, such as SE or Matern52(columns=0) * …")
    found = find_axes(data.X, groups)
    sizes = [len(axis.first) for axis in found]
    position = np.ravel_multi_index([axis.points for axis in found], sizes)
    if np.bincount(position).max() > 1:
        raise Unsuitable("some rows of X share a node of the grid")
    X, Y = np.tile(data.X[0], (math.prod(sizes), 1)), np.full((math.prod(sizes), data.m), np.nan)
    for axis, points in zip(found, np.indices(sizes).reshape(len(sizes), -1), strict=True):
        X[:, axis.columns] = data.X[axis.first][:, axis.columns][points]
    X[position], Y[position] = data.X, data.Y
    repeats = None if data.copies is None else np.full(len(X), data.copies[0, 0])
    known = {} if data.y_var is None else {"y_var": np.tile(np.asarray(data.steady_y_var), (len(X), 1))}
    axes = []
    for axis in found:
        own = [factor for factor in factors if (factor.columns or found[0].columns)[0] in axis.columns]
        axes.append(Axis(compile_program([tuple(own)]), data.X[axis.first]))
    return RegroupedPlan(
        with_gaps(GridPlan(model, replace(data, X=X, Y=Y, per_value=known, repeats=repeats), axes)), data, position
    )


class GridPlan(KroneckerPlan):
    """The data is in grid order, the last axis running fastest."""

    name = "grid"

    def __init__(self, model: Model, data: Data, axes: list[Axis]) -> None:
        Plan.__init__(self, model, data)
        self.axes, sizes = axes, [len(axis.points) for axis in axes]
        self.solve_flops = 4.0 * data.Y.size * (sum(sizes) + data.m)
        self.flops = spectral_flops(sizes) + 2 * self.solve_flops + 2e3 * data.Y.size
        self.memory = 40.0 * sum(size**2 for size in sizes) + 250.0 * data.Y.size
        self.doubles_per_point = 2 * sum(sizes) + data.Y.size // sizes[-1]
        self.prefers_differences = data.n >= LARGE_GRID

    def systems(self, theta: Array, b: Array, s: Array) -> Shifted:
        return Spectral(Spectrum(self.axes, theta), b, s)

    def latent_mean(self, theta: Array, X: Array, weights: Array) -> Array:
        mean = np.empty((len(X), self.model.m))
        for block in blocks(len(X), self.doubles_per_point, least=96):
            crosses = [axis.program.matrix(theta, axis.points, X[block]) for axis in self.axes]
            mean[block] = multiply(contract_axes(weights, crosses).T, self.model.terms[0].B(theta))
        return mean
