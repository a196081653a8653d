"""Dropping weak columns when there are so many that, together, they can fit the noise."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fastgp.fitting.coordinates import MANY_COLUMNS
from fastgp.fitting.objective import Outcome, Point
from fastgp.fitting.optimise import descend
from fastgp.linalg.arrays import Array, Indices

CROWDED = 0.04  # length scales that the data determine, for each observed value
ONE_BY_ONE = 8  # columns; above that about half go at a time
ROUGH, PER_COLUMN = 0.2, 0.5  # nats


def _fewer(u: Array, kept: Indices) -> Indices:
    """The columns of shortest length scale, cut at the widest gap near the middle."""
    ranked = kept[np.argsort(u[kept], kind="stable")]
    if len(ranked) <= ONE_BY_ONE:
        return ranked[:-1]
    low, high = len(ranked) // 2, 3 * len(ranked) // 4
    return ranked[: low + int(np.diff(u[ranked[low - 1 : high]]).argmax())]


def _price(kept: int, columns: int) -> float:
    """In nats: the logarithm of the number of such sets, and a little for each length scale."""
    return math.log(math.comb(columns, kept)) + PER_COLUMN * kept


def luck(point: Point) -> float:
    """The logarithm of the number of sets of columns that could have been kept in place of this one."""
    coordinates, free = point.objective.coordinates, point.objective.free
    if isinstance(free, slice):
        return 0.0
    return math.log(math.comb(len(coordinates.with_role("length")), coordinates.size - len(free)))


def pruned(outcome: Outcome, count: int, tolerance: float) -> Outcome:
    """The best of ever smaller sets of columns, when a set must earn what the luckiest of its size would."""
    point = outcome.point
    coordinates = point.objective.coordinates
    lengths = coordinates.with_role("length")
    if len(lengths) < MANY_COLUMNS or not coordinates.precision[lengths].all():
        return outcome
    if (information := point.length_information()) is None or coordinates.shared is not None:
        return outcome
    shares = information / (information + coordinates.precision[lengths])
    if shares.sum() < CROWDED * count:
        return outcome
    kept = lengths[shares > 0.2]
    best, best_score = outcome, point.log_likelihood - _price(len(kept), len(lengths))
    while len(kept := _fewer(point.u, kept)):
        u, dropped = point.u.copy(), np.setdiff1d(lengths, kept)
        u[dropped] = coordinates.upper[dropped]
        start = replace(point.objective, free=np.setdiff1d(coordinates.positions, dropped)).at(u)
        if start is None:
            break
        trial = descend(start, ROUGH)
        point, score = trial.point, trial.point.log_likelihood - _price(len(kept), len(lengths))
        if score > best_score:
            best, best_score = trial, score
        elif score < best_score - _price(min(len(kept), len(lengths) // 2), len(lengths)):
            break  # dropping all the others for nothing could not make that up
    return outcome if best is outcome else descend(best.point, tolerance)
