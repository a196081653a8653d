"""Preconditioned conjugate gradients on many right-hand sides at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastgp.arrays import Array

Operator = Callable[[Array], Array]  # (N, r) -> (N, r), for any r


@dataclass(frozen=True)
class Solution:
    vectors: Array  # (N, r)
    converged: bool
    steps: Array  # (iterations, r): the step lengths, zero once a column has converged
    sizes: Array  # (iterations + 1, r): each residual's squared norm under the preconditioner

    def log_forms(self) -> Array:
        """zᵀ log(M^−½ A M^−½) z with z = M^−½ b for each right-hand side b, by Lanczos quadrature."""
        forms = np.zeros(self.vectors.shape[1])
        for column in np.flatnonzero(self.sizes[0]):
            steps = self.steps[self.steps[:, column] > 0, column]
            ratios = self.sizes[1 : len(steps), column] / self.sizes[: len(steps) - 1, column]
            diagonal = 1 / steps + np.append(0, ratios / steps[:-1])
            nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(np.sqrt(ratios) / steps[:-1], -1))
            forms[column] = self.sizes[0, column] * np.dot(vectors[0] ** 2, np.log(nodes))
        return forms


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("nr,nr->r", left, right)


def conjugate_gradients(
    apply: Operator, targets: Array, precondition: Operator, tolerance: float, most_iterations: int = 2000
) -> Solution:
    """Solve A x = targets (N, r), each column until its residual has shrunk by `tolerance` under M⁻¹."""
    vectors, active = np.zeros_like(targets), np.arange(targets.shape[1])
    residuals, directions = targets.copy(), precondition(targets).copy()
    steps, sizes = [], [_dots(residuals, directions)]
    for _ in range(most_iterations):
        going = sizes[-1][active] > tolerance**2 * sizes[0][active]
        if not going.all():
            active, residuals, directions = active[going], residuals[:, going], directions[:, going]
        if not len(active):
            break
        pushed, step, size = apply(directions), np.zeros_like(sizes[0]), sizes[-1].copy()
        step[active] = size[active] / _dots(directions, pushed)
        vectors[:, active] += step[active] * directions
        residuals -= step[active] * pushed
        smoothed = precondition(residuals)
        size[active] = _dots(residuals, smoothed)
        directions = smoothed + size[active] / sizes[-1][active] * directions
        steps.append(step)
        sizes.append(size)
    converged = bool(np.all(sizes[-1] <= tolerance**2 * sizes[0]))
    return Solution(vectors, converged, np.reshape(steps, (len(steps), targets.shape[1])), np.array(sizes))
