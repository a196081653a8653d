"""Likelihoods that are harder on the kernels' loops, the bound that the flops set, and starting up."""

import subprocess
import sys
from typing import Any

import numpy as np

from bench.harness import Case, Table, Work, faster
from fastgp import GP, kernels
from fastgp.cli.timing import simulate

NOISE, PERIOD = 0.1, 0.4


def _lengths(d: int, scale: float) -> Any:
    return scale * np.sqrt(d) * np.linspace(0.7, 1.3, d)


def with_fastgp(n: int, d: int, scale: float = 1.0, composite: bool = False) -> Work:
    kernel: kernels.Kernel = kernels.Matern52(_lengths(d, scale))
    if composite:
        kernel += kernels.SE(3.0) * kernels.Periodic(1.0, period=PERIOD) + kernels.RationalQuadratic(1.0, alpha=1.0)
    gp, (X, y) = GP(kernel, NOISE), simulate(n, d)
    return Work(lambda: gp.log_likelihood_and_gradient(X, y)[0])


def with_sklearn(n: int, d: int, scale: float = 1.0, composite: bool = False) -> Work:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process import kernels as k

    kernel = 1.0 * k.Matern(_lengths(d, scale), nu=2.5) + k.WhiteKernel(NOISE)
    if composite:
        kernel += 1.0 * k.RBF(3.0) * k.ExpSineSquared(1.0, PERIOD) + 1.0 * k.RationalQuadratic(1.0, 1.0)
    model = GaussianProcessRegressor(kernel, alpha=0, optimizer=None).fit(*simulate(n, d))
    return Work(lambda: model.log_marginal_likelihood(model.kernel_.theta, eval_gradient=True, clone_kernel=False)[0])


def with_gpy(n: int, d: int, scale: float = 1.0, composite: bool = False) -> Work:
    import GPy
    from GPy import kern

    (X, y), kernel = simulate(n, d), kern.Matern52(d, lengthscale=_lengths(d, scale), ARD=True)
    if composite:
        periodic = kern.StdPeriodic(d, period=PERIOD, lengthscale=0.5)
        kernel = kernel + kern.RBF(d, lengthscale=3.0) * periodic + kern.RatQuad(d, power=1.0)
    model = GPy.models.GPRegression(X, y[:, None], kernel, noise_var=NOISE)
    start = model.optimizer_array.copy()

    def run() -> float:
        model.optimizer_array = start  # as its optimiser does; this empties its caches and finds the gradient
        return model.log_likelihood()

    return Work(run)


def with_gpytorch(n: int, d: int, scale: float = 1.0, composite: bool = False) -> Work:
    import gpytorch
    import torch
    from gpytorch import kernels as k

    torch.set_default_dtype(torch.float64)
    X, y = map(torch.tensor, simulate(n, d))
    parts = [k.MaternKernel(2.5, ard_num_dims=d).initialize(lengthscale=torch.tensor(_lengths(d, scale)))]
    if composite:
        periodic = k.PeriodicKernel().initialize(lengthscale=1.0, period_length=PERIOD)
        parts += [k.RBFKernel().initialize(lengthscale=3.0) * periodic, k.RQKernel().initialize(lengthscale=1, alpha=1)]
    kernel = k.AdditiveKernel(*(k.ScaleKernel(part).initialize(outputscale=1.0) for part in parts))
    likelihood = gpytorch.likelihoods.GaussianLikelihood().initialize(noise=NOISE)

    def run() -> float:
        kernel.zero_grad()
        with gpytorch.settings.max_cholesky_size(n):
            value = likelihood(gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(X))).log_prob(y)
            value.backward()
        return value.item()

    return Work(run)


def cubic_flops(n: int, d: int) -> Work:
    left, right, out = np.ones((n, n // 2)), np.ones((n // 2, n)), np.zeros((n, n))
    return Work(lambda: np.matmul(left, right, out=out), lambda _: None)


def _importing(module: str) -> Work:
    return Work(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True), lambda _: None)


IMPORTS = {
    "fastgp": "fastgp",
    "NumPy alone": "numpy",
    "scikit-learn": "sklearn.gaussian_process",
    "GPy": "GPy",
    "GPyTorch": "gpytorch",
}
NEAR_THE_BOUND = faster(1 / 1.5)._replace(text="within 1.5×")

TABLES = [
    Table(
        "Likelihood and gradient, harder kernels",
        {"fastgp": with_fastgp, "scikit-learn": with_sklearn, "GPy": with_gpy, "GPyTorch": with_gpytorch},
        [
            Case("Short length scales, n 1200, d 2", {"n": 1200, "d": 2, "scale": 0.003}, [faster(5)]),
            Case("Short length scales, n 1200, d 8", {"n": 1200, "d": 8, "scale": 0.01}, [faster(5)]),
            Case("Composite, n 150", {"n": 150, "d": 1, "composite": True}, [faster(5)], quick=True),
            Case("Composite, n 1500", {"n": 1500, "d": 1, "composite": True}, [faster(5)]),
            Case("n 300, d 300", {"n": 300, "d": 300}, [faster(5)]),
            Case("n 1500, d 500", {"n": 1500, "d": 500}, [faster(5)], skip=["scikit-learn"]),
        ],
        "ARD Matérn 5/2. The composite adds SE × Periodic and a rational quadratic. Short length scales make most "
        "entries underflow. scikit-learn needs over 20 GB for the last case.",
    ),
    Table(
        "Likelihood and gradient, against the flops",
        {"fastgp": with_fastgp, "n³ flops of dgemm": cubic_flops},
        [Case(f"n {n}", {"n": n, "d": 8}, [NEAR_THE_BOUND]) for n in (1000, 1500, 3000, 6000)],
        "A Cholesky factor and its inverse take n³ flops.",
    ),
    Table(
        "Starting up",
        {name: lambda module=module: _importing(module) for name, module in IMPORTS.items()},
        [Case("Python, then the import", {})],
    ),
]
