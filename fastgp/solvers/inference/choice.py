"""The methods of inference as solvers, and the one place that picks among them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastgp.data.dataset import Data
from fastgp.likelihoods import Bernoulli, Gaussian
from fastgp.likelihoods.model import LatentModel
from fastgp.linalg.arrays import as_points, read_only, require_count
from fastgp.linalg.memory import require_memory
from fastgp.solvers.inference.kronecker import KroneckerLaplacePlan
from fastgp.solvers.inference.laplace import LaplacePlan
from fastgp.solvers.inference.propagation import PropagationPlan
from fastgp.solvers.inference.sites import SitePlan
from fastgp.solvers.inference.softmax import SoftmaxPlan
from fastgp.solvers.inference.variational import Sparse, VariationalPlan
from fastgp.solvers.protocol import Factorisation, Solver, Unsuitable

INDUCING_POINTS, MOST_VALUES, FEWEST_POINTS = 512, 768, 32
FEWEST_SCOUT_POINTS = 160
# In flops of one evaluation. Past them a cheaper approximation takes over.
DENSE_FLOPS, KRONECKER_FLOPS = 5e10, 2.5e11
MOST_SHORTFALL, FINER_FLOPS = 0.003, 4e11  # nats for each value; what a fit that falls shorter may spend
MOST_KRONECKER_CELLS = 20_000  # whose variances still come from one dense factor


@dataclass(frozen=True, eq=False, repr=False)
class Inference(Solver):
    """A solver for other likelihoods than the Gaussian."""

    centres_on_mode: ClassVar[bool] = False
    leaves_out: ClassVar[bool] = False  # whether it can fit by objective="loo"

    def plan(self, model: Any, data: Data, budget: float) -> SitePlan:
        raise NotImplementedError

    def learning_rows(self, model: LatentModel, data: Data) -> int:
        """How many rows `fit` learns the parameters from."""
        return data.n

    def coarser(self, plan: Any) -> Inference:
        """For a rough fit before the one that `plan` is for."""
        return self


@dataclass(frozen=True, eq=False, repr=False)
class Laplace(Inference):
    """The Gaussian at the posterior's mode. With `kronecker`, by Kronecker products inside conjugate gradients."""

    kronecker: bool = False

    centres_on_mode: ClassVar[bool] = True

    def plan(self, model: Any, data: Data, budget: float) -> SitePlan:
        if self.kronecker:
            return KroneckerLaplacePlan(model, data, budget)
        return SoftmaxPlan(model, data) if model.is_joint else LaplacePlan(model, data)


@dataclass(frozen=True, eq=False, repr=False)
class ExpectationPropagation(Inference):
    """The Gaussian whose marginals match the posterior's, cell by cell."""

    def plan(self, model: Any, data: Data, budget: float) -> SitePlan:
        if model.is_joint or not model.is_log_concave:
            raise Unsuitable(
                "solver 'ep' needs log-concave likelihoods of one cell each, so not categorical, student_t or "
                "your own; use solver='laplace' or 'variational'"
            )
        return PropagationPlan(model, data)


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
            self.__dict__["points"] = read_only(as_points("points", self.points).copy())
            if not len(self.points):
                raise ValueError("points is empty; expected a count, or at least one inducing point")
        for name in ("batch", "rows") if self.points is None or np.ndim(self.points) else ("batch", "rows", "points"):
            require_count(name, getattr(self, name))
            self.__dict__[name] = int(getattr(self, name))

    def plan(self, model: Any, data: Data, budget: float) -> VariationalPlan:
        points = self.points
        if points is None:
            # A sweep costs m · points² a row for independent functions, and m³ · points² for correlated ones.
            affordable = INDUCING_POINTS * (2 / model.m) ** 0.5 if model.is_uncorrelated else MOST_VALUES / model.m
            points = int(np.clip(affordable, FEWEST_POINTS, INDUCING_POINTS))
        elif not isinstance(points, int):
            points = as_points("points", points, data.d)
        return VariationalPlan(model, data, points, self.batch)

    def learning_rows(self, model: LatentModel, data: Data) -> int:
        return self.rows if model.is_uncorrelated else max(1, self.rows // data.m)

    def coarser(self, plan: VariationalPlan) -> Inference:
        can_shrink = plan.chooses and plan.most_points > FEWEST_SCOUT_POINTS
        return Variational(max(plan.most_points // 2, FEWEST_SCOUT_POINTS)) if can_shrink else self


NAMED: dict[str, Inference] = {
    "laplace": Laplace(),
    "ep": ExpectationPropagation(),
    "variational": Variational(),
    "kronecker": Laplace(kronecker=True),
    "inducing": Variational(),
}
UNSPARSE = ("exact", "dense")


def is_inference(solver: Any) -> bool:
    """Whether the solver needs a likelihood object, even a Gaussian one."""
    return isinstance(solver, Inference) or isinstance(solver, str) and solver in ("laplace", "ep", "variational")


def check_inference(solver: Any, likelihood: Any) -> None:
    names = ["auto", *UNSPARSE, *NAMED]
    if not isinstance(solver, Inference) and solver not in names:
        raise ValueError(
            f"solver is {solver!r}, which cannot take the likelihood {likelihood!r}; expected one of {names}, or "
            "Laplace, ExpectationPropagation or Variational from fastgp.solvers"
        )


def method_for(model: LatentModel, data: Data, solver: str | Inference, budget: float) -> Inference:
    if model.is_joint and not model.is_uncorrelated:
        raise Unsuitable(
            "the categorical likelihood needs an input kernel, which all classes share, or Independent(...); "
            "it cannot correlate the classes' latent functions"
        )
    if solver not in ("auto", *UNSPARSE):
        return NAMED[solver] if isinstance(solver, str) else solver
    kinds = {type(part.likelihood) for part in model.likelihoods}
    dense = NAMED["ep" if Bernoulli in kinds and kinds <= {Bernoulli, Gaussian} else "laplace"]
    if solver in UNSPARSE:
        return dense
    if model.is_joint:
        return NAMED["variational"]
    if _affords(dense, model, data, budget, DENSE_FLOPS):
        return dense
    has_few_cells = data.m > 1 and data.count <= MOST_KRONECKER_CELLS
    if has_few_cells and _affords(NAMED["kronecker"], model, data, budget, KRONECKER_FLOPS):
        return NAMED["kronecker"]
    return NAMED["variational"]


def for_objective(solver: str | Inference, objective: str) -> str | Inference:
    return "variational" if objective == "loo" and solver == "auto" else solver


def _affords(method: Inference, model: LatentModel, data: Data, budget: float, most_flops: float) -> bool:
    try:
        plan = method.plan(model, data, budget)
    except Unsuitable:
        return False
    return plan.flops <= most_flops and plan.memory <= budget


def finer_than(found: Factorisation | None, budget: float) -> Inference | None:
    """Where inducing points miss much of f, a method that misses less and is still practical."""
    if not isinstance(found, Sparse) or found.shortfall() < MOST_SHORTFALL:
        return None
    model, data = found.model, found.plan.data
    dense = [] if model.is_joint else [method_for(model, data, "dense", budget)]
    methods = [*dense, Variational(2 * found.plan.most_points)]
    return next((method for method in methods if _affords(method, model, data, budget, FINER_FLOPS)), None)


def choose_inference(model: LatentModel, data: Data, solver: str | Inference, budget: float) -> SitePlan:
    """A plan that fits in memory."""
    plan = method_for(model, data, solver, budget).plan(model, data, budget)
    work = f"the {plan.name} solver on {data.count:,} values"
    require_memory(plan.memory, work, budget, "raise max_memory, or use solvers.Variational with fewer points")
    return plan
