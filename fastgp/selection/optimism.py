"""Widening a fit whose parameters are many for its values.

f parameters fitted to n values absorb about f/n of their variance, as in least squares, so the intervals are too
narrow. Multiplying the signal and the noise by n/(n − f) makes up for that, and leaves every mean as it was.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from fastgp.fitting.options import Fitted
from fastgp.fitting.prior import AnyPrior
from fastgp.kernels import ICM, Independent, Product, Sum
from fastgp.selection.candidate import Candidate
from fastgp.selection.policy import POLICY


def optimism(candidate: Candidate, count: int) -> float:
    """The ratio of errors on new rows to those of left-out values. Its square is about e for each nat a value."""
    return math.exp(min(1.0, candidate.complexity / count) / 2)


def _scaled(kernel: Any, factor: float) -> Any:
    if isinstance(kernel, Sum | Independent):
        return kernel.replace(kernels=tuple(_scaled(part, factor) for part in kernel.kernels))
    if isinstance(kernel, Product):
        return Product((_scaled(kernel[0], factor), *kernel.kernels[1:]))
    if not isinstance(kernel, ICM):
        return kernel.replace(variance=factor * kernel.variance)
    if kernel.rank is None:
        return kernel.replace(B=factor * kernel.B)
    return kernel.replace(W=math.sqrt(factor) * kernel.W, kappa=factor * kernel.kappa)


def widened(fitted: Fitted[AnyPrior], count: int) -> Fitted[AnyPrior]:
    """For a default kernel and noise, both learned from `count` values. Most fits stay at their optimum."""
    share, prior = min(fitted.freedom / count, 1 - 2 * POLICY.negligible), fitted.prior
    if (factor := (1 - POLICY.negligible) / (1 - share)) < POLICY.worse:
        return fitted
    prior = prior.replace(kernel=_scaled(prior.kernel, factor), noise=factor * prior.noise)
    return replace(fitted, prior=prior, factorisation=None).noting(f"variances × {factor:.2f}, for so few values")
