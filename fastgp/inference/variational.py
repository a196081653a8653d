"""Sparse variational inference by natural gradients, for any likelihood. It reads the rows one batch at a time.

A natural-gradient step moves each cell's site towards the derivatives of E_q log p(y | f). Since the sites are kept,
a minibatch replaces its own share of q exactly, and the steps need no decaying schedule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastgp.arrays import Array, Indices, add_to_diagonals, evenly_spaced
from fastgp.data.dataset import Data, distinct_rows
from fastgp.inference.acceleration import MEMORY, Sweep, settle
from fastgp.inference.sites import Approximation, Carried, SitePlan, as_sites
from fastgp.inference.whitened import Belief, Whitened, families
from fastgp.likelihoods.model import LatentModel
from fastgp.likelihoods.observations import Observations
from fastgp.linalg import NotPositiveDefinite, multiply
from fastgp.linalg.products import paired_products
from fastgp.solvers.exact import Exact
from fastgp.solvers.inducing.selection import pivots
from fastgp.solvers.protocol import Factorisation

KEPT_DOUBLES = 16_000_000  # A is kept between sweeps up to this size
CANDIDATES_PER_POINT = 16
UNEXPLAINED = 1e-4  # of a site's variance: no more points are chosen once the rest of f has as little
JOINT_DAMPING = 0.7  # since each class steps as if the others held still
FIRST_STEPS = [0.7] * 3  # on the first minibatch


def _prior_moments(model: LatentModel, theta: Array, data: Data) -> tuple[Array, Array]:
    """The mean and the variance of f in the observed cells."""
    return model.prior_mean(theta, data.X).T[data.observed], model.prior_variance(theta, data.X).T[data.observed]


class VariationalPlan(SitePlan):
    """`points` is the inducing points, or the most to choose."""

    name = "variational"

    def __init__(self, model: LatentModel, data: Data, points: int | Array, batch: int) -> None:
        super().__init__(model, data)
        self.families = families(model)
        self.Z = None if isinstance(points, int) else points
        self.most_points = count = min(points, data.n) if isinstance(points, int) else len(points)
        self.chooses = self.Z is None and count < data.n and all(term.is_separable for term in model.terms)
        linked = [len(family.outputs) // family.members for family in self.families]
        features = sum(count * size**2 for size in linked)
        grams = sum(family.members * (count * size) ** 2 for family, size in zip(self.families, linked, strict=True))
        self.keeps_features = features * data.n <= KEPT_DOUBLES
        self.batch = max(1, min(batch, KEPT_DOUBLES // (2 * features)))
        self.flops = 20.0 * grams * max(linked) * data.n
        self.memory = 8.0 * (3 * grams + 3 * (MEMORY + 8) * data.Y.size + 2 * min(KEPT_DOUBLES, 3 * features * data.n))

    @cached_property
    def batches(self) -> list[slice]:
        """Interleaved, so that each is a fair sample even of sorted rows."""
        count = -(-self.data.n // self.batch)
        return [slice(first, None, count) for first in range(count)]

    def inducing_points(self, theta: Array) -> Array:
        if self.Z is not None:
            return self.Z
        X = self.data.X[evenly_spaced(self.data.n, CANDIDATES_PER_POINT * self.most_points)]
        distinct = distinct_rows(X)[0]
        if self.most_points >= self.data.n:
            # Sorted by value, so that neither the order of the rows nor their units change the iteration's path.
            return X[distinct[np.lexsort(X[distinct].T)]]
        X = X[np.sort(distinct)]
        return self._pivots(theta, X) if self.chooses else X[evenly_spaced(len(X), self.most_points)]

    def _pivots(self, theta: Array, X: Array) -> Array:
        """All outputs share the points, and the more precise their sites, the less of the prior may be left out."""
        model, sample = self.model, self.data.rows(evenly_spaced(self.data.n, self.batch))
        level, variance = _prior_moments(model, theta, sample)
        W = Observations(model, theta, sample).first_site(level, np.ones(sample.count))[0]
        strength, inputs = (
            max(1.0, float(np.dot(W, variance)) * model.m / max(1, sample.count)),
            model.alone(model.terms),
        )
        return pivots(
            inputs, theta, X, inputs.program.diagonal(theta, X) / strength + 1e-300, self.most_points, UNEXPLAINED
        )

    def approximate(self, theta: Array, start: Carried, tolerance: float) -> Sparse:
        held = start.points if start.chosen_for is self.model else None
        return Sparse(self, theta, self.inducing_points(theta) if held is None else held).optimised(start, tolerance)


class Batch:
    """Some rows at one θ."""

    def __init__(self, owner: Sparse, rows: slice | Indices) -> None:
        data, self.model, self.rows = owner.plan.data, owner.model, rows
        self.X = np.ascontiguousarray(data.X[rows])
        self.level = self.model.prior_mean(owner.theta, self.X).T
        self.observations = Observations(owner.model, owner.theta, data.rows(rows))
        self.seen = self.observations.seen
        self.features, self.rest = [], np.empty(self.seen.shape)
        for part in owner.parts:
            A, rest = part.features(self.X)
            self.features.append(A)
            self.rest[part.family.outputs] = part.family.by_output(np.tile(rest, part.family.members))

    def spread(self, values: Array | float) -> Array:
        """Values of the observed cells as (m, rows)."""
        stacked = np.zeros(self.seen.shape)
        stacked[self.seen] = values
        return stacked


class Sparse(Approximation, Exact):
    """Its `data` are the inducing points, since it predicts as a regression on them would.

    The state is the sites: their precisions W, and W times their means, as (2, m, n).
    """

    plan: VariationalPlan
    model: LatentModel

    def __init__(self, plan: VariationalPlan, theta: Array, Z: Array) -> None:
        super().__init__(plan, theta)
        self.data = replace(plan.data, X=Z, Y=np.zeros((len(Z), self.model.m)), per_value={}, repeats=None)
        self.parts = [Whitened(family, theta, Z) for family in plan.families]
        self.kept = [Batch(self, rows) for rows in plan.batches] if plan.keeps_features else None

    def batches(self) -> Iterator[Batch]:
        return iter(self.kept or (Batch(self, rows) for rows in self.plan.batches))

    def _add(self, batch: Batch, W: Array, shifts: Array) -> None:
        shifts = shifts - W * batch.level
        for part, belief, A in zip(self.parts, self.beliefs, batch.features, strict=True):
            belief.add(A, part.family.own(W), part.family.own(shifts))

    def _factorise(self, centred: bool = True) -> None:
        for belief in self.beliefs:
            belief.factorise(centred and self.model.is_joint)

    def believe(self, sites: Array, centred: bool = True) -> None:
        self.beliefs = [Belief(part) for part in self.parts]
        for batch in self.batches():
            self._add(batch, *sites[:, :, batch.rows])
        self._factorise(centred)

    @cached_property
    def whole(self) -> Batch:
        """All rows at once: a fit learns from few enough."""
        return self.kept[0] if self.kept and len(self.kept) == 1 else Batch(self, slice(None))

    def marginals(self, batch: Batch) -> tuple[Array, Array]:
        """The mean of f and the variance of Aᵀu, each (m, rows)."""
        found = np.empty((2, *batch.level.shape))
        for part, belief, A in zip(self.parts, self.beliefs, batch.features, strict=True):
            found[:, part.family.outputs] = [part.family.by_output(values) for values in belief.marginals(A)]
        return batch.level + found[0], found[1]

    def _first_sites(self) -> Array:
        data = self.plan.data
        sites, observations = np.zeros((2, *data.observed.shape)), Observations(self.model, self.theta, data)
        sites[:, data.observed] = as_sites(*observations.first_site(*_prior_moments(self.model, self.theta, data)))
        return sites

    def _stochastic_sweep(self) -> Array:
        """Minibatch steps from the prior. Each batch is met with the q of all those before it."""
        sites, self.beliefs = self._first_sites(), [Belief(part) for part in self.parts]
        for number, batch in enumerate(self.batches()):
            held = sites[:, :, batch.rows]
            if number:
                held[:] = 0
            else:
                self._add(batch, *held)
            for step in [1.0] if number else FIRST_STEPS:
                self._factorise()
                mean, variance = self.marginals(batch)
                _, slope, W = self._expected(batch, mean, variance)
                change = step * (as_sites(np.maximum(W, 0), slope, mean) - held)
                self._add(batch, *change)
                held += change
        return sites

    def _expected(self, batch: Batch, mean: Array, variance: Array) -> tuple[float, Array, Array]:
        """E log p of a batch, its slope in each mean, and the precisions that the sites should have."""
        found = batch.observations.expected(mean[batch.seen], (variance + batch.rest)[batch.seen])
        value, slope, by_variance = map(batch.spread, found)
        return float(value.sum()), slope, -2 * by_variance

    def _sweep(self, sites: Array) -> Sweep:
        self.believe(sites)
        self.moments_at, (self.slopes, self.wanted, spreads) = np.empty(sites.shape), np.empty((3, *sites.shape[1:]))
        pulls = [-belief.means for belief in self.beliefs]
        self.log_likelihood = -sum(belief.divergence() for belief in self.beliefs)
        for batch in self.batches():
            rows, (mean, spread) = batch.rows, self.marginals(batch)
            value, slope, self.wanted[:, rows] = self._expected(batch, mean, spread)
            self.log_likelihood += value
            self.slopes[:, rows], spreads[:, rows] = slope, spread
            self.moments_at[:, :, rows] = mean, spread + batch.rest
            for part, A, pull in zip(self.parts, batch.features, pulls, strict=True):
                pull += multiply(part.family.own(slope), A.T)
        self.log_likelihood += 0.5 * float(np.einsum("jn,jn->", sites[0], spreads))
        residual = [0.5 * (self.wanted - sites[0]) * spreads]
        for belief, pull in zip(self.beliefs, pulls, strict=True):
            residual += [factor.whiten(own) for factor, own in zip(belief.factors, 0.5**0.5 * pull, strict=True)]
        target = as_sites(self.wanted, self.slopes, self.moments_at[0])
        return Sweep(target, np.concatenate(residual, axis=None), self.log_likelihood)

    def optimised(self, start: Carried, tolerance: float) -> Sparse:
        plan, sites, damping = self.plan, start.sites, JOINT_DAMPING if self.model.is_joint else 1.0
        if sites is None:
            sites = self._stochastic_sweep() if len(plan.batches) > 1 else self._first_sites()
        with np.errstate(all="ignore"):
            sites, self.converged = settle(self._sweep, sites, tolerance, damping)
        if not np.isfinite(self.log_likelihood):
            raise NotPositiveDefinite("the expected log likelihood is not finite at these parameters")
        self.carried = Carried(None, self.resumable() if self.converged else start.sites, self.data.X, self.model)
        return self

    def chosen_again(self, least_gain: float) -> Carried | None:
        if not self.plan.chooses or 2 * self.shortfall() * self.plan.data.count < least_gain:
            return None
        return self.carried._replace(points=self.plan.inducing_points(self.theta))

    def shortfall(self) -> float:
        """The nats for each value that the bound loses to the part of f that the inducing points miss."""
        batch = next(self.batches())
        values = np.count_nonzero(batch.seen) / (self.model.m if self.model.is_joint else 1)
        return 0.5 * float(np.sum(self.wanted[:, batch.rows] * batch.rest)) / max(values, 1)

    def resumable(self) -> Array:
        """Sites that give this posterior, with none of negative precision."""
        return as_sites(np.maximum(self.wanted, 0), self.slopes, self.moments_at[0])

    def covariance_gradient(self) -> Array:
        """At the optimum, q may be held still."""
        gradient = np.zeros(len(self.theta))
        for batch in self.batches():
            for part, belief, A in zip(self.parts, self.beliefs, batch.features, strict=True):
                slopes, W = (part.family.own(values[:, batch.rows]) for values in (self.slopes, self.wanted))
                by_A = multiply(belief.means.T, slopes)
                for factor, own in zip(belief.factors, W, strict=True):
                    by_A -= factor.solve(A * own, overwrite=True)
                gradient += part.pullback(batch.X, A, by_A, -0.5 * W.sum(axis=0))
        return gradient

    def gradient(self) -> Array:
        by_mean = self.model.mean_pullback(self.plan.data.X, self.slopes)
        return self.covariance_gradient() + by_mean + self.likelihood_scores[0]

    def scores(self, method: str, moments: Array) -> Array:
        data, found = self.plan.data, np.zeros((2, len(self.theta)))
        for rows in self.plan.batches if any(part.slots for part in self.model.likelihoods) else ():
            observations = Observations(self.model, self.theta, data.rows(rows))
            found += observations.scores(method, list(moments[:, :, rows][:, observations.seen]))
        return found

    @cached_property
    def likelihood_scores(self) -> Array:
        return self.scores("expected_scores", self.moments_at)

    def site_curvature(self, directions: Array) -> Array:
        """½ Uᵀ (AᵀA + W⁻¹)⁻¹ U."""
        batch, total = self.whole, np.zeros((directions.shape[1],) * 2)
        moved = np.sqrt(2) * np.einsum("nq,qjp->jnp", self.model.basis(batch.X), directions[self.model.coefficients])
        for part, belief, A in zip(self.parts, self.beliefs, batch.features, strict=True):
            tangents = part.tangents(batch.X, A, part.family.own(self.slopes), directions)
            tangents = tangents + moved[part.family.outputs].reshape(tangents.shape)
            for U, factor, W in zip(tangents, belief.factors, part.family.own(self.wanted), strict=True):
                fitted = factor.solve(multiply(A, W[:, None] * U), overwrite=True)
                errors = np.vstack([(U - multiply(A.T, fitted)) * np.sqrt(np.maximum(W, 0))[:, None], fitted])
                total += 0.5 * multiply(errors.T, errors)
        return total

    @property
    def alpha(self) -> Array:  # type: ignore[override]
        return self.slopes

    @property
    def point_weights(self) -> Array:
        """L⁻ᵀ times the mean of u, as (m, points)."""
        weights = np.empty((self.model.m, self.data.n))
        for part, belief in zip(self.parts, self.beliefs, strict=True):
            weights[part.family.outputs] = part.family.by_output(np.array([*map(part.cholesky.unwhiten, belief.means)]))
        return weights

    def mean(self, X: Array) -> Array:
        return self.model.prior_mean(self.theta, X) + self.model.apply(self.theta, X, self.data.X, self.point_weights)

    def by_part(self, compute: Callable[[Factorisation], Array], axis: int) -> Array:
        """Independent functions one at a time, so that no covariance among them is formed."""
        if self.model.m == 1 or not self.model.is_uncorrelated:
            return compute(self)
        found = {}
        for term, part, belief in zip(self.model.terms, self.parts, self.beliefs, strict=True):
            for member, output in enumerate(term.outputs):
                one = copy(self)
                one.model, one.data = self.model.alone([term], output), self.data.outputs([output])
                one.parts, one.beliefs = [copy(part)], [copy(belief)]
                one.parts[0].family = part.family._replace(outputs=[0], members=1)
                one.beliefs[0].factors, one.beliefs[0].means = [belief.factors[member]], belief.means[[member]]
                found[output] = compute(one)
        return np.concatenate([found[output] for output in range(self.model.m)], axis)

    def solve(self, vectors: Array) -> Array:
        """L⁻ᵀ (I − P⁻¹) L⁻¹ times vectors at the inducing points."""
        solved = np.empty(vectors.shape)
        for part, belief in zip(self.parts, self.beliefs, strict=True):
            own = vectors[part.family.outputs].reshape(part.family.members, part.size, -1)
            for member, factor in zip(own, belief.factors, strict=True):
                part.cholesky.whiten(member, overwrite=True)
                member -= factor.solve(member)
                part.cholesky.unwhiten(member, overwrite=True)
            solved[part.family.outputs] = own.reshape(-1, *vectors.shape[1:])
        return solved

    def _spread(self, X: Array, with_prior: bool) -> Array:
        """Between the outputs of each row, (n*, m, m): AᵀA, less Aᵀ P⁻¹ A unless `with_prior`."""
        found = np.zeros((len(X), self.model.m, self.model.m))
        for part, belief in zip(self.parts, self.beliefs, strict=True):
            A, outputs = part.features(X)[0], part.family.outputs
            if len(outputs) == part.family.members:
                found[:, outputs, outputs] = (
                    np.einsum("zn,zn->n", A, A) - (0 if with_prior else belief.marginals(A)[1])
                ).T.reshape(len(X), -1)
            else:
                for sign, root in [(1, A)] if with_prior else [(1, A), (-1, belief.factors[0].whiten(A))]:
                    found += sign * paired_products(*[root.reshape(-1, len(outputs), len(X))] * 2)
        return found

    def explained_output_covariance(self, X: Array) -> Array:
        return self._spread(X, with_prior=False)

    def unexplained(self, X: Array) -> Array:
        rest = self.model.prior_output_covariance(self.theta, X)
        for rows in self.plan.batches:
            rest[rows] -= self._spread(np.ascontiguousarray(X[rows]), with_prior=True)
        return rest

    def sites(self) -> tuple[Array, Array]:
        return add_to_diagonals(np.zeros((self.plan.data.n, *[self.model.m] * 2)), self.wanted.T), self.slopes.T
