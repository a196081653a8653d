"""One likelihood and gradient, predictions, distances and Kronecker products, all at given parameters."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import fastgp
from bench.harness import Case, Table, Work, faster, memory_under
from fastgp import naive
from fastgp.arrays import Array
from fastgp.cli.timing import example_prior, simulate

# Likelihoods are compared by their value and their gradient in the length scales.


def _likelihood(evaluate: Any, n: int, d: int, m: int) -> Work:
    gp, (X, Y) = example_prior(d, m), simulate(n, d, m)
    path = "kernel.lengthscale" if m == 1 else "kernel.kernel.lengthscale"
    return Work(lambda: evaluate(gp, X, Y), lambda found: np.append(found[0], found[1][path]))


def fastgp_likelihood(n: int, d: int, m: int = 1) -> Work:
    return _likelihood(fastgp.GP.log_likelihood_and_gradient, n, d, m)


def naive_likelihood(n: int, d: int, m: int = 1) -> Work:
    return _likelihood(naive.log_likelihood_and_gradient, n, d, m)


def _sklearn_model(n: int, d: int) -> Any:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    gp = example_prior(d)
    kernel = 1.0 * kernels.RBF(gp.kernel.lengthscale) + kernels.WhiteKernel(gp.noise)
    return GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(*simulate(n, d))


def sklearn_likelihood(n: int, d: int) -> Work:
    model = _sklearn_model(n, d)
    theta = model.kernel_.theta
    return Work(
        lambda: model.log_marginal_likelihood(theta, eval_gradient=True, clone_kernel=False),
        lambda found: np.append(found[0], (found[1] / np.exp(theta))[1:-1]),
    )


def _gpy_model(n: int, d: int) -> Any:
    import GPy

    gp, (X, y) = example_prior(d), simulate(n, d)
    kernel = GPy.kern.RBF(d, lengthscale=gp.kernel.lengthscale, ARD=True)
    return GPy.models.GPRegression(X, y[:, None], kernel, noise_var=gp.noise)


def gpy_likelihood(n: int, d: int) -> Work:
    model = _gpy_model(n, d)
    start = model.optimizer_array.copy()

    def run() -> Any:
        model.optimizer_array = start  # as its optimiser does; this empties its caches
        return model.log_likelihood(), model.kern.lengthscale.gradient

    return Work(run, lambda found: np.append(*found))


def gpytorch_likelihood(n: int, d: int, m: int = 1) -> Work:
    """Exact in float64: by Cholesky for one output, and by its Kronecker eigendecomposition for several."""
    import gpytorch
    import torch

    torch.set_default_dtype(torch.float64)
    gp = example_prior(d, m)
    X, Y = map(torch.tensor, simulate(n, d, m))
    shape = gpytorch.kernels.RBFKernel(ard_num_dims=d)
    shape.lengthscale = torch.tensor((gp.kernel if m == 1 else gp.kernel.kernel).lengthscale)
    if m == 1:
        kernel, likelihood = gpytorch.kernels.ScaleKernel(shape), gpytorch.likelihoods.GaussianLikelihood()
        kernel.outputscale, likelihood.noise = 1.0, gp.noise
        normal = gpytorch.distributions.MultivariateNormal
    else:
        kernel = gpytorch.kernels.MultitaskKernel(shape, m, rank=m)
        tasks = kernel.task_covar_module
        tasks.covar_factor.data = torch.tensor(np.linalg.cholesky(gp.kernel.B - 0.05 * np.eye(m)))
        tasks.var = torch.full((m,), 0.05)
        likelihood = gpytorch.likelihoods.MultitaskGaussianLikelihood(m, has_global_noise=False)
        likelihood.task_noises = torch.tensor(gp.noise)
        normal = gpytorch.distributions.MultitaskMultivariateNormal

    def run() -> Any:
        kernel.zero_grad()
        with gpytorch.settings.max_cholesky_size(n):
            value = likelihood(normal(torch.zeros_like(Y), kernel(X))).log_prob(Y)
            value.backward()
        return value.item()

    raw = shape.raw_lengthscale
    return Work(run, lambda value: np.append(value, (raw.grad / torch.sigmoid(raw.detach())).numpy()))


def _one_output(n: int, d: int) -> Case:
    usual = n >= 1000 and d <= 16
    targets = [faster(5), memory_under(1.5 * 8 * n * n)] if usual else [faster(4)]
    skip = ["naive"] if n * n * d * d > 1e8 else []
    return Case(f"n {n}, d {d}", {"n": n, "d": d}, targets, quick=(n, d) in [(100, 4), (500, 8)], skip=skip)


def _several_outputs(n: int, m: int) -> Case:
    targets = [faster(3, "GPyTorch"), *[faster(100, "naive")] * ((n, m) == (500, 16))]
    skip = ["naive"] if n > 500 or m > 16 else []
    return Case(f"n {n}, m {m}", {"n": n, "d": 8, "m": m}, targets, quick=(n, m) == (500, 2), skip=skip)


def _distance_problem(n: int, count: int, d: int) -> tuple[Array, Array, Array]:
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, d)), rng.normal(size=(count, d)), rng.uniform(0.5, 2, d)


def fastgp_distances(**shape: int) -> Work:
    X, Z, lengths = _distance_problem(**shape)
    return Work(lambda: fastgp.sqdist(X, Z, lengths))


def naive_distances(**shape: int) -> Work:
    X, Z, lengths = _distance_problem(**shape)
    return Work(lambda: naive.sqdist(X, Z, lengths))


def scipy_distances(**shape: int) -> Work:
    from scipy.spatial.distance import cdist

    X, Z, lengths = _distance_problem(**shape)
    return Work(lambda: cdist(X / lengths, Z / lengths, "sqeuclidean"))


def sklearn_distances(**shape: int) -> Work:
    from sklearn.metrics.pairwise import euclidean_distances

    X, Z, lengths = _distance_problem(**shape)
    return Work(lambda: euclidean_distances(X / lengths, Z / lengths, squared=True))


def _distances(n: int, count: int, d: int) -> Case:
    usual = min(n, count) >= 1000 and 8 <= d <= 64
    return Case(
        f"{n} × {count}, d {d}",
        {"n": n, "count": count, "d": d},
        [*[faster(4, "SciPy")] * usual, faster(1)],
        quick=(n, d) == (1000, 8),
        skip=["naive"] if (n, d) != (1000, 8) else [],
    )


def _kronecker_problem(orders: Sequence[int], count: int) -> tuple[list[Array], Array]:
    rng = np.random.default_rng(0)
    return [rng.normal(size=(q, q)) for q in orders], rng.normal(size=(math.prod(orders), count)).squeeze()


def fastgp_kronecker(orders: Sequence[int], count: int) -> Work:
    factors, v = _kronecker_problem(orders, count)
    return Work(lambda: fastgp.kron_matvec(factors, v))


def numpy_kronecker(orders: Sequence[int], count: int) -> Work:
    """One matrix product per factor, each of which also moves its axis to the end, so that nothing is copied."""
    factors, v = _kronecker_problem(orders, count)

    def run() -> Array:
        result = v
        for factor in factors:
            result = result.reshape(len(factor), -1).T @ factor.T
        return result.reshape(count, -1).T

    return Work(run)


def _kronecker(order: int, factors: int, count: int = 1) -> Case:
    label = f"{factors} factors of order {order}" + f", {count} vectors" * (count > 1)
    return Case(label, {"orders": [order] * factors, "count": count}, [faster(2 if order <= 16 else 1)], order == 16)


def _new_points(count: int) -> Array:
    return simulate(count, 8, seed=1)[0]


def fastgp_prediction(n: int, count: int, std: bool) -> Work:
    posterior, Z = example_prior(8).condition(*simulate(n, 8)), _new_points(count)
    if std:
        return Work(lambda: posterior.predict(Z), lambda found: [found.mean, found.std])
    return Work(lambda: posterior.mean(Z))


def sklearn_prediction(n: int, count: int, std: bool) -> Work:
    model, Z = _sklearn_model(n, 8), _new_points(count)
    return Work(lambda: model.predict(Z, return_std=std))


def _prediction(n: int, count: int, std: bool, times: float | None) -> Case:
    label = f"{'Mean and std' if std else 'Mean'}, n {n}, {'one point' if count == 1 else f'{count:,} points'}"
    return Case(label, {"n": n, "count": count, "std": std}, [faster(times)] if times else [], quick=count == 1)


TABLES = [
    Table(
        "Likelihood and gradient, one output",
        {
            "fastgp": fastgp_likelihood,
            "naive": naive_likelihood,
            "scikit-learn": sklearn_likelihood,
            "GPy": gpy_likelihood,
            "GPyTorch": gpytorch_likelihood,
        },
        [
            _one_output(n, d)
            for n, d in [(100, 4), (500, 8), (1000, 8), (2000, 16), (4000, 8), (8000, 2), (2000, 32), (1000, 128)]
        ],
        "ARD squared exponential, exact and in float64. The naive gradient takes a complex step in each parameter.",
    ),
    Table(
        "Likelihood and gradient, ICM",
        {"fastgp": fastgp_likelihood, "naive": naive_likelihood, "GPyTorch": gpytorch_likelihood},
        [
            _several_outputs(n, m)
            for n, m in [(500, 2), (500, 16), (500, 64), (1000, 4), (1000, 16), (1000, 64), (3000, 7), (3000, 32)]
        ],
        "Eight inputs, a full B and a noise per output. GPyTorch uses its Kronecker multitask algebra.",
    ),
    Table(
        "sqdist",
        {
            "fastgp": fastgp_distances,
            "naive": naive_distances,
            "SciPy": scipy_distances,
            "scikit-learn": sklearn_distances,
        },
        [
            _distances(*shape)
            for shape in [
                (1000, 1000, 8),
                (4000, 4000, 8),
                (2000, 2000, 64),
                (2000, 2000, 1),
                (1000, 1000, 512),
                (100_000, 1, 8),
                (4, 100_000, 8),
                (50, 50, 5000),
                (10, 10, 3),
            ]
        ],
        "The peers are `cdist` and `euclidean_distances`, on points that they first divide by the length scales.",
    ),
    Table(
        "kron_matvec",
        {"fastgp": fastgp_kronecker, "NumPy reshapes": numpy_kronecker},
        [_kronecker(*shape) for shape in [(2, 20), (4, 10), (8, 7), (16, 5), (8, 4, 100), (100, 3), (1000, 2)]],
    ),
    Table(
        "Prediction",
        {"fastgp": fastgp_prediction, "scikit-learn": sklearn_prediction},
        [
            _prediction(1000, 10_000, False, 10),
            _prediction(1000, 1, False, 3),
            _prediction(1000, 10_000, True, 1.3),
            _prediction(4000, 10_000, True, 1.3),
            _prediction(1000, 1, True, None),
        ],
        "Eight inputs, one output.",
    ),
]
