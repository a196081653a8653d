"""Whole models against scikit-learn."""

import numpy as np
import pytest
from contract import assert_close

from fastgp import GP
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
