"""A user's own kernel, in Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from fastgp.arrays import Array, as_floats
from fastgp.kernels.base import Kernel, as_positions, resolve_positions
from fastgp.linalg import NotPositiveDefinite
from fastgp.lowering import factors
from fastgp.lowering.factors import span
from fastgp.lowering.interpreted import STEP
from fastgp.lowering.program import Products, Scope
from fastgp.lowering.scales import Guess, Guesses, Scales
from fastgp.parameters import Domain, parameter


def _declare(domain: Domain, default: Any) -> Any:
    start = as_floats("default", default)
    value = start if start.ndim else float(start)
    return field(default_factory=lambda: value, metadata={"domain": domain, "unset": value})


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Kernel):
    """variance · matrix(X, Z) over `columns`, where a subclass declares its parameters and writes `matrix`:

        class Cauchy(Custom):
            width: float = Custom.positive(1.0)

            def matrix(self, X, Z):
                return 1 / (1 + fastgp.sqdist(X, Z, self.width))

    A parameter is a number or an array. `fit` starts from its value, and it may be given as `Fixed` or `Parameter`.
    """

    variance: Any = field(default=None, kw_only=True, metadata=parameter("variance", unset=1.0).metadata)
    columns: Any = field(default=None, kw_only=True)

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    @staticmethod
    def positive(default: Any) -> Any:
        """Declares a parameter that stays above zero."""
        return _declare("positive", default)

    @staticmethod
    def real(default: Any) -> Any:
        """Declares a parameter of either sign."""
        return _declare("real", default)

    def matrix(self, X: Array, Z: Array) -> Any:
        """(len(X), len(Z)), for any blocks of rows. It must be a symmetric, positive semi-definite function."""
        raise TypeError(f"{type(self).__name__} has no formula; give it a method matrix(self, X, Z)")

    def gradient(self, X: Array, Z: Array) -> Mapping[str, Any]:
        """Optional: the derivative of `matrix` by parameter name, shaped (len(X), len(Z), *the parameter's shape).

        Those left out are found by central differences, at two more matrices for each number.
        """
        return {}

    def check(self) -> None:
        self._settle(columns=as_positions("columns", self.columns))

    def domains(self) -> dict[str, Domain]:
        """Of the parameters that the subclass declares."""
        return {e.name: e.metadata["domain"] for e in fields(self) if "domain" in e.metadata and e.name != "variance"}

    def products(self, scope: Scope) -> Products:
        own, columns = self.own_parameters(), resolve_positions("columns", self.columns, scope.d)
        formula = _Lowered(self, columns, {name: scope.slots(name, np.shape(own[name])) for name in self.domains()})
        return [(factors.Python(columns, formula=formula), factors.Constant(variance=scope.slots("variance")))]

    def guess(self, scales: Scales) -> Guesses:
        guesses, own = {"variance": scales.variance()}, self.own_parameters()
        for name, domain in self.domains().items():
            if domain == "positive":
                guesses[name] = Guess(own[name], own[name], width=3.0, limits=(-18, 18))
            else:
                guesses[name] = Guess(own[name], np.maximum(np.abs(own[name]), 1.0), "real", origin=own[name])
        return guesses


class _Lowered:
    """A custom kernel's `Formula`: its methods at the parameters that θ holds."""

    def __init__(self, kernel: Custom, columns: tuple[int, ...], spans: dict[str, range]) -> None:
        self.kernel, self.columns, self.spans, self.name = kernel, list(columns), spans, type(kernel).__name__
        self.shapes = {name: np.shape(value) for name, value in kernel.own_parameters().items()}
        self.slots = [slot for slots in spans.values() for slot in slots]

    def _at(self, theta: Array) -> Custom:
        values = {name: theta[span(slots)].reshape(self.shapes[name]).copy()[()] for name, slots in self.spans.items()}
        return Kernel.at(self.kernel, **values)  # a user's kernel may have a parameter called "at"

    def _checked(self, what: str, given: Any, shape: tuple[int, ...]) -> Array:
        values = as_floats(f"{self.name}.{what}", given)
        if values.shape != shape:
            raise ValueError(f"{self.name}.{what} gave shape {values.shape}; expected {shape}")
        if not np.isfinite(values).all():
            # As an error of linear algebra, this only rejects a trial step of `fit`.
            raise NotPositiveDefinite(f"{self.name}.{what} gave NaN or infinite values; expected finite ones")
        return values

    def value(self, theta: Array, X: Array, Z: Array) -> Array:
        return self._checked("matrix", self._at(theta).matrix(X[:, self.columns], Z[:, self.columns]), (len(X), len(Z)))

    def slopes(self, theta: Array, X: Array, Z: Array) -> Iterator[Array]:
        given = self._at(theta).gradient(X[:, self.columns], Z[:, self.columns])
        if unknown := [name for name in given if name not in self.spans]:
            raise ValueError(f"{self.name}.gradient gave {unknown[0]!r}; expected some of {list(self.spans)}")
        for name, domain in self.kernel.domains().items():
            if name in given:
                slopes = self._checked(f"gradient[{name!r}]", given[name], (len(X), len(Z), *self.shapes[name]))
                yield from np.moveaxis(slopes.reshape(len(X), len(Z), -1), 2, 0)
                continue
            for slot in self.spans[name]:
                step = STEP * (theta[slot] if domain == "positive" else max(abs(theta[slot]), 1.0))
                shift = step * (np.arange(len(theta)) == slot)
                yield (self.value(theta + shift, X, Z) - self.value(theta - shift, X, Z)) / (2 * step)
