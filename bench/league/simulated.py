"""The simulated data sets. Add to the end of a family: a set's place decides whether it is set aside."""

import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from bench.league import functions
from bench.league.entry import Entry, Floats, Split, Task

Draw = Callable[[Generator], Split]
Function = Callable[[Floats], Floats]
NEW = 500  # held-out rows


def _seeded(name: str, draw: Draw, folds: int, quick: int = 0, task: Task = "numbers") -> Entry:
    return Entry(name, lambda fold: draw(np.random.default_rng([zlib.crc32(name.encode()), fold])), folds, quick, task)


def _cut(X: Floats, Y: Floats, truth: Floats | None = None) -> Split:
    return Split(X[:-NEW], Y[:-NEW], X[-NEW:], Y[-NEW:], None if truth is None else truth[-NEW:])


def _wave(X: Floats) -> Floats:
    return np.sin(5 * X[:, 0]) + X[:, 1:2].sum(axis=1)


def _plane(X: Floats) -> Floats:
    return X @ np.cos(np.arange(X.shape[1])) * np.sqrt(24 / X.shape[1])  # of about unit variance


def _bowl(X: Floats) -> Floats:
    return 12 * ((X[:, :2] - 0.5) ** 2).sum(axis=1) - 2


def code(function: Function, n: int, d: int) -> Draw:
    """No noise, on a Latin hypercube."""

    def draw(rng: Generator) -> Split:
        design = (rng.random((n, d)).argsort(axis=0) + rng.random((n, d))) / n
        X = np.vstack([design, rng.random((NEW, d))])
        return _cut(X, function(X))

    return draw


def noisy(function: Function, n: int, d: int, noise: float) -> Draw:
    def draw(rng: Generator) -> Split:
        X = rng.random((n + NEW, d))
        return _cut(X, function(X) + noise * rng.normal(size=len(X)), function(X))

    return draw


def dense(n: int, d: int, ones: float | None = None, factors: int = 0, signal: float = 1.0) -> Draw:
    """Every input matters a little. They are 0 or 1, or normal with some common factors."""

    def draw(rng: Generator) -> Split:
        shape = n + NEW, d
        X = rng.normal(size=shape) if ones is None else (rng.random(shape) < ones).astype(float)
        X += rng.normal(size=(n + NEW, factors)) @ rng.normal(size=(factors, d))
        f = X @ rng.normal(size=d)
        f *= signal / f.std()
        # Without a signal the true function is so nearly hit that a ratio of errors against it would mean nothing.
        return _cut(X, f + 0.4 * rng.normal(size=len(f)), f if signal else None)

    return draw


def labels(function: Function, n: int, d: int, cuts: tuple[float, ...] = (0,), noise: float = 0.3) -> Draw:
    def draw(rng: Generator) -> Split:
        X = rng.random((n + NEW, d))
        return _cut(X, np.array(list("abcd"))[np.digitize(function(X) + noise * rng.normal(size=len(X)), cuts)])

    return draw


def counts(function: Function, n: int, d: int, level: float, dispersion: float = 0.0) -> Draw:
    def draw(rng: Generator) -> Split:
        X = rng.random((n + NEW, d))
        rate = level * np.exp(function(X))
        Y = rng.poisson(rate * (rng.gamma(1 / dispersion, dispersion, len(X)) if dispersion else 1)).astype(float)
        return replace(_cut(X, Y, rate), fit_options={"likelihood": "negative_binomial" if dispersion else "poisson"})

    return draw


def mixed(n: int, d: int, m: int, rank: int, missing: float = 0.0) -> Draw:
    """Outputs that mix `rank` random smooth functions; with rank 0, each has its own, on its own scale."""

    def draw(rng: Generator) -> Split:
        X = rng.random((n + NEW, d))
        scales = np.full(rank, 4.0) if rank else np.geomspace(1.5, 10, m)
        angles = [scale * X @ rng.normal(size=(d, 50)) / np.sqrt(d) + rng.uniform(0, 2 * np.pi, 50) for scale in scales]
        F = np.cos(angles).sum(axis=2).T
        F = F @ rng.normal(size=(rank, m)) if rank else F
        F /= F.std(axis=0)
        Y = F + 0.2 * rng.normal(size=F.shape)
        Y[:n][rng.random((n, m)) < missing] = np.nan
        return _cut(X, Y, F)

    return draw


_CODES = [
    (functions.branin, 2),
    (functions.friedman, 5),
    (functions.ishigami, 3),
    (functions.borehole, 8),
    (functions.hartmann, 6),
    (functions.piston, 7),
]
CODES = [
    _seeded(f"{function.__name__}-{runs * d}", code(function, runs * d, d), folds, quick)
    for runs, folds, quick in [(3, 20, 12), (10, 16, 10), (30, 10, 6)]
    for function, d in _CODES
]

WIDE = [
    _seeded("sparse-100x50", noisy(functions.friedman, 100, 50, 1.0), 12, 6),
    _seeded("binary-200x300", dense(200, 300, ones=0.05), 8, 4),
    _seeded("sparse-150x200", noisy(functions.friedman, 150, 200, 1.0), 8),
    _seeded("binary-100x150", dense(100, 150, ones=0.5), 12, 6),
    _seeded("noise-100x150", dense(100, 150, ones=0.5, signal=0), 12, 6),
    _seeded("dense-200x100", dense(200, 100), 8),
    _seeded("sparse-80x300", noisy(_wave, 80, 300, 0.2), 12, 6),
    _seeded("dense-150x60", dense(150, 60), 12, 6),
    _seeded("factors-80x200", dense(80, 200, factors=5), 8),
]

WEAK = [
    _seeded("wave-300x5", noisy(_wave, 300, 5, 2.0), 16, 8),
    _seeded("plane-500x20", noisy(_plane, 500, 20, 3.0), 12, 6),
    _seeded("bowl-600x8", noisy(_bowl, 600, 8, 4.0), 5),
    _seeded("wave-2000x10", noisy(_wave, 2000, 10, 3.3), 5, 3),
    _seeded("wave-7000x10", noisy(_wave, 7000, 10, 3.3), 3, 2),
    _seeded("bowl-10000x6", noisy(_bowl, 10_000, 6, 4.0), 1),
    _seeded("wave-30000x10", noisy(_wave, 30_000, 10, 3.3), 1),
    _seeded("plane-20000x20", noisy(_plane, 20_000, 20, 1.0), 1),
]

FEW = [
    _seeded(f"{function.__name__[1:]}-{n}x{d}", noisy(function, n, d, 0.3), 40, 20)
    for n in (4, 8, 16)
    for function, d in [(_wave, 1), (_plane, 3), (_bowl, 2)]
]

LABELS = [
    _seeded("two-wave-150x5", labels(_wave, 150, 5, (0.5,)), 12, 6, "labels"),
    _seeded("two-plane-100x20", labels(_plane, 100, 20), 12, 6, "labels"),
    _seeded("two-bowl-200x4", labels(_bowl, 200, 4), 5, 0, "labels"),
    _seeded("three-wave-150x3", labels(_wave, 150, 3, (0, 1)), 8, 4, "labels"),
    _seeded("rare-bowl-400x6", labels(_bowl, 400, 6, (2,)), 8, 4, "labels"),
    _seeded("four-plane-200x5", labels(_plane, 200, 5, (-0.7, 0, 0.7)), 2, 0, "labels"),
    _seeded("two-wave-6000x4", labels(_wave, 6000, 4, (0.5,)), 1, 0, "labels"),
]

COUNTS = [
    _seeded("low-wave-200x3", counts(_wave, 200, 3, 0.3), 12, 6, "counts"),
    _seeded("high-bowl-100x4", counts(_bowl, 100, 4, 20), 12, 0, "counts"),
    _seeded("low-plane-200x6", counts(_plane, 200, 6, 1), 5, 5, "counts"),
    _seeded("spread-wave-200x5", counts(_wave, 200, 5, 3, dispersion=0.5), 12, 6, "counts"),
    _seeded("low-wave-6000x2", counts(_wave, 6000, 2, 0.5), 1, 0, "counts"),
    _seeded("spread-bowl-300x3", counts(_bowl, 300, 3, 2, dispersion=0.3), 4, 4, "counts"),
]

OUTPUTS = [
    _seeded("shared-80x4", mixed(80, 2, 4, 2), 12, 6),
    _seeded("shared-80x4-gaps", mixed(80, 2, 4, 2, missing=0.4), 12, 6),
    _seeded("shared-120x6-gaps", mixed(120, 3, 6, 3, missing=0.2), 8),
    _seeded("separate-100x3", mixed(100, 2, 3, 0), 12, 6),
    _seeded("shared-50x20", mixed(50, 3, 20, 3), 8, 4),
    _seeded("separate-80x4-gaps", mixed(80, 2, 4, 0, missing=0.3), 8),
    _seeded("shared-40x10-gaps", mixed(40, 1, 10, 2, missing=0.7), 8, 4),
]
