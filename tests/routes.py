"""Every way to a posterior, each with the kind of data that it takes. A test written for a `route` runs on them all."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import fastgp
from fastgp import GP, solvers
from fastgp import kernels as k
from fastgp.solvers.replicates import merged_if_possible

LEVEL = 9.0  # keeps every output positive, for the warps
GAINS = np.array([1.0, -0.7, 0.5])


class Merging(solvers.Solver):
    """Merges replicates however few the rows are, where "auto" would not trouble to."""

    def plan(self, model, data, budget):
        return merged_if_possible(solvers.Dense().plan, model, data, budget)


@dataclass(frozen=True)
class Route:
    name: str
    model: Callable
    solver: str = ""  # a part of `post.solver`
    m: int = 1
    gaps: bool = False
    layout: str = "scattered"  # or "grid", or "repeated"
    observe: Callable | None = None  # from a noisy signal to labels or counts

    @property
    def is_plain(self):
        """Whether it is Gaussian regression on Y itself, with the noise and the kernel of a GP."""
        return isinstance(model := self.model(), GP) and model.warp is None and self.observe is None

    def points(self, rng, n, d=2):
        """About n rows in the unit cube."""
        if self.layout == "grid":
            side = round(n**0.5)
            across = rng.random((side, d - 1))
            across[:, 0] = np.linspace(0, 1, side)
            return np.column_stack([np.repeat(np.linspace(0, 1, side), side), np.tile(across, (side, 1))])
        return rng.random((n, d)) if self.layout == "scattered" else rng.random((n, d))[np.arange(n) % (n - n // 5)]

    def truth(self, f):
        return LEVEL + (f if self.m == 1 else np.outer(f, GAINS[: self.m]))

    def values(self, rng, f, noise=0.1):
        """Noisy outputs that all follow f."""
        Y = self.truth(f) + noise * rng.normal(size=self.truth(f).shape)
        return self.blanked(self.observe(Y - LEVEL) if self.observe else Y)

    def blanked(self, Y):
        if not self.gaps:
            return Y
        return np.where(np.arange(np.size(Y)).reshape(np.shape(Y)) % 7 == 3, np.nan, Y)

    def data(self, rng, n=40):
        X = self.points(rng, n)
        return X, self.values(rng, np.sin(5 * X[:, 0]) + X[:, 1] - 0.5)

    def fit(self, X, Y, y_var=None, restarts=0, seed=0, **options):
        return self.model(**options).fit(X, Y, y_var, restarts=restarts, seed=seed)

    def prior(self, kernel, noise):
        """A plain GP at given parameters."""
        B = 0.5 * np.eye(self.m) + 0.5
        return self.model(kernel=kernel if self.m == 1 else k.ICM(kernel, B), noise=noise)


def _on(solver, **options):
    return partial(GP, solver=solver, **options)


def _signs(Y):
    return (Y > 0).astype(float)


def _thirds(Y):
    return np.digitize(Y, [-0.4, 0.4]).astype(float)


def _counts(Y):
    return np.round(np.exp(1 + Y))


_METHODS = ("cholesky", "band", "eigen")
ROUTES = [
    Route("default", GP, "dense"),
    Route("default outputs", GP, "dense", 2, gaps=True),
    Route("dense outputs", _on("dense", kernel=k.Matern52()), "dense", 2),
    *(Route(f"kronecker {method}", _on(solvers.Kronecker(method)), "kronecker", 2) for method in _METHODS),
    *(Route(f"gaps {method}", _on(solvers.Kronecker(method)), "kronecker with gaps", 2, True) for method in _METHODS),
    Route("grid", _on("grid", kernel=k.SE()), "grid", layout="grid"),
    Route("grid gaps", _on("grid", kernel=k.SE()), "grid with gaps", 2, True, "grid"),
    Route("conjugate gradients", _on("conjugate_gradients"), "conjugate gradients", 2, gaps=True),
    Route("replicates", _on(Merging()), "replicates", layout="repeated"),
    Route("vecchia", _on("vecchia"), "vecchia"),
    Route("vecchia outputs", _on("vecchia", kernel=k.Matern52()), "vecchia", 2, gaps=True),
    Route("inducing", _on("inducing"), "inducing"),
    Route("inducing outputs", _on("inducing", kernel=k.Matern52()), "inducing", 2, gaps=True),
    Route("log", partial(GP, warp="log")),
    Route("boxcox", partial(GP, warp="boxcox", kernel=k.Matern52()), m=2, gaps=True),
    Route("matrix", fastgp.MatrixGP, m=2),
    Route("student matrix", partial(fastgp.MatrixGP, df=5), m=2),
    Route("orthogonal", fastgp.OrthogonalMixing, m=3),
    Route("autoregressive", fastgp.Autoregressive, m=2, gaps=True),
    Route("laplace", _on("laplace", likelihood="bernoulli"), "laplace", observe=_signs),
    Route("ep", _on("ep", likelihood="bernoulli"), "ep", observe=_signs),
    Route("variational", _on("variational", likelihood="bernoulli"), "variational", observe=_signs),
    Route("kronecker labels", _on("kronecker", likelihood="bernoulli"), "kronecker", 2, True, observe=_signs),
    Route("classes laplace", _on("laplace", likelihood="categorical"), "laplace", observe=_thirds),
    Route("classes variational", _on("variational", likelihood="categorical"), "variational", observe=_thirds),
    Route("counts", _on("auto", likelihood="poisson"), "laplace", observe=_counts),
    Route("student", _on("auto", likelihood="student_t"), "laplace", observe=lambda Y: Y + LEVEL),
]


def on_routes(applies=lambda route: True):
    chosen = list(filter(applies, ROUTES))
    return pytest.mark.parametrize("route", chosen, ids=[route.name for route in chosen])
