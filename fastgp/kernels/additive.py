"""A sum of functions of one input each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.kernels.base import Combination, Kernel, as_positions, require_input_kernel, resolve_positions
from fastgp.kernels.inputs import Scaled
from fastgp.lowering.program import Products, Scope
from fastgp.lowering.scales import Guess, Guesses, Scales, nested

VARIANCE_WIDTH = 1.5  # of the default prior on each copy's log variance, about an equal share


@dataclass(frozen=True)
class _CopyScope(Scope):
    """Shows one copy its own entry of each parameter that has one for every copy."""

    copy: int = 0
    copies: int = 1

    def inside(self, name: str) -> Scope:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def slots(self, name: str, *shapes: tuple[int, ...], because: str = "") -> range:
        every = super().slots(name, (), (self.copies,), because=f"Additive has {self.copies} columns")
        return every[self.copy : self.copy + 1] if len(every) > 1 else every

    def per_column(self, name: str, count: int) -> range:
        return self.slots(name)


def _on(kernel: Any, columns: tuple[int] | None) -> Kernel:
    if isinstance(kernel, Combination):
        return kernel.at(kernels=tuple(_on(part, columns) for part in kernel.kernels))
    return kernel.at(columns=columns)


def _joined(copies: list[Guess], is_shared: bool) -> Guess:
    """One guess for a parameter of all the copies."""

    def each(values: list[Any]) -> Any:
        stacked = np.concatenate([np.ravel(value) for value in values])
        return stacked.mean() if is_shared else stacked

    numbers = {name: each([getattr(copy, name) for copy in copies]) for name in ("start", "unit", "centre")}
    limits = each([copy.limits[0] for copy in copies]), each([copy.limits[1] for copy in copies])
    return replace(copies[0], **numbers, limits=limits, held=each([copy.held for copy in copies]) == 1)


@dataclass(frozen=True, eq=False, repr=False)
class Additive(Kernel):
    """Σ over columns of kernel(x, z) on that column alone: each input has an effect, and none interact.

    Each of the kernel's parameters has a value for each column, or one for all. `fit` learns one for each where it
    is unset. `columns` picks the inputs: by default those of the kernel, or else all.
    """

    kernel: Any
    columns: Any = None

    def check(self) -> None:
        require_input_kernel("Additive", self.kernel)
        parts = [part for _, part in self.kernel.walk() if not isinstance(part, Combination)]
        for part in (part for part in parts if not isinstance(part, Scaled)):
            raise TypeError(f"Additive needs kernels that read columns, such as Matern32(), but got {part!r}")
        named = {as_positions("columns", self.columns), *(part.columns for part in parts)} - {None}
        if len(named) > 1:
            raise ValueError("Additive and its kernels name different columns; give them once, to Additive")
        self._settle(columns=next(iter(named), None), kernel=_on(self.kernel, None))

    def products(self, scope: Scope) -> Products:
        columns, prefix = resolve_positions("columns", self.columns, scope.d), scope.inside("kernel").prefix
        scopes = (
            _CopyScope(scope.layout, scope.d, scope.m, prefix, copy, len(columns)) for copy in range(len(columns))
        )
        return [p for own in scopes for p in _on(self.kernel, (columns[own.copy],)).products(own)]

    def guess(self, scales: Scales) -> Guesses:
        columns = resolve_positions("columns", self.columns, scales.d)
        own = scales.but(share=scales.share / len(columns), stretch=1.0)
        copies, guesses = [_on(self.kernel, (column,)).guess(own) for column in columns], {}
        for prefix, part in self.kernel.walk():
            for name in part.own_parameters():
                is_shared = isinstance(getattr(part, name), float) or name == "lengthscale" and not part.ard
                guess = _joined([copy[prefix + name] for copy in copies], is_shared)
                if guess.role == "signal":
                    guess = replace(guess, centre=np.log(own.share), width=VARIANCE_WIDTH)
                # A long length scale straightens a copy rather than switching its column off.
                guesses[prefix + name] = replace(guess, role="") if guess.role == "length" else guess
        return nested("kernel", guesses)
