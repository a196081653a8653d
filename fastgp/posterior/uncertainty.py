"""What a fit does not know about its own parameters, carried into its predictions without moving their means.

f parameters fitted to n values absorb f/n of their variance, as in least squares. So variances grow by n/(n − f), and
their unknown scale makes errors a Student-t with n − f degrees of freedom. The mean is uncertain too, by J H⁻¹ Jᵀ, for
its slopes J in the parameters and their curvature H. A covariance's parameters count twice in that, since the plug-in
variance is too low by as much again (Harville and Jeske's correction).
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, blocks
from fastgp.data.dataset import Data
from fastgp.fitting.coordinates import Coordinates
from fastgp.fitting.options import Options
from fastgp.fitting.prior import Prior
from fastgp.fitting.problem import Problem
from fastgp.fitting.report import Report
from fastgp.inference.sites import Approximation, OnCells
from fastgp.inference.variational import Sparse
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.linalg.memory import require_memory
from fastgp.lowering.factors import span
from fastgp.lowering.model import Model
from fastgp.means import ones
from fastgp.runtime.progress import Progress
from fastgp.selection.columns import pooled
from fastgp.solvers.differences import STEP, differences
from fastgp.solvers.protocol import Evaluation, Factorisation
from fastgp.solvers.tangents import covariance_tangents, observed_tangents
from fastgp.solvers.weighted import as_copies

LEAST_SPARE = 0.2  # the share of its values that a fit is taken to have left over, however many its parameters
LEAST_DF = 2.5  # so that a std exists
# Without noise every error is one of interpolation, which is far larger in a few places than a stationary kernel says.
INTERPOLATION_DF = 5.0
NO_NOISE = 1e-6  # of an output's variance
WIDTHS = (10.0, 3.0)  # stand in for the prior of a coordinate that has none, and of a logarithm
MOST_ROWS, MOST_SLOPES = 2000, 500  # the latter for each point; beyond them J would cost more than the prediction
FEW_COLUMNS = 12  # up to which differences in every column cost less than a step in θ for every point


def _coordinates(prior: Prior, found: Factorisation, report: Report) -> tuple[Coordinates, Array]:
    """Those in which the fit moved, and where it ended."""
    problem = Problem(prior, found.plan.data, Options(Progress(False)))
    return (pooled(problem) if report.pooled else problem).coordinates, problem.start


def _root(coordinates: Coordinates, u: Array, information: Array, chosen: Indices) -> Array:
    """R, for which R Rᵀ is the covariance of the chosen coordinates."""
    bend = coordinates.penalty(u)[3]
    precision = information + np.diag(np.where(bend > 0, bend, np.take(WIDTHS, coordinates.is_log) ** -2.0)[chosen])
    if coordinates.shared is not None:
        precision -= np.outer(coordinates.shared[chosen], coordinates.shared[chosen])
    return Cholesky(Symmetric.of((precision + precision.T) / 2)).unwhiten(np.eye(len(chosen)))


def _alpha(found: Factorisation) -> Array:
    """At the rows of its `data`. A variational posterior is exactly that of a regression on its inducing points."""
    return found.point_weights if isinstance(found, Sparse) else found.alpha


def _mean_tangents(model: Model, X: Array, directions: Array) -> Array:
    """(n, m, p)."""
    slots = model.coefficients
    return multiply(model.basis(X), directions[slots].reshape(len(slots), -1)).reshape(len(X), model.m, -1)


def _tangents(found: Factorisation, directions: Array) -> Array:
    """(m, n, p): ∂C·α + √2 ∂mean."""
    data = as_copies(found.data) if "weights" in found.data.per_value else found.data
    tangents = np.zeros((data.m, data.n, directions.shape[1]))
    tangents[data.observed] = observed_tangents(found.model, data, found.theta, _alpha(found), directions)
    return tangents


def _information(found: Factorisation, directions: Array) -> Array:
    if isinstance(found, Evaluation) and found.has_curvature:
        return found.curvature(directions)
    return found.inner_products(_tangents(found, directions)) / 2


class Uncertainty:
    """The covariance of the functions becomes S (C + Φ Φᵀ) S, where C is that at the optimum and S is `stretch`.

    It follows from the model, the data and the report, so nothing more is saved. Φ is prepared on first use.
    """

    def __init__(self, prior: Any, found: Factorisation, report: Report) -> None:
        self.prior, self.found, self.report, data = prior, found, report, found.plan.data
        self.df, self.stretch = math.inf, np.ones(data.m)
        self.noise_stretch = self.stretch
        if isinstance(found, Approximation):  # labels and counts have no free scale
            return
        counts = np.sum(data.filled("weights"), axis=0, where=data.observed.T)
        spare = np.maximum(counts - report.freedom / data.m, LEAST_SPARE * counts)
        variance = counts / spare
        if not self._is_affordable:  # Φ adds about f/n more, where outputs have to fill one another's gaps
            variance *= 1 + (1 - spare / counts) * (1 - data.observed.mean(axis=1))
        if (tails := self._tails(data)) is None:
            self.stretch = np.sqrt(variance)
        else:
            self.df = max(LEAST_DF, 1 / (float(np.mean(1 / spare)) + 1 / tails))
            self.stretch = self.noise_stretch = np.sqrt(variance * self.df / (self.df - 2))

    def _tails(self, data: Data) -> float | None:
        """The degrees of freedom that any number of values would leave. None if a known noise sets the scale."""
        if not self.prior.is_fixed("noise"):
            return math.inf
        noise = self.found.theta[self.found.model.noise].diagonal() + data.filled("y_var")
        return INTERPOLATION_DF if np.nanmax(noise - NO_NOISE * np.nanvar(data.Y, axis=0)) <= 0 else None

    @cached_property
    def _is_affordable(self) -> bool:
        found, data = self.found, self.found.plan.data
        solves = found.plan.exact or isinstance(found, Sparse)
        solves |= isinstance(found, OnCells) and not found.plan.algebra.is_approximate
        is_small = data.n <= MOST_ROWS and data.m * found.model.layout.zero <= max(MOST_SLOPES, data.n)
        return solves and is_small and isinstance(self.prior, Prior)

    @cached_property
    def _moves(self) -> tuple[Array, Array | None] | None:
        """Directions in θ (slots, r) of one standard deviation each, and how each lowers α, (m, n, r).

        Where that is too dear, only a mean's slopes are left. They alone stay uncertain on any amount of data.
        """
        found, coefficients = self.found, self.found.model.coefficients.ravel()
        has_slopes = isinstance(self.prior, Prior) and found.model.m < len(coefficients) <= MOST_SLOPES
        has_slopes &= 32.0 * found.data.Y.size * len(coefficients) < self.prior.max_memory
        if not (self._is_affordable or has_slopes):
            return None
        coordinates, u = _coordinates(self.prior, found, self.report)
        is_mean = np.isin(coordinates.slots, coefficients)
        if not len(chosen := np.flatnonzero(is_mean | self._is_affordable)):
            return None
        directions = coordinates.directions(u, found.theta, chosen)
        if not self._is_affordable:
            basis = _mean_tangents(found.model, found.data.X, directions).transpose(1, 0, 2)
            information = found.inner_products(np.ascontiguousarray(basis * found.data.observed[:, :, None]))
            return multiply(directions, _root(coordinates, u, information, chosen)), None
        if not np.isfinite(tangents := _tangents(found, directions)).all():  # lengths at the edge of float64's range
            return None
        solved = found.solve(tangents).reshape(-1, len(chosen))
        information = multiply(tangents.reshape(solved.shape).T, solved) / 2 * (is_mean[:, None] == is_mean)
        root = _root(coordinates, u, information, chosen) * np.where(is_mean, 1, math.sqrt(2))
        lowered = multiply(solved / np.where(is_mean, math.sqrt(2), 1), root)
        return multiply(directions, root), lowered.reshape(tangents.shape)

    def features(self, X: Array, variance: Array | None = None) -> Array:
        """Φ, (n*, m, r). It may need the functions' variance at the optimum, if that is at hand."""
        model, theta = self.found.model, self.found.theta
        if self._moves is None or not len(X):
            return np.zeros((len(X), model.m, 0 if self._moves is None else self._moves[0].shape[1]))
        directions, lowered = self._moves
        found = _mean_tangents(model, X, directions)
        if lowered is not None:
            return found + covariance_tangents(
                model, theta, X, self.found.data.X, _alpha(self.found), directions, lowered
            )
        # The data pin the function down by the share of its variance that they explain.
        variance = self.found.predictor.moments(X)[1] if variance is None else variance
        return found * (variance / np.maximum(model.prior_variance(theta, X), 1e-300))[:, :, None]

    def added_slopes(self, X: Array) -> Array:
        """(n*, m, d): the derivatives in X of the variance that Φ adds.

        Φ·∂Φ is how the mean's own slopes change along the one direction in θ that Φ weighs, for all columns at once.
        """
        found, model, lengths = self.found, self.found.model, self.found.predictor.lengths
        if self._moves is None or self._moves[1] is None or model.basis is not ones or X.shape[1] <= FEW_COLUMNS:
            return differences(lambda Z: np.sum(self.features(Z) ** 2, axis=2), X, lengths)
        (directions, lowered), features, alpha = self._moves, self.features(X), _alpha(found)
        slopes = np.zeros((len(X), model.m, X.shape[1]))
        for row, output in np.argwhere(features.any(axis=2)):
            size = np.hypot.reduce(features[row, output])
            step = STEP * features[row, output] / size
            move, fall = directions @ step, lowered @ step
            above, below = (
                model.slopes(
                    found.theta + side * move, found.data.X, (alpha - side * fall)[..., None], X[[row]], output
                )
                for side in (1, -1)
            )
            slopes[row, output] = size * (above - below)[0] / STEP
        return slopes * np.isfinite(lengths)

    def _blocks(self, X: Array) -> Any:
        return blocks(len(X), self.found.model.m * (0 if self._moves is None else len(self.found.theta)), least=192)

    def variance(self, X: Array, plain: Array) -> Array:
        """Of the functions, (n*, m), from that at the optimum."""
        found = plain.copy()
        for block in self._blocks(X):
            features = self.features(X[block], plain[block])
            found[block] += np.einsum("bjr,bjr->bj", features, features)
        return found * self.stretch**2

    def output_covariance(self, X: Array, plain: Array) -> Array:
        """The same for the covariance within each row, (n*, m, m), which it overwrites."""
        for block in self._blocks(X):
            features = self.features(X[block], np.einsum("bjj->bj", plain[block]))
            plain[block] += features @ features.transpose(0, 2, 1)
        return plain * np.outer(self.stretch, self.stretch)

    def stacked(self, X: Array) -> tuple[Array, Array]:
        """Φ and the stretch of each value, output by output."""
        features = self.features(X).transpose(1, 0, 2)
        return features.reshape(len(X) * len(features), features.shape[2]), np.repeat(self.stretch, len(X))

    def scales(self, count: int, rng: np.random.Generator) -> Array:
        """For each of some normal draws, what makes it a Student-t of the same variance."""
        return np.ones(count) if self.df == math.inf else np.sqrt((self.df - 2) / rng.chisquare(self.df, count))


def parameter_intervals(prior: Prior, found: Factorisation, report: Report, level: float) -> dict[str, Any]:
    """From the curvature: symmetric in the logarithm of whatever is positive, and in the value of all else."""
    from scipy.special import ndtri, stdtrit

    (coordinates, u), theta, layout = _coordinates(prior, found, report), found.theta, found.model.layout
    if not coordinates.size:
        return {}
    require_memory(32.0 * coordinates.size * (len(theta) + found.data.Y.size), f"{coordinates.size:,} intervals")
    directions, count = coordinates.directions(u, theta), found.plan.data.count
    root = _root(coordinates, u, _information(found, directions), coordinates.positions)
    spare, tail = max(count - report.freedom, LEAST_SPARE * count), (1 + level) / 2
    reach = ndtri(tail) if prior.is_latent else stdtrit(max(spare, LEAST_DF), tail)
    half = reach * np.hypot.reduce(multiply(directions, root), axis=1, initial=0)
    is_log = np.isin(np.arange(len(theta)), coordinates.slots[coordinates.is_log])
    for block in coordinates.blocks:
        is_log[block.slots][:: len(block.std) + 1] = True
    ratio = np.exp(np.minimum(half / np.where(is_log, theta, np.inf), 300))
    low, high = np.where(is_log, theta / ratio, theta - half), np.where(is_log, theta * ratio, theta + half)
    for prefix, part in prior.for_outputs(found.model.m).walk():
        for name, rule in part.own_rules.items():
            if rule.bounds is not None and (path := prefix + name) in coordinates.spans:
                for end in low, high:
                    own = end[span(layout.slots[path])].reshape(layout.shapes[path])
                    np.clip(own, *rule.limits, out=own)
    lows, highs = layout.unpack(low), layout.unpack(high)
    return {path: (lows[path], highs[path]) for path in coordinates.spans}
