"""Taking a search through all its stages, whatever the size of the data and the likelihood."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fastgp.data.dataset import Data
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.prior import Prior
from fastgp.fitting.problem import Problem
from fastgp.inference.choice import choose_inference, finer_than, method_for
from fastgp.selection.columns import fewer_columns, more_columns, pooled_lengths
from fastgp.selection.large import finish_large
from fastgp.selection.policy import POLICY
from fastgp.selection.schedule import Stage, leading_to, stage_on, subset
from fastgp.selection.search import Move, Search
from fastgp.selection.smoothness import other_smoothness
from fastgp.selection.starts import dormant_terms, finer_scales, fresh_start, random_starts
from fastgp.solvers.protocol import Differentiable

STARTS: tuple[Move, ...] = (fresh_start, dormant_terms, finer_scales, more_columns, random_starts)


def new_search(prior: Prior, data: Data, options: Options) -> Search:
    """A kernel that the user named is never changed. A warm fit may pool, as the fit that it came from might have."""
    problem = Problem(prior, data, options)
    moves = list(STARTS)
    if not prior.is_latent or options.is_default and options.effort != "quick":
        moves += [fewer_columns, *([pooled_lengths] if options.is_default or problem.is_warm else [])]
    moves += [other_smoothness] if options.is_default else []
    return Search(problem, [fewer_columns] if options.is_continued else moves)


def _learning_rows(problem: Problem[Any]) -> Data:
    prior, data, model = problem.prior, problem.data, problem.model
    return subset(problem, method_for(model, data, prior.solver, prior.max_memory).learning_rows(model, data))  # type: ignore[arg-type]


def first_stage(problem: Problem[Any]) -> Stage | None:
    """The one with which `finish` would begin, or an exact one like it."""
    if last := stage_on(problem, _learning_rows(problem) if problem.prior.is_latent else problem.data):
        return leading_to(problem, last)[0]
    rows = POLICY.sample / POLICY.growth * problem.data.n / problem.data.count
    stage = stage_on(problem, subset(problem, rows))
    return stage and replace(stage, is_whole=False)


def finish(search: Search, last_moves: Sequence[Move] = ()) -> Fitted[Any]:
    """Run the stages that remain. `last_moves` are tried on all the rows only."""
    problem = search.problem
    if problem.prior.is_latent:
        return _finish_latent(search)
    if not search.rows_seen or search.stage.data is not problem.data:
        if (last := stage_on(problem, problem.data)) is None:
            return finish_large(search)
        _run_up_to(search, last)
    for move in last_moves:
        move(search)
    return search.finished()


def _run_up_to(search: Search, last: Any) -> None:
    problem = search.problem
    stages = [last] if problem.options.is_continued else leading_to(problem, last, search.rows_seen)
    search.run(stages)


def _finish_latent(search: Search) -> Fitted[Any]:
    """The final factorisation starts afresh, so that a loaded posterior makes the same one."""
    problem, prior, data = search.problem, search.problem.prior, search.problem.data
    model: Any = problem.model
    method = method_for(model, data, prior.solver, prior.max_memory)
    if problem.options.objective == "loo" and not method.leaves_out:
        raise ValueError(f"objective='loo' under the likelihood {prior.likelihood!r} needs solver='variational'")
    rows = _learning_rows(problem)
    if search.rows_seen < rows.n:
        _run_up_to(search, stage_on(problem, rows))
    fitted = search.finished()
    search.leader.point.release()
    final = factorise_latent(fitted.prior, data)
    if prior.solver == "auto" and (finer := finer_than(final, prior.max_memory)):
        del final
        again = Search(Problem(problem.asked.replace(solver=finer), data, problem.options), search.moves)
        fitted = _finish_latent(again)
        search.leader = again.leader
        return fitted.noting(f"{finer!r}, since the default inducing points missed too much")
    if not final.converged:
        reason = f"the {final.plan.name} iteration missed its tolerance"
        fitted = replace(fitted, report=replace(fitted.report, converged=False, reason=reason))
    notes = [f"parameters learned from {rows.n:,} of the rows"] if rows.n < data.n else []
    return replace(fitted, factorisation=final).noting(*notes)


def factorise_latent(prior: Prior, data: Data) -> Differentiable:
    model: Any
    model, theta = prior.lower(data)
    return choose_inference(model, data, prior.solver, prior.max_memory).factor(theta)
