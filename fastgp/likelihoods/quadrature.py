"""Fixed rules for integrals over normal variables, so that every result is deterministic."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np

from fastgp.arrays import Array

HERMITE_NODES = 20
FOCUSED_NODES = 129
REACH = 8.0  # standard deviations
LEAST_VARIANCE = 1e-200


def special() -> ModuleType:
    """scipy.special, which is slow to import and so waits until it is needed."""
    import scipy.special

    return scipy.special


@cache
def hermite() -> tuple[Array, Array]:
    """Nodes (q, 1) and weights (q,) for a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(HERMITE_NODES)
    return nodes[:, None], weights / weights.sum()


def averaged(
    function: Callable[[Array], tuple[Array, Array]], mean: Array, variance: Array
) -> tuple[Array, Array, Array]:
    """For a function of a normal f that gives its value and its slope: its mean, and that mean's two derivatives."""
    (z, weights), std = hermite(), np.sqrt(np.maximum(variance, LEAST_VARIANCE))
    values, slopes = function(mean + std * z)
    value, by_mean, by_std = (np.einsum("q,qn->n", weights, rows) for rows in (values, slopes, slopes * z))
    return value, by_mean, by_std / (2 * std)


def focused(mean: Array, variance: Array, peak: Array, width: Array | float) -> tuple[Array, Array]:
    """Nodes and log weights, each (q, n), for N(mean, variance) times a function with a feature at peak ± width.

    The trapezoid rule after f = centre + scale · sinh t resolves both, however different their widths.
    """
    variance = np.maximum(variance, LEAST_VARIANCE)
    std, share = np.sqrt(variance), variance / (variance + np.square(width))
    centre, scale = np.clip(share * (peak - mean) / std, -REACH, REACH), np.sqrt(np.maximum(1 - share, 1e-12))
    t = np.linspace(-1, 1, FOCUSED_NODES)[:, None] * np.arcsinh((np.abs(centre) + REACH) / scale)
    z = centre + scale * np.sinh(t)
    return mean + std * z, log_softmax(np.log(np.cosh(t)) - 0.5 * z**2)[0]


def log_softmax(values: Array) -> tuple[Array, Array]:
    """Logarithms that are normalised along the first axis, and the log of the sum that was divided out."""
    top = values.max(axis=0)
    total = top + np.log(np.exp(values - top).sum(axis=0))
    return values - total, total


@cache
def normal_lattice(dimensions: int, count: int) -> Array:
    """(dimensions, count) evenly spread normal points, with exactly zero mean and unit variance.

    Each coordinate takes every normal quantile once, in the order of an additive recurrence on the root of a prime.
    """
    candidates = np.arange(2, 16 * dimensions + 16)
    primes = [p for p in candidates if (p % candidates[: int(p**0.5) - 1]).all()][:dimensions]
    ranks = (np.outer(np.sqrt(primes), np.arange(1, count // 2 + 1)) % 1).argsort(axis=1).argsort(axis=1)
    half = special().ndtri((2 * ranks + 0.5) / count)
    points = np.hstack([half, -half])
    if count < 4 * dimensions:
        return points / points.std(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(points @ points.T / count)
    return (vectors / np.sqrt(values)) @ vectors.T @ points


@cache
def logistic_as_probits() -> tuple[Array, Array]:
    """Variances (q, 1) and log weights (q, 1) with σ(f) = Σ weight · Φ(f / √variance).

    A logistic variable is a normal one times twice a Kolmogorov one, whose logarithm the trapezoid rule covers.
    """
    k, j = np.geomspace(0.27, 4.5, 24)[:, None], np.arange(1, 40)
    weights = k**2 * np.sum((-1.0) ** (j - 1) * j**2 * np.exp(-2 * (j * k) ** 2), axis=1, keepdims=True)
    return 4 * k**2, np.log(weights / weights.sum())


def student_as_normals(df: float) -> tuple[Array, Array]:
    """Variances (q, 1) and weights (q,) of the normals whose mixture is Student's t.

    Their reciprocal is a gamma variable, whose logarithm the trapezoid rule covers.
    """
    shape = df / 2
    low, high = np.log(np.maximum(special().gammaincinv(shape, [1e-13, 1 - 1e-13]) / shape, 1e-250))
    logs = np.arange(low, high, 0.5 / np.sqrt(max(shape, 1.0)))
    return np.exp(-logs)[:, None], np.exp(log_softmax(shape * (logs - np.exp(logs)))[0])
