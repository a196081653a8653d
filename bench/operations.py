"""Every operation of a posterior on each solver: at a small size, a usual one, and ten times that."""

from collections.abc import Callable
from typing import Any

import numpy as np

import fastgp
from bench.harness import Case, Table, Work
from fastgp.arrays import Array
from fastgp.cli.timing import best_time, duration, example_prior, simulate

POINTS, JOINT_POINTS, DRAWS, ADDED_ROWS = 1000, 100, 20, 3
REPEAT_FOR = 0.05


def _problem(solver: str, n: int, d: int, m: int, missing: float) -> tuple[fastgp.GP, Array, Array]:
    X, Y = simulate(n, d, m)
    if solver == "grid":
        axis = np.linspace(-2, 2, round(n**0.5))
        X = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        Y = np.sin(X @ [[1.0, 2.0], [2.0, -1.0]]) + 0.3 * np.random.default_rng(0).normal(size=X.shape)
    Y[np.random.default_rng(1).random(Y.shape) < missing] = np.nan
    return example_prior(d, m).replace(solver=solver), X, Y


def every_operation(solver: str, n: int, d: int, m: int = 1, missing: float = 0.0) -> Work:
    import scipy.linalg
    import scipy.sparse.linalg  # noqa: F401  fastgp imports these on first use, which is not to be timed

    gp, X, Y = _problem(solver, n, d, m, missing)
    Z = simulate(POINTS, d, seed=2)[0]

    def conditioned() -> fastgp.Posterior:
        posterior = gp.condition(X, Y)
        posterior.mean(Z[:1])  # the approximate solvers work on first use
        return posterior

    def time_each(post: fastgp.Posterior) -> dict[str, str]:
        operations: dict[str, Callable[[], Any]] = {
            "likelihood and gradient": lambda: gp.log_likelihood_and_gradient(X, Y),
            "mean": lambda: post.mean(Z),
            "predict": lambda: post.predict(Z),
            "impute": post.impute,
            "loo": lambda: conditioned().loo(),
            "covariance": lambda: post.covariance(Z[:JOINT_POINTS]),
            "sample": lambda: post.sample(Z[:JOINT_POINTS], DRAWS),
            "gradient": lambda: post.gradient(Z[:JOINT_POINTS]).latent_std,
            "update": lambda: post.update(Z[:ADDED_ROWS], Y[:ADDED_ROWS]).mean(Z[:1]),
            "print": lambda: str(conditioned()),
        }
        return {name: duration(best_time(run, REPEAT_FOR)) for name, run in operations.items()}

    return Work(conditioned, time_each)


def _sizes(name: str, usual: int, **problem: Any) -> list[Case]:
    return [Case(f"{name}, n {n:,}", {"n": n, **problem}, quick=n < usual) for n in (usual // 8, usual, 10 * usual)]


TABLES = [
    Table(
        "Every operation",
        {"condition": every_operation},
        [
            *_sizes("Dense, d 5", 600, solver="dense", d=5),
            *_sizes("Dense, d 300", 400, solver="dense", d=300),
            *_sizes("Dense, m 3, 30% gaps", 240, solver="dense", d=5, m=3, missing=0.3),
            *_sizes("Kronecker, m 12", 320, solver="kronecker", d=5, m=12),
            *_sizes("Kronecker, m 6, 3% gaps", 240, solver="kronecker", d=5, m=6, missing=0.03),
            *_sizes("Conjugate gradients, m 6, 30% gaps", 160, solver="conjugate_gradients", d=5, m=6, missing=0.3),
            *_sizes("Grid, m 2", 12_800, solver="grid", d=2, m=2),
            *_sizes("Vecchia, d 3", 24_000, solver="vecchia", d=3),
            *_sizes("Vecchia, m 3, 30% gaps", 8000, solver="vecchia", d=3, m=3, missing=0.3),
            *_sizes("Inducing, d 3", 24_000, solver="inducing", d=3),
        ],
        f"`mean` and `predict` are at {POINTS} points; `covariance`, `gradient` (of mean and std) and {DRAWS} draws of "
        f"`sample` at {JOINT_POINTS}. `update` adds {ADDED_ROWS} rows. `loo` and `print` include conditioning.",
        by_score=True,
    )
]
