"""The Vecchia approximation: each value is conditioned on a few neighbours, so cost is linear in their number."""

from fastgp.solvers.vecchia.solver import Vecchia

__all__ = ["Vecchia"]
