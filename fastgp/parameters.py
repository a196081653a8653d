"""Parameters, and the immutable tree of components that holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastgp.arrays import Array, Mask, as_floats, read_only
from fastgp.data.tables import as_days

# "variance" is non-negative, or if a matrix, positive semi-definite.
Domain = Literal["positive", "variance", "real"]
Self = TypeVar("Self", bound="Component")


@dataclass(frozen=True, eq=False)
class Parameter:
    """A value that `fit` learns within `bounds=(low, high)`, under a `prior`, or both.

    Either bound may be None. A prior is an object with `logpdf`, such as those in `fastgp.priors`, or
    "default" for the weak prior of a parameter left unset. With no value, the start comes from the data.
    """

    value: Any = None
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None
    prior: Any = None

    def __post_init__(self) -> None:
        if self.bounds is not None and (not isinstance(self.bounds, tuple | list) or len(self.bounds) != 2):
            raise ValueError(f"bounds is {self.bounds!r}; expected (low, high)")
        if self.bounds is not None:
            object.__setattr__(self, "bounds", tuple(as_days(bound)[0] for bound in self.bounds))
        if not (self.prior is None or self.prior == "default" or hasattr(self.prior, "logpdf")):
            raise TypeError(f"prior is {self.prior!r}; expected an object with a logpdf method, or 'default'")
        if self.bounds is not None and not np.all(np.less(*self.limits)):
            raise ValueError(f"bounds is {self.bounds!r}; expected low < high")

    @property
    def is_restrictive(self) -> bool:
        """Whether it says more than "learn this"."""
        return isinstance(self, Fixed) or self.bounds is not None or self.prior not in (None, "default")

    @property
    def limits(self) -> tuple[Array, Array]:
        low, high = self.bounds or (None, None)
        return as_floats("bounds", -np.inf if low is None else low), as_floats(
            "bounds", np.inf if high is None else high
        )


class Fixed(Parameter):
    """A value that `fit` never changes."""

    def __init__(self, value: Any) -> None:
        if value is None:
            raise ValueError("Fixed needs a value, but got None")
        super().__init__(value)


def parameter(domain: Domain, unset: float | None = None) -> Any:
    """Declare a dataclass field to be a parameter, worth `unset` outside `fit` when it is None."""
    return field(default=None, metadata={"domain": domain, "unset": unset})


def _field_metadata(cls: type) -> dict[str, Mapping[str, Any]]:
    return {entry.name: entry.metadata for entry in fields(cls)}


_declared: Callable[[type], dict[str, Mapping[str, Any]]] = cache(_field_metadata)


def _checked(name: str, value: Any, domain: Domain) -> float | Array:
    array = as_floats(name, value)
    if array.size == 0 or not np.isfinite(array).all():
        raise ValueError(f"{name} is {value!r}; expected finite numbers")
    if domain == "variance" and array.ndim == 2:
        _check_covariance(name, array)
    elif domain == "variance" and array.min() < 0 or domain == "positive" and array.min() <= 0:
        raise ValueError(
            f"{name} is {value!r}; expected {'positive' if domain == 'positive' else 'no negative'} values"
        )
    return float(array) if array.ndim == 0 else read_only(array.copy())


def _check_covariance(name: str, matrix: Array) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} has shape {matrix.shape}; expected a square matrix")
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale == 0] = 1
    correlation = matrix / np.outer(scale, scale)
    if np.abs(correlation - correlation.T).max() > 1e-8:
        raise ValueError(f"{name} is not symmetric; expected a covariance matrix")
    if np.linalg.eigvalsh(correlation)[0] < -1e-8:
        raise ValueError(f"{name} has a negative eigenvalue; expected a positive semi-definite covariance matrix")


@dataclass(frozen=True, eq=False, repr=False)
class Component:
    """A part of a model. Its fields are parameters, settings, or other components.

    A parameter's attribute is its plain value. Any `Fixed` or `Parameter` it came in is kept as its rule.
    """

    distances: ClassVar[tuple[str, ...]] = ()  # the parameters that are in the units of their columns
    durations: ClassVar[Mapping[str, Mask]] = {}  # which of their entries came as durations; an instance has its own

    def __post_init__(self) -> None:
        self.__dict__["_rules"] = {}
        self._assign({name: getattr(self, name) for name, about in _declared(type(self)).items() if about})

    def _assign(self, changes: Mapping[str, Any]) -> None:
        for name, value in changes.items():
            about = _declared(type(self))[name]
            if isinstance(value, Parameter):
                self.__dict__["_rules"] = {**self.own_rules, name: value}
                value = value.value
            if about and value is not None and not self._is_setting(name, value):
                value = _checked(name, self._in_days(name, value), about["domain"])
                self._check_bounds(name, value)
            self.__dict__[name] = value
        self.check()

    def _in_days(self, name: str, value: Any) -> Any:
        """A distance may be a duration. That is noted, so that it can be refused for a column that is not a time."""
        if name not in self.distances:
            return value
        value, are_spans = as_days(value)
        if are_spans is not None or name in self.durations:
            others = {other: flags for other, flags in self.durations.items() if other != name}
            self.__dict__["durations"] = others if are_spans is None else others | {name: are_spans}
        return value

    def _check_bounds(self, name: str, value: float | Array) -> None:
        rule = self.own_rules.get(name)
        if rule is not None and rule.bounds is not None:
            low, high = rule.limits
            if np.any(value < low) or np.any(value > high):
                raise ValueError(f"{name} is {value}, outside its bounds {rule.bounds}")

    def _is_setting(self, name: str, value: Any) -> bool:
        """Whether a parameter's field holds something other than numbers."""
        return isinstance(value, Component)

    def check(self) -> None:
        """Refuse fields that do not go together, and `_settle` any that can be given in several forms."""

    def _settle(self, **values: Any) -> None:
        """Set fields while the component is being made. Each takes the rule that it comes in, or else has none."""
        for name, value in values.items():
            if isinstance(value, Parameter):
                self.__dict__["_rules"], value = {**self.own_rules, name: value}, value.value
            elif name in self.__dict__.get("_rules", ()):
                self.__dict__["_rules"] = {other: rule for other, rule in self.own_rules.items() if other != name}
            self.__dict__[name] = value

    @property
    def own_rules(self) -> dict[str, Parameter]:
        return self.__dict__["_rules"]

    def is_fixed(self, name: str) -> bool:
        return isinstance(self.own_rules.get(name), Fixed)

    def replace(self: Self, **changes: Any) -> Self:
        """A copy with some fields changed. A plain value keeps its parameter's rule."""
        changed = self.recast(type(self))
        changed._assign(changes)
        return changed

    def children(self) -> Iterator[tuple[str, Component]]:
        """The components inside this one, by their part of a parameter's path."""
        for name in _declared(type(self)):
            value = getattr(self, name)
            if isinstance(value, Component):
                yield name, value

    def with_children(self: Self, children: Mapping[str, Component]) -> Self:
        return self.replace(**children)

    def own_parameters(self) -> dict[str, Any]:
        found = {}
        for name, about in _declared(type(self)).items():
            value = getattr(self, name)
            if about and not isinstance(value, Component):
                found[name] = about["unset"] if value is None else None if isinstance(value, str) else value
        return found

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Component]]:
        """Every component in this one, innermost first, with the prefix of its parameters' paths."""
        for name, child in self.children():
            yield from child.walk(f"{prefix}{name}.")
        yield prefix, self

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter by its path, fixed ones too. One that only `fit` can supply is None."""
        return {prefix + name: value for prefix, part in self.walk() for name, value in part.own_parameters().items()}

    def with_parameters(self: Self, values: Mapping[str, Any]) -> Self:
        """A copy with some parameters replaced. Each stays fixed, bounded or under its prior."""
        known = self.parameters
        if unknown := [path for path in values if path not in known]:
            raise ValueError(f"there is no parameter {unknown[0]!r}; expected some of {list(known)}")
        return self._with_paths(values, "", Component.replace)

    def with_learned(self: Self, values: Mapping[str, Any]) -> Self:
        """`with_parameters` for values that a fit has made, which need no checks."""
        return self._with_paths(values, "", Component._trusting)

    def _with_paths(self: Self, values: Mapping[str, Any], prefix: str, change: Callable[..., Any]) -> Self:
        children = {name: child._with_paths(values, f"{prefix}{name}.", change) for name, child in self.children()}
        own = {name: values[prefix + name] for name in self.own_parameters() if prefix + name in values}
        changed = self.with_children(children) if children else self
        return change(changed, **own) if own else changed

    def _trusting(self: Self, **values: Any) -> Self:
        changed = self.recast(type(self))
        for name, value in values.items():
            if isinstance(value, Parameter):
                changed.__dict__["_rules"], value = {**changed.own_rules, name: value}, value.value
            if (rule := changed.own_rules.get(name)) and rule.bounds is not None:
                value = np.clip(value, *rule.limits)  # a bound comes back from its logarithm a little off
            changed.__dict__[name] = read_only(value.copy()) if getattr(value, "ndim", 0) else float(value)
        return changed

    def at(self: Self, **values: Any) -> Self:
        """A copy at trial values, which are neither checked nor copied."""
        trial = object.__new__(type(self))
        trial.__dict__.update(self.__dict__, **values)
        return trial

    def recast(self, kind: type[Self]) -> Self:
        """A copy as a class with the same fields."""
        twin = object.__new__(kind)
        twin.__dict__.update(self.__dict__)
        return twin

    def arguments(self) -> dict[str, Any]:
        """The keywords that build this component again, rules included."""
        found = {name: getattr(self, name) for name in _declared(type(self))}
        for name, rule in self.own_rules.items():
            found[name] = (
                Fixed(found[name]) if isinstance(rule, Fixed) else Parameter(found[name], rule.bounds, rule.prior)
            )
        return found

    def __repr__(self) -> str:
        shown = []
        for entry in fields(self):
            value = getattr(self, entry.name)
            if isinstance(value, np.ndarray) or value != entry.default:
                text = describe(value)
                shown.append(f"{entry.name}=Fixed({text})" if self.is_fixed(entry.name) else f"{entry.name}={text}")
        return f"{type(self).__name__}({', '.join(shown)})"


def describe(value: Any) -> str:
    """A value on one line, to four figures."""
    if isinstance(value, float):
        return f"{value:.4g}"
    if not isinstance(value, np.ndarray):
        return repr(value)
    if value.ndim > 1 and value.size > 16:
        return f"<{' × '.join(map(str, value.shape))} matrix>"
    parts = [describe(entry) for entry in value[:12]]
    return f"[{', '.join(parts)}{f', … {len(value) - 12} more' if len(value) > 12 else ''}]"
