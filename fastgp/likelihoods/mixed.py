"""A different likelihood for each output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.likelihoods.base import Likelihood, Lowered
from fastgp.likelihoods.continuous import Noisy
from fastgp.lowering.program import Scope
from fastgp.lowering.scales import Guesses, Scales, nested
from fastgp.parameters import Component, Fixed, Parameter, Self


@dataclass(frozen=True, eq=False, repr=False)
class PerOutput(Likelihood):
    """What a list of likelihoods becomes. Their parameters' paths begin with their positions."""

    likelihoods: tuple[Likelihood, ...]

    def check(self) -> None:
        self._settle(likelihoods=tuple(self.likelihoods))
        for part in self.likelihoods or [None]:
            if isinstance(part, Likelihood) and part.is_joint:
                raise ValueError("the categorical likelihood cannot be one of several; fit that output by itself")
            if not isinstance(part, Likelihood) or isinstance(part, PerOutput):
                raise TypeError(f"likelihood holds {part!r}; expected one likelihood for each output")

    def __getitem__(self, position: int) -> Likelihood:
        return self.likelihoods[position]

    def children(self) -> Iterator[tuple[str, Likelihood]]:
        return ((str(position), part) for position, part in enumerate(self.likelihoods))

    def with_children(self: Self, children: Mapping[str, Component]) -> Self:
        return self.replace(likelihoods=tuple(children.values()))

    def per_output(self, m: int) -> list[Likelihood]:
        if len(self.likelihoods) != m:
            raise ValueError(f"likelihood has {len(self.likelihoods)} entries but Y has {m} columns; give {m}, or one")
        return list(self.likelihoods)

    def with_noise(self, noise: Any) -> Likelihood:
        parts, rule = list(self.likelihoods), noise if isinstance(noise, Parameter) else None
        values = rule.value if rule else noise
        if np.shape(values) not in ((), (len(parts),)):
            raise ValueError(f"noise has {len(values)} values but likelihood has {len(parts)}; give as many, or one")
        noisy = [j for j, part in enumerate(parts) if isinstance(part, Noisy)]
        for j in noisy:
            own = values[j] if np.ndim(values) else values
            ruled = Fixed(own) if isinstance(rule, Fixed) else replace(rule, value=own) if rule else own
            parts[j] = parts[j].with_noise(ruled)
        return PerOutput(tuple(parts)) if noisy else super().with_noise(noise)

    def lower(self, scope: Scope) -> list[Lowered]:
        return [part.lower(replace(scope.inside(str(j)), m=1))[0] for j, part in enumerate(self.per_output(scope.m))]

    def guess(self, scales: Scales) -> Guesses:
        guesses: Guesses = {}
        for j, part in enumerate(self.per_output(scales.m)):
            guesses |= nested(str(j), part.guess(scales.among([j])))
        return guesses

    def __repr__(self) -> str:
        return repr(list(self.likelihoods))
