"""Kernels over several outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.arrays import Array, require_count
from fastgp.kernels.base import Combination, Kernel, as_positions, require_input_kernel, resolve_positions
from fastgp.kernels.inputs import Matern52
from fastgp.linalg import along, sqdist
from fastgp.lowering import factors
from fastgp.lowering.factors import span
from fastgp.lowering.program import Known, Scope, Term
from fastgp.lowering.scales import Guess, Guesses, Scales, nested
from fastgp.parameters import parameter


class OutputKernel(Kernel):
    @property
    def spans_outputs(self) -> bool:
        return True


def _rows(*values: Any) -> int:
    return max((len(value) for value in values if np.ndim(value)), default=1)


@dataclass(frozen=True)
class LowRank:
    """B = W Wᵀ + diag(κ)."""

    W: range
    kappa: range
    m: int

    def value(self, theta: Array) -> Array:
        W = theta[span(self.W)].reshape(self.m, -1)
        return W @ W.T + np.diag(np.broadcast_to(theta[span(self.kappa)], self.m))

    def pull(self, theta: Array, weights: Array, gradient: Array) -> None:
        pulls = weights.reshape(self.m, self.m)
        gradient[span(self.W)] += ((pulls + pulls.T) @ theta[span(self.W)].reshape(self.m, -1)).ravel()
        gradient[span(self.kappa)] += pulls.diagonal() if len(self.kappa) > 1 else pulls.trace()

    def push(self, theta: Array, directions: Array) -> Array:
        W, moves = theta[span(self.W)].reshape(self.m, -1), directions[span(self.W)]
        half = along(W, moves.reshape(*W.shape, -1))
        changes = half + half.transpose(1, 0, 2)
        np.einsum("iip->ip", changes)[:] += directions[span(self.kappa)]
        return changes


@dataclass(frozen=True, eq=False, repr=False)
class ICM(OutputKernel):
    """The intrinsic coregionalisation model: cov(fᵢ(x), fⱼ(z)) = Bᵢⱼ k(x, z).

    B is a full (m, m) matrix or, with `rank`, W Wᵀ + diag(kappa) for W shaped (m, rank). B and the kernel's
    variance share one scale, so `fit` holds the variance unless B is fixed. `outputs` limits the term to some
    of the outputs.
    """

    kernel: Kernel = Matern52()
    B: Any = parameter("variance")
    rank: int | None = None
    W: Any = parameter("real")
    kappa: Any = parameter("variance")
    outputs: Any = None

    def check(self) -> None:
        require_input_kernel("ICM", self.kernel)
        self._settle(outputs=as_positions("outputs", self.outputs))
        if self.rank is None and np.ndim(self.W) == 2:
            self._settle(rank=self.W.shape[1])
        if self.rank is None and (self.W is not None or self.kappa is not None):
            raise ValueError("W and kappa belong to a low-rank ICM; give rank, or W shaped (m, rank)")
        if self.rank is not None:
            require_count("rank", self.rank)
            if self.B is not None:
                raise ValueError(f"both B and rank={self.rank} were given; give a full B, or rank with W and kappa")

    def own_parameters(self) -> dict[str, Any]:
        return {"B": self.B} if self.rank is None else {"W": self.W, "kappa": self.kappa}

    @property
    def output_count(self) -> int:
        return _rows(self.B, self.W) if self.outputs is None else max(self.outputs) + 1

    def terms(self, scope: Scope) -> list[Term]:
        outputs = resolve_positions("outputs", self.outputs, scope.m)
        own, m = replace(scope, m=len(outputs)), len(outputs)
        if self.rank is None:
            table = own.per_output("B", (m, m))
        else:
            low_rank = LowRank(own.per_output("W", (m, self.rank)), own.per_output("kappa", (m,), ()), m)
            table = scope.layout.derive(m * m, low_rank)
        return [Term(outputs, table, self.kernel.products(scope.inside("kernel")))]

    def guess(self, scales: Scales) -> Guesses:
        scales = scales.among(resolve_positions("outputs", self.outputs, scales.m))
        if self.rank is None:
            own = {"B": scales.output_covariance()}
        else:
            own = {"W": scales.loadings(self.rank), "kappa": scales.own_variances(isinstance(self.kappa, float))}
        inner = scales.but(size="held", share=1.0)
        if all(map(self.is_fixed, own)):
            trace = np.trace(self.B) if self.rank is None else np.sum(self.W**2) + np.mean(self.kappa) * scales.m
            inner = scales.but(y_variance=scales.y_variance * scales.m / (trace or 1.0))
        return own | nested("kernel", self.kernel.guess(inner))


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Independent(Combination, OutputKernel):
    """Outputs that do not covary: `Independent([k₀, k₁, …])` has a kernel for each.

    `Independent(k)` uses k for all of them, and `fit` then gives each output a copy of its own. `outputs` limits the
    term to some of the outputs.
    """

    outputs: Any = None

    def __init__(self, kernels: Kernel | Sequence[Kernel] = ICM.kernel, *more: Kernel, outputs: Any = None) -> None:
        self._settle(outputs=outputs)
        super().__init__((*kernels, *more) if isinstance(kernels, Sequence) else (kernels, *more))

    def check(self) -> None:
        self._settle(outputs=as_positions("outputs", self.outputs))
        for kernel in self.kernels or [None]:
            require_input_kernel("Independent", kernel)

    @property
    def output_count(self) -> int:
        return len(self.kernels) if self.outputs is None else max(self.outputs) + 1

    def for_fitting(self, m: int) -> Kernel:
        m = len(resolve_positions("outputs", self.outputs, m))
        if len(self.kernels) not in (1, m):
            raise ValueError(f"Independent has {len(self.kernels)} kernels but there are {m} outputs; give {m}, or one")
        return self.replace(kernels=self.kernels * (m // len(self.kernels)))

    def terms(self, scope: Scope) -> list[Term]:
        self.for_fitting(scope.m)
        one = scope.layout.derive(1, Known(np.ones(1)))
        each = [kernel.products(scope.inside(name)) for name, kernel in self.children()]
        outputs = resolve_positions("outputs", self.outputs, scope.m)
        return [Term((j,), one, each[position % len(each)]) for position, j in enumerate(outputs)]

    def guess(self, scales: Scales) -> Guesses:
        guesses: Guesses = {}
        for j, (name, kernel) in zip(
            resolve_positions("outputs", self.outputs, scales.m), self.children(), strict=True
        ):
            guesses |= nested(name, kernel.guess(scales.among([j])))
        return guesses

    def __repr__(self) -> str:
        return f"Independent({list(self.kernels)!r}{'' if self.outputs is None else f', outputs={self.outputs}'})"


@dataclass(frozen=True)
class Repeated:
    """A parameter broadcast to a larger shape: each entry of the result names its slot."""

    sources: np.ndarray

    def value(self, theta: Array) -> Array:
        return theta[self.sources]

    def pull(self, theta: Array, weights: Array, gradient: Array) -> None:
        np.add.at(gradient, self.sources, weights.copy())

    def push(self, theta: Array, directions: Array) -> Array:
        return directions[self.sources]


@dataclass(frozen=True, eq=False, repr=False)
class Convolved(OutputKernel):
    """Outputs that smooth the same noise, each with its own length scales ℓᵢ and shifts sᵢ:

        cov(fᵢ(x), fⱼ(z)) = Bᵢⱼ Π √(2ℓᵢℓⱼ/(ℓᵢ² + ℓⱼ²)) · exp(−Σ (x − z + sᵢ − sⱼ)²/(ℓᵢ² + ℓⱼ²))

    over the columns, so that fᵢ(x) = gᵢ(x + sᵢ). `lengthscale` and `shift` are (m, d); (m,) shares one among an
    output's columns, and a number among everything. `shift=Fixed(0)` turns shifts off.
    """

    lengthscale: Any = parameter("positive")
    B: Any = parameter("variance")
    shift: Any = parameter("real", unset=0.0)
    columns: Any = None

    def check(self) -> None:
        self._settle(columns=as_positions("columns", self.columns))

    @property
    def output_count(self) -> int:
        return _rows(self.B)

    def terms(self, scope: Scope) -> list[Term]:
        columns, m = resolve_positions("columns", self.columns, scope.d), scope.m

        def table(name: str) -> range:
            slots = np.array(scope.per_output(name, (m, len(columns)), (m,), ()))
            sources = np.broadcast_to(slots.reshape(min(m, len(slots)), -1), (m, len(columns))).ravel()
            return scope.layout.derive(len(sources), Repeated(sources))

        factor = factors.Convolved(columns, lengthscale=table("lengthscale"), extra=table("shift"))
        return [Term(tuple(range(m)), scope.per_output("B", (m, m)), [(factor,)])]

    def guess(self, scales: Scales) -> Guesses:
        columns = resolve_positions("columns", self.columns, scales.d)
        lengths = scales.lengths(columns, shared=np.ndim(self.lengthscale) < 2 and self.lengthscale is not None)
        if self.lengthscale is None:
            lengths = replace(lengths, start=np.tile(lengths.start, (scales.m, 1)))
        shifts = scales.shifts(columns, 2 if self.shift is None else np.ndim(self.shift))
        return {"lengthscale": lengths, "B": scales.output_covariance(), "shift": shifts}


@dataclass(frozen=True)
class Nearness:
    """Bᵢⱼ = sᵢ sⱼ exp(−‖hᵢ − hⱼ‖²/2), with s² the outputs' variances."""

    positions: range
    variance: range
    m: int

    def value(self, theta: Array) -> Array:
        std = np.broadcast_to(np.sqrt(theta[span(self.variance)]), self.m)
        return np.outer(std, std) * np.exp(-0.5 * sqdist(theta[span(self.positions)].reshape(self.m, -1)))

    def pull(self, theta: Array, weights: Array, gradient: Array) -> None:
        H, pulls = theta[span(self.positions)].reshape(self.m, -1), weights.reshape(self.m, self.m)
        pulls = (pulls + pulls.T) * self.value(theta)
        totals = pulls.sum(axis=1)
        gradient[span(self.positions)] += (pulls @ H - totals[:, None] * H).ravel()
        by_variance = totals if len(self.variance) > 1 else totals.sum()
        gradient[span(self.variance)] += by_variance / (2 * theta[span(self.variance)])

    def push(self, theta: Array, directions: Array) -> Array:
        H = theta[span(self.positions)].reshape(self.m, -1)
        half = (H - H[:, None]) @ directions[span(self.positions)].reshape(*H.shape, -1)
        half += (directions[span(self.variance)] / (2 * theta[span(self.variance), None]))[:, None]
        return (half + half.transpose(1, 0, 2)) * self.value(theta)[:, :, None]


@dataclass(frozen=True, eq=False, repr=False)
class LatentOutputs(OutputKernel):
    """An ICM whose outputs have positions hⱼ in a space of `dimensions`: Bᵢⱼ = variance · exp(−‖hᵢ − hⱼ‖²/2).

    `fit` learns `positions` (m, dimensions) under a standard normal prior, so an output with few values
    borrows from its neighbours. `variance` is one number or one for each output: unset, the latter if their
    standard deviations differ tenfold.
    """

    kernel: Kernel = Matern52()
    dimensions: int = 2
    positions: Any = parameter("real")
    variance: Any = parameter("positive", unset=1.0)

    def check(self) -> None:
        require_input_kernel("LatentOutputs", self.kernel)
        if np.ndim(self.positions) == 2:
            self._settle(dimensions=self.positions.shape[1])
        require_count("dimensions", self.dimensions)

    @property
    def output_count(self) -> int:
        return _rows(self.positions)

    def terms(self, scope: Scope) -> list[Term]:
        m = scope.m
        nearness = Nearness(
            scope.per_output("positions", (m, self.dimensions)), scope.per_output("variance", (), (m,)), m
        )
        return [
            Term(tuple(range(m)), scope.layout.derive(m * m, nearness), self.kernel.products(scope.inside("kernel")))
        ]

    def guess(self, scales: Scales) -> Guesses:
        variances = scales.spread.y_variance[scales.spread.y_variance > 0]
        has_one_unit = not len(variances) or np.quantile(variances, 0.9) < 100 * np.quantile(
            variances, 0.1, method="lower"
        )
        own = {
            "positions": Guess(scales.positions(self.dimensions), 1.0, "real", width=1.0),
            "variance": scales.variances(1.0, has_one_unit if self.variance is None else np.ndim(self.variance) == 0),
        }
        return own | nested("kernel", self.kernel.guess(scales.but(size="held", share=1.0)))
