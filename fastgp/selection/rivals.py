"""Models that see the data in different forms, fitted to the same rows so that they can be compared."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data
from fastgp.data.tables import Column
from fastgp.fitting.binding import bind
from fastgp.fitting.objective import ALL
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.prior import Prior
from fastgp.input_warps import Rescaled
from fastgp.kernels import Kernel
from fastgp.means import Mean
from fastgp.selection.columns import pooled
from fastgp.selection.policy import POLICY
from fastgp.selection.route import new_search
from fastgp.selection.schedule import stage_on
from fastgp.selection.search import Search
from fastgp.solvers.conditionals import Moments, leave_one_out
from fastgp.warps import Warp

LONGEST_START = 2.0  # the coordinate of a length scale from which another kernel can still bring its column back
# Gauss–Hermite, for the mean of a warped value.
NODES = np.array([-2.85697001, -1.35562618, 0.0, 1.35562618, 2.85697001])
NODE_WEIGHTS = np.array([0.01125741, 0.22207592, 0.53333334, 0.22207592, 0.01125741])


class Form(NamedTuple):
    """How a kernel sees the data."""

    groups: tuple[int, ...] = ()  # columns of whole numbers that are read as categories
    input_warp: Rescaled | None = None
    warp: Warp | None = None

    def applied(self, data: Data) -> Data:
        if self.groups:
            columns = enumerate(data.columns or (Column(None),) * data.d)
            data = replace(
                data, columns=tuple(Column(c.name, "category") if i in self.groups else c for i, c in columns)
            )
        data = data if self.input_warp is None else self.input_warp.applied(data)
        return data if self.warp is None else self.warp.applied(data)

    def given_to(self, fitted: Fitted[Any], names: tuple[str, ...]) -> Fitted[Any]:
        """A fit to the data in this form, as a model of the data themselves."""
        warps = {name: warp for name in ("input_warp", "warp") if (warp := getattr(self, name)) is not None}
        notes = [f"{names[column]} as groups, by evidence" for column in self.groups]
        return replace(fitted, prior=fitted.prior.replace(**warps) if warps else fitted.prior).noting(*notes)


@dataclass(frozen=True, eq=False)
class Rival:
    """A search as it stands on its present stage, whose rows were `rows` before they took its form."""

    search: Search
    form: Form
    rows: Data
    name: str = ""

    @cached_property
    def jacobian(self) -> float:
        return 0.0 if self.form.warp is None else self.form.warp.log_jacobian(self.rows)

    @property
    def merit(self) -> float:
        return self.search.leader.merit + self.jacobian

    @property
    def wary_merit(self) -> float:
        return self.merit - (POLICY.wariness - 1) * self.search.leader.complexity

    @cached_property
    def left_out(self) -> Moments:
        evaluation: Any = self.search.leader.point.evaluation
        return leave_one_out(evaluation, "cell")

    @cached_property
    def errors(self) -> Array:
        """Of the leave-one-out means in Y's units, grown for the parameters' having seen every value."""
        seen = self.rows.observed[0]
        mean, variance = self.left_out.mean[seen], self.left_out.variance[seen]
        if self.form.warp is not None:
            mean = self.form.warp.inverse(mean + np.sqrt(variance) * NODES) @ NODE_WEIGHTS
        leader = self.search.leader  # its choice of columns is already counted at the luckiest, so needs no wariness
        wary = leader._replace(complexity=leader.point.freedom()).optimism(self.rows.count) ** (2 * POLICY.wariness - 1)
        growth = wary * leader.optimism(self.rows.count)
        return growth * (mean.ravel() - self.rows.Y[seen, 0]) * np.sqrt(self.rows.filled("weights")[seen, 0])

    @cached_property
    def lengths(self) -> Array:
        """The coordinate of each column's length scale. NaN where it has none."""
        leader, data = self.search.leader, self.search.problem.data
        found, lengths = np.full(data.d, np.nan), leader.point.u[leader.problem.coordinates.with_role("length")]
        if len(columns := numeric_columns(self.search)) == len(lengths):
            found[columns] = lengths
        return found

    def release(self) -> None:
        """Free its factorisation, and keep what its weight needs."""
        if not self.search.problem.prior.is_latent:
            self.left_out  # noqa: B018
        self.search.leader.point.release()

    @property
    def is_pooled(self) -> bool:
        return self.search.leader.problem.coordinates.shared is not None


def numeric_columns(search: Search) -> list[int]:
    """Those that vary."""
    coded = search.problem.data.categorical_columns
    return [column for column in np.flatnonzero(search.problem.scales.spread.x_std).tolist() if column not in coded]


@dataclass
class Arena:
    """What rivals share: the model as it was asked for, all the data, and the rows that they are judged on."""

    asked: Prior
    data: Data
    rows: Data
    options: Options
    _formed: dict[Form, tuple[Data, Data]] = field(default_factory=dict)

    @property
    def may_warp_inputs(self) -> bool:
        """A mean that is a function of the inputs must see them as the user does."""
        return self.asked.input_warp is None and not isinstance(self.asked.mean, Mean)

    @property
    def _is_free_of_output_units(self) -> bool:
        asked = self.asked
        return not asked.is_latent and asked.noise is asked.mean is None and not asked.own_rules

    @property
    def may_warp_outputs(self) -> bool:
        """Not if anything that the user gave is in Y's units."""
        return self.options.may_warp and self._is_free_of_output_units

    @property
    def bounded_values(self) -> Array | None:
        """The values among which to look for limits, if any may be sought."""
        if not self._is_free_of_output_units:
            return None
        return self.data.Y if self.options.may_warp else self.options.unfilled

    def formed(self, form: Form) -> tuple[Data, Data]:
        """All the data, and the rows."""
        if form not in self._formed:
            data = form.applied(self.data)
            self._formed[form] = data, data if self.rows is self.data else form.applied(self.rows)
        return self._formed[form]

    def enter(
        self, leader: Rival, kernel: Kernel, form: Form, lengths: Array | None, slack: float, is_pooled: bool = False
    ) -> Rival | None:
        """A new rival, started from the leader's noise and these length scales.

        None if it cannot come within `slack` nats of the leader.
        """
        data, rows = self.formed(form)
        search = new_search(bind(self.asked.replace(kernel=kernel), data), data, self.options)
        problem, before = search.problem, leader.search.leader
        if (stage := stage_on(problem, rows)) is None:
            return None
        free: Indices | slice = ALL
        coordinates, u = problem.coordinates, problem.start.copy()
        if coordinates.spans == before.problem.coordinates.spans and form.groups == leader.form.groups:
            u, free = before.point.u.copy(), before.point.objective.free
        u[coordinates.with_role("noise")] = before.point.u[before.problem.coordinates.with_role("noise")]
        own = coordinates.with_role("length")
        lengths = np.empty(0) if lengths is None else lengths[~np.isnan(lengths)]
        if len(own) == 2 * len(lengths):  # a second term starts shorter
            lengths = np.append(lengths, lengths - 1.5)
        if len(own) == len(lengths):
            moving = np.isin(own, coordinates.positions[free])
            u[own[moving]] = lengths[moving]
        problem = pooled(problem) if is_pooled and len(own) > 1 else problem
        rival = Rival(search, form, self.rows)
        stage = replace(stage, is_whole=leader.search.stage.is_whole)
        return rival if search.begin(stage, problem, u, free, leader.merit - rival.jacobian - slack) else None
