"""Autoregressive outputs (GPAR): each is a GP on the inputs and on the outputs before it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from fastgp.data.dataset import Data
from fastgp.fittable import Evidence, Fittable
from fastgp.fitting.binding import bind
from fastgp.fitting.default import fit_kernel
from fastgp.fitting.report import Report
from fastgp.fitting.search import Fitted, Options
from fastgp.gp import GP
from fastgp.kernels import Kernel, Matern52
from fastgp.kernels.base import require_input_kernel, resolve_positions
from fastgp.linalg.arrays import Array, add_to_diagonals, blocks, require_count
from fastgp.linalg.memory import DEFAULT_BUDGET, require_memory
from fastgp.lowering.scales import Spread
from fastgp.parameters import Component, Self, describe
from fastgp.posterior.base import Posterior
from fastgp.posterior.conditionals import Moments
from fastgp.posterior.prediction import Prediction
from fastgp.posterior.relevance import shuffling_effects
from fastgp.solvers.protocol import Differentiable, Factorisation
from fastgp.warps import as_warp

PATHS = 32  # through the chain of outputs, where earlier ones are unknown

Stage = TypeVar("Stage", bound=Factorisation)


def _beside(X: Array, more: Array) -> Array:
    return np.ascontiguousarray(np.column_stack([X, more]))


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
    warp: Any = None
    stages: tuple[GP, ...] = ()
    origin: Any = 0.0
    solver: Any = "auto"
    max_memory: float = DEFAULT_BUDGET

    has_factorisation: ClassVar[bool] = False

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
            X = _beside(X, values - origin[j])
        return found

    def conditioned(self, data: Data) -> list[Differentiable]:
        if len(self.stages) != data.m:
            raise ValueError(f"there are {len(self.stages)} stages for {data.m} outputs; call fit to learn them")
        return self.chain(data, lambda position, part: self.stages[position].factorise(part))

    def _posterior(self, data: Data, report: Report | None, factorisation: Factorisation | None) -> Posterior:
        return ChainPosterior(self.replace(order=self._order(data)), data, report)

    def evidence(self, data: Data, differentiate: bool) -> Evidence:
        stages = self.conditioned(data)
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
            fit = fit_kernel(stage, part, options, smoothness=not self.stages and self.kernel is None)
            fits.append(replace(fit, factorisation=None))
            return fit.factorisation or fit.prior.factorise(part)

        model.chain(data, fit_stage)
        report = Report.of_parts((fit.report for fit in fits), options.progress.count)
        return Fitted(
            model.replace(kernel=None, stages=[fit.prior for fit in fits]), report, sum(f.score for f in fits)
        )


def _standard_paths(m: int) -> Array:
    """(PATHS, m) fixed normal draws in mirrored pairs, with exact variances and, if m allows, no correlation."""
    half = np.random.default_rng(0).normal(size=(PATHS // 2, m))
    half = np.linalg.qr(half)[0] if m <= len(half) else half / np.linalg.norm(half, axis=0)
    return np.sqrt(len(half)) * np.vstack([half, -half])


class ChainPosterior(Posterior):
    """Predictions average over fixed paths through the unknown outputs, and are given as normal moments."""

    @cached_property
    def stages(self) -> list[Factorisation]:
        return self.gp.conditioned(self.data)

    def ready(self) -> Posterior:
        self.stages  # noqa: B018
        return self

    @property
    def factorisation(self) -> Factorisation:
        raise ValueError(
            "an Autoregressive posterior is not jointly normal, so it has no loo, covariance, gradient or "
            "output_correlation; use predict, impute or sample"
        )

    log_likelihood = property(lambda self: sum(stage.log_likelihood for stage in self.stages))
    solver = property(lambda self: " and ".join(sorted({stage.plan.name for stage in self.stages})) + ", in a chain")
    exact = property(lambda self: self.data.m == 1 and self.stages[0].plan.exact)
    converged = property(lambda self: all(part.converged for part in (self.report, *self.stages) if part))
    jitter = property(lambda self: max(stage.jitter for stage in self.stages))

    def _walk(self, X: Array, known: Array) -> tuple[Array, Array, Array, Array]:
        """Means, variances and latent variances (n, m), and the paths' values (PATHS, n, m)."""
        (n, m), origin = known.shape, np.broadcast_to(self.gp.origin, known.shape[1])
        mean, (variance, latent), values = known.copy(), np.zeros((2, n, m)), np.tile(known, (PATHS, 1, 1))
        for position, (j, stage) in enumerate(zip(self.gp.order, self.stages, strict=True)):
            earlier, wanted = list(self.gp.order[:position]), np.isnan(known[:, j])
            is_certain = ~np.isnan(known[:, earlier]).any(axis=1)
            for rows, count in ((wanted & is_certain, 1), (wanted & ~is_certain, PATHS)):
                if not rows.any():
                    continue
                inputs = (values[:count, rows][:, :, earlier] - origin[earlier]).reshape(count * rows.sum(), position)
                moments = stage.predictor.moments(_beside(np.tile(X[rows], (count, 1)), inputs))
                centres, spreads = (part.reshape(count, -1) for part in moments)
                noise = stage.theta[stage.model.noise[0, 0]]
                mean[rows, j], latent[rows, j] = centres.mean(axis=0), spreads.mean(axis=0) + centres.var(axis=0)
                variance[rows, j] = latent[rows, j] + noise
                values[:, rows, j] = centres + np.sqrt(spreads + noise) * _standard_paths(m)[:, [position]]
        return mean, variance, latent, values

    def _moments(self, X: Array, known: Array, y_var: Array | None = None) -> Moments:
        mean, variance, latent = np.empty((3, *known.shape))
        for block in blocks(len(X), 4 * PATHS * (X.shape[1] + known.shape[1])):
            mean[block], variance[block], latent[block], _ = self._walk(X[block], known[block])
        added = 0.0 if y_var is None else y_var * np.isnan(known)
        return Moments(mean, variance + added, latent, partial(self._path_covariance, X.copy(), known, added))

    def _path_covariance(self, X: Array, known: Array, added: Array | float) -> Array:
        _, variance, _, values = self._walk(X, known)
        offsets = values - values.mean(axis=0)
        offsets *= np.sqrt(variance / np.maximum(np.sum(offsets**2, axis=0), 1e-300))
        return add_to_diagonals(np.einsum("sbi,sbj->bij", offsets, offsets), added)

    def predict(self, X: Any, y_var: Any = None, given: Any = None) -> Prediction:
        """A value in `given` informs the later outputs of its own row."""
        points = self._points(X)
        known = np.full((len(points), self.data.m), np.nan)
        if given is not None:
            known = self.data.values("given", given, len(points), partial=True).copy()
        return self._labelled(
            self._prediction(self._moments(points, known, self._known_variance(y_var, len(points)))), X
        )

    def mean(self, X: Any) -> Array:
        return self.predict(X).mean

    def impute(self) -> Prediction:
        return self._labelled(self._prediction(self._moments(self.data.X, self.data.Y, self.data.y_var)))

    def _plugged_in(self, X: Array) -> Array:
        """Each output's mean at the means of the earlier ones."""
        found, origin = np.empty((len(X), self.data.m)), np.broadcast_to(self.gp.origin, self.data.m)
        for j, stage in zip(self.gp.order, self.stages, strict=True):
            found[:, j] = stage.predictor.mean(X)[:, 0]
            X = _beside(X, found[:, j] - origin[j])
        return found

    @cached_property
    def _relevance(self) -> Array:
        return shuffling_effects(self._plugged_in, self.data)

    def sample(self, X: Any, count: int = 1, seed: Any = 0, noise: bool = False, exact: bool = False) -> Array:
        """Later outputs depend on the earlier ones' noisy values, so those are drawn even when not returned."""
        require_count("count", count)
        points, rng = self._points(X), np.random.default_rng(seed)
        require_memory(8.0 * self.data.m * len(points) * count, f"sampling {count:,} draws at {len(points):,} points")
        draws, origin = np.empty((count, len(points), self.data.m)), np.broadcast_to(self.gp.origin, self.data.m)
        chain = [Posterior(gp, stage.data, None, stage) for gp, stage in zip(self.gp.stages, self.stages, strict=True)]
        for draw in draws:
            inputs = points
            for j, stage in zip(self.gp.order, chain, strict=True):
                latent = stage.sample(inputs, 1, rng, False, exact).ravel()
                observed = latent + np.sqrt(stage.gp.noise) * rng.normal(size=len(latent))
                draw[:, j], inputs = observed if noise else latent, _beside(inputs, observed - origin[j])
        return self.data.shaped(draws)
