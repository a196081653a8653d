"""Moves among the outputs: which should share a kernel, and how richly.

Sharing pays when outputs covary, and loses when they depend on different inputs. Each output is fitted alone and a few
groups together, all on the same rows, so that their merits add up and compare.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.fitting.problem import Problem
from fastgp.kernels import Matern12, Matern32
from fastgp.lowering.scales import Spread
from fastgp.selection.columns import pooled
from fastgp.selection.policy import POLICY
from fastgp.selection.residuals import agreement
from fastgp.selection.schedule import is_worth_sampling, leading_to, sampled_rows, stage_on
from fastgp.selection.search import Search
from fastgp.selection.smoothness import smoothness_of, with_smoothness
from fastgp.solvers.conditionals import Imputation, leave_one_out


class Group(NamedTuple):
    outputs: list[int]
    search: Search
    errors: Array  # (n, outputs), of each row left out
    risk: float  # log squared errors at new rows, plus log variances in the gaps, which weigh more the more is missing


def _merit(groups: list[Group]) -> float:
    return sum(group.search.leader.merit for group in groups)


def _correlation(values: Array) -> Array:
    """The size of the correlation between centred columns with gaps, or zero where chance could explain it."""
    seen, values = np.isfinite(values).astype(float), np.nan_to_num(values)
    sizes, chance = (values**2).T @ seen, POLICY.significance**2
    correlation = np.abs(values.T @ values) / np.sqrt(np.maximum(sizes * sizes.T, 1e-300))
    return correlation * (correlation**2 > chance / (seen.T @ seen + chance))


class Grouping:
    def __init__(self, new_search: Callable[[Data], Search], data: Data) -> None:
        self.new_search, self.data, self.fits_left = new_search, data, POLICY.group_fits
        most = min(POLICY.sample, (POLICY.trial_flops / data.m) ** (1 / 3))
        self.rows = sampled_rows(data, most) if is_worth_sampling(most, data.n) else None
        self.alone = [self._trial([j]) for j in range(data.m)]

    def _trial(self, outputs: list[int]) -> Group:
        search = self.new_search(self.data.outputs(outputs))
        problem = search.problem
        part = problem.data if self.rows is None else problem.data.rows(self.rows)
        exact = problem.but(problem.prior.replace(solver="exact"))
        stage: Any = stage_on(problem, part) or stage_on(exact, part)
        leader = search.run(leading_to(problem, stage)).leader
        solved: Any = leader.point.evaluation
        errors = (part.Y - leave_one_out(solved, "row").mean) * leader.optimism(part.count)
        risk = float(np.log(np.nanmean(errors**2, axis=0) + 1e-300).sum())
        if not part.is_complete:
            missing = np.count_nonzero(~part.observed, axis=1)
            variances = Imputation(solved, 0).moments().variance.sum(axis=0) / np.maximum(missing, 1)
            risk += float(np.minimum(POLICY.gap_weight * missing / part.n, 3) @ np.log(variances + 1e-300))
        if len(outputs) < self.data.m:
            leader.point.release()
        return Group(outputs, search, errors, risk)

    def choose(self) -> list[Group]:
        is_constant = Spread(self.data).y_variance == 0
        return self._best(np.flatnonzero(~is_constant).tolist()) + [self.alone[j] for j in np.flatnonzero(is_constant)]

    def _best(self, outputs: list[int]) -> list[Group]:
        """Together if that has the higher merit and harms none; otherwise in clusters, or without those it harms."""
        apart = [self.alone[j] for j in outputs]
        if len(outputs) < 2 or self.fits_left == 0:
            return apart
        self.fits_left -= 1
        together = self._trial(outputs)
        harmed = self._harmed(together)
        if _merit([together]) > _merit(apart) and not harmed:
            return [together]
        if len(clusters := self._clusters(outputs)) > 1:
            apart = [group for cluster in clusters for group in self._best(cluster)]
        rivals, has_merit = [apart], _merit([together]) > _merit(apart)
        if has_merit or not together.search.problem.data.is_complete:
            rivals.append([together])
        if has_merit and harmed:
            rivals.append(self._best([j for j in outputs if j not in harmed]) + [self.alone[j] for j in harmed])
        return min(rivals, key=lambda groups: sum(group.risk for group in groups))

    def _clusters(self, outputs: list[int]) -> list[list[int]]:
        """The outputs, split where neither their values nor their errors when fitted alone correlate. Largest first."""
        Y, errors = self.data.Y[:, outputs], np.hstack([self.alone[j].errors for j in outputs])
        likeness = np.maximum(_correlation(errors), _correlation(Y - np.nanmean(Y, axis=0)) ** 2)
        for least in (0.15, 0.5, 0.8):
            linked = (likeness > least) | np.eye(len(outputs), dtype=bool)
            while ((wider := linked @ linked) != linked).any():
                linked = wider
            if not linked.all():
                break
        return sorted((np.compress(row, outputs).tolist() for row in np.unique(linked, axis=0)), key=len, reverse=True)

    def _harmed(self, group: Group) -> list[int]:
        """The outputs that the group predicts worse than they do alone: on the whole, or each significantly.

        Merit cannot see this, since it also rewards what a row's other values say of one, which a new row lacks.
        """
        alone = np.hstack([self.alone[j].errors for j in group.outputs]) ** 2
        ratios = np.nansum(group.errors**2, axis=0) / np.maximum(np.nansum(alone, axis=0), 1e-300)
        is_significant = agreement(np.nan_to_num(group.errors**2 - alone).T) > POLICY.significance
        is_harmed = (ratios > POLICY.worse) & (is_significant | (ratios.mean() > POLICY.worse))
        return np.compress(is_harmed, group.outputs).tolist()


def correlated_noise(search: Search) -> None:
    """A full noise covariance, for an ICM of full rank whose outputs share enough rows to show it."""
    leader, data = search.leader, search.problem.data
    in_row = data.observed.sum(axis=0)
    is_shown = np.dot(in_row, in_row - 1) / (data.m * (data.m - 1)) >= 2 * data.m  # rows for each pair
    if is_shown and leader.problem.prior.kernel.rank is None and not leader.point.evaluation.surrogate():
        prior = leader.prior
        problem = Problem(prior.replace(noise=np.diag(prior.noise)), data, leader.problem.options)
        search.challenge(problem.start, problem if leader.problem.coordinates.shared is None else pooled(problem))


def second_term(search: Search) -> None:
    """Outputs often move together over long distances and apart over short ones, which one B cannot express."""
    prior, kind = search.leader.prior, smoothness_of(search.leader.problem.prior)
    unset = prior.kernel.with_parameters(dict.fromkeys(prior.kernel.parameters))
    smooth, rough = (Matern32, Matern12) if kind in (Matern12, Matern32) else (kind, Matern32)
    kernel = with_smoothness(unset, smooth) + with_smoothness(unset, rough)
    problem = Problem(prior.replace(kernel=kernel), search.problem.data, search.problem.options)
    search.challenge(problem.start, problem, is_patient=True)
