"""Ways of solving. `GP(solver="auto")` picks among them; pass one of these objects to insist on it."""

from fastgp.solvers.dense import Dense
from fastgp.solvers.kronecker import Kronecker
from fastgp.solvers.protocol import Solver

__all__ = ["Dense", "Kronecker", "Solver"]
