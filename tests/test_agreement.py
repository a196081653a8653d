"""Whole models against scikit-learn, and random ones against the naive implementation."""

import numpy as np
import pytest
from contract import assert_close, covariance_matrix

from fastgp import GP, means, naive
from fastgp import kernels as k


@pytest.fixture(params=["se", "matern12", "matern32", "matern52", "rational quadratic", "periodic", "composite"])
def twins(request):
    """The number of columns, and one kernel in both libraries with its paths in scikit-learn's order."""
    theirs = pytest.importorskip("sklearn.gaussian_process.kernels")
    lengths, usual = [0.7, 1.9, 1.2], ["variance", "lengthscale"]
    return {
        "se": (3, k.SE(lengths, 1.4), 1.4 * theirs.RBF(lengths), usual),
        "matern12": (3, k.Matern12(0.8, 1.4), 1.4 * theirs.Matern(0.8, nu=0.5), usual),
        "matern32": (3, k.Matern32(lengths, 1.4), 1.4 * theirs.Matern(lengths, nu=1.5), usual),
        "matern52": (3, k.Matern52(lengths, 1.4), 1.4 * theirs.Matern(lengths, nu=2.5), usual),
        "rational quadratic": (
            3,
            k.RationalQuadratic(0.8, alpha=0.6),
            theirs.RationalQuadratic(0.8, 0.6),
            ["alpha", "lengthscale"],
        ),
        "periodic": (1, k.Periodic(0.8, period=1.7), theirs.ExpSineSquared(0.8, 1.7), ["lengthscale", "period"]),
        "composite": (
            3,
            k.SE(2.0) * k.Matern32(lengths) + k.Constant(0.3) + k.Linear(1.0),
            theirs.RBF(2.0) * theirs.Matern(lengths) + 0.3 + theirs.DotProduct(0, "fixed"),
            ["0.0.lengthscale", "0.1.lengthscale", "1.variance"],
        ),
    }[request.param]


def test_scikit_learn_agrees(twins, rng):
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    d, ours, theirs, paths = twins
    X, y, Z, y_var = rng.normal(size=(60, d)), rng.normal(size=60), rng.normal(size=(9, d)), rng.uniform(0, 0.1, 60)
    model = GaussianProcessRegressor(theirs + kernels.WhiteKernel(0.2), alpha=y_var, optimizer=None).fit(X, y)
    gp = GP(ours, noise=0.2)
    value, gradient = gp.log_likelihood_and_gradient(X, y, y_var)
    in_logs = [gradient[path] * gp.parameters[path] for path in [*(f"kernel.{path}" for path in paths), "noise"]]
    expected = model.log_marginal_likelihood(model.kernel_.theta, eval_gradient=True)
    assert_close(np.hstack([value, *in_logs]), np.hstack(expected))
    prediction = gp.condition(X, y, y_var).predict(Z)
    assert_close([prediction.mean, prediction.std], model.predict(Z, return_std=True))


def random_input_kernel(rng, units, stationary, depth=2):
    if depth and rng.random() < 0.35:
        left, right = (random_input_kernel(rng, units, stationary, depth - 1) for _ in range(2))
        return left + right if rng.random() < 0.5 else left * right
    columns = rng.permutation(len(units))[: rng.integers(1, len(units) + 1)] if rng.random() < 0.5 else None
    own = units if columns is None else units[columns]
    lengths = 10 ** rng.uniform(-1, 1) * np.sqrt(len(own)) * (own if rng.random() < 0.7 else own.max())
    variance, p = rng.uniform(0.3, 2), rng.choice([1, 1.5, 2])
    choices = [
        *(cls(lengths, variance, columns) for cls in (k.SE, k.Matern12, k.Matern32, k.Matern52)),
        k.RationalQuadratic(lengths, variance, columns, alpha=10 ** rng.uniform(-1, 1)),
        k.PoweredExponential(lengths, variance, columns, power=p * rng.uniform(0.3, 1), p=p),
        k.Periodic(rng.uniform(0.5, 2), variance, columns, period=own * rng.uniform(1, 3)),
        k.Categorical(rng.uniform(0.5, 2), variance, columns),
        k.Constant(variance),
        *([] if stationary else [k.Linear(3 * own, variance, columns)]),
    ]
    return choices[rng.integers(len(choices))]


def random_output_kernel(rng, units, stationary, scales):
    m, inner = len(scales), random_input_kernel(rng, units, stationary)
    B = covariance_matrix(rng, m) * np.outer(scales, scales)
    choices = [
        *[k.ICM(inner, B)] * 3,
        k.ICM(inner, W=rng.normal(size=(m, rng.integers(1, 3))) * scales[:, None], kappa=0.1 * scales**2),
        k.Independent([inner * k.Constant(scale**2) for scale in scales]),
        k.LatentOutputs(inner, positions=rng.normal(size=(m, 2)), variance=scales**2),
        k.Convolved(rng.uniform(0.5, 3, (m, len(units))) * units, B),
    ]
    return choices[rng.integers(len(choices))]


def random_problem(seed):
    """Columns and outputs in very different units, with offsets, repeated rows, gaps and known noise."""
    rng = np.random.default_rng(seed)
    m, d = rng.choice([1, 1, 2, 3, 5]), rng.integers(1, 5)
    n, units, scales = rng.integers(1, 130 // m), 10 ** rng.uniform(-4, 4, d), 10 ** rng.uniform(-3, 3, m)
    offset = rng.choice([0, 1e6])
    points = (rng.normal(size=(n + 5, d)).round(rng.choice([0, 8])) + offset) * units
    if m == 1:
        kernel = random_input_kernel(rng, units, offset) * k.Constant(scales[0] ** 2)
    else:
        terms = [random_output_kernel(rng, units, offset, scales) for _ in range(rng.choice([1, 1, 1, 2]))]
        kernel = sum(terms[1:], terms[0])
    noise = covariance_matrix(rng, m, 0.1) * np.outer(scales, scales) if rng.random() < 0.3 else 0.1 * scales**2
    mean = scales if offset or rng.random() < 0.5 else means.Linear(np.outer(1 / units, scales), scales)
    Y = rng.normal(size=(n, m)) * scales
    Y[1:][rng.random((n - 1, m)) < rng.choice([0, 0, 0.05, 0.6])] = np.nan
    y_var = rng.uniform(0, 0.3, Y.shape) * scales**2 if rng.random() < 0.2 else None
    return GP(kernel, noise, mean), (points[:n], Y, y_var), points[n - 1 :], scales


@pytest.mark.parametrize("seed", range(120))
def test_random_models_agree_with_naive(seed, monkeypatch):
    monkeypatch.setattr("fastgp.solvers.choice.TRIVIAL", 0)  # so that even small problems look for structure
    gp, data, new, scales = random_problem(seed)
    reference, (value, gradient) = naive.condition(gp, *data), gp.log_likelihood_and_gradient(*data)
    assert_close(value, reference.log_likelihood)
    for path, expected in reference.gradient().items():
        size = np.where(gp.parameters[path], gp.parameters[path], 1 / np.maximum(np.abs(expected).max(), 1e4))
        assert_close(gradient[path] * size, expected * size, 1e-8)
    found = gp.condition(*data).predict(new)
    for ours, expected in zip((found.mean, found.std, found.latent_std), reference.predict(new), strict=True):
        assert_close(ours / scales, expected / scales)
