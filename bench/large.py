"""Large data with the default fit: real sets beside GPBoost, growth to a million rows, and the switch from exact."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

import fastgp
from bench.harness import Case, Table, Target, Work, at_least, at_most, columns, faster, load, memory_under
from bench.harness.suite import Outcome, Outcomes
from fastgp import kernels
from fastgp.arrays import Array, blocks
from fastgp.solvers.choice import EXACT_FIT, EXACT_POSTERIOR

TEST_ROWS, NOISE_STD = 5000, 0.1


def rmse(predicted: Array, truth: Array) -> float:
    return float(np.sqrt(np.mean((predicted - truth) ** 2)))


def scores(mean: Array, std: Array, truth: Array) -> dict[str, float]:
    return {"RMSE": rmse(mean, truth), "coverage": float(np.mean(np.abs(mean - truth) <= 1.96 * std))}


def split(name: str) -> tuple[Array, Array, Array, Array]:
    frame = load(name)
    values, train = columns(frame, list(frame.columns[:-1])), (frame["split"] == "train").to_numpy()
    return values[train, :-1], values[train, -1], values[~train, :-1], values[~train, -1]


def real_with_fastgp(name: str, smoothness: float) -> Work:
    X, y, X_test, y_test = split(name)
    return Work(
        lambda: fastgp.fit(X, y, effort="quick").predict(X_test), lambda found: scores(found.mean, found.std, y_test)
    )


def real_with_gpboost(name: str, smoothness: float) -> Work:
    import gpboost

    X, y, X_test, y_test = split(name)
    centre, spread = X.mean(axis=0), X.std(axis=0)

    def run() -> tuple[Array, Array]:
        model = gpboost.GPModel(
            gp_coords=(X - centre) / spread,
            cov_function="matern_ard",
            cov_fct_shape=smoothness,
            gp_approx="vecchia",
            num_neighbors=30,
        )
        model.fit(y=(y - y.mean()) / y.std())
        found = model.predict(gp_coords_pred=(X_test - centre) / spread, predict_var=True, predict_response=True)
        return y.mean() + y.std() * found["mu"], y.std() * np.sqrt(found["var"])

    return Work(run, lambda found: scores(*found, y_test))


def field(X: Array, rng: np.random.Generator, waves: int = 300) -> Array:
    """Nearly a draw from a Matérn 3/2 process of unit variance and length scale 0.3, by random Fourier features."""
    frequencies = rng.normal(size=(X.shape[1], waves)) / (0.3 * np.sqrt(rng.chisquare(3, waves) / 3))
    phases = rng.uniform(0, 2 * np.pi, waves)
    parts = [np.cos(X[block] @ frequencies + phases).sum(axis=1) for block in blocks(len(X), waves)]
    return np.sqrt(2 / waves) * np.concatenate(parts)


def simulated(n: int) -> tuple[Array, Array, Array, Array]:
    """n training rows of four inputs, and test rows."""
    rng = np.random.default_rng(0)
    X = rng.random((TEST_ROWS + n, 4))
    y = field(X, rng) + NOISE_STD * rng.normal(size=len(X))
    return X[TEST_ROWS:], y[TEST_ROWS:], X[:TEST_ROWS], y[:TEST_ROWS]


def growth(n: int) -> Work:
    X, y, X_test, y_test = simulated(n)

    def run() -> dict[str, float]:
        seconds = []
        for rows in (n // 10, n):
            start = time.perf_counter()
            found = fastgp.fit(X[:rows], y[:rows]).predict(X_test)
            seconds.append(time.perf_counter() - start)
        timing = {"tenth (s)": seconds[0], "all (s)": seconds[1], "growth": seconds[1] / seconds[0]}
        return timing | scores(found.mean, found.std, y_test)

    return Work(run)


def imputation(n: int, fill: Any) -> Work:
    """Five mixtures of five fields, two of them strong, with 30% of the cells hidden."""
    rng = np.random.default_rng(0)
    X = rng.random((n, 4))
    mixing = rng.normal(size=(5, 5)) * np.array([1, 0.6, 0.2, 0.1, 0.1])[:, None]
    Y = np.column_stack([field(X, rng) for _ in mixing]) @ mixing + NOISE_STD * rng.normal(size=(n, 5))
    hidden = rng.random(Y.shape) < 0.3
    seen = np.where(hidden, np.nan, Y)
    return Work(lambda: fill(X, seen), lambda filled: {"RMSE": rmse(filled[hidden], Y[hidden])})


def together(n: int) -> Work:
    return imputation(n, lambda X, Y: fastgp.fit(X, Y).impute().mean)


def separately(n: int) -> Work:
    return imputation(n, lambda X, Y: np.column_stack([fastgp.fit(X, y).impute().mean for y in Y.T]))


def switch(flops: float) -> Work:
    """The dense solver takes n³ + 300 n² flops."""
    edge = flops ** (1 / 3) - 100
    under, over = int(0.99 * edge), int(1.01 * edge)
    X, y, X_test, y_test = simulated(over)

    def run() -> dict[str, float]:
        below, above = (rmse(fastgp.fit(X[:n], y[:n]).mean(X_test), y_test) for n in (under, over))
        return {"rows": edge, "RMSE under": below, "RMSE over": above, "change": abs(above / below - 1)}

    return Work(run)


def exactly(n: int) -> Work:
    X, y, X_test, y_test = simulated(n)
    gp = fastgp.GP(kernels.Matern32(0.3), noise=NOISE_STD**2, solver="exact")
    return Work(lambda: gp.condition(X, y).predict(X_test[:500]), lambda got: scores(got.mean, got.std, y_test[:500]))


def _beats_separate(ours: Outcome, others: Outcomes) -> bool | None:
    separate = others.get("separate fits")
    return ours.scores["RMSE"] < separate.scores["RMSE"] if separate and separate.scores else None


BEATS_SEPARATE = Target("beats separate fits", _beats_separate)

TABLES = [
    Table(
        "Large real data: quick fit and predict",
        {"fastgp": real_with_fastgp, "GPBoost": real_with_gpboost},
        [
            Case(name, {"name": name, "smoothness": smoothness}, targets, limit=600)
            for name, smoothness, targets in [
                (
                    "heaton_satellite",
                    0.5,
                    [faster(50), at_most("RMSE", 1.53), at_least("coverage", 0.93), at_most("coverage", 0.97)],
                ),
                ("kin40k", 2.5, [faster(20), at_most("RMSE", 0.09)]),
                ("protein", 1.5, [faster(30), at_most("RMSE", 3.35)]),
            ]
        ],
        "GPBoost has standardised data, 30 Vecchia neighbours, and an ARD Matérn kernel of a given smoothness.",
    ),
    Table(
        "Growth: fit and predict on a tenth of the rows, then on all",
        {"fastgp": growth},
        [
            Case("n 120,000, d 4", {"n": 120_000}, [at_most("growth", 13)], quick=True),
            Case("n 1,000,000, d 4", {"n": 1_000_000}, [at_most("growth", 13), memory_under(2e9)], limit=180),
        ],
    ),
    Table(
        "Five correlated outputs, 30% missing: fit and impute",
        {"fastgp": together, "separate fits": separately},
        [Case(f"n {n:,}", {"n": n}, [BEATS_SEPARATE, memory_under(2e9)], limit=300) for n in (20_000, 200_000)],
    ),
    Table(
        "Just under and over the switch from exact",
        {"fastgp": switch},
        [
            Case(label, {"flops": flops}, [at_most("change", 0.03)], limit=120)
            for label, flops in (("of the fit", EXACT_FIT), ("of the posterior", EXACT_POSTERIOR))
        ],
    ),
    Table(
        "The exact solver at size: condition and predict",
        {"fastgp": exactly},
        [Case("n 25,000", {"n": 25_000}, [memory_under(8e9)], limit=300)],
    ),
]
