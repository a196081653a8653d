"""The one search: at each stage the leader is fitted again, and then every move may challenge it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.fitting.objective import ALL, Objective, Point
from fastgp.fitting.optimise import descend
from fastgp.fitting.options import Fitted
from fastgp.fitting.problem import Problem
from fastgp.fitting.report import Report
from fastgp.selection.candidate import Candidate, complexity
from fastgp.selection.policy import POLICY
from fastgp.selection.schedule import Stage
from fastgp.solvers.protocol import Factorisation

Move = Callable[["Search"], None]  # it looks at the leader, and calls `challenge` for each candidate that it proposes


class Loss(NamedTuple):
    """How a named proposal last fared."""

    offset: Array | None = None  # from the leader's point to its own
    deficit: float = -math.inf  # nats
    out_until: float = 0  # it is not tried again on so many rows, or fewer


class Search:
    leader: Candidate
    stage: Stage

    def __init__(self, problem: Problem[Any], moves: Sequence[Move]) -> None:
        self.problem, self.moves, self.rows_seen = problem, moves, 0
        self.losses: dict[str, Loss] = {}
        self.first_score = -math.inf  # for each value, where the search began

    def branch(self) -> Search:
        """A copy, to take through other stages."""
        other = copy.copy(self)
        other.losses = dict(self.losses)
        return other

    def run(
        self, stages: Sequence[Stage], moves: Sequence[Move] | None = None, rivals: Sequence[Candidate] = ()
    ) -> Search:
        """Race on each stage in turn. Each starts from the best of the leader and any `rivals` from other stages."""
        for stage in stages:
            self._enter(stage, rivals)
            for move in self.moves if moves is None else moves:
                move(self)
        return self

    def _enter(self, stage: Stage, rivals: Sequence[Candidate]) -> None:
        is_first, problem = not self.rows_seen, self.problem
        # The user's values may come from a fit to all the rows, which a subset cannot improve on.
        starts = [(problem, problem.start)] if is_first or problem.is_warm and stage.is_whole else []
        if not is_first:
            self.leader.point.release()
            starts += [(rival.problem, rival.point.u) for rival in (self.leader, *rivals)]
        self.stage, self.rows_seen = stage, stage.data.n
        points = ((own, point) for own, u in starts if (point := self.at(own, u)))
        problem, start = min(points, key=lambda found: found[1].value, default=(problem, None))
        if (start := start or self.at(problem, problem.fresh_start)) is None:
            raise ValueError(f"the likelihood is not finite at the starting parameters of {problem.prior!r}")
        self.first_score = start.score / stage.data.count if is_first else self.first_score
        self.leader = self._descended(problem, start, -math.inf)

    def begin(self, stage: Stage, problem: Problem[Any], u: Array, free: Indices | slice, rival: float) -> bool:
        """Take a first stage from u, and say whether the score reached that of another search's leader."""
        self.stage, self.rows_seen = stage, stage.data.n
        if (start := self.at(problem, u, free)) is None:
            return False
        self.first_score, self.leader = start.score / stage.data.count, self._descended(problem, start, rival)
        return self.leader.outcome.converged and self.leader.point.score > rival

    def at(self, problem: Problem[Any], u: Array, free: Indices | slice = ALL, carried: Any = None) -> Point | None:
        stage, coordinates, progress = self.stage, problem.coordinates, problem.options.progress
        evaluate, count = stage.likelihood(problem.model), stage.data.count
        objective = Objective(coordinates, evaluate, free, progress, stage.is_frugal, stage.slack, count)
        return objective.at(coordinates.clipped(u), carried)

    def _descended(self, problem: Problem[Any], start: Point, rival: float) -> Candidate:
        # Where steps are dear, the leader goes all the way at once, and so keeps its secants.
        rough = self.stage.slack if self.stage.slack and rival == -math.inf else POLICY.rough
        outcome = descend(start, max(rough, problem.tolerance, self.stage.least_tolerance), rival)
        candidate = Candidate(problem, outcome, complexity(outcome.point))
        if self.stage.is_frugal:
            outcome.point.release()
        return candidate

    def challenge(
        self,
        u: Array,
        problem: Problem[Any] | None = None,
        free: Indices | slice = ALL,
        is_near: bool = False,
        is_patient: bool = False,
        handicap: float = 0.0,
    ) -> Candidate | None:
        """Descend from u, and take the lead if that wins. None if the likelihood cannot be evaluated there.

        A challenger is given up as soon as its steps show that it cannot win, unless it `is_patient`. One that
        `is_near` the leader shares its sites and neighbours, which makes the comparison a paired one. If it proves
        worse than the search's own start it was not near after all: it starts afresh, and its first steps show nothing.
        """
        leader, problem = self.leader, problem or self.leader.problem
        start = self.at(problem, u, free, leader.point.carried if is_near else None)
        if is_near and (start is None or start.score < min(self.first_score * self.stage.data.count, self._far_behind)):
            u = u.copy()
            u[free] = problem.fresh_start[free]
            start, is_patient = self.at(problem, u, free), True
        if start is None:
            return None
        to_beat = leader.merit + POLICY.margin + handicap
        allowance = 0.0
        if start.affords_curvature:
            start.gradient()  # first, since its pass over the kernel serves the curvature too
            allowance = min(leader.complexity, complexity(start))
        challenger = self._descended(problem, start, -math.inf if is_patient else to_beat + allowance)
        if challenger.merit > to_beat and challenger.outcome.converged >= leader.outcome.converged:
            self.leader = challenger
        return challenger

    @property
    def _far_behind(self) -> float:
        return self.leader.point.score - POLICY.decisive

    def is_in_race(self, name: str) -> bool:
        return self.rows_seen > self.losses.get(name, Loss()).out_until

    def retire(self, name: str, for_good: bool = False) -> None:
        """Until there are more rows, which may show finer detail."""
        self.losses[name] = Loss(out_until=math.inf if for_good else self.rows_seen)

    def record_loss(self, name: str, loser: Candidate) -> None:
        """One that loses decisively, and by more than it did on fewer rows, sits out the next stage."""
        deficit, before = self.leader.merit - loser.merit - loser.outcome.promised, self.losses.get(name)
        is_falling_back = before is not None and deficit > before.deficit
        out_until = (deficit > POLICY.decisive) * self.rows_seen * POLICY.growth ** (1.5 * is_falling_back)
        self.losses[name] = Loss(loser.point.u - self.leader.point.u, deficit, out_until)

    def finished(self) -> Fitted[Any]:
        """The leader, taken to the full tolerance."""
        problem, outcome, data = self.leader.problem, self.leader.outcome, self.stage.data
        tolerance = problem.options.tolerance or max(problem.tolerance, self.stage.least_tolerance, self.stage.slack)
        if not (outcome.converged and outcome.promised < tolerance):
            outcome = descend(outcome.point, tolerance)
            self.leader = Candidate(problem, outcome, complexity(outcome.point))
        point, count = outcome.point, problem.options.progress.count
        at_bounds = problem.coordinates.at_bounds(point.u, point.objective.free)
        freedom = float(np.fmin(self.leader.complexity, data.count)) * problem.options.priors  # NaN after an overflow
        optimism, is_pooled = self.leader.optimism(data.count), problem.coordinates.shared is not None
        report = Report(outcome.converged, outcome.reason, count, at_bounds, (), optimism, freedom, is_pooled)
        found = point.evaluation if data is problem.data and not problem.prior.is_latent else None
        is_final = isinstance(found, Factorisation) and (found.plan.exact or problem.prior.solver != "auto")
        return Fitted(self.leader.prior, report, -point.value, found if is_final else None)  # type: ignore[arg-type]
