"""The covariance program: what a kernel lowers itself to.

All of a model's numbers live in one vector θ. A program holds only positions in it (slots), so it is built
once and then evaluated at any θ, and its gradient has θ's layout.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np

from fastgp._native.core import Program
from fastgp.arrays import Array, Indices
from fastgp.lowering.factors import Constant, Factor, Table, span
from fastgp.lowering.interpreted import InterpretedProgram

Products = list[tuple[Factor, ...]]  # a sum of products


def compile_program(products: Products) -> Program:
    return cast(Program, InterpretedProgram(products)) if python_kernels(products) else Program(products)


def python_kernels(products: Products) -> list[str]:
    """The names of any kernels written in Python. A solver that runs the program inside a C loop must refuse them."""
    return [factor.formula.name for product in products for factor in product if factor.formula is not None]


def point_slopes(program: Program, theta: Array, Z: Array, X: Array, weights: Array) -> Array:
    """The gradient in each X[b] of Σᵣ weights[r, b] · k(Z[r], X[b]), shaped like X. b may be broadcast."""
    found, weights = np.empty(X.shape), np.ascontiguousarray(np.broadcast_to(weights, (len(Z), len(X))))
    program.pullback(theta, Z, X, weights, False, found)
    return found


def with_outputs(X: Array, outputs: Indices | int) -> Array:
    """Points for a program over (x, output): the output's number is the last column."""
    points = np.empty((len(X), X.shape[1] + 1))
    points[:, :-1], points[:, -1] = X, outputs
    return points


@dataclass(frozen=True, eq=False)
class Term:
    """B ⊗ K among some outputs. An empty `table` stands for B = 1 in a model of one output."""

    outputs: tuple[int, ...]
    table: range
    products: Products

    @cached_property
    def program(self) -> Program:
        """K, which reads a column of outputs unless the term is separable."""
        return compile_program(self.products)

    @property
    def factors(self) -> list[Factor]:
        return [factor for product in self.products for factor in product]

    @cached_property
    def is_separable(self) -> bool:
        return not any(factor.reads_output for factor in self.factors)

    def B(self, theta: Array) -> Array:
        return theta[span(self.table)].reshape(len(self.outputs), -1) if self.table else np.ones((1, 1))

    def flattened(self, m: int) -> Products:
        """The term as products over (x, output), in a model of m outputs."""
        if not self.table:
            return self.products
        rows = [self.outputs.index(j) if j in self.outputs else -1 for j in range(m)]
        scale = Constant(variance=self.table) if m == 1 else Table(rows, extra=self.table)
        return [(*product, scale) for product in self.products]


class Derived(Protocol):
    """Slots that are a function of the named ones, such as B = W Wᵀ + diag(κ)."""

    def value(self, theta: Array) -> Array: ...

    def pull(self, theta: Array, weights: Array, gradient: Array) -> None:
        """Add the gradient of sum(weights * value) to `gradient`."""

    def push(self, theta: Array, directions: Array) -> Array:
        """The value's change along each of the directions (slots, p), with p as the last axis."""


@dataclass(frozen=True, eq=False)
class Known:
    """Slots that never change."""

    numbers: Array

    def value(self, theta: Array) -> Array:
        return self.numbers

    def pull(self, theta: Array, weights: Array, gradient: Array) -> None:
        """No parameter moves them."""

    def push(self, theta: Array, directions: Array) -> Array:
        return np.zeros((self.numbers.size, directions.shape[1]))


class Layout:
    """Where each parameter lies in θ: the named ones, a slot that is always zero, then derived ones."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self.slots: dict[str, range] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.derived: list[tuple[range, Derived]] = []
        self.size = 0
        for path, value in parameters.items():
            if value is None:
                raise ValueError(f"{path} is not set; give it a value, or call fit to learn it")
            self.shapes[path] = () if isinstance(value, float) else value.shape
            self.slots[path] = self._reserve(1 if isinstance(value, float) else value.size)
        self.zero = self._reserve(1).start

    def _reserve(self, count: int) -> range:
        self.size += count
        return range(self.size - count, self.size)

    def derive(self, count: int, derived: Derived) -> range:
        self.derived.append((self._reserve(count), derived))
        return self.derived[-1][0]

    def pack(self, parameters: Mapping[str, Any]) -> Array:
        theta = np.zeros(self.size)
        for path, slots in self.slots.items():
            value = parameters[path]
            theta[span(slots)] = value if isinstance(value, float) else value.ravel()
        return self.complete(theta)

    def complete(self, theta: Array) -> Array:
        """Fill in the derived slots, in place."""
        for slots, derived in self.derived:
            theta[span(slots)] = derived.value(theta).ravel()
        return theta

    def pull(self, theta: Array, gradient: Array) -> Array:
        """Carry a gradient back from the derived slots to the named ones, in place."""
        for slots, derived in reversed(self.derived):
            derived.pull(theta, gradient[span(slots)], gradient)
        return gradient

    def push(self, theta: Array, directions: Array) -> Array:
        """Carry directions (slots, p) forward from the named slots to the derived ones, in place."""
        for slots, derived in self.derived:
            directions[span(slots)] = derived.push(theta, directions).reshape(len(slots), -1)
        return directions

    def unpack(self, vector: Array) -> dict[str, Any]:
        return {
            path: vector[span(slots)].reshape(self.shapes[path]) if self.shapes[path] else float(vector[slots.start])
            for path, slots in self.slots.items()
        }


@dataclass(frozen=True)
class Scope:
    """A component's view of the layout while it lowers itself, for data of d inputs and m outputs."""

    layout: Layout
    d: int
    m: int
    prefix: str = ""

    def inside(self, name: str) -> Scope:
        return Scope(self.layout, self.d, self.m, f"{self.prefix}{name}.")

    def slots(self, name: str, *shapes: tuple[int, ...], because: str = "") -> range:
        """A parameter's slots, once it is seen to have one of the shapes (by default, a scalar's)."""
        path = self.prefix + name
        shape = self.layout.shapes[path]
        if shape not in (shapes or [()]):
            expected = " or ".join(f"shape {option}" if option else "one number" for option in shapes or [()])
            raise ValueError(f"{path} has shape {shape}{f' but {because}' if because else ''}; expected {expected}")
        return self.layout.slots[path]

    def per_column(self, name: str, count: int) -> range:
        """The slots of a parameter that has one value for each of `count` columns, or one for all."""
        shape = self.layout.shapes[self.prefix + name]
        if len(shape) == 1 and shape != (count,):
            source = "X has" if count == self.d else "the kernel uses"
            raise ValueError(
                f"{self.prefix}{name} has {shape[0]} values but {source} {count} columns; give {count}, or one for all"
            )
        return self.slots(name, (), (count,))

    def per_output(self, name: str, *shapes: tuple[int, ...]) -> range:
        return self.slots(name, *shapes, because=f"there {'is 1 output' if self.m == 1 else f'are {self.m} outputs'}")
