"""One result against another, on the folds that both have."""

from dataclasses import dataclass

import numpy as np

from bench.league.entry import Floats
from bench.league.records import Result

# A change counts beyond two standard errors, since one would flag a sixth of unchanged sets, and beyond rounding.
STANDARD_ERRORS = 2
NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Change:
    """Ours less theirs, so that above 0 is worse, with its paired standard error."""

    size: float
    noise: float

    @property
    def clear(self) -> bool:
        return abs(self.size) > max(STANDARD_ERRORS * self.noise, NEGLIGIBLE)

    @property
    def worse(self) -> bool:
        return self.clear and self.size > 0


@dataclass(frozen=True)
class Comparison:
    error: Change  # of the logarithm
    nld: Change
    time: float  # a ratio of CPU times


def ratio(ours: Result, theirs: Result, name: str) -> float:
    shared = min(len(ours.folds), len(theirs.folds))
    return max(ours.mean(name, shared) or 0, 1e-300) / max(theirs.mean(name, shared) or 0, 1e-300)


def _repeats(result: Result, name: str, shared: int) -> Floats:
    """One or two folds say little about noise, so their parts stand in."""
    folds = result.folds[:shared]
    return np.hstack([scores.get(f"{name} parts", scores[name]) if shared < 3 else scores[name] for scores in folds])


def _standard_error(differences: Floats) -> float:
    return float(differences.std(ddof=1) / np.sqrt(len(differences))) if len(differences) > 1 else np.inf


def compare(ours: Result, theirs: Result) -> Comparison | None:
    if not (shared := min(len(ours.folds), len(theirs.folds))):
        return None
    (a, b), (c, d) = ([_repeats(result, name, shared) for result in (ours, theirs)] for name in ("error", "nld"))
    return Comparison(
        Change(float(np.log(ratio(ours, theirs, "error"))), _standard_error(a / a.mean() - b / b.mean())),
        Change(ours.mean("nld", shared) - theirs.mean("nld", shared), _standard_error(c - d)),
        ratio(ours, theirs, "cpu"),
    )
