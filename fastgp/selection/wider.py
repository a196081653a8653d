"""The search beyond one stationary model: first the form of the data, then other kernels to average with it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting.options import Fitted
from fastgp.fitting.prior import Prior
from fastgp.fitting.report import SEARCHABLE
from fastgp.selection.forms import Stationary, in_best_form
from fastgp.selection.members import entrants, is_in_doubt, weights
from fastgp.selection.policy import POLICY
from fastgp.selection.rivals import Arena, Form, Rival
from fastgp.selection.route import finish, first_stage
from fastgp.selection.schedule import stage_on
from fastgp.selection.search import Search

Describe = Callable[[Search, Fitted[Any]], Fitted[Any]]
_erfc = np.vectorize(math.erfc, otypes=[float])


def _support(first: Rival, Y: Array) -> tuple[float | None, float | None]:
    """Zero and one are limits if no value crosses them, although a model that knows of none expects several to."""
    low, high, seen = np.nanmin(Y), np.nanmax(Y), first.rows.observed[0]
    if low < 0 or low == high:
        return None, None

    def is_limit(limit: float, side: int) -> bool:
        z = side * (limit - first.left_out.mean[seen]) / np.sqrt(2 * first.left_out.variance[seen] + 1e-300)
        return bool(np.mean(_erfc(z)) / 2 * len(Y) > POLICY.crossings)

    if high <= 1 and is_limit(1.0, 1):
        return 0.0, 1.0
    return (0.0, 1.0 if high == 1 else None) if is_limit(0.0, -1) else (None, None)


def _room(arena: Arena) -> int:
    """How many exact factorisations of all the values `max_memory` holds beside the two of a descent, or 1."""
    count = arena.data.count
    most = POLICY.most_averaged * (POLICY.growth if arena.options.effort == "thorough" else 1)
    return max(1, int(arena.asked.max_memory / (8 * count * (count + 500))) - 2) if count <= most else 1


def _on_all_rows(arena: Arena, rival: Rival) -> Rival | None:
    """Its weight hardly depends on the last few nats."""
    search = rival.search
    if (stage := stage_on(search.problem, search.problem.data)) is None:
        return None
    rough = POLICY.nats_per_member * arena.data.count * (arena.options.effort != "thorough")
    search.run([replace(stage, least_tolerance=max(rough, stage.least_tolerance))], ())
    return Rival(search, rival.form, arena.data, rival.name)


def _heaviest(rivals: list[Rival], room: int) -> list[Rival]:
    shares = weights(rivals)
    return [rivals[place] for place in np.argsort(-shares, kind="stable")[:room] if shares[place]]


def _contenders(arena: Arena, leader: Rival, logs: Any) -> list[Rival]:
    """The models that are worth taking to all the rows."""
    room, is_latent = _room(arena), arena.asked.is_latent
    point = leader.search.leader.point
    if not is_latent:
        noise = point.u[leader.search.problem.coordinates.with_role("noise")]
        if room == 1 or noise.max(initial=-math.inf) < POLICY.noiseless:
            return [leader]
    is_frugal = room < 2 * POLICY.most_members
    if is_frugal:
        leader.release()
    rivals = [leader, *entrants(arena, leader, logs, is_frugal)]
    if not is_in_doubt(rivals, weights(rivals)):
        return [leader]
    if is_latent and arena.rows is not arena.data:  # sites on many rows are too dear to find for several
        return [max(rivals, key=lambda rival: rival.merit + POLICY.decisive * (rival is leader))]
    return _heaviest(rivals, min(room, POLICY.most_members * (2 if arena.options.effort == "thorough" else 1)))


def widely(search: Search, asked: Prior, stationary: Stationary, describe: Describe) -> Fitted[Any]:
    """For a search of one output's stationary model that has not begun."""
    data, stage = search.problem.data, first_stage(search.problem)
    if stage is None:
        return describe(search, finish(search))
    arena = Arena(asked, data, stage.data, search.problem.options)
    first = Rival(search.run([stage]), Form(), stage.data)
    support = (None, None) if arena.bounded_values is None else _support(first, arena.bounded_values)
    leader, logs = in_best_form(arena, first, stationary)
    if leader is not first:
        first.release()
    rivals, fits = _contenders(arena, leader, logs), {}
    if leader not in rivals:
        leader.release()
    if len(rivals) > 1 and arena.rows is not data:
        if leader in rivals:
            fits[leader.search] = finish(leader.search)
        moved = (Rival(r.search, r.form, data) if r is leader else _on_all_rows(arena, r) for r in rivals)
        exact = [one for one in moved if one and one.search.stage.data is one.search.problem.data]
        rivals = _heaviest([one for one in exact if not one.search.stage.terms] or rivals[:1], len(rivals))

    def fitted(rival: Rival) -> Fitted[Any]:
        if rival.name:
            rival.search.moves = ()
        found = fits.get(rival.search) or finish(rival.search)
        found = found.noting(f"{rival.name}, by evidence") if rival.name else describe(rival.search, found)
        is_plain = len(rivals) == 1 and not rival.name and rival.form == Form()
        report = replace(found.report, support=support, searched=() if is_plain else SEARCHABLE)
        return rival.form.given_to(replace(found, report=report), data.input_names)

    shares = weights(rivals) if len(rivals) > 1 else [1.0]
    return Fitted.averaging(zip(shares, map(fitted, rivals), strict=True))
