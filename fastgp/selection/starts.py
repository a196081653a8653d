"""Moves that start the same model from elsewhere: where the data suggest, where the residuals do, or at random."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fastgp.arrays import Array, Indices, evenly_spaced
from fastgp.data.dataset import Data
from fastgp.fitting.optimise import descend
from fastgp.fitting.problem import Problem
from fastgp.linalg import sqdist
from fastgp.linalg.memory import require_memory
from fastgp.runtime.parallel import spread, worker_count
from fastgp.runtime.progress import Progress
from fastgp.selection.policy import POLICY
from fastgp.selection.residuals import agreement, beyond_chance, probed_rows
from fastgp.selection.search import Search


def fresh_start(search: Search) -> None:
    """So that a warm fit is never worse than a fresh one."""
    problem = search.leader.problem
    if problem.is_warm and search.is_in_race("fresh") and not np.array_equal(problem.start, problem.fresh_start):
        search.challenge(problem.fresh_start, is_patient=True)
        search.retire("fresh", for_good=True)


def dormant_terms(search: Search) -> None:
    """Switch on parameters that started small and stayed so. On their plateau no slope shows what they might gain."""
    problem, u = search.leader.problem, search.leader.point.u.copy()
    for path, where in problem.coordinates.spans.items():
        if (awake := problem.guesses[path].awake) is not None and np.median(u[where]) < awake - 1:
            u[where] = np.maximum(u[where], awake)
    if not np.array_equal(u, search.leader.point.u):
        search.challenge(u)


def _among_nearest(alpha: Array | None, data: Data, x_std: Array) -> tuple[float, float]:
    """How well α agrees between nearest rows, and their typical distance as the coordinate of a length scale."""
    probed, others = evenly_spaced(data.n, 250), evenly_spaced(data.n, POLICY.terms)
    scale = np.where(x_std > 0, x_std, 1.0) * np.sqrt(np.count_nonzero(x_std))
    distances = sqdist(data.X.take(probed, axis=0), data.X.take(others, axis=0), scale)
    distances[distances == 0] = np.inf
    nearest = distances.argmin(axis=1)
    gaps = np.sort(distances[np.arange(len(probed)), nearest])
    score = math.inf if alpha is None else float(agreement(alpha[:, probed] * alpha[:, others[nearest]]).max())
    return score, 0.5 * math.log(gaps[len(gaps) // 2])


def _along_columns(alpha: Array, data: Data) -> Array:
    """For each column, how well α agrees between rows that are next to each other in it."""
    rows = probed_rows(data)
    ordered = alpha.take(rows[data.X.take(rows, axis=0).T.argsort(axis=1)], axis=1)
    return agreement(ordered[:, :, 1:] * ordered[:, :, :-1]).max(axis=0)


def finer_scales(search: Search) -> None:
    """Start from shorter length scales, if the fit may have called structure noise.

    When a fit explains the data, neighbours' values of α are uncorrelated, or negatively so. Structure that it has
    missed is left in α, and neighbours agree. A likelihood that has no α gets no benefit of the doubt.
    """
    problem, point, data = search.leader.problem, search.leader.point, search.stage.data
    coordinates, start, spread = problem.coordinates, problem.fresh_start, problem.scales.spread
    lengths = coordinates.with_role("length")
    if not (len(lengths) and search.is_in_race("finer") and spread.x_std.any()):
        return
    search.retire("finer")

    def shorten(which: Indices, shift: float) -> None:
        u = start.copy()
        u[which] += shift
        u[coordinates.with_role("noise")] -= 1.5
        search.challenge(u)

    alpha = point.evaluation.residual_weights()
    score, spacing = _among_nearest(alpha, data, spread.x_std)
    if score > beyond_chance(data.m):
        shift = min(spacing + 0.7 - float(start[lengths].max()), -0.7)
        shorten(lengths, shift)
        if shift < -2:
            shorten(lengths, shift / 2)
    if alpha is not None and len(lengths) == data.d > 1:
        by_column = _along_columns(alpha, data)
        if by_column.max() > max(POLICY.significance + 1, beyond_chance(data.m * data.d)):
            culprit = lengths[[by_column.argmax()]]
            shorten(culprit, min(math.log(30 / data.n / math.sqrt(data.d)) - float(start[culprit[0]]), -1.0))


def _drawn(problem: Problem, draw: np.random.Generator) -> Array:
    coordinates, start = problem.coordinates, problem.fresh_start
    u = start + 0.5 * draw.normal(size=len(start))
    if problem.options.starts == "vague":  # every positive parameter log-uniform within a factor of 30 of its start
        logs = coordinates.with_role("length", "signal", "noise", "ratio")
        u[logs] = start[logs] + draw.uniform(-1, 1, len(logs)) * np.log(30)
        return u
    # Length scales log-uniform between the inputs' spacing and their range; noise from 0.1% to 50%.
    lengths, noises = coordinates.with_role("length"), coordinates.with_role("noise")
    varying = np.count_nonzero(problem.scales.spread.x_std) or 1
    widest = np.log(np.sqrt(12))  # a uniform column's range, in standard deviations
    u[lengths] = draw.uniform(widest - np.log(problem.data.n) / varying - 1, widest, len(lengths))
    u[noises] = draw.uniform(np.log(1e-3), np.log(0.5), len(noises))
    return u


def _restart(search: Search, u: Array) -> tuple[float, Array, int]:
    """The value and the place reached, and the evaluations spent. No factorisation leaves a worker."""
    progress = search.problem.options.progress
    before, start = progress.count, search.at(search.problem, u)
    end = start and descend(start, search.problem.tolerance).point
    return (end.value, end.u, progress.count - before) if end else (math.inf, u, progress.count - before)


def random_starts(search: Search) -> None:
    """Those that the user asked for, spread over the workers."""
    problem, options = search.leader.problem, search.problem.options
    if not (options.restarts and search.is_in_race("random") and search.stage.is_whole):
        return
    search.retire("random", for_good=True)
    require_memory((8.0 * len(problem.start) + 200) * options.restarts, f"restarts={options.restarts:,}")
    draw, before = np.random.default_rng(options.seed), options.progress.count
    starts = [_drawn(problem, draw) for _ in range(options.restarts)]
    quiet = problem.but(options=replace(options, progress=Progress(False))) if worker_count() > 1 else problem
    away = Search(quiet, ())
    away.stage = search.stage
    ends = spread(partial(_restart, away), starts)
    options.progress.step(before + sum(count for _, _, count in ends) - options.progress.count)
    search.challenge(min(ends, key=lambda end: end[0])[1])
