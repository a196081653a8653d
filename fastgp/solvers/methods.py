"""The settings of each method of inference for other likelihoods than the Gaussian. `fastgp.inference` runs them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastgp.arrays import as_points, read_only, require_count
from fastgp.data.dataset import Data
from fastgp.likelihoods.model import LatentModel
from fastgp.solvers.choice import check_solver
from fastgp.solvers.protocol import Solver


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Solver):
    """A way of turning a likelihood into Gaussian sites. Pass one as `GP(solver=...)`."""

    centres_on_mode: ClassVar[bool] = False
    leaves_out: ClassVar[bool] = False  # whether it can fit by objective="loo"

    def learning_rows(self, model: LatentModel, data: Data) -> int:
        """How many rows `fit` learns the parameters from."""
        return data.n


def _check_regression(solver: Any) -> None:
    if isinstance(solver, Inference):
        raise ValueError(f"solver is {solver!r}; expected a regression solver, such as 'exact' or 'vecchia'")
    check_solver(solver)


@dataclass(frozen=True, eq=False, repr=False)
class Laplace(Inference):
    """The Gaussian at the posterior's mode.

    kronecker  whether to work by Kronecker products inside conjugate gradients.
    solver     otherwise, the regression solver that takes the sites: any that takes `y_var`, or its name.
    """

    kronecker: bool = False
    solver: str | Solver = "exact"

    centres_on_mode: ClassVar[bool] = True

    def check(self) -> None:
        _check_regression(self.solver)
        if self.kronecker and self.solver != "exact":
            raise ValueError(f"Laplace has both kronecker=True and solver={self.solver!r}; give one")


@dataclass(frozen=True, eq=False, repr=False)
class ExpectationPropagation(Inference):
    """The Gaussian whose marginals match the posterior's, cell by cell. `solver` is as for `Laplace`."""

    solver: str | Solver = "exact"

    def check(self) -> None:
        _check_regression(self.solver)


@dataclass(frozen=True, eq=False, repr=False)
class Variational(Inference):
    """Sparse variational inference, in O(n · points²) time and O(n + batch · points) memory.

    points  the most inducing points to choose, or an array of them.
    batch   the rows in a minibatch.
    rows    the most rows from which `fit` learns the parameters, divided by m for correlated outputs.
            The posterior always uses them all.
    """

    points: Any = None
    batch: int = 4096
    rows: int = 12_000

    leaves_out: ClassVar[bool] = True

    def check(self) -> None:
        if np.ndim(self.points):
            self._settle(points=read_only(as_points("points", self.points).copy()))
            if not len(self.points):
                raise ValueError("points is empty; expected a count, or at least one inducing point")
        for name in ("batch", "rows") if self.points is None or np.ndim(self.points) else ("batch", "rows", "points"):
            require_count(name, getattr(self, name))
            self._settle(**{name: int(getattr(self, name))})

    def learning_rows(self, model: LatentModel, data: Data) -> int:
        return self.rows if model.is_uncorrelated else max(1, self.rows // data.m)
