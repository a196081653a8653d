"""Fits from raw data to learned parameters, with their error and coverage on held-out rows.

Each peer fits one stationary model, so fastgp runs at `effort="quick"`, which does too. The league judges the default.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import fastgp
from bench.harness import Case, Table, Target, Work, faster, load, smse
from bench.harness.suite import Outcome, Outcomes
from fastgp.arrays import Array, evenly_spaced
from fastgp.cli.timing import simulate

Predictor = Callable[[Array], tuple[Array, Array]]  # the mean and std of new observations
Fitter = Callable[[Array, Array], Predictor]


class Split(NamedTuple):
    X: Array
    Y: Array
    X_test: Array
    Y_test: Array


def _splits(name: str, rows: int, repeats: int) -> list[Split]:
    """The data's own split with at most `rows` evenly spaced training rows, then shuffles of it."""
    if name == "simulated":
        X, Y = simulate(rows + 1000, 3)
        held_out = np.arange(len(X)) >= rows
    elif name == "sarcos_4449":
        X, Y = np.split(load(name).to_numpy(float), [-7], axis=1)
        held_out = np.arange(len(X)) % 5 == 4
    elif name == "atp1d":
        X, Y = np.split(load(name).to_numpy(float), [-6], axis=1)
        X, Y, held_out = X[:, np.mean(np.median(X, axis=0) == X, axis=0) < 0.9], Y[:, 0], np.arange(len(X)) % 2 == 1
    else:
        frame = load(name)
        held_out = (frame.pop("split") == "test").to_numpy()
        X, Y = frame.to_numpy(float)[:, :-1], frame.to_numpy(float)[:, -1]
    splits = []
    for repeat in range(repeats):
        test = np.random.default_rng(repeat).permutation(held_out) if repeat else held_out
        train = np.flatnonzero(~test)[evenly_spaced(int(np.sum(~test)), rows)]
        splits.append(Split(X[train], Y[train], X[test], Y[test]))
    return splits


def _scores(splits: list[Split], predictors: list[Predictor]) -> dict[str, float]:
    means, stds = zip(*(predict(split.X_test) for predict, split in zip(predictors, splits, strict=True)), strict=True)
    mean, std, truth = map(np.concatenate, (means, stds, [split.Y_test for split in splits]))
    coverage = float(np.mean(np.abs(mean - truth) <= 1.96 * std))
    if truth.ndim == 2:
        return {"SMSE": smse(mean, truth, splits[0].Y), "coverage": coverage}
    return {"RMSE": float(np.sqrt(np.mean((mean - truth) ** 2))), "coverage": coverage}


def contender(make_fitter: Callable[[], Fitter]) -> Callable[..., Work]:
    def set_up(name: str, rows: int, repeats: int = 1) -> Work:
        fit, splits = make_fitter(), _splits(name, rows, repeats)
        return Work(lambda: [fit(split.X, split.Y) for split in splits], lambda found: _scores(splits, found))

    return set_up


def standardised(fit: Fitter) -> Fitter:
    """The peers need this for a good fit. fastgp is given the raw data."""

    def fit_raw(X: Array, Y: Array) -> Predictor:
        x_mean, x_std, y_mean, y_std = X.mean(axis=0), X.std(axis=0), Y.mean(axis=0), Y.std(axis=0)
        predict = fit((X - x_mean) / x_std, (Y - y_mean) / y_std)

        def predict_raw(Z: Array) -> tuple[Array, Array]:
            mean, std = (np.reshape(values, (len(Z), *Y.shape[1:])) for values in predict((Z - x_mean) / x_std))
            return y_mean + y_std * mean, y_std * std

        return predict_raw

    return fit_raw


def with_fastgp(**options: Any) -> Fitter:
    def fit(X: Array, Y: Array) -> Predictor:
        posterior = fastgp.fit(X, Y, effort="quick", **options)
        return lambda Z: ((found := posterior.predict(Z)).mean, found.std)

    return fit


def with_fastgp_icm() -> Fitter:
    return with_fastgp(kernel=fastgp.kernels.ICM(fastgp.kernels.Matern52()))


def with_sklearn() -> Fitter:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def fit(X: Array, y: Array) -> Predictor:
        d = X.shape[1]
        kernel = 1.0 * kernels.Matern(np.full(d, np.sqrt(d)), nu=2.5) + kernels.WhiteKernel(0.1)
        model = GaussianProcessRegressor(kernel).fit(X, y)
        return lambda Z: model.predict(Z, return_std=True)

    return standardised(fit)


def with_gpy() -> Fitter:
    import GPy

    def fit(X: Array, y: Array) -> Predictor:
        d = X.shape[1]
        kernel = GPy.kern.Matern52(d, lengthscale=np.full(d, np.sqrt(d)), ARD=True)
        model = GPy.models.GPRegression(X, y[:, None], kernel, noise_var=0.1)
        model.optimize()
        return lambda Z: ((found := model.predict(Z))[0], np.sqrt(found[1]))

    return standardised(fit)


def with_botorch() -> Fitter:
    """Its default models, on inputs in the unit cube as it expects: single-task, or Kronecker for several outputs."""
    import torch
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import KroneckerMultiTaskGP, SingleTaskGP
    from botorch.models.transforms import Normalize
    from botorch.models.utils.gpytorch_modules import get_covar_module_with_dim_scaled_prior
    from gpytorch.mlls import ExactMarginalLogLikelihood

    def fit(X: Array, Y: Array) -> Predictor:
        torch.manual_seed(0)
        points, values, cube = torch.tensor(X), torch.tensor(Y), Normalize(X.shape[1])
        model: Any
        if Y.ndim == 1:
            kernel = get_covar_module_with_dim_scaled_prior(X.shape[1], use_rbf_kernel=False)
            model, options = SingleTaskGP(points, values[:, None], covar_module=kernel, input_transform=cube), {}
        else:
            model, options = KroneckerMultiTaskGP(points, values, input_transform=cube), {"maxiter": 300}
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model), optimizer_kwargs={"options": options})

        @torch.no_grad()
        def predict(Z: Array) -> tuple[Array, Array]:
            found = model.posterior(torch.tensor(Z), observation_noise=True)
            return found.mean.numpy(), found.variance.sqrt().numpy()

        return predict

    return standardised(fit)


def _near_the_best(ours: Outcome, others: Outcomes) -> bool | None:
    errors = [other.scores["RMSE"] for other in others.values() if other.scores]
    return ours.scores["RMSE"] <= 1.02 * min(errors) if errors else None


TARGETS = [
    faster(10),
    Target("RMSE within 2% of the best", _near_the_best),
    Target("coverage 0.90 to 0.99", lambda ours, _: 0.90 <= ours.scores["coverage"] <= 0.99),
]


def named_fit(n: int, d: int) -> Work:
    X, y = simulate(n, d)
    return Work(lambda: fastgp.fit(X, y, kernel=fastgp.kernels.Matern52()), lambda post: None)


def one_evaluation(n: int, d: int) -> Work:
    X, y = simulate(n, d)
    gp = fastgp.GP(fastgp.kernels.Matern52(np.ones(d)), 0.1)
    return Work(lambda: gp.log_likelihood_and_gradient(X, y), lambda found: None)


TABLES = [
    Table(
        "Quick fit, one output",
        {
            "fastgp": contender(with_fastgp),
            "scikit-learn": contender(with_sklearn),
            "GPy": contender(with_gpy),
            "BoTorch": contender(with_botorch),
        },
        [
            Case("simulated, 100 × 3", {"name": "simulated", "rows": 100}, [faster(15, "scikit-learn")], quick=True),
            Case("yacht, 277 × 6, five splits", {"name": "yacht", "rows": 277, "repeats": 5}, TARGETS),
            Case("concrete, 927 × 8", {"name": "concrete", "rows": 927}, TARGETS, limit=20),
            Case("concrete, five splits", {"name": "concrete", "rows": 927, "repeats": 5}, TARGETS, limit=70),
            Case("kin8nm, 2000 × 8", {"name": "kin8nm", "rows": 2000}, TARGETS, limit=30),
            Case("pumadyn32nm, 1500 × 32", {"name": "pumadyn32nm", "rows": 1500}, TARGETS, limit=45),
        ],
        "The peers get standardised data and an ARD Matérn 5/2 kernel. Coverage is that of 95% intervals.",
    ),
    Table(
        "Quick fit, more columns than rows",
        {"fastgp": contender(with_fastgp), "GPy": contender(with_gpy), "BoTorch": contender(with_botorch)},
        [Case("atp1d, 100 rows, five splits", {"name": "atp1d", "rows": 100, "repeats": 5}, TARGETS, limit=120)],
        "The first output, from those of the 411 inputs that are not nearly constant.",
    ),
    Table(
        "Named kernel, against one likelihood and gradient",
        {"fastgp": named_fit, "one evaluation": one_evaluation},
        [
            Case(f"{n:,} × {d}", {"n": n, "d": d}, [Target("in the time of 3", faster(1 / 3).is_met)])
            for n, d in [(3000, 3), (4000, 6), (6000, 12), (10_000, 8)]
        ],
        "An ARD Matérn 5/2 on simulated data, fitted by the exact likelihood.",
    ),
    Table(
        "ICM fit",
        {"fastgp": contender(with_fastgp_icm), "BoTorch": contender(with_botorch)},
        [Case("sarcos_4449, 1000 × 21, 7 outputs", {"name": "sarcos_4449", "rows": 1000}, [faster(20)], limit=80)],
        "BoTorch is its `KroneckerMultiTaskGP`, stopped after at most 300 steps.",
    ),
]
