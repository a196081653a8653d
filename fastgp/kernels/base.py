"""What every kernel can do, and their sums and products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.arrays import Array, as_points
from fastgp.linalg.memory import require_memory
from fastgp.lowering.model import Model
from fastgp.lowering.program import Layout, Products, Scope, Term
from fastgp.lowering.scales import Guesses, Scales, nested
from fastgp.parameters import Component, Self

MOST_PRODUCTS = 100_000


class Kernel(Component):
    """An input kernel implements `products`; one that spans outputs implements `terms`."""

    @property
    def spans_outputs(self) -> bool:
        return False

    @property
    def output_count(self) -> int:
        """How many outputs its parameters are for, as far as they say."""
        return 1

    def products(self, scope: Scope) -> Products:
        raise NotImplementedError

    def terms(self, scope: Scope) -> list[Term]:
        return [Term((0,), range(0), self.products(scope))]

    def guess(self, scales: Scales) -> Guesses:
        """How to search for each parameter, by its path from this kernel."""
        raise NotImplementedError

    def for_fitting(self, m: int) -> Kernel:
        """The kernel with a parameter of its own for everything that `fit` learns about m outputs."""
        return self

    def __add__(self, other: Kernel) -> Kernel:
        return Sum.of(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel) -> Kernel:
        return Product.of(self, other) if isinstance(other, Kernel) else self.__rmul__(other)

    def __rmul__(self, other: Any) -> Kernel:
        raise TypeError(f"a kernel cannot be multiplied by {other!r}; give its size as variance=, as in SE(variance=2)")

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """The matrix k(X, Z). Over several outputs it is stacked output by output."""
        first = as_points("X", X)
        second = first if Z is None else as_points("Z", Z, first.shape[1])
        layout, m = Layout(self.parameters), self.output_count
        require_memory(8 * m * m * len(first) * len(second), "the kernel matrix")
        unused = np.full((m, m), layout.zero)
        model = Model(layout, self.terms(Scope(layout, first.shape[1], m)), unused, np.asarray, unused)
        return model.prior_covariance(layout.pack(self.parameters), first, second)


def as_positions(name: str, given: Any) -> tuple[Any, ...] | None:
    """A `columns=` or `outputs=` argument as a tuple of positions or names."""
    if given is None:
        return None
    listed = np.atleast_1d(np.array(given, dtype=object)).tolist()
    if not listed or not all(
        isinstance(item, int | np.integer | str) and not isinstance(item, bool) for item in listed
    ):
        raise TypeError(f"{name} is {given!r}; expected one or more positions, such as [0, 2]")
    return tuple(item if isinstance(item, str) else int(item) for item in listed)


def resolve_positions(name: str, given: Sequence[Any] | None, count: int) -> tuple[int, ...]:
    if given is None:
        return tuple(range(count))
    for position in given:
        if isinstance(position, str) or not -count <= position < count:
            raise ValueError(f"{name} has {position!r} but there are {count} {name}; expected 0 to {count - 1}")
    positions = tuple(position % count for position in given)
    if len(set(positions)) < len(positions):
        raise ValueError(f"{name} is {list(given)}; expected no repeats")
    return positions


def require_input_kernel(owner: str, kernel: Any) -> None:
    if not isinstance(kernel, Kernel) or kernel.spans_outputs:
        raise TypeError(f"{owner} needs an input kernel such as Matern52(), but got {kernel!r}")


@dataclass(frozen=True, eq=False, repr=False)
class Combination(Kernel):
    """Kernels in order. Their parameters' paths begin with their positions."""

    kernels: tuple[Kernel, ...]

    @classmethod
    def of(cls, *kernels: Kernel) -> Combination:
        return cls(tuple(part for k in kernels for part in (k.kernels if isinstance(k, cls) else [k])))

    def __getitem__(self, position: int) -> Kernel:
        return self.kernels[position]

    def children(self) -> Iterator[tuple[str, Kernel]]:
        return ((str(position), kernel) for position, kernel in enumerate(self.kernels))

    def with_children(self: Self, children: Mapping[str, Component]) -> Self:
        return self.replace(kernels=tuple(children.values()))


class Sum(Combination):
    """k₀ + k₁ + …. A sum of ICMs is the linear model of coregionalisation."""

    def check(self) -> None:
        if len({kernel.spans_outputs for kernel in self.kernels}) > 1:
            raise TypeError("a sum cannot mix input kernels with output kernels; wrap each input kernel in ICM(...)")

    @property
    def spans_outputs(self) -> bool:
        return self.kernels[0].spans_outputs

    @property
    def output_count(self) -> int:
        return max(kernel.output_count for kernel in self.kernels)

    def products(self, scope: Scope) -> Products:
        return [product for name, kernel in self.children() for product in kernel.products(scope.inside(name))]

    def terms(self, scope: Scope) -> list[Term]:
        if not self.spans_outputs:
            return super().terms(scope)
        return [term for name, kernel in self.children() for term in kernel.terms(scope.inside(name))]

    def for_fitting(self, m: int) -> Kernel:
        return Sum(tuple(kernel.for_fitting(m) for kernel in self.kernels))

    def guess(self, scales: Scales) -> Guesses:
        """Terms over the same outputs start at ever shorter length scales: equal ones would never part."""
        guesses: Guesses = {}
        covered = [getattr(kernel, "outputs", None) for kernel in self.kernels]
        given = [value for path, value in self.parameters.items() if path.endswith(".period") and value is not None]
        for position, kernel in enumerate(self.kernels):
            rank, rivals = covered[:position].count(covered[position]), covered.count(covered[position])
            size = "ratio" if scales.size == "held" and position else scales.size
            own = scales.but(share=scales.share / rivals, stretch=scales.stretch * 0.25**rank, size=size, rank=rank)
            taken = [*given, *(guess.start for guess in guesses.values() if guess.role == "period")]
            cycles = (*scales.cycles, *(float(period) for periods in taken for period in np.ravel(periods)))
            guesses |= nested(str(position), kernel.guess(own.but(cycles=cycles)))
        return guesses

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.kernels))


class Product(Combination):
    """k₀ · k₁ · …. Their variances share one scale, so `fit` learns the first that is not fixed."""

    def check(self) -> None:
        for kernel in self.kernels:
            require_input_kernel("a product", kernel)

    def products(self, scope: Scope) -> Products:
        sums = [kernel.products(scope.inside(name)) for name, kernel in self.children()]
        if (count := math.prod(map(len, sums))) > MOST_PRODUCTS:
            raise ValueError(f"the kernel multiplies out to {count:,} terms; expected at most {MOST_PRODUCTS:,}")
        return [sum(choice, ()) for choice in itertools.product(*sums)]

    def guess(self, scales: Scales) -> Guesses:
        carrier = next((kernel for kernel in self.kernels if not kernel.is_fixed("variance")), None)
        guesses: Guesses = {}
        for name, kernel in self.children():
            guesses |= nested(name, kernel.guess(scales if kernel is carrier else scales.but(size="held", share=1.0)))
            carrier = None if kernel is carrier else carrier
        if any(guess.role == "period" for guess in guesses.values()):  # under a short envelope no cycle would show
            guesses |= {path: replace(g, start=2 * g.unit) for path, g in guesses.items() if g.role == "length"}
        return guesses

    def __repr__(self) -> str:
        return " * ".join(f"({kernel!r})" if isinstance(kernel, Sum) else repr(kernel) for kernel in self.kernels)
