"""Small models and data, by name, for the contract tests."""

import numpy as np
from contract import Case, covariance_matrix, with_gaps

from fastgp import GP, means
from fastgp import kernels as k

LENGTHS = [0.8, 1.7, 1.2]

INPUT_KERNELS = {
    "se": k.SE(LENGTHS, 1.3),
    "se isotropic": k.SE(1.1),
    "matern12": k.Matern12(LENGTHS, 0.7),
    "matern32": k.Matern32(0.9, 2.0),
    "matern52": k.Matern52(LENGTHS, 1.5),
    "rational quadratic": k.RationalQuadratic(LENGTHS, 1.2, alpha=0.7),
    "powered euclidean": k.PoweredExponential(LENGTHS, 1.2, power=1.4),
    "powered manhattan": k.PoweredExponential(LENGTHS, power=0.8, p=1),
    "powered p-norm": k.PoweredExponential(1.3, power=1.2, p=1.5),
    "periodic": k.Periodic([1.1, 2.0], 0.9, columns=[0, 2], period=[1.7, 0.6]),
    "periodic shared": k.Periodic(1.4, period=2.3),
    "linear": k.Linear(LENGTHS, 0.6),
    "categorical": k.Categorical([0.9], 1.1, columns=[2]) * k.SE(1.0, columns=[0, 1]),
    "composite": (k.SE(1.5, columns=0) + k.Constant(0.4)) * k.Matern32([1.0, 2.0], 0.8, columns=[1, 2]) + k.Linear(3.0),
}


def inputs(rng, n):
    """The last column has repeated values, so that it can serve as a category."""
    return np.column_stack([rng.normal(size=(n, 2)), rng.integers(-1, 2, n)])


def single_output(name, solver, n=37):
    rng = np.random.default_rng(2)
    return Case(GP(INPUT_KERNELS[name], noise=0.2, mean=0.3, solver=solver), inputs(rng, n), rng.normal(size=n))


def _separable_models(rng, m):
    B, kernel = covariance_matrix(rng, m), INPUT_KERNELS["matern52"]
    W, noises = rng.normal(size=(m, 1)), rng.uniform(0.1, 0.4, m)
    basis = means.Basis(lambda X: np.sin(X[:, :2]), rng.normal(size=(2, m)))
    return {
        "scalar noise": GP(k.ICM(kernel, B), noise=0.2, mean=0.1),
        "noise per output": GP(k.ICM(INPUT_KERNELS["composite"], B), noise=noises, mean=rng.normal(size=m)),
        "full noise": GP(k.ICM(kernel, B), noise=covariance_matrix(rng, m, 0.2), mean=means.Linear(LENGTHS, noises)),
        "singular B": GP(k.ICM(kernel, W @ W.T), noise=noises, mean=means.Constant(0.2)),
        "noise like B": GP(k.ICM(kernel, B), noise=0.1 * B),
        "low rank": GP(k.ICM(kernel, W=W, kappa=noises), noise=noises, mean=basis),
        "latent outputs": GP(
            k.LatentOutputs(kernel, positions=rng.normal(size=(m, 2)), variance=1 + noises), noise=0.3
        ),
    }


def _other_models(rng, m):
    B, noises, se, matern = covariance_matrix(rng, m), rng.uniform(0.1, 0.4, m), k.SE(LENGTHS), k.Matern32(0.7)
    convolved = k.Convolved(rng.uniform(0.7, 2, (m, 3)), B, rng.normal(size=(m, 3)) / 3)
    return {
        "lmc": GP(
            k.ICM(se, B) + k.ICM(matern, W=rng.normal(size=(m, 2)), kappa=0.1), noise=covariance_matrix(rng, m, 0.2)
        ),
        "independent": GP(k.Independent([se, matern, *[k.Matern12(2.0)] * (m - 2)]), noise=noises, mean=noises),
        "independent shared": GP(k.Independent(se), noise=0.2, mean=0.1),
        "groups": GP(
            k.ICM(se, B[:2, :2], outputs=[m - 1, 0]) + k.ICM(matern, B[2:, 2:], outputs=range(1, m - 1)), noise=noises
        ),
        "convolved": GP(convolved, noise=noises),
        "convolved sum": GP(k.Convolved(1 + noises, B, columns=[1, 0]) + k.ICM(matern, B), noise=0.1 * B),
    }


SEPARABLE = list(_separable_models(np.random.default_rng(), 3))
MULTI_OUTPUT = [*SEPARABLE, *_other_models(np.random.default_rng(), 3)]


def multi_output(name, solver, n=29, m=3, missing=0.0, known_noise=False):
    rng = np.random.default_rng(3)
    gp = (_separable_models(rng, m) | _other_models(rng, m))[name]
    Y = rng.normal(size=(n, m))
    y_var = rng.uniform(0, 0.3, Y.shape) if known_noise else None
    return Case(gp.replace(solver=solver), inputs(rng, n), with_gaps(rng, Y, missing) if missing else Y, y_var)


def on_a_grid(name, solver):
    """Shuffled nodes of a 4 × 3 × 3 grid or, for "stations", of 7 scattered sites at 5 times."""
    rng = np.random.default_rng(4)
    X = np.stack(np.meshgrid(*(rng.normal(size=size) for size in (4, 3, 3))), axis=-1).reshape(-1, 3)
    if name == "stations":
        X = np.column_stack([np.tile(rng.normal(size=(7, 2)), (5, 1)), np.repeat(rng.normal(size=5), 7)])
    X = rng.permutation(X)[: 33 if name == "holes" else None]
    if name == "one output":
        return Case(GP(k.SE(1.2, 0.7), noise=0.1, mean=0.2, solver=solver), X, rng.normal(size=len(X)))
    kernel = {
        "stations": k.SE(LENGTHS),
        "periodic": k.Periodic([1.0, 2.0], columns=[0, 2], period=[3.0, 2.0])
        * k.Constant(0.5)
        * k.Linear(2.0, columns=1),
    }.get(name, k.Matern32([0.9, 1.4], 1.2, columns=[0, 2]) * k.Matern52(1.1, columns=1))
    noise, Y = covariance_matrix(rng, 2, 0.2), rng.normal(size=(len(X), 2))
    gp = GP(k.ICM(kernel, covariance_matrix(rng, 2)), noise=noise, mean=means.Linear(LENGTHS, 0.1), solver=solver)
    return Case(gp, X, with_gaps(rng, Y, 0.1) if name == "holes" else Y)
