"""Choosing the Matérn smoothness by evidence."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from fastgp.fitting.objective import Outcome
from fastgp.fitting.optimise import descend
from fastgp.fitting.prior import AnyPrior
from fastgp.fitting.search import Fitted, Search
from fastgp.kernels import SE, Matern12, Matern32, Matern52

# From rough to smooth, each with the logarithm of the length scale at which it typically fits the same data.
LADDER: dict[type, float] = {Matern12: 1.5, Matern32: 0.45, Matern52: 0.0, SE: -0.45}
ROUGH_TOLERANCE = 0.3  # nats; enough to rank the candidates
MARGIN = 1.0  # nats by which a candidate must win
DECISIVE = 10.0  # nats; after such a lead on a sample, all the rows can only reveal a roughness too fine for it
ROUGHER, SMOOTHER = -1, 1


def smoothness_of(part: Any) -> Any:
    """The class of its first Matérn kernel, or None."""
    return next((type(inner) for _, inner in part.walk() if type(inner) in LADDER), None)


def with_smoothness(part: Any, kind: type) -> Any:
    """The component with each of its Matérn kernels turned into `kind`."""
    if type(part) in LADDER:
        return part.recast(kind)
    children = {name: with_smoothness(child, kind) for name, child in part.children()}
    return part.with_children(children) if children else part


def fit_with_smoothness(search: Search[AnyPrior], directions: tuple[int, ...]) -> Fitted[AnyPrior]:
    """Fit the search's kernel roughly, then walk along the ladder from its optimum for as long as that pays.

    A candidate is dropped as soon as its first steps show that it cannot win, often after one evaluation.
    """
    kinds, lengths = list(LADDER), search.coordinates.with_role("length")
    rough = max(search.tolerance, ROUGH_TOLERANCE)
    best: Outcome = search.best(rough)
    lead = math.inf
    rung = first = kinds.index(smoothness_of(search.prior))
    for direction in directions:
        while 0 <= rung + direction < len(kinds) and (rung - first) * direction >= 0:
            kind, u = kinds[rung + direction], best.point.u.copy()
            u[lengths] += LADDER[kind] - LADDER[kinds[rung]]
            candidate, u = search.variant(with_smoothness(search.prior, kind)), search.coordinates.clipped(u)
            to_beat = search.coordinates.penalty(u)[0] - best.point.log_likelihood - MARGIN
            outcome = candidate.descend_from(u, rough, to_beat)
            # Priors are left out: that of the length scales would favour rough kernels, whose scales are longer.
            if outcome is None:
                break
            gain = outcome.point.log_likelihood - best.point.log_likelihood
            if gain < MARGIN:
                lead = min(lead, -gain - outcome.promised)
                break
            lead = gain
            search, best, rung = candidate, outcome, rung + direction
    if search.tolerance < rough and not best.promised < search.tolerance:
        best = descend(best.point, search.tolerance)
    return replace(search.fitted(best), lead=lead).noting(f"{kinds[rung].__name__}, by evidence")


def fit_search(search: Search[AnyPrior], smoothness: bool, scout: Fitted[Any] | None = None) -> Fitted[AnyPrior]:
    """With `smoothness`, that is chosen too. A `scout` is a fit to fewer rows: the search starts where it ended."""
    if scout is not None:
        if smoothness:
            search = search.variant(with_smoothness(search.prior, smoothness_of(scout.prior)))
        search = search.starting_at(search.model.layout.pack(scout.prior.parameters))
    if not smoothness:
        return search.fitted(search.best(search.tolerance))
    return fit_with_smoothness(search, (ROUGHER,) if scout and scout.lead >= DECISIVE else (ROUGHER, SMOOTHER))
