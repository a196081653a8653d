"""The move along the ladder of Matérn kernels."""

from __future__ import annotations

from typing import Any

from fastgp.fitting.problem import label_outputs
from fastgp.kernels import SE, Matern12, Matern32, Matern52
from fastgp.selection.columns import is_scarce, more_columns
from fastgp.selection.policy import POLICY
from fastgp.selection.search import Loss, Search

# From rough to smooth, each with the logarithm of the length scale at which it typically fits the same data.
LADDER: dict[type, float] = {Matern12: 1.5, Matern32: 0.45, Matern52: 0.0, SE: -0.45}


def smoothness_of(part: Any) -> Any:
    """The class of its first Matérn kernel, or None."""
    return next((type(inner) for _, inner in part.walk() if type(inner) in LADDER), None)


def with_smoothness(part: Any, kind: type) -> Any:
    """The component with each of its Matérn kernels turned into `kind`."""
    if type(part) in LADDER:
        return part.recast(kind)
    children = {name: with_smoothness(child, kind) for name, child in part.children()}
    return part.with_children(children) if children else part


def _steps(search: Search, step: int) -> bool:
    """Whether the next rung in that direction takes the lead. It starts as far from the leader as it last ended."""
    leader, kinds = search.leader, list(LADDER)
    rung = kinds.index(now := smoothness_of(leader.problem.prior)) + step
    if not 0 <= rung < len(kinds) or not search.is_in_race((kind := kinds[rung]).__name__):
        return False
    u = leader.point.u.copy()
    u[leader.problem.coordinates.with_role("length")] += LADDER[kind] - LADDER[now]
    if (offset := search.losses.get(kind.__name__, Loss()).offset) is not None:
        u = leader.point.u + offset
    problem = leader.problem.but(with_smoothness(leader.problem.prior, kind))
    # Where a function has kinks, SE pays for them far away, which small sets of neighbours do not see.
    handicap = step * (SE in (kind, now)) * POLICY.local_bias * search.stage.terms
    if step > 0 and not search.stage.is_whole:  # a tie goes to the smoother, which needs fewer inducing points later
        handicap -= POLICY.margin
    challenger = search.challenge(u, problem, leader.point.objective.free, is_near=True, handicap=handicap)
    if challenger is None:
        return False
    has_won = challenger is search.leader
    search.record_loss((now if has_won else kind).__name__, leader if has_won else challenger)
    return has_won


def other_smoothness(search: Search) -> None:
    """Step along the ladder, one way or else the other, for as long as that wins."""
    problem = search.leader.problem
    if any(label_outputs(problem.prior, problem.data.m)) and is_scarce(problem):
        return  # so few labels cannot tell
    # Few values seldom show roughness, so there the smoother kernel is the likelier to win.
    directions = (1, -1) if problem.data.count < POLICY.fewest_values else (-1, 1)
    for step in directions if smoothness_of(problem.prior) else ():
        if _steps(search, step):
            while _steps(search, step):
                pass
            more_columns(search)  # a kernel that fits better may see more
            return
