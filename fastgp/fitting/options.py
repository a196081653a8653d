"""What a fit is asked for, and what it returns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting.report import Report
from fastgp.runtime.progress import Progress
from fastgp.solvers.protocol import Factorisation

Learned = TypeVar("Learned", covariant=True)

EFFORTS = ["quick", "standard", "thorough"]


@dataclass(frozen=True)
class Options:
    progress: Progress
    seed: Any = 0
    restarts: int = 0
    starts: str = "data"
    objective: str = "evidence"
    priors: bool = True
    tolerance: float | None = None
    effort: str = "standard"
    is_default: bool = False  # whether the kernel is the search's to choose
    may_warp: bool = True  # whether Y is still as the user gave it, with nothing beside it in its units
    unfilled: Array | None = None  # Y as the user gave it, if only a filler has put anything beside it
    is_continued: bool = False  # a later turn of one fit, whose search is over

    def __post_init__(self) -> None:
        for name, allowed in (("starts", ["data", "vague"]), ("objective", ["evidence", "loo"]), ("effort", EFFORTS)):
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} is {getattr(self, name)!r}; expected one of {allowed}")
        if not isinstance(self.restarts, int | np.integer) or self.restarts < 0:
            raise ValueError(f"restarts is {self.restarts!r}; expected a whole number from 0 up")
        if self.tolerance is not None and not self.tolerance > 0:
            raise ValueError(f"tolerance is {self.tolerance!r}; expected a positive number of nats")

    def continued(self) -> Options:
        return replace(self, restarts=0, is_continued=True)


@dataclass(frozen=True)
class Fitted(Generic[Learned]):
    prior: Learned
    report: Report
    score: float  # the log likelihood plus the log prior
    factorisation: Factorisation | None = None  # at the final parameters, if it is the one `condition` would make
    # Models to average with this one, each with its weight, heaviest first. This one has the weight that they leave.
    others: tuple[tuple[float, Fitted[Learned]], ...] = ()

    @staticmethod
    def averaging(members: Iterable[tuple[float, Fitted[Any]]]) -> Fitted[Any]:
        """For weights in any order and of any sum. The heaviest member's report speaks for all.

        A member's prior may have a warp of its own, and its factorisation is then of the warped data.
        """
        flat = [(weight * share, one) for weight, member in members for share, one in member.members if weight > 0]
        (_, first), *others = sorted(flat, key=lambda member: -member[0])
        total = sum(weight for weight, _ in flat)
        return replace(first, others=tuple((float(weight / total), one) for weight, one in others))

    @property
    def members(self) -> list[tuple[float, Fitted[Learned]]]:
        return [(1.0 - sum(weight for weight, _ in self.others), replace(self, others=())), *self.others]

    def noting(self, *choices: str) -> Fitted[Learned]:
        return replace(self, report=replace(self.report, choices=(*self.report.choices, *choices)))
