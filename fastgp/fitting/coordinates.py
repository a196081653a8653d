"""The optimiser's coordinates u: free of units, box-bounded, and mapped to the free slots of θ."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data
from fastgp.kernels.outputs import LowRank
from fastgp.linalg import Cholesky, Symmetric, eigh, multiply
from fastgp.lowering.factors import span
from fastgp.lowering.model import Model
from fastgp.lowering.program import Layout
from fastgp.lowering.scales import Guess, Guesses
from fastgp.parameters import Fixed, Parameter

COUPLING_WIDTH = 2.0  # of the default prior on the entries of T in a covariance T D Tᵀ
COUPLING_LIMIT = 1e3
MANY_COLUMNS, EARLY_LONGEST = 10, 0.5
DIFFERENCE_STEP = 1e-4  # in u, for the derivatives of a user's prior

# The rows of a table that has one column per coordinate.
SLOT, IS_LOG, UNIT, ORIGIN, CENTRE, PRECISION, LOWER, UPPER = range(8)


@cache
def _below_diagonal(m: int) -> tuple[Indices, Indices]:
    rows, columns = np.tril_indices(m, -1)
    return rows, columns


def _pressure(gradient: Array, std: Array) -> Array:
    """Twice the part of a standardised covariance's gradient that would have it shrink."""
    standard = gradient * np.outer(std, std)
    values, vectors = eigh(standard + standard.T)
    return (vectors * np.maximum(-values, 0)) @ vectors.T


@dataclass(frozen=True)
class CovarianceBlock:
    """A matrix S T D Tᵀ S, whose coordinates are log D and then T below the diagonal.

    Each entry of D is an output's variance given the earlier ones, and T holds regression slopes, so the
    likelihood stays close to quadratic even when outputs are almost perfectly correlated.
    """

    slots: slice
    where: slice
    std: Array

    def _factors(self, u: Array) -> tuple[Array, Array]:
        m, own = len(self.std), u[self.where]
        T = np.eye(m)
        T[_below_diagonal(m)] = own[m:]
        return self.std[:, None] * T, np.exp(own[:m])

    def value(self, u: Array) -> Array:
        ST, D = self._factors(u)
        root = ST * np.sqrt(D)
        return root @ root.T

    def locate(self, theta: Array) -> Array:
        m = len(self.std)
        standard = theta[self.slots].reshape(m, m) / np.outer(self.std, self.std)
        root = Cholesky(Symmetric.of(standard + 1e-12 * np.eye(m))).triangle()
        return np.concatenate([2 * np.log(root.diagonal()), (root / root.diagonal())[_below_diagonal(m)]])

    def pull(self, u: Array, gradient: Array) -> Array:
        ST, D = self._factors(u)
        weights = gradient[self.slots].reshape(ST.shape)
        by_ST = (weights + weights.T) @ (ST * D)
        return np.concatenate([0.5 * (ST * by_ST).sum(axis=0), (self.std[:, None] * by_ST)[_below_diagonal(len(D))]])

    def bend(self, u: Array, gradient: Array) -> Array:
        """The curvature that comes from squaring the factor. It alone holds a singular optimum in place."""
        (ST, D), m = self._factors(u), len(self.std)
        rows, columns = _below_diagonal(m)
        moves = np.concatenate([0.5 * ST / self.std[:, None], np.eye(m)[:, rows]], axis=1)
        column = np.concatenate([np.arange(m), columns])
        pressure = _pressure(gradient[self.slots].reshape(m, m), self.std)
        return multiply(moves.T, multiply(pressure, moves)) * (column[:, None] == column) * D[column]

    def jacobian(self, u: Array) -> Array:
        (ST, D), m = self._factors(u), len(self.std)
        rows, columns = _below_diagonal(m)
        left = np.concatenate([0.5 * ST, np.diag(self.std)[:, rows]], axis=1)
        right = (ST * D)[:, np.concatenate([np.arange(m), columns])]
        half = left[:, None] * right
        return (half + half.transpose(1, 0, 2)).reshape(m * m, -1)


@dataclass(frozen=True)
class WhitenedMean:
    """A mean's coefficients as best + T·c, where the columns of basis·T are orthonormal over the data.

    A slope and an intercept on years near 2000 are otherwise almost the same direction.
    """

    slots: Indices  # (q, m)
    best: Array  # by least squares
    T: Array
    inverse: Array

    @staticmethod
    def of(model: Model, data: Data) -> WhitenedMean:
        basis = model.basis(data.X)
        sizes = np.linalg.norm(basis, axis=0) + 1e-300
        _, values, vectors = np.linalg.svd(np.linalg.qr(basis / sizes, mode="r"))
        values = np.append(values, np.zeros(len(sizes) - len(values)))
        values = np.where(values > 1e-14 * values[0], values / np.sqrt(data.n), 1 / np.sqrt(data.n))
        T = vectors.T / values / sizes[:, None]
        best = [
            np.linalg.lstsq(basis[seen] @ T, y[seen], rcond=1e-8)[0]
            for y, seen in zip(data.Y.T, data.observed, strict=True)
        ]
        return WhitenedMean(model.coefficients, T @ np.transpose(best), T, values[:, None] * vectors * sizes)


class Coordinates:
    """`guesses` says how to search for each parameter and `rules` what the user asked; `theta` fills the rest."""

    shared: Array | None = None  # v, where the prior's precision is diag(precision) − vvᵀ

    def __init__(
        self,
        layout: Layout,
        theta: Array,
        guesses: Guesses,
        rules: dict[str, Parameter],
        mean: WhitenedMean | None = None,
    ) -> None:
        self.layout, self.base, self.mean = layout, theta, mean
        self.spans: dict[str, slice] = {}
        self.roles = {path: guess.role for path, guess in guesses.items()}
        self._by_role: dict[tuple[str, ...], Indices] = {}
        self.blocks: list[CovarianceBlock] = []
        self.user_priors: list[tuple[slice, Any]] = []
        tables, self.size = [np.empty((8, 0))], 0
        for path, slots in layout.slots.items():
            rule = rules.get(path) or Parameter()
            if not isinstance(rule, Fixed):
                guess = guesses[path]
                table = (self._covariance if guess.form == "covariance" else self._entries)(path, slots, guess, rule)
                table[PRECISION] *= rule.prior == "default"
                self.spans[path] = slice(self.size, self.size + table.shape[1])
                self.size += table.shape[1]
                tables.append(table)
                if rule.prior not in (None, "default"):
                    self.user_priors.append((self.spans[path], rule.prior))
        self.table = table = np.concatenate(tables, axis=1)
        self.slots, self.is_log = table[SLOT].astype(np.intp), table[IS_LOG] > 0
        self.unit, self.origin, self.centre, self.precision, self.lower, self.upper = table[UNIT:]
        self.positions = np.arange(self.size)
        paths = {slots: path for path, slots in layout.slots.items() if path in self.spans}
        self.loadings = [
            (span(table), self.spans[paths[derived.W]], derived.m)
            for table, derived in layout.derived
            if isinstance(derived, LowRank) and derived.W in paths
        ]

    def _entries(self, path: str, slots: range, guess: Guess, rule: Parameter) -> Array:
        is_log = guess.form == "positive"
        table = np.empty((8, *self.layout.shapes[path]))
        for row, value in enumerate(
            (0, is_log, guess.unit, guess.origin, guess.centre, guess.width**-2, *guess.limits)
        ):
            table[row] = value
        if rule.bounds is not None:
            with np.errstate(divide="ignore"):
                low, high = (
                    np.log(np.maximum(v, 0) / guess.unit) if is_log else (v - guess.origin) / guess.unit
                    for v in rule.limits
                )
            table[LOWER] = np.where(np.isfinite(low), low, np.minimum(table[LOWER], high - 1))
            table[UPPER] = np.where(np.isfinite(high), high, np.maximum(table[UPPER], low + 1))
        table = table.reshape(8, -1)
        table[SLOT] = slots
        if not np.count_nonzero(guess.held) or rule.is_restrictive:
            return table
        return table[:, ~np.broadcast_to(guess.held, self.layout.shapes[path]).ravel()]

    def _covariance(self, path: str, slots: range, guess: Guess, rule: Parameter) -> Array:
        if rule.is_restrictive:
            raise ValueError(f"{path} is a covariance matrix, which takes no bounds or prior; use Fixed, or a low rank")
        m = len(guess.unit)
        table = np.empty((8, m * (m + 1) // 2))
        table[:, :m] = np.array([self.layout.zero, 0, 0, 0, guess.centre, guess.width**-2, *guess.limits])[:, None]
        table[:, m:] = np.array([self.layout.zero, 0, 0, 0, 0, COUPLING_WIDTH**-2, -COUPLING_LIMIT, COUPLING_LIMIT])[
            :, None
        ]
        where = slice(self.size, self.size + table.shape[1])
        self.blocks.append(CovarianceBlock(span(slots), where, np.sqrt(guess.unit)))
        return table

    def theta(self, u: Array) -> Array:
        theta = core.place(self.table, u, self.base)  # the coordinates of blocks put zero in the zero slot
        if mean := self.mean:
            theta[mean.slots] = mean.best + mean.T @ theta[mean.slots]
        for block in self.blocks:
            theta[block.slots] = block.value(u).ravel()
        return self.layout.complete(theta)

    def locate(self, theta: Array) -> Array:
        """The coordinates nearest to θ."""
        if mean := self.mean:
            theta = theta.copy()
            theta[mean.slots] = mean.inverse @ (theta[mean.slots] - mean.best)
        u = (theta[self.slots] - self.origin) / np.where(self.unit > 0, self.unit, 1.0)
        u[self.is_log] = np.log(np.maximum(u[self.is_log], 1e-300))
        for block in self.blocks:
            u[block.where] = block.locate(theta)
        return self.clipped(u)

    def clipped(self, u: Array) -> Array:
        return np.minimum(np.maximum(u, self.lower), self.upper)

    def pull(self, u: Array, theta: Array, gradient: Array) -> Array:
        """A gradient in the named slots of θ as one in u."""
        if mean := self.mean:
            gradient = gradient.copy()
            gradient[mean.slots] = mean.T.T @ gradient[mean.slots]
        pulled = gradient[self.slots] * core.rates(self.table, theta)
        for block in self.blocks:
            pulled[block.where] = block.pull(u, gradient)
        return pulled

    def directions(self, u: Array, theta: Array, chosen: Indices | slice = slice(None)) -> Array:
        """∂θ/∂u, (slots, chosen coordinates). Those are in rising order."""
        slots, positions = self.slots[chosen], self.positions[chosen]
        jacobian = np.zeros((len(theta), len(slots)))
        jacobian[slots, self.positions[: len(slots)]] = core.rates(self.table, theta)[chosen]
        if mean := self.mean:
            jacobian[mean.slots] = np.tensordot(mean.T, jacobian[mean.slots], 1)
        for block in self.blocks:
            first, end = positions.searchsorted([block.where.start, block.where.stop])
            if end > first:
                jacobian[block.slots, first:end] = block.jacobian(u).take(positions[first:end] - block.where.start, 1)
        return self.layout.push(theta, jacobian)

    def bend(self, u: Array, gradient: Array) -> Array:
        """What squaring each factor of a covariance adds to the curvature, given the gradient in θ."""
        total = np.zeros((self.size, self.size))
        for block in self.blocks:
            total[block.where, block.where] = block.bend(u, gradient)
        for table, where, m in self.loadings:
            std = self.unit[where].reshape(m, -1)
            total[where, where] = np.kron(_pressure(gradient[table].reshape(m, m), std[:, 0]), np.eye(std.shape[1]))
        return total

    def pooled(self, chosen: Indices, centre: float, width: float) -> Coordinates:
        """With a prior of that width about a common value for these, which takes over their former width."""
        other, common = copy.copy(self), 1 / self.precision[chosen].mean()
        other.centre, other.precision, other.shared = self.centre.copy(), self.precision.copy(), np.zeros(self.size)
        other.centre[chosen], other.precision[chosen] = centre, width**-2
        other.shared[chosen] = np.sqrt(common / (width**2 + len(chosen) * common)) / width
        return other

    def penalty(self, u: Array) -> tuple[float, float, Array, Array]:
        """Minus the log of the default priors and of the user's; their sum's gradient, and its Hessian's diagonal."""
        gap = u - self.centre
        slope, bend = self.precision * gap, self.precision
        if self.shared is not None:
            slope -= self.shared * np.dot(self.shared, gap)
        by_default, by_user = 0.5 * float(gap.dot(slope)), 0.0
        for where, prior in self.user_priors:
            nearby = (core.place(self.table, u + k * DIFFERENCE_STEP, self.base) for k in (-1, 0, 1))
            below, here, above = (-prior.logpdf(theta[self.slots[where]]) for theta in nearby)
            by_user += float(np.sum(here))
            slope[where] = np.nan_to_num((above - below) / (2 * DIFFERENCE_STEP), posinf=0, neginf=0)
            bend = bend.copy()
            bend[where] = np.nan_to_num((above - 2 * here + below) / DIFFERENCE_STEP**2, posinf=0).clip(0)
        return by_default, by_user, slope, bend

    def with_role(self, *roles: str) -> Indices:
        """The coordinates that are logarithms of parameters with one of the roles."""
        if roles not in self._by_role:
            chosen = np.zeros(self.size, dtype=bool)
            for path, where in self.spans.items():
                chosen[where] = self.roles[path] in roles
            self._by_role[roles] = np.flatnonzero(chosen & (self.lower > -COUPLING_LIMIT) & np.isfinite(self.upper))
        return self._by_role[roles]

    def early_ceiling(self, start: Array) -> Array | None:
        """Upper bounds for the first steps among many columns, or None.

        Until the strong inputs are found, weak ones look like noise. Switched off then, two that act only together
        would never come back.
        """
        lengths = self.with_role("length")
        if len(lengths) < MANY_COLUMNS or self.shared is not None or start[lengths].max() > EARLY_LONGEST:
            return None
        ceiling = self.upper.copy()
        ceiling[lengths] = np.minimum(ceiling[lengths], EARLY_LONGEST)
        return ceiling

    def at_bounds(self, u: Array, free: Indices | slice) -> tuple[str, ...]:
        touching = set(self.positions[free][((u <= self.lower) | (u >= self.upper))[free]].tolist())
        return tuple(path for path, own in self.spans.items() if not touching.isdisjoint(range(own.start, own.stop)))
