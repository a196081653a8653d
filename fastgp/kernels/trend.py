"""A linear kernel that does not depend on where the inputs have their zero."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.arrays import as_floats, read_only
from fastgp.kernels.base import resolve_positions
from fastgp.kernels.inputs import Scaled
from fastgp.lowering import factors
from fastgp.lowering.factors import Factor
from fastgp.lowering.program import Known, Scope
from fastgp.lowering.scales import Guesses, Scales

SLOPE_WIDTH = 0.85  # of the default prior on each log ℓ, so that the columns mostly share the variance


@dataclass(frozen=True, eq=False, repr=False)
class Trend(Scaled):
    """variance · Σ (x − origin)(z − origin)/ℓ²: a plane through `origin`, which has a value for each column or one."""

    origin: Any = 0.0

    lowers_to = factors.Dot
    profile = "identity"

    def check(self) -> None:
        super().check()
        origin = as_floats("origin", self.origin)
        if origin.ndim > 1 or not np.isfinite(origin).all():
            raise ValueError(f"origin is {self.origin!r}; expected a finite number, or one for each column")
        self._settle(origin=read_only(origin.copy()) if origin.ndim else float(origin))

    def _completed(self, factor: Factor, scope: Scope) -> Factor:
        count = len(factor.columns)
        if np.shape(self.origin) not in ((), (count,)):
            raise ValueError(f"origin has {len(self.origin)} values but the kernel uses {count} columns")
        return replace(factor, extra=scope.layout.derive(np.size(self.origin), Known(np.ravel(self.origin))))

    def guess(self, scales: Scales) -> Guesses:
        columns = resolve_positions("columns", self.columns, scales.d)
        lengths = scales.lengths(columns, not self.ard or isinstance(self.lengthscale, float))
        slopes = replace(lengths, start=lengths.unit, centre=0.0, width=SLOPE_WIDTH, role="")
        return {"variance": scales.variance(), "lengthscale": slopes}
