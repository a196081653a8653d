"""Noise that varies with the inputs, against hetGPy."""

from collections.abc import Callable

import numpy as np

import fastgp
from bench.harness import Case, Table, Target, Work, faster, load
from bench.harness.suite import Outcome, Outcomes
from fastgp.arrays import Array

Fold = tuple[Array, Array, Array, Array]  # X and y to fit, and then to score
Predict = Callable[[Array, Array, Array, Array], tuple[Array, Array]]  # of a fold: the mean and the log density

# Each gives the function and the noise's standard deviation, on the unit cube.
SIMULATED = {
    "ramp": lambda x: (2 * np.sin(2 * np.pi * x[:, 0]), 0.5 + x[:, 0]),  # Goldberg, Williams and Bishop 1998
    "bump": lambda x: (  # Yuan and Wahba 2004
        2 * (np.exp(-30 * (x[:, 0] - 0.25) ** 2) + np.sin(np.pi * x[:, 0] ** 2)) - 2,
        np.exp(np.sin(2 * np.pi * x[:, 0])),
    ),
    "surface": lambda x: (np.sin(5 * x[:, 0]) + np.cos(4 * x[:, 1]) * x[:, -1], 0.04 * 5 ** (x[:, 0] + x[:, -1])),
}


def _folds(name: str, sites: int = 0, replicates: int = 1, d: int = 1) -> list[Fold]:
    if name == "mcycle":
        x, y = np.hsplit(load("league/messy/mcycle")[["times", "accel"]].to_numpy(), 2)
        return [(x[~out], y[~out, 0], x[out], y[out, 0]) for out in np.arange(len(x)) % 10 == np.c_[:10]]
    folds = []
    for rng in map(np.random.default_rng, range(5)):
        X = np.vstack([rng.uniform(size=(sites, d)).repeat(replicates, axis=0), rng.uniform(size=(1000, d))])
        y = rng.normal(*SIMULATED[name](X))
        folds.append((X[:-1000], y[:-1000], X[-1000:], y[-1000:]))
    return folds


def _work(predict: Predict, folds: list[Fold]) -> Work:
    def judge(results: list[tuple[Array, Array]]) -> dict[str, float]:
        mean, density = map(np.concatenate, zip(*results, strict=True))
        error = mean - np.concatenate([fold[3] for fold in folds])
        return {"NLPD": -density.mean(), "RMSE": np.sqrt(np.mean(error**2))}

    return Work(lambda: [predict(*fold) for fold in folds], judge)


def _ours(case: dict[str, int], **options: str) -> Work:
    def predict(X: Array, y: Array, X_new: Array, y_new: Array) -> tuple[Array, Array]:
        prediction = fastgp.fit(X, y, **options).predict(X_new)
        return prediction.mean, prediction.log_density(y_new)

    return _work(predict, _folds(**case))


def with_varying(**case: int) -> Work:
    return _ours(case, noise="varying", effort="quick")


def with_default(**case: int) -> Work:
    return _ours(case)


def with_hetgpy(**case: int) -> Work:
    from hetgpy import hetGP

    def predict(X: Array, y: Array, X_new: Array, y_new: Array) -> tuple[Array, Array]:
        model = hetGP()
        model.mle(X, y, covtype="Matern5_2", settings={"trace": -1})
        found = model.predict(X_new)
        variance = found["sd2"] + found["nugs"]
        return found["mean"], -0.5 * ((y_new - found["mean"]) ** 2 / variance + np.log(2 * np.pi * variance))

    return _work(predict, _folds(**case))


def _is_as_good(ours: Outcome, others: Outcomes) -> bool | None:
    if "hetGPy" not in others or not (ours.scores and others["hetGPy"].scores):
        return None
    return ours.scores["NLPD"] <= others["hetGPy"].scores["NLPD"] + 0.01


TARGETS = [faster(20, than="hetGPy"), Target("NLPD within 0.01 of hetGPy's, or lower", _is_as_good)]
TABLES = [
    Table(
        "Noise that varies",
        {"fastgp": with_varying, "fastgp, default": with_default, "hetGPy": with_hetgpy},
        [
            Case("mcycle, 10 folds", {"name": "mcycle"}, TARGETS),
            Case("ramp, 100 rows", {"name": "ramp", "sites": 100}, TARGETS, quick=True),
            Case("bump, 200 rows", {"name": "bump", "sites": 200}, TARGETS),
            Case("bump, 40 sites × 10", {"name": "bump", "sites": 40, "replicates": 10}, TARGETS),
            Case("surface, 300 rows of 3", {"name": "surface", "sites": 300, "d": 3}, TARGETS),
        ],
        note='All folds, or five seeds, fitted and predicted. fastgp has noise="varying" and effort="quick".',
    )
]
