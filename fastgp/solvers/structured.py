"""The solvers that rest on Kronecker structure, as a user names and configures them."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

from fastgp.data.dataset import Data
from fastgp.lowering.model import Model
from fastgp.solvers.gaps import IterativePlan, SchurPlan
from fastgp.solvers.grid import plan_grid
from fastgp.solvers.kronecker import KroneckerPlan
from fastgp.solvers.protocol import Plan, Solver, Unsuitable


def _exactly(whole: KroneckerPlan) -> Plan:
    return whole if whole.data.is_complete else SchurPlan(whole)


@dataclass(frozen=True, eq=False, repr=False)
class Kronecker(Solver):
    """Exact, for one ICM term with few gaps.

    `method` is "cholesky" (a factor per output), "band" (one reduction to a band, then a small factor per output),
    "eigen" (one eigendecomposition), or "auto" for the cheapest.
    """

    method: str = "auto"

    def check(self) -> None:
        if self.method not in ("auto", "cholesky", "band", "eigen"):
            raise ValueError(f"method is {self.method!r}; expected 'auto', 'cholesky', 'band' or 'eigen'")

    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        return _exactly(KroneckerPlan(model, data, budget, self.method))


@dataclass(frozen=True, eq=False, repr=False)
class Grid(Solver):
    """Exact, for inputs on a grid with few holes, in any row order, and a kernel that is a product over its axes."""

    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        return plan_grid(model, data, _exactly)


@dataclass(frozen=True, eq=False, repr=False)
class ConjugateGradients(Solver):
    """For one ICM term, or a grid, with many gaps. Means are exact to a relative residual of 1e-10.

    The likelihood, its gradient and the gaps' share of each variance are estimated from `probes` random vectors.
    """

    probes: int = 64
    seed: int = 0

    def check(self) -> None:
        if not isinstance(self.probes, int) or self.probes < 1:
            raise ValueError(f"probes is {self.probes!r}; expected a whole number from 1 up")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise ValueError(f"seed is {self.seed!r}; expected a whole number from 0 up")

    def _iteratively(self, whole: KroneckerPlan) -> Plan:
        return whole if whole.data.is_complete else IterativePlan(whole, self.probes, self.seed)

    def plan(self, model: Model, data: Data, budget: float) -> Plan:
        try:
            return plan_grid(model, data, self._iteratively)
        except Unsuitable:
            return self._iteratively(KroneckerPlan(model, data, budget, "eigen"))
