"""What the approximate solvers share."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property

import numpy as np

from fastgp.arrays import Array, Mask
from fastgp.solvers.protocol import Differentiable, Predictor


def inverse_among(matrices: Array, kept: Mask) -> Array:
    """Each matrix's inverse among its kept entries, with zeros elsewhere."""
    both = kept[:, :, None] & kept[:, None, :]
    if kept.shape[1] == 1:
        return both / np.where(both, matrices, 1)
    return np.linalg.inv(np.where(both, matrices, np.eye(kept.shape[1]))) * both


class Inexact(Differentiable, Predictor):
    """A row's block of C⁻¹ is the precision of its prediction from the other rows, and α is that times the error.

    Both are worked out that way round here, so that leaving values out is as accurate as predicting new ones.
    """

    @property
    def predictor(self) -> Predictor:
        return self

    @abstractmethod
    def rows_left_out(self) -> tuple[Array, Array]:
        """The error (n, m) of predicting each row from the others, and its covariance (n, m, m)."""

    @cached_property
    def _left_out(self) -> tuple[Array, Array]:
        errors, covariances = self.rows_left_out()
        precisions = inverse_among(covariances, self.data.observed.T)
        return np.einsum("bij,bj->ib", precisions, errors), precisions

    @property
    def alpha(self) -> Array:  # type: ignore[override]
        return self._left_out[0]

    def precision_blocks(self) -> Array:
        return self._left_out[1]
