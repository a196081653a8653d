"""Autoregressive outputs (GPAR): each is a GP on the inputs and on the outputs before it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastgp.arrays import as_floats
from fastgp.data.dataset import Data
from fastgp.fittable import Evidence, Fittable
from fastgp.fitting.binding import bind
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.report import Report
from fastgp.gp import GP
from fastgp.kernels import Kernel, Matern52
from fastgp.kernels.base import require_input_kernel, resolve_positions
from fastgp.linalg.memory import DEFAULT_BUDGET
from fastgp.lowering.model import NotJointlyNormal
from fastgp.lowering.scales import Spread
from fastgp.models.chain import Chain, with_columns
from fastgp.parameters import Component, Self, describe
from fastgp.posterior.base import Posterior
from fastgp.posterior.conditioned import Conditioned
from fastgp.selection.route import finish, new_search
from fastgp.solvers.protocol import Differentiable, Factorisation, Solver
from fastgp.warps import Warp, as_warp

Stage = TypeVar("Stage", bound=Factorisation)


def _on_columns(kernel: Any, d: int) -> Kernel:
    """The kernel with "all columns" spelt out, so that it does not read the outputs placed after them."""
    children = {name: _on_columns(child, d) for name, child in kernel.children()}
    if children:
        return kernel.with_children(children)
    return (
        kernel.replace(columns=resolve_positions("columns", kernel.columns, d))
        if hasattr(kernel, "columns")
        else kernel
    )


@dataclass(frozen=True, eq=False, repr=False)
class Autoregressive(Fittable):
    """yⱼ = fⱼ(x) + gⱼ(x, earlier outputs) + noise, where gⱼ has an ARD Matérn kernel.

    `kernel` is that of each fⱼ, by default a Matérn chosen by evidence. `order` lists the outputs, by default the
    best observed first. An output informs only those after it. `fit` fills in `stages`, a GP for each output in
    order, over X followed by the earlier outputs less `origin`.
    """

    kernel: Kernel | None = None
    order: Any = None
    warp: Warp | str | None = None
    stages: Sequence[GP] = ()
    origin: ArrayLike = 0.0
    solver: Solver | str = "auto"
    max_memory: float = DEFAULT_BUDGET

    def check(self) -> None:
        if self.kernel is not None:
            require_input_kernel("Autoregressive", self.kernel)
        self._settle(warp=as_warp(self.warp), stages=tuple(self.stages))

    def children(self) -> Iterator[tuple[str, Component]]:
        yield from super().children()
        yield from ((f"stages.{position}", stage) for position, stage in enumerate(self.stages))

    def with_children(self: Self, children: Mapping[str, Component]) -> Self:
        stages = tuple(child for name, child in children.items() if name.startswith("stages."))
        return self.replace(stages=stages, **{name: child for name, child in children.items() if "." not in name})

    def described(self) -> list[tuple[str, str]]:
        rows = [(f"output {j}", f"{stage.kernel!r}\nnoise {describe(stage.noise)}") for j, stage in self._numbered()]
        return rows + ([("warp", repr(self.warp))] if self.warp else [])

    def _numbered(self) -> Iterator[tuple[int, GP]]:
        return zip(self.order, self.stages, strict=True)

    def _order(self, data: Data) -> tuple[int, ...]:
        if self.order is None:
            return tuple(np.argsort(-data.observed.sum(axis=1), kind="stable").tolist())
        names = data.output_names
        order = tuple(names.index(j) if j in names else j for j in self.order)
        if len(order) != data.m or set(order) != set(range(data.m)):
            raise ValueError(f"order is {list(self.order)}; expected each of the {data.m} outputs once")
        return tuple(map(int, order))

    def chain(self, data: Data, solve: Callable[[int, Data], Stage]) -> list[Stage]:
        """Each stage's factorisation. Where an earlier output is missing, its predicted mean stands in."""
        X, found, origin = data.X, [], np.broadcast_to(self.origin, data.m)
        for position, j in enumerate(self._order(data)):
            own = replace(data.outputs([j]), X=X, columns=None, named_outputs=None)
            found.append(solve(position, own.rows(data.observed[j])))
            values = data.Y[:, j].copy()
            if position < data.m - 1 and not data.observed[j].all():
                values[~data.observed[j]] = found[-1].predictor.mean(X[~data.observed[j]])[:, 0]
            X = with_columns(X, values - origin[j])
        return found

    def _require_stages(self, m: int) -> None:
        if len(self.stages) != m:
            raise ValueError(f"there are {len(self.stages)} stages for {m} outputs; call fit to learn them")

    def check_data(self, data: Data) -> None:
        self._require_stages(data.m)
        origin = as_floats("origin", self.origin)
        if origin.shape not in ((), (1,), (data.m,)) or not np.isfinite(origin).all():
            raise ValueError(f"origin is {self.origin!r}; expected one number, or one for each output")
        for position, stage in enumerate(self.stages):
            stage.check_data(Data(with_columns(data.X[:1], np.zeros((1, position))), np.zeros((1, 1))))

    def factorise_stages(self, data: Data) -> list[Differentiable]:
        self._require_stages(data.m)
        return self.chain(data, lambda position, part: self.stages[position].factorise(part))

    def factorise(self, data: Data) -> Factorisation:
        raise NotJointlyNormal("an Autoregressive model has a factorisation for each stage, and none of the whole")

    def conditioned(
        self, data: Data, report: Report | None, factorisation: Factorisation | None = None, appended: int = 0
    ) -> Conditioned:
        return Chain(self, data, report)

    def posterior(
        self,
        data: Data,
        report: Report | None = None,
        factorisation: Factorisation | None = None,
        appended: int = 0,
    ) -> Posterior[Autoregressive]:
        """With the order settled, so that later rows cannot change it."""
        return Fittable.posterior(self.replace(order=self._order(data)), data, report)

    def evidence(self, data: Data, differentiate: bool) -> Evidence:
        stages = self.factorise_stages(data)
        gradient: dict[str, Any] = {}
        if differentiate:
            if not data.observed[list(self._order(data)[:-1])].all() or self.kernel is not None:
                raise ValueError(
                    "the gradient of Autoregressive needs its stages alone, and gaps only in the last output"
                )
            for position, stage in enumerate(stages):
                named = stage.model.named(stage.theta, stage.gradient())
                gradient |= {f"stages.{position}.{path}": slope for path, slope in named.items()}
        return sum(stage.log_likelihood for stage in stages), gradient

    def _stage(self, position: int, data: Data) -> GP:
        kernel = _on_columns(bind(self.kernel or Matern52(), data), data.d)
        if earlier := list(range(data.d, data.d + position)):
            kernel += Matern52(columns=[c for c in range(data.d) if c not in data.categorical_columns] + earlier)
        return GP(kernel, solver=self.solver, max_memory=self.max_memory)

    def learn(self, data: Data, options: Options) -> Fitted[Any]:
        model = self.replace(order=self._order(data), origin=self.origin if self.stages else Spread(data).y_mean)
        fits: list[Fitted[Any]] = []

        def fit_stage(position: int, part: Data) -> Factorisation:
            stage = self.stages[position] if self.stages else self._stage(position, data)
            fit = finish(new_search(stage, part, replace(options, is_default=not self.stages and self.kernel is None)))
            fits.append(replace(fit, factorisation=None))
            return fit.factorisation or fit.prior.factorise(part)

        model.chain(data, fit_stage)
        report = Report.of_parts((fit.report for fit in fits), options.progress.count)
        return Fitted(
            model.replace(kernel=None, stages=[fit.prior for fit in fits]), report, sum(f.score for f in fits)
        )
