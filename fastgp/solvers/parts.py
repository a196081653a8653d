"""Reaching the factorisations that do the work, inside those that only rearrange rows or outputs."""

from collections.abc import Callable

import numpy as np

from fastgp.arrays import Array
from fastgp.solvers.groups import Groups
from fastgp.solvers.protocol import Factorisation
from fastgp.solvers.regrouped import Regrouped


def by_part(factorisation: Factorisation, compute: Callable[[Factorisation], Array], axis: int) -> Array:
    """Something about new points, from each independent group of outputs on its pooled rows, joined along `axis`."""
    if isinstance(factorisation, Regrouped):
        return by_part(factorisation.inner, compute, axis)
    if not isinstance(factorisation, Groups):
        return compute(factorisation)
    joined = np.concatenate([by_part(part, compute, axis) for part in factorisation.parts], axis)
    return joined.take(np.argsort(np.concatenate(factorisation.plan.groups)), axis)
