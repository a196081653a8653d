"""Inducing points: the function is summarised by its values at a few cells, which suits a smooth one."""

from fastgp.solvers.inducing.solver import Inducing

__all__ = ["Inducing"]
