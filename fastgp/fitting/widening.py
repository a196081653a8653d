"""Widening a fit whose parameters are many for its values.

f parameters fitted to n values absorb about f/n of their variance, as in least squares, so the intervals are too
narrow. Multiplying the signal and the noise by n/(n − f) makes up for that, and leaves every mean as it was.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from fastgp.fitting.prior import AnyPrior
from fastgp.fitting.search import Fitted
from fastgp.kernels import ICM, Independent, Product, Sum

NEGLIGIBLE, MOST = 0.05, 0.9  # of f/n. The factor rises from 1 at the first, so that most fits stay at their optimum
LEAST_FACTOR = 1.02  # a smaller one is not worth another factorisation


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
    """For a default kernel and noise, both learned from `count` values."""
    factor, prior = (1 - NEGLIGIBLE) / (1 - min(fitted.freedom / count, MOST)), fitted.prior
    if factor < LEAST_FACTOR:
        return fitted
    prior = prior.replace(kernel=_scaled(prior.kernel, factor), noise=factor * prior.noise)
    return replace(fitted, prior=prior, factorisation=None, widening=factor)
