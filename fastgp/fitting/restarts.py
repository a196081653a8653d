"""Other places to start from: drawn at random on request, or aimed at an optimum that looks wrong."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fitting.coordinates import Coordinates
from fastgp.fitting.objective import Point
from fastgp.linalg import sqdist
from fastgp.linalg.arrays import Array, Indices, evenly_spaced
from fastgp.linalg.memory import require_memory
from fastgp.lowering.scales import Guesses, Spread

PROBED_ROWS, MOST_CANDIDATE_NEIGHBOURS = 250, 20_000
MOST_PROBED_VALUES = 1_000_000
SUSPICIOUS = 2.5  # standard errors of the correlation between neighbours' residuals
SWITCHED_OFF = 1.0  # the coordinate of a length scale beyond which its column hardly counts
ALL_NOISE_SHARE = 0.7  # of every output's variance


def _vague(draw: np.random.Generator, coordinates: Coordinates, start: Array, spread: Spread) -> Array:
    """Every positive parameter log-uniform within a factor of 30 of its start; the others normal."""
    logs = coordinates.with_role("length", "signal", "noise", "ratio")
    u = start + 0.5 * draw.normal(size=len(start))
    u[logs] = start[logs] + draw.uniform(-1, 1, len(logs)) * np.log(30)
    return u


def _from_data(draw: np.random.Generator, coordinates: Coordinates, start: Array, spread: Spread) -> Array:
    """Length scales log-uniform between the inputs' spacing and their range; noise from 0.1% to 50%."""
    lengths, noises = coordinates.with_role("length"), coordinates.with_role("noise")
    varying = np.count_nonzero(spread.x_std) or 1
    widest = np.log(np.sqrt(12))  # a uniform column's range, in standard deviations
    u = start + 0.5 * draw.normal(size=len(start))
    u[lengths] = draw.uniform(widest - np.log(spread.data.n) / varying - 1, widest, len(lengths))
    u[noises] = draw.uniform(np.log(1e-3), np.log(0.5), len(noises))
    return u


DISTRIBUTIONS = {"data": _from_data, "vague": _vague}


def drawn_starts(
    name: str, count: int, seed: Any, coordinates: Coordinates, start: Array, spread: Spread
) -> list[Array]:
    require_memory((8.0 * len(start) + 200) * count, f"restarts={count:,}")
    draw = np.random.default_rng(seed)
    return [coordinates.clipped(DISTRIBUTIONS[name](draw, coordinates, start, spread)) for _ in range(count)]


def _beyond_chance(tests: int) -> float:
    """The score that the largest of so many passes as seldom as a single one passes SUSPICIOUS."""
    return math.sqrt(SUSPICIOUS**2 + 2 * math.log(tests))


def _agreement(products: Array) -> Array:
    """The mean of neighbours' products along the last axis, in standard errors."""
    return products.sum(axis=-1) / np.sqrt(np.einsum("...b,...b->...", products, products) + 1e-300)


def _among_nearest(alpha: Array, spread: Spread) -> tuple[float, float]:
    """How well α agrees between nearest rows, and their typical distance as the coordinate of a length scale."""
    data = spread.data
    probed, others = evenly_spaced(data.n, PROBED_ROWS), evenly_spaced(data.n, MOST_CANDIDATE_NEIGHBOURS)
    scale = np.where(spread.x_std > 0, spread.x_std, 1.0) * np.sqrt(np.count_nonzero(spread.x_std))
    distances = sqdist(data.X[probed], data.X[others], scale)
    distances[distances == 0] = np.inf
    nearest = distances.argmin(axis=1)
    gaps = np.sort(distances[np.arange(len(probed)), nearest])
    return float(_agreement(alpha[:, probed] * alpha[:, others[nearest]]).max()), 0.5 * math.log(gaps[len(gaps) // 2])


def _along_columns(alpha: Array, data: Data) -> Array:
    """For each column, how well α agrees between rows that are next to each other in it."""
    rows = evenly_spaced(data.n, max(PROBED_ROWS, MOST_PROBED_VALUES // (data.d * data.m)))
    ordered = alpha[:, rows[data.X[rows].T.argsort(axis=1)]]
    return _agreement(ordered[:, :, 1:] * ordered[:, :, :-1]).max(axis=0)


def rescues(point: Point, noise: Array, start: Array, spread: Spread) -> Iterator[Array]:
    """Starts that may escape this optimum, or none if it looks sound.

    When a fit explains the data, neighbours' values of α are uncorrelated, or negatively so. When it calls
    structure noise, or its length scales have collapsed, that structure is left in α and neighbours agree.
    """
    coordinates, alpha = point.objective.coordinates, point.evaluation.residual_weights()
    data, lengths = spread.data, coordinates.with_role("length")
    if alpha is None or not len(lengths) or not spread.x_std.any():
        return

    def shortened(which: Indices, shift: float) -> Array:
        u = start.copy()
        u[which] += shift
        u[coordinates.with_role("noise")] -= 1.5
        return coordinates.clipped(u)

    agreement, spacing = _among_nearest(alpha, spread)
    is_all_noise = (noise > ALL_NOISE_SHARE * spread.y_variance).all() and spread.y_variance.any()
    if agreement > _beyond_chance(len(alpha)) or is_all_noise:
        short = min(spacing + 0.7 - float(start[lengths].max()), -0.7)
        yield from (shortened(lengths, shift) for shift in ([short, short / 2] if short < -2 else [short]))
        yield start
    enough = max(SUSPICIOUS + 1, _beyond_chance(len(alpha) * data.d))
    if len(lengths) == data.d > 1 and (by_column := _along_columns(alpha, data)).max() > enough:
        culprit = lengths[[by_column.argmax()]]
        yield shortened(culprit, min(math.log(30 / data.n / math.sqrt(data.d)) - float(start[culprit[0]]), -1.0))


def awakened(point: Point, guesses: Guesses) -> Array | None:
    """This optimum with dormant parameters switched on, since on their plateau no slope shows what they might gain."""
    coordinates, u = point.objective.coordinates, point.u.copy()
    for path, where in coordinates.spans.items():
        if (awake := guesses[path].awake) is not None and np.median(u[where]) < awake - 1:
            u[where] = np.maximum(u[where], awake)
    return None if np.array_equal(u, point.u) else coordinates.clipped(u)


def revival(point: Point, spread: Spread) -> Array | None:
    """This optimum with some switched-off columns switched on again, if the residuals ask for any.

    Far out, a column's pull on log ℓ fades and the prior holds it there. Its pull on 1/ℓ² does not fade, and
    that score finds it. A column whose effect is symmetric has no such pull, so its square is tested too.
    """
    lengths, data = point.objective.coordinates.with_role("length"), spread.data
    is_off = point.u[lengths] > SWITCHED_OFF
    if not is_off.any() or (alpha := point.evaluation.residual_weights()) is None:
        return None
    if (information := point.length_information()) is None:
        return None
    scores = -point.likelihood_slope()[lengths] / np.sqrt(np.maximum(information, 1e-300))
    if len(lengths) == data.d:
        rows = evenly_spaced(data.n, max(PROBED_ROWS, MOST_PROBED_VALUES // (data.d * data.m)))
        squares = (data.X[rows] - data.X[rows].mean(axis=0)) ** 2
        by_square = _agreement(alpha[:, None, rows] * (squares - squares.mean(axis=0)).T)
        scores = np.maximum(scores, np.abs(by_square).max(axis=0))
    revived = lengths[is_off & (scores > SUSPICIOUS + 0.2 * math.log(len(lengths)))]
    if not len(revived):
        return None
    u = point.u.copy()
    u[revived] = np.minimum(0.0, u[lengths].min() + 1)
    return point.objective.coordinates.clipped(u)
