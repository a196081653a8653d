"""Ways of solving. `GP(solver="auto")` picks among them; pass one of these objects to insist on it."""

from fastgp.solvers.dense import Dense
from fastgp.solvers.inducing import Inducing
from fastgp.solvers.methods import ExpectationPropagation, Laplace, Variational
from fastgp.solvers.protocol import Solver
from fastgp.solvers.structured import ConjugateGradients, Grid, Kronecker
from fastgp.solvers.vecchia import Vecchia

__all__ = [
    "ConjugateGradients",
    "Dense",
    "ExpectationPropagation",
    "Grid",
    "Inducing",
    "Kronecker",
    "Laplace",
    "Solver",
    "Variational",
    "Vecchia",
]
