"""What the approximate solvers share."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastgp.arrays import Array, Mask
from fastgp.data import Data
from fastgp.model import Model
from fastgp.solvers.pooled import plan_pooled
from fastgp.solvers.protocol import Plan, Planner, Unsuitable


def require_count(name: str, value: Any) -> None:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} is {value!r}; expected a whole number from 1 up")


def pooled_if_possible(planner: Planner, model: Model, data: Data, budget: float) -> Plan:
    try:
        return plan_pooled(planner, model, data, budget)
    except Unsuitable:
        return planner(model, data, budget)


def inverse_among(matrices: Array, kept: Mask) -> Array:
    """Each matrix's inverse among its kept entries, with zeros elsewhere."""
    both = kept[:, :, None] & kept[:, None, :]
    if kept.shape[1] == 1:
        return both / np.where(both, matrices, 1)
    return np.linalg.inv(np.where(both, matrices, np.eye(kept.shape[1]))) * both
