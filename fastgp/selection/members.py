"""Kernels other than the stationary one, and the weights with which they join it in an average."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array
from fastgp.fitting.binding import UNRELATED
from fastgp.fitting.coordinates import MANY_COLUMNS
from fastgp.input_warps import Bent, Ranks, Rescaled
from fastgp.kernels import (
    SE,
    Additive,
    Categorical,
    Constant,
    Kernel,
    Matern12,
    Matern32,
    PoweredExponential,
    Sum,
    Trend,
)
from fastgp.lowering.scales import Spread
from fastgp.parameters import Fixed
from fastgp.selection.columns import is_scarce
from fastgp.selection.policy import POLICY
from fastgp.selection.residuals import agreement
from fastgp.selection.rivals import LONGEST_START, Arena, Form, Rival, numeric_columns
from fastgp.selection.smoothness import smoothness_of

LINEAR, ISOTROPIC = "a linear model", "one length scale"  # the simple models, which need not win to count
WALK = 4.0  # standard deviations: a length scale at which Matern12 is about a random walk over the whole column


class Proposal(NamedTuple):
    name: str
    kernel: Kernel
    form: Form
    lengths: Array | None = None
    is_pooled: bool = False


def _sum(*kernels: Kernel) -> Kernel:
    return Sum.of(*kernels) if len(kernels) > 1 else kernels[0]


def _few_levels(X: Array, columns: list[int]) -> list[int]:
    """Those that may be factors with numbered levels, each of which then gets an effect of its own."""
    whole = [column for column in columns if not (X[:, column] % 1).any()]
    found = [column for column in whole if 2 < len(np.unique(X[:, column])) < POLICY.fewest_groups]
    return found if len(found) <= POLICY.most_columns else []


def _proposals(arena: Arena, leader: Rival, logs: Bent | None) -> Iterator[Proposal]:
    problem, numeric = leader.search.problem, numeric_columns(leader.search)
    coded, is_thorough = list(problem.data.categorical_columns), arena.options.effort == "thorough"
    effects = [Additive(Categorical(Fixed(UNRELATED)), coded)] if coded else []

    def spreads(form: Form, columns: list[int]) -> Array:
        return Spread(arena.formed(form)[0]).x_std[columns]

    logged = leader.form._replace(input_warp=logs)
    planes: list[Kernel] = []
    if numeric:
        origin = arena.formed(logged)[0].X.mean(axis=0)[numeric]
        planes = [Trend(Fixed(spreads(logged, numeric) * math.sqrt(len(numeric))), columns=numeric, origin=origin)]
        if len(numeric) >= arena.rows.count - 1 and not problem.prior.is_latent:
            # A centred plane cannot move the values' average, and here it fits all else. With the mean at that average,
            # no noise would be needed, and each left-out value would follow from the others.
            planes.append(Constant(Fixed(float(problem.scales.y_variance.mean()))))
    if planes or len(coded) > 1:
        levels = _few_levels(arena.rows.X, numeric) if problem.prior.is_latent else []
        steps = [Additive(Categorical(Fixed(UNRELATED)), coded + levels)] if levels else effects
        yield Proposal(LINEAR, _sum(*planes, *steps), logged)
    if not numeric:
        return
    if is_thorough or problem.data.count <= POLICY.values_per_column * len(numeric):
        yield Proposal("a trend and a common length scale", _sum(Matern32(), *planes), logged, is_pooled=True)
    if problem.prior.is_latent and len(numeric) >= MANY_COLUMNS and arena.may_warp_inputs:
        # By ranges, since a column that is seldom off its floor, such as a pixel at the edge, has a tiny spread.
        unit = np.ones(problem.data.d)
        unit[numeric] = np.ptp(arena.data.X, axis=0)[numeric]
        yield Proposal(ISOTROPIC, SE(ard=False), leader.form._replace(input_warp=Rescaled(unit)))
    is_wide = problem.data.count * POLICY.growth < POLICY.values_per_column * len(numeric)
    if len(numeric) > POLICY.most_columns and (is_wide or leader.is_pooled):
        return  # columns that so few values chose would flatter any kernel
    # The other kernels cost more for each column, so among many they get those that the leader uses most.
    kept = sorted(np.array(numeric)[np.argsort(leader.lengths[numeric], kind="stable")[: POLICY.most_columns]].tolist())
    columns = None if len(kept + coded) == problem.data.d else sorted(kept + coded)
    kind, lengths = smoothness_of(leader.search.leader.problem.prior), leader.lengths[kept].clip(max=LONGEST_START)
    is_several = len(kept + coded) > 1
    may_rank = arena.may_warp_inputs and is_several
    ranked = leader.form._replace(input_warp=Ranks(columns=kept).for_data(arena.data) if may_rank else None)
    if is_several:
        walks = [Additive(Matern12(Fixed(WALK * spreads(ranked, kept))), kept), *effects]
        kernel = _sum(kind(columns=columns), *walks)
        yield Proposal("an additive part", kernel, ranked, lengths, leader.is_pooled)
        if is_thorough or problem.prior.is_latent:
            yield Proposal("an additive model", _sum(*walks), ranked)
    if len(kept) > 1 and (is_thorough or not problem.prior.is_latent):
        manhattan = PoweredExponential(columns=columns, power=Fixed(1.0), p=1)
        is_pooled = leader.is_pooled or is_scarce(problem)
        yield Proposal("the Manhattan distance", manhattan, ranked, None if is_pooled else lengths, is_pooled)
    if is_thorough or not problem.prior.is_latent and (len(kept) <= 3 or arena.rows is arena.data):
        yield Proposal("two scales", kind(columns=columns) + Matern32(columns=columns), leader.form, lengths)
    if is_thorough and is_several:
        curves = _sum(kind(columns=columns), Additive(Matern32(), kept), *effects)
        yield Proposal("a smooth additive part", curves, leader.form, lengths, leader.is_pooled)


def entrants(arena: Arena, leader: Rival, logs: Bent | None, is_frugal: bool) -> list[Rival]:
    """Those that come near enough to the leader to be of use beside it."""
    is_latent, found = leader.search.problem.prior.is_latent, []
    slack = POLICY.decisive + (0 if is_latent else POLICY.detail * arena.rows.count)
    for name, kernel, form, lengths, is_pooled in _proposals(arena, leader, logs):
        if rival := arena.enter(leader, kernel, form, lengths, slack, is_pooled):
            found.append(rival := replace(rival, name=name))
            if is_frugal:
                rival.release()
    return found


def weights(rivals: list[Rival]) -> Array:
    """By leave-one-out squared error. Under a likelihood, by the criterion, tempered since no model is the true one.

    Those too light to be worth their time and memory get none.
    """
    if rivals[0].search.problem.prior.is_latent:
        scores = np.array([rival.wary_merit for rival in rivals]) / POLICY.tempering
    else:
        scores = -POLICY.sharpness * np.log([rival.errors @ rival.errors + 1e-300 for rival in rivals])
    found = np.exp(scores - scores.max())
    found[found < POLICY.least_weight] = 0
    return found / found.sum()


def is_in_doubt(rivals: list[Rival], shares: Array) -> bool:
    """Whether anything speaks against a plain leader: a better model, a simple one as good, or a better average."""
    leader, *others = rivals
    if leader.form != Form():
        return True
    if any(
        one.merit > leader.merit + POLICY.significance * (-1 if one.name in (LINEAR, ISOTROPIC) else 1)
        for one in others
    ):
        return True
    if leader.search.problem.prior.is_latent:
        return any(one.wary_merit > leader.wary_merit + POLICY.significance for one in others)
    averaged = shares @ [rival.errors for rival in rivals]
    return bool(agreement(leader.errors**2 - POLICY.worse * averaged**2) > POLICY.significance - 1)
