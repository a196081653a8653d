"""Other places to start from: drawn at random on request, or aimed at an optimum that looks wrong."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgp.arrays import Array, evenly_spaced
from fastgp.data import Data
from fastgp.fitting.coordinates import Coordinates
from fastgp.linalg import sqdist
from fastgp.scales import Spread
from fastgp.solvers.protocol import Factorisation

PROBED_ROWS, MOST_CANDIDATE_NEIGHBOURS = 250, 20_000
SUSPICIOUS_SCORE = 2.5  # standard errors of the correlation between neighbours' residuals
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
    draw = np.random.default_rng(seed)
    return [coordinates.clipped(DISTRIBUTIONS[name](draw, coordinates, start, spread)) for _ in range(count)]


class Neighbours:
    """Some rows, and the nearest other place to each, with every column scaled to one standard deviation."""

    def __init__(self, spread: Spread) -> None:
        data = spread.data
        probed, others = evenly_spaced(data.n, PROBED_ROWS), evenly_spaced(data.n, MOST_CANDIDATE_NEIGHBOURS)
        scale = np.where(spread.x_std > 0, spread.x_std, 1.0) * np.sqrt(np.count_nonzero(spread.x_std) or 1)
        distances = sqdist(data.X[probed], data.X[others], scale)
        distances[distances == 0] = np.inf
        self.rows, self.nearest = probed, others[distances.argmin(axis=1)]
        self.gaps = distances[np.arange(len(probed)), distances.argmin(axis=1)]

    def spacing(self) -> float:
        """In the coordinate of a length scale."""
        return 0.5 * float(np.log(np.median(self.gaps)))

    def correlation_score(self, residuals: Array) -> float:
        """Of residuals (m, n), in standard errors, for the output where it is highest."""
        products = residuals[:, self.rows] * residuals[:, self.nearest]
        return float((products.sum(axis=1) / np.sqrt(np.einsum("jb,jb->j", products, products) + 1e-300)).max())


def is_all_noise(factorisation: Factorisation, data: Data, spread: Spread) -> bool:
    noise = factorisation.theta[factorisation.model.noise].diagonal()
    return bool((noise > ALL_NOISE_SHARE * spread.y_variance).all() and spread.y_variance.any())


def rescues(factorisation: Factorisation, coordinates: Coordinates, start: Array, spread: Spread) -> Iterator[Array]:
    """Starts that may escape this optimum, or none if it looks sound.

    When a fit explains the data, neighbours' values of α are uncorrelated, or negatively so. When it calls
    structure noise, or its length scales have collapsed, that structure is left in α and neighbours agree.
    """
    lengths, noises = coordinates.with_role("length"), coordinates.with_role("noise")
    if not len(lengths) or not spread.x_std.any():
        return
    neighbours = Neighbours(spread)
    is_left_over = neighbours.correlation_score(factorisation.alpha) > SUSPICIOUS_SCORE
    if not is_left_over and not is_all_noise(factorisation, spread.data, spread):
        return
    short = min(neighbours.spacing() + 0.7, -0.7)
    for shift in [short, short / 2] if short < -2 else [short]:
        u = start.copy()
        u[lengths] += shift
        u[noises] -= 1.5
        yield coordinates.clipped(u)
    yield start
