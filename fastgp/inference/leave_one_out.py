"""The leave-one-out objective under variational inference: Σ log ∫ p(yᵢ | f) q₋ᵢ(f) df.

q₋ᵢ is q without the cell's own site. A fit alternates, as UniversalGP's does: the sites maximise the bound on the
evidence, and then the parameters take a step on this objective with the sites held still. Left unchecked, that can
drift without end, so a step counts only if it still gains once the sites have followed it.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastgp.arrays import Array
from fastgp.inference.sites import Carried, SitePlan
from fastgp.inference.variational import Sparse
from fastgp.linalg import multiply
from fastgp.solvers.protocol import Evaluation


class HeldSites(Evaluation):
    """Below, μ and v are the mean of f and the variance of Aᵀu under q, and s is the slope of a site at μ."""

    def __init__(self, found: Sparse, theta: Array) -> None:
        self.theta, self.sparse = theta, Sparse(found.plan, theta, found.data.X)
        self.carried, sites = found.carried, found.resumable()
        self.sparse.believe(sites, centred=False)
        self.batch = batch = self.sparse.whole
        mean, variance = self.sparse.marginals(batch)
        self.sparse.wanted, self.sparse.slopes = sites[0], sites[1] - sites[0] * mean
        observations = batch.observations
        copies = np.maximum(batch.spread(observations.copies), 1)
        slopes, kept = self.sparse.slopes / copies, np.maximum(1 - sites[0] / copies * variance, 1e-12)
        self.cavity = np.array([mean - variance / kept * slopes, variance / kept + batch.rest])
        tilted = observations.tilted(*self.cavity[:, batch.seen])
        value, by_mean, self.by_rest = (copies * batch.spread(values) for values in tilted)
        self.log_likelihood = float(value.sum())
        self.by_mean, self.by_variance = by_mean / kept, (self.by_rest - by_mean * slopes) / kept**2

    @cached_property
    def scores(self) -> Array:
        return self.sparse.scores("tilted_scores", self.cavity)

    def gradient(self) -> Array:
        sparse, by_level, gradient = self.sparse, self.by_mean.copy(), self.scores[0].copy()
        for part, belief, A in zip(sparse.parts, sparse.beliefs, self.batch.features, strict=True):
            own, by_A, echoes = part.family.own, np.zeros(A.shape), []
            columns = (own(values) for values in (sparse.wanted, sparse.slopes, self.by_mean, self.by_variance))
            for factor, u, W, slopes, by_mean, by_variance in zip(belief.factors, belief.means, *columns, strict=True):
                solved = factor.solve(A)
                by_shift = multiply(solved, by_mean[:, None])
                echoes.append(W * multiply(by_shift.T, A)[0])
                by_A += np.outer(u, by_mean - echoes[-1]) + by_shift * slopes + solved * (2 * by_variance)
                by_A -= multiply(multiply(solved * (2 * by_variance), solved.T), A * W)
            by_level[part.family.outputs] -= part.family.by_output(np.array(echoes))
            gradient += part.pullback(self.batch.X, A, by_A, own(self.by_rest).sum(axis=0))
        return gradient + sparse.model.mean_pullback(self.batch.X, by_level)

    def curvature(self, directions: Array) -> Array:
        return self.sparse.site_curvature(directions) + multiply(directions.T * self.scores[1], directions)


def leave_one_out(plan: SitePlan, theta: Array, start: Carried | None = None, slack: float = 0.0) -> HeldSites:
    """With the sites that are best at this θ."""
    found = plan.evaluate(theta, start, slack)
    assert isinstance(found, Sparse)
    return HeldSites(found, theta)
