"""Moves among the columns: bring some back, drop the weak, or hold all their length scales near to one another."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.fitting.coordinates import MANY_COLUMNS
from fastgp.fitting.objective import ALL
from fastgp.fitting.problem import Problem
from fastgp.selection.policy import POLICY
from fastgp.selection.residuals import agreement, probed_rows
from fastgp.selection.search import Search

COMMON_CENTRE = 1.0  # of the prior on the log length scale that pooled ones share


def is_scarce(problem: Problem[Any]) -> bool:
    """Whether the values are few for the columns that vary."""
    return problem.data.count <= POLICY.values_per_column * int(np.count_nonzero(problem.scales.spread.x_std))


def _centred(values: Array) -> Array:
    return values - values.sum(axis=1, keepdims=True) / values.shape[1]


def _asked_for(search: Search) -> Indices:
    """The switched-off columns that the residuals still ask for.

    Far out, a column's pull on log ℓ fades and the prior holds it there. Its pull on 1/ℓ² does not fade, and
    that score finds it. A column whose effect is symmetric has no such pull, so its square is tested too.
    """
    point, data = search.leader.point, search.stage.data
    lengths = point.objective.coordinates.with_role("length")
    is_off = point.u[lengths] > POLICY.switched_off
    if not is_off.any() or point.objective.free is not ALL:
        return lengths[:0]
    scores = -point.likelihood_slope()[lengths] / np.sqrt(np.maximum(point.information()[lengths], 1e-300))
    if len(lengths) == data.d and (alpha := point.evaluation.residual_weights()) is not None:
        rows = probed_rows(data)
        squares = _centred(_centred(data.X.take(rows, axis=0).T.copy()) ** 2)
        by_square = agreement(alpha.take(rows, axis=1)[:, None] * squares)
        scores = np.maximum(scores, np.abs(by_square).max(axis=0))
    return lengths[is_off & (scores > POLICY.significance + 0.2 * math.log(len(lengths)))]


def more_columns(search: Search) -> None:
    while len(wanted := _asked_for(search)):
        u = search.leader.point.u.copy()
        u[wanted] = min(0.0, u[search.leader.problem.coordinates.with_role("length")].min() + 1)
        if search.challenge(u) is not search.leader:
            return


def _fewer(u: Array, kept: Indices) -> Indices:
    """The columns of shortest length scale: all but one of a few, or cut at the widest gap near the middle."""
    ranked = kept[np.argsort(u[kept], kind="stable")]
    if len(ranked) < MANY_COLUMNS:
        return ranked[:-1]
    low, high = len(ranked) // 2, 3 * len(ranked) // 4
    return ranked[: low + int(np.diff(u[ranked[low - 1 : high]]).argmax())]


def _has_free_lengths(search: Search, least: int) -> bool:
    """Whether there are so many length scales, all under the default prior. A subset would find too many weak."""
    coordinates = search.leader.problem.coordinates
    lengths = coordinates.with_role("length")
    is_free = len(lengths) >= least and coordinates.shared is None and bool(coordinates.precision[lengths].all())
    return is_free and search.stage.is_whole


def fewer_columns(search: Search) -> None:
    """Ever smaller sets of columns, where so many count that together they can fit the noise."""
    if not _has_free_lengths(search, MANY_COLUMNS):
        return
    point, coordinates = search.leader.point, search.leader.problem.coordinates
    lengths = coordinates.with_role("length")
    shares = point.determined()[lengths]
    if shares.sum() * POLICY.values_per_column < search.stage.data.count:
        return
    kept = lengths[shares > 0.2]
    while len(kept := _fewer(point.u, kept)):
        u, dropped = point.u.copy(), np.setdiff1d(lengths, kept)
        u[dropped] = coordinates.upper[dropped]
        fewer = search.challenge(u, free=np.setdiff1d(coordinates.positions, dropped), is_patient=True)
        if fewer is None or fewer.point.score < search.leader.merit:
            return  # dropping all the others for nothing could not make that up
        point = fewer.point


def pooled(problem: Problem[Any]) -> Problem[Any]:
    lengths = problem.coordinates.with_role("length")
    return problem.but(coordinates=problem.coordinates.pooled(lengths, COMMON_CENTRE, POLICY.pooled_width))


def pooled_lengths(search: Search) -> None:
    """Free length scales suit a few inputs that matter. When many matter a little, they fit accidents."""
    problem = search.leader.problem
    if is_scarce(problem) and _has_free_lengths(search, 4) and problem.options.objective == "evidence":
        u, coordinates = problem.fresh_start.copy(), problem.coordinates
        u[coordinates.with_role("length")] = COMMON_CENTRE
        u[coordinates.with_role("signal")] += 2 * COMMON_CENTRE  # which keeps the slopes' size
        search.challenge(u, pooled(problem), is_patient=True)
