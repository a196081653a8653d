"""How a fit ended."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting.noise_profile import NoiseProfile

SEARCHABLE = ("kernel", "noise", "mean", "warp", "input_warp")


@dataclass(frozen=True)
class Report:
    converged: bool
    reason: str
    evaluations: int  # of the likelihood, over every start and every model tried
    at_bounds: tuple[str, ...] = ()  # paths of parameters
    choices: tuple[str, ...] = ()  # what the fit decided for itself
    optimism: float = 1.0  # errors on new rows over those of left-out values, which the parameters have seen
    freedom: float = 0.0  # how many values the parameters used up. If none, predictions take them as known
    pooled: bool = False  # whether a prior held the length scales near to one another
    noise: NoiseProfile | None = field(default=None, compare=False, repr=False)
    # Values that the fit turned into gaps, as rows of (row, output, value).
    wild: Array | None = field(default=None, compare=False, repr=False)
    repeated: Array | None = field(default=None, compare=False, repr=False)  # later copies of a whole table
    support: tuple[float | None, float | None] = (None, None)  # the limits that Y was found to keep within
    # The model's fields that the default filled, if it chose more than one stationary kernel. A refit fills them anew.
    searched: tuple[str, ...] = ()

    @staticmethod
    def of_parts(
        reports: Iterable[Report], evaluations: int, at_bounds: tuple[str, ...] = (), choices: tuple[str, ...] = ()
    ) -> Report:
        """For a model made of several fits, which has converged only if each has."""
        reports = list(reports)
        optimism = math.prod(report.optimism for report in reports) ** (1 / len(reports))
        worst = min(reports, key=lambda report: report.converged)
        freedom = sum(report.freedom for report in reports)
        return Report(worst.converged, worst.reason, evaluations, at_bounds, choices, optimism, freedom)

    @property
    def set_aside(self) -> Array:
        return np.vstack([np.empty((0, 3)), *(cells for cells in (self.wild, self.repeated) if cells is not None)])

    @property
    def bears_on_refits(self) -> bool:
        """Whether the fit found more than its parameters say."""
        return bool(self.searched or self.noise) or self.wild is not None or self.support != (None, None)

    def __str__(self) -> str:
        ending = "converged" if self.converged else "did not converge"
        bounds = f"; at a bound: {', '.join(self.at_bounds)}" if self.at_bounds else ""
        return f"{ending} in {self.evaluations} evaluations ({self.reason}){bounds}"
