"""A step of Bayesian optimisation beside BoTorch, and what estimators and data frames cost over direct calls."""

from typing import Any

import numpy as np

import fastgp
from bench.harness import Case, Table, Work, faster
from fastgp.arrays import Array
from fastgp.cli.timing import simulate

CANDIDATES = 2000
# The cost of one step depends on the point that it adds, so each timing is of several.
STEPS = 10


def _problem(n: int, d: int) -> tuple[Array, Array, Array, Array]:
    X, y = simulate(n + STEPS + CANDIDATES, d)
    X = (X - X.min(axis=0)) / np.ptp(X, axis=0)  # BoTorch's priors expect the unit cube
    return X[: n + STEPS], y[: n + STEPS], X[-CANDIDATES:], y[-CANDIDATES:]


def _rmse(mean: Any, truth: Array) -> dict[str, float]:
    return {"RMSE": float(np.sqrt(np.mean((np.ravel(mean) - truth) ** 2)))}


def steps_with_fastgp(n: int, d: int) -> Work:
    from scipy.special import ndtr

    X, y, candidates, truth = _problem(n, d)
    first = fastgp.fit(X[:n], y[:n])

    def run() -> tuple[fastgp.Posterior, Array]:
        posterior = first
        for size in range(n + 1, n + STEPS + 1):
            posterior = posterior.gp.fit(X[:size], y[:size])
            prediction = posterior.predict(candidates)
            z = (prediction.mean - y[:size].max()) / prediction.latent_std
            scores = prediction.latent_std * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        return posterior, scores

    return Work(run, lambda result: _rmse(result[0].mean(candidates), truth))


def steps_with_botorch(n: int, d: int) -> Work:
    import torch
    from botorch.acquisition.analytic import LogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from gpytorch.mlls import ExactMarginalLogLikelihood

    *arrays, truth = _problem(n, d)
    X, y, candidates = map(torch.as_tensor, arrays)

    def fitted(size: int, previous: Any = None) -> Any:
        model = SingleTaskGP(X[:size], y[:size, None])
        if previous is not None:
            model.load_state_dict(dict(previous.named_parameters()), strict=False)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        return model

    first = fitted(n)

    def run() -> tuple[Any, Any]:
        model = first
        for size in range(n + 1, n + STEPS + 1):
            model = fitted(size, model)
            with torch.no_grad():
                scores = LogExpectedImprovement(model, y[:size].max())(candidates[:, None])
        return model, scores

    return Work(run, lambda result: _rmse(result[0].posterior(candidates).mean.detach(), truth))


def _calls(task: str, n: int, through_estimator: bool) -> Work:
    from fastgp.sklearn import GPClassifier, GPRegressor

    X, y = simulate(n + 1000, 4)
    X, y, new = X[:n], y[:n], X[n:]
    labels = y > np.median(y)
    if task == "classify":
        if through_estimator:
            return Work(lambda: GPClassifier().fit(X, labels).predict_proba(new)[:, 1])
        return Work(lambda: fastgp.fit(X, labels).predict(new).mean)
    if task == "fit":
        if through_estimator:
            return Work(lambda: GPRegressor().fit(X, y), lambda model: model.predict(new))
        return Work(lambda: fastgp.fit(X, y), lambda posterior: posterior.mean(new))
    model = GPRegressor().fit(X, y)
    if task == "mean":
        return Work(lambda: model.predict(new)) if through_estimator else Work(lambda: model.posterior_.mean(new))
    if through_estimator:
        return Work(lambda: model.predict(new, return_std=True)[1])
    return Work(lambda: model.posterior_.predict(new).std)


def with_estimator(task: str, n: int) -> Work:
    return _calls(task, n, True)


def directly(task: str, n: int) -> Work:
    return _calls(task, n, False)


def _mean_of_table(numbers: int, texts: int, rows: int, is_encoded: bool) -> Work:
    import pandas as pd

    X, y = simulate(200 + rows, numbers)
    table, rng = pd.DataFrame(X).add_prefix("x"), np.random.default_rng(0)
    for column in range(texts):
        table[f"c{column}"] = rng.choice(["clay", "loam", "peat", "sand"], len(X))
    posterior = fastgp.GP(fastgp.kernels.SE(np.sqrt(numbers)), noise=0.1).condition(table[:200], y[:200])
    new = posterior.data.points("X", table[200:]) if is_encoded else table[200:]
    return Work(lambda: posterior.mean(new))


def from_frame(numbers: int, texts: int, rows: int) -> Work:
    return _mean_of_table(numbers, texts, rows, False)


def from_array(numbers: int, texts: int, rows: int) -> Work:
    return _mean_of_table(numbers, texts, rows, True)


WITHIN_A_TENTH = faster(1 / 1.1)._replace(text="at most 10% slower")
TASKS = {
    "fit": "fit",
    "mean": "mean at 1000 points",
    "std": "mean and std at 1000 points",
    "classify": "fit and classify",
}

TABLES = [
    Table(
        "Bayesian optimisation",
        {"fastgp": steps_with_fastgp, "BoTorch": steps_with_botorch},
        [Case(f"n 200, d {d}", {"n": 200, "d": d}, [faster(10)], quick=d == 6) for d in (2, 6, 20)],
        f"{STEPS} steps. Each adds a point, refits from the last parameters and scores {CANDIDATES} candidates.",
    ),
    Table(
        "scikit-learn estimators",
        {"estimator": with_estimator, "direct": directly},
        [
            Case(f"{label}, n {n}", {"task": task, "n": n}, [WITHIN_A_TENTH], quick=(task, n) == ("fit", 100))
            for task, label in TASKS.items()
            for n in (100, 1000)
        ],
    ),
    Table(
        "Data frames",
        {"pandas": from_frame, "array": from_array},
        [
            Case(f"{numbers} numeric and {texts} text columns", {"numbers": numbers, "texts": texts, "rows": 10_000})
            for numbers, texts in ((3, 0), (500, 0), (3, 5))
        ],
        "The mean at 10,000 rows, from 200 training rows. The array holds the same rows, already as numbers.",
    ),
]
