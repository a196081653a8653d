"""Choosing inducing cells by a pivoted Cholesky factorisation, a panel of pivots at a time."""

from __future__ import annotations

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array
from fastgp.linalg import Cholesky, Symmetric
from fastgp.lowering.model import Model

RIVALS, PANEL = 128, 48  # candidates that compete in a round, and the most that win
LEAST_PIVOT = 1e-11  # of a cell's prior variance; what is left below that is mostly rounding error


def pivots(model: Model, theta: Array, candidates: Array, noise: Array, most: int, enough: float) -> Array:
    """At most `most` of the candidate cells: fewer once the variance left unexplained averages `enough` of the noise.

    Rivals are drawn in proportion to that variance, which spreads them out. Always taking the largest would spend
    the points on outliers.
    """
    from scipy.linalg.lapack import dpstrf

    program, most, draw = model.program, min(most, len(candidates)), np.random.default_rng(0)
    prior = program.diagonal(theta, candidates)
    left, factor, chosen = prior.copy(), np.empty((most, len(candidates))), np.empty(0, dtype=np.intp)
    while (done := len(chosen)) < most:
        need = np.where(left > 2 * LEAST_PIVOT * prior, left / noise, 0)
        if not need.any() or done and need.sum() <= enough * (len(candidates) - done):
            break
        rivals = np.argsort(-need / draw.exponential(size=len(need)))[: min(RIVALS, np.count_nonzero(need))]
        among = program.matrix(theta, candidates[rivals], candidates[rivals])
        core.multiply(factor[:done, rivals].T, factor[:done, rivals], among, -1.0, True)
        unit = np.sqrt(prior[rivals])
        relative = among / np.outer(unit, unit)
        # A pivot far below the first can wait for a later round, where it has new rivals.
        _, order, rank, _ = dpstrf(relative, tol=max(LEAST_PIVOT, 0.01 * relative.diagonal().max()), lower=1)
        won = order[: min(max(rank, 1), PANEL, most - done)] - 1
        panel = program.matrix(theta, candidates[rivals[won]], candidates, factor[done : done + len(won)])
        core.multiply(factor[:done, rivals[won]].T, factor[:done], panel, -1.0, True)
        Cholesky(Symmetric.of(among[np.ix_(won, won)])).whiten(panel, overwrite=True)
        left -= np.einsum("pc,pc->c", panel, panel)
        left[rivals[won]] = 0
        chosen = np.append(chosen, rivals[won])
    return candidates[chosen] if len(chosen) else candidates[:1]
