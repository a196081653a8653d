"""Moves that change how the stationary kernel sees the data. Each is fitted only if a cheap sign asks for it."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastgp.arrays import Array, evenly_spaced
from fastgp.input_warps import LogInputs, best_shifts, sorted_columns
from fastgp.kernels import Kernel
from fastgp.selection.policy import POLICY
from fastgp.selection.residuals import agreement
from fastgp.selection.rivals import LONGEST_START, Arena, Form, Rival, numeric_columns
from fastgp.selection.smoothness import other_smoothness, smoothness_of, with_smoothness
from fastgp.selection.starts import finer_scales, random_starts
from fastgp.warps import YeoJohnson

Stationary = Callable[..., Kernel]  # the default's kernel, for a prior and its data
POWERS = (0.1, 0.3, 0.5)  # not a logarithm, under which an uncertain value's mean grows without limit


def _challenged(arena: Arena, leader: Rival, stationary: Stationary, form: Form, lengths: Array | None) -> Rival:
    """Some of the rows must speak decisively, since their choice is final."""
    margin = POLICY.significance if arena.rows is arena.data else POLICY.decisive
    kernel = stationary(arena.asked, arena.formed(form)[0])
    if kind := smoothness_of(leader.search.leader.problem.prior):
        kernel = with_smoothness(kernel, kind)
    slack = math.inf if lengths is None else leader.search.leader.complexity / 2 - margin  # a fresh start needs time
    rival = arena.enter(leader, kernel, form, lengths, slack, leader.is_pooled)
    return rival if rival and rival.merit > leader.merit + margin else leader


def _group_column(arena: Arena, leader: Rival) -> int | None:
    """The column of repeated whole numbers that is likeliest to name groups.

    The signs are a length scale of a few steps, residuals that agree within groups, or that the column counts and
    has its values about equally often.
    """
    columns, X = np.array(numeric_columns(leader.search), dtype=np.intp), arena.rows.X
    alpha, found, counted = leader.search.leader.point.evaluation.residual_weights(), {}, 0
    for column in columns[(X[:, columns] % 1 == 0).all(axis=0)].tolist() if X.shape[1] > 1 else ():
        _, group, sizes = np.unique(X[:, column], return_inverse=True, return_counts=True)
        if not POLICY.fewest_groups <= len(sizes) <= min(0.9 * len(X), arena.data.n / 2):
            continue
        counted += 1
        is_short = leader.lengths[column] < math.log(10 / len(sizes) / math.sqrt(len(columns)))
        is_even = leader.lengths[column] < 0 and sizes.max() < 1.5 * sizes.mean()
        pairs = np.zeros(1) if alpha is None else np.bincount(group, alpha[0]) ** 2 - np.bincount(group, alpha[0] ** 2)
        if is_short or is_even or agreement(pairs) > POLICY.significance - 1:
            found[column] = len(sizes)
    # A table has a few columns of names. So many are measurements, such as pixels.
    return max(found, key=found.__getitem__, default=None) if counted <= POLICY.most_columns / 2 else None


def as_groups(arena: Arena, leader: Rival, stationary: Stationary) -> Rival:
    """The number of a subject or a site has no order, so neighbours in it need not be alike."""
    while (column := _group_column(arena, leader)) is not None:
        form = leader.form._replace(groups=(*leader.form.groups, column))
        if (rival := _challenged(arena, leader, stationary, form, None)) is leader:
            break
        leader = rival
    return leader


def logarithms(arena: Arena, leader: Rival) -> LogInputs | None:
    """Of the columns that they spread much more evenly."""
    columns = np.array(numeric_columns(leader.search), dtype=np.intp)
    if not (len(columns) and arena.may_warp_inputs):
        return None
    skewed = columns[best_shifts(sorted_columns(arena.data, columns))[1] > POLICY.uneven]
    return LogInputs(columns=skewed).for_data(arena.data) if len(skewed) else None  # type: ignore[return-value]


def on_logarithms(arena: Arena, leader: Rival, stationary: Stationary, logs: LogInputs | None) -> Rival:
    if logs is None:
        return leader
    lengths, columns = leader.lengths.copy(), list(logs.columns)
    lengths[columns] = lengths[columns].clip(-1, LONGEST_START)
    return _challenged(arena, leader, stationary, leader.form._replace(input_warp=logs), lengths)


def _likeliest_warp(arena: Arena, leader: Rival) -> YeoJohnson | None:
    """Every warp is scored under the leader's covariance, rescaled, so one solve serves them all."""
    rows, everything = arena.rows, arena.data.Y[arena.data.observed[0], 0]
    least, seen = everything.min(), rows.observed[0]
    above = np.sort(everything[evenly_spaced(len(everything), POLICY.terms)] - least)
    tied = above.searchsorted(0, "right")
    if np.count_nonzero(np.diff(above)) < POLICY.fewest_groups or np.mean((above - above.mean()) ** 3) <= 0:
        return None
    # Ties at the least value have any density that a small enough scale gives them, so the scale grows with them.
    places = min(2 * tied + len(above) // 20, (tied + len(above)) // 2), (tied + len(above)) // 2
    scales, powers = (grid.ravel() for grid in np.meshgrid(above[list(places)], POWERS))
    warps = YeoJohnson().at(power=np.append(powers, 1), scale=np.append(scales, 1), origin=least)
    Y = np.repeat(rows.Y, len(warps.power), axis=1)
    Z = np.nan_to_num(warps.forward(Y))
    Z = np.column_stack([(Z - Z[seen].mean(axis=0)) * seen[:, None], seen])
    inner = leader.search.leader.point.evaluation.inner_products(Z[None])  # type: ignore[attr-defined]
    squares = inner.diagonal()[:-1] - inner[-1, :-1] ** 2 / inner[-1, -1]  # about the best constant mean
    scores = np.nansum(warps.log_slopes(Y), axis=0) - rows.count / 2 * np.log(np.maximum(squares, 1e-300))
    best = int(scores[:-1].argmax())
    is_promising = scores[best] > scores[-1] + 2 * POLICY.significance
    return YeoJohnson(powers[best], float(scales[best]), float(least)) if is_promising else None


def under_a_warp(arena: Arena, leader: Rival, stationary: Stationary) -> Rival:
    """A warp must also keep the mean as good as it was in Y's own units."""
    if not arena.may_warp_outputs or (warp := _likeliest_warp(arena, leader)) is None:
        return leader
    rival = _challenged(arena, leader, stationary, leader.form._replace(warp=warp), leader.lengths)
    return leader if rival is leader or agreement(rival.errors**2 - leader.errors**2) > POLICY.harm else rival


def in_best_form(arena: Arena, first: Rival, stationary: Stationary) -> tuple[Rival, LogInputs | None]:
    leader = as_groups(arena, first, stationary)
    logs = logarithms(arena, leader)
    leader = under_a_warp(arena, on_logarithms(arena, leader, stationary, logs), stationary)
    if leader is first:
        return first, logs
    for move in finer_scales, random_starts, other_smoothness:
        move(leader.search)
    return Rival(leader.search, leader.form, leader.rows), logs
