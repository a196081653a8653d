"""To and from the names and log vectors of the GPML toolbox. See docs/migrating.md."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from fastgp import kernels as k
from fastgp import means
from fastgp.arrays import Array, as_floats
from fastgp.gp import GP
from fastgp.parameters import Fixed

__all__ = ["from_gpml", "to_gpml"]

# A stem, then "iso" or "ard", makes a name. Matérn kernels also take an order.
STEMS: dict[tuple[str, int | None], Any] = {
    ("covSE", None): k.SE,
    ("covMatern", 1): k.Matern12,
    ("covMatern", 3): k.Matern32,
    ("covMatern", 5): k.Matern52,
    ("covRQ", None): k.RationalQuadratic,
    ("covLIN", None): k.Linear,
}
WHOLE_NAMES: dict[str, Any] = {"covPeriodic": k.Periodic, "covConst": k.Constant, "covNoise": k.Constant}
COMBINATIONS: dict[str, Callable[[Any, Any], Any]] = {"covSum": add, "covProd": mul}
NAMES = [*{stem + end: 0 for stem, _ in STEMS for end in ("iso", "ard")}, *WHOLE_NAMES, *COMBINATIONS, "covMask"]

# The parameters in each vector, in order. All are logs, and a variance is given by its square root.
VECTORS: dict[type, tuple[str, ...]] = {
    k.RationalQuadratic: ("lengthscale", "variance", "alpha"),
    k.Periodic: ("lengthscale", "period", "variance"),
    k.Linear: ("lengthscale",),
    k.Constant: ("variance",),
    **dict.fromkeys([k.SE, k.Matern12, k.Matern32, k.Matern52], ("lengthscale", "variance")),
}
SYMBOLS = {"lengthscale": "ell", "variance": "sf", "alpha": "alpha", "period": "p"}


class _Part(NamedTuple):
    """A function's entries in its vector, and how to build it from them: as a kernel, if any, and white noise."""

    entries: list[str]
    build: Callable[[Iterator[float]], tuple[Any, float]]


def _split(argument: str, function: Any) -> tuple[str, list[Any]]:
    """MATLAB's {@name, arguments…}, written as a list or a tuple, or the name alone."""
    cell = list(function) if isinstance(function, list | tuple) else [function]
    if not cell or not isinstance(cell[0], str):
        raise TypeError(f"{argument} has {function!r}; expected a GPML name, or a list of a name and its arguments")
    return cell[0].removeprefix("@"), cell[1:]


def _covariance(cov: Any, columns: tuple[int, ...], d: int, in_product: bool = False) -> _Part:
    name, arguments = _split("cov", cov)
    if name not in NAMES:
        raise ValueError(f"cov has {name!r}; expected one of {', '.join(NAMES)}")
    if name == "covNoise" and in_product:
        raise ValueError(
            "cov has covNoise inside covProd; it can only be a term of the sum, where it adds to the noise"
        )
    if name not in (*COMBINATIONS, "covMask"):
        return _single(name, arguments, columns, d)
    listed = arguments[0] if len(arguments) == 1 else arguments
    if not isinstance(listed, list | tuple) or not listed or name == "covMask" and len(listed) != 2:
        example = "[[1, 3], 'covSEard']" if name == "covMask" else "['covSEiso', 'covConst']"
        raise ValueError(f"cov has {cov!r}; expected a list such as ['{name}', {example}]")
    if name == "covMask":
        return _covariance(listed[1], _masked(listed[0], columns), d, in_product)
    parts = [_covariance(child, columns, d, in_product or name == "covProd") for child in listed]

    def build(values: Iterator[float]) -> tuple[Any, float]:
        kernels, noises = zip(*(part.build(values) for part in parts), strict=True)
        present = [kernel for kernel in kernels if kernel is not None]
        return reduce(COMBINATIONS[name], present) if present else None, sum(noises)

    return _Part([entry for part in parts for entry in part.entries], build)


def _masked(mask: Any, columns: tuple[int, ...]) -> tuple[int, ...]:
    """As in GPML: zeros and ones, or positions that count from 1."""
    given = as_floats("covMask's mask", mask).ravel()
    positions = np.flatnonzero(given) + 1 if len(given) > 1 and given.max() < 2 else given
    if not len(positions) or not np.isin(positions, np.arange(1, len(columns) + 1)).all():
        raise ValueError(f"covMask's mask is {mask!r}; expected zeros and ones, or positions from 1 to {len(columns)}")
    return tuple(columns[int(position) - 1] for position in positions)


def _single(name: str, arguments: list[Any], columns: tuple[int, ...], d: int) -> _Part:
    is_matern = name.startswith("covMatern")
    if arguments not in ([[1], [3], [5]] if is_matern else [[]]):
        expected = f"['{name}', 1], ['{name}', 3] or ['{name}', 5]" if is_matern else "none"
        raise ValueError(f"{name} has the arguments {arguments}; expected {expected}")
    cls = WHOLE_NAMES.get(name) or STEMS[name[:-3], arguments[0] if is_matern else None]
    vectors = {"lengthscale"} if name.endswith("ard") else set()
    entries = [
        f"{name} log({SYMBOLS[parameter]}{suffix})"
        for parameter in VECTORS[cls]
        for suffix in ([f"_{column + 1}" for column in columns] if parameter in vectors else [""])
    ]

    def build(values: Iterator[float]) -> tuple[Any, float]:
        own: dict[str, Any] = {
            p: [next(values) for _ in columns] if p in vectors else next(values) for p in VECTORS[cls]
        }
        own["variance"] = own["variance"] ** 2 if "variance" in own else Fixed(1.0)
        if name == "covNoise":
            return None, own["variance"]
        return cls(**own) if cls is k.Constant or columns == tuple(range(d)) else cls(**own, columns=columns), 0.0

    return _Part(entries, build)


def _mean_terms(mean: Any) -> list[str]:
    name, arguments = _split("mean", mean)
    if name == "meanSum" and len(arguments) == 1 and isinstance(arguments[0], list | tuple):
        return [term for child in arguments[0] for term in _mean_terms(child)]
    if name not in ("meanZero", "meanConst", "meanLinear") or arguments:
        raise ValueError(f"mean has {mean!r}; expected meanZero, meanConst, meanLinear, or ['meanSum', [some of them]]")
    return [] if name == "meanZero" else [name]


def _mean(mean: Any, hyp: Mapping[str, Any], d: int) -> Any:
    if mean is None:
        count = np.size(hyp.get("mean", []))
        terms = {d: ["meanLinear"], 0: [], 1: ["meanConst"]}.get(count, ["meanLinear", "meanConst"])
    else:
        terms = _mean_terms(mean)
    entries = {"meanConst": ["meanConst c"], "meanLinear": [f"meanLinear c_{c + 1}" for c in range(d)]}
    values = iter(_vector(hyp, "mean", [entry for term in terms for entry in entries[term]]))
    sums = {term: np.zeros(len(entries[term])) for term in terms}
    for term in terms:
        sums[term] += [next(values) for _ in entries[term]]
    level = sums["meanConst"][0] if "meanConst" in sums else Fixed(0.0)
    return means.Linear(sums["meanLinear"], level) if "meanLinear" in sums else level


def _vector(hyp: Mapping[str, Any], field: str, entries: list[str]) -> Array:
    values = as_floats(f"hyp[{field!r}]", hyp.get(field, [])).ravel()
    if len(values) != len(entries):
        listing = "".join(f"\n  {position}. {entry}" for position, entry in enumerate(entries, 1))
        raise ValueError(f"hyp[{field!r}] has {len(values)} values; expected {len(entries)}{listing and ':'}{listing}")
    return values


def from_gpml(cov: Any, hyp: Mapping[str, Any], d: int, mean: Any = None, lik: str = "likGauss") -> GP:
    """The GP that GPML's functions and hyperparameters describe, for `d` inputs.

    `cov` and `mean` are names, or lists for MATLAB's cell arrays: ["covSum", [["covMaterniso", 3], "covNoise"]].
    `hyp` holds the vectors "cov", "lik" and "mean". If `mean` is not named, the length of its vector says which it is:
    none for meanZero, 1 for meanConst, d for meanLinear, and d + 1 for meanLinear plus meanConst.
    """
    if not isinstance(hyp, Mapping):
        raise TypeError(f"hyp is {hyp!r}; expected a dict such as {{'cov': [0.0, 0.0], 'lik': -1.0}}")
    if unknown := [field for field in hyp if field not in ("mean", "cov", "lik")]:
        raise ValueError(f"hyp has the field {unknown[0]!r}; expected 'mean', 'cov' and 'lik'")
    if not isinstance(d, int | np.integer) or d < 1:
        raise ValueError(f"d is {d!r}; expected the number of input columns")
    if _split("lik", lik) != ("likGauss", []):
        raise ValueError(f"lik is {lik!r}; expected 'likGauss'. For another, set `likelihood` on a GP with this kernel")
    part = _covariance(cov, tuple(range(d)), d)
    kernel, noise = part.build(iter(np.exp(_vector(hyp, "cov", part.entries))))
    if kernel is None:
        raise ValueError(f"cov is {cov!r}, which is only noise; expected a covariance function beside covNoise")
    if not noise or np.size(hyp.get("lik", [])):
        noise += np.exp(2 * _vector(hyp, "lik", ["likGauss log(sn)"])[0])
    return GP(kernel, noise=noise, mean=_mean(mean, hyp, d))


def _named(kernel: Any, d: int) -> tuple[Any, list[float]]:
    """A kernel's GPML function, and its vector before the logs are taken."""
    if isinstance(kernel, k.Sum | k.Product):
        functions, vectors = zip(*(_named(part, d) for part in kernel.kernels), strict=True)
        return ["covSum" if isinstance(kernel, k.Sum) else "covProd", list(functions)], sum(vectors, [])
    if type(kernel) is k.Periodic and len(columns := kernel.columns or range(d)) > 1:  # covPeriodic takes one column
        lengths, periods = (np.broadcast_to(value, len(columns)) for value in (kernel.lengthscale, kernel.period))
        variances = [kernel.variance] + [1.0] * (len(columns) - 1)
        factors = zip(lengths, variances, columns, periods, strict=True)
        return _named(k.Product(tuple(k.Periodic(ell, sf2, column, period=p) for ell, sf2, column, p in factors)), d)
    cls, own = type(kernel), kernel.own_parameters()
    if cls not in VECTORS:
        raise ValueError(f"the kernel has {cls.__name__}; expected only {', '.join(c.__name__ for c in VECTORS)}")
    own["variance"] = np.sqrt(own["variance"])
    if cls is k.Linear:
        own["lengthscale"] = own["lengthscale"] / own["variance"]
    vector = [value for parameter in VECTORS[cls] for value in np.ravel(own[parameter])]
    if cls is k.Constant:
        return "covConst", vector
    function: Any = "covPeriodic"
    for (stem, order), known in STEMS.items():
        if known is cls:
            name = stem + ("ard" if np.ndim(kernel.lengthscale) else "iso")
            function = name if order is None else [name, order]
    if kernel.columns is None:
        return function, vector
    if any(isinstance(column, str) or column < 0 for column in kernel.columns):
        raise ValueError(f"columns is {list(kernel.columns)}; covMask needs positions from 0 up")
    return ["covMask", [[column + 1 for column in kernel.columns], function]], vector


def _mean_vector(gp: GP) -> Array:
    values = gp.parameters
    if isinstance(gp.mean, means.Linear):
        return np.append(values["mean.slope"], values["mean.intercept"])
    if isinstance(gp.mean, means.Constant):
        return np.ravel(values["mean.value"])
    if isinstance(gp.mean, means.Mean):
        raise ValueError(f"the mean is {type(gp.mean).__name__}; expected a constant or linear one")
    return np.empty(0) if gp.mean is None or gp.is_fixed("mean") and not np.any(gp.mean) else np.ravel(gp.mean)


def _width(kernel: k.Kernel, mean: Any) -> int:
    """The number of inputs, as far as the model shows it."""
    widths = [1, np.size(getattr(mean, "slope", 0))]
    for _, part in kernel.walk():
        if columns := getattr(part, "columns", None):
            widths += [column + 1 for column in columns if isinstance(column, int)]
        else:
            widths += map(np.size, part.own_parameters().values())
    return max(widths)


def to_gpml(gp: GP, d: int | None = None) -> tuple[Any, dict[str, Any]]:
    """`(cov, hyp)` for a Gaussian GP of one output, such that `from_gpml(cov, hyp, d)` is the same model.

    hyp["mean"] is empty for meanZero, has one value for meanConst, and otherwise is for meanLinear plus meanConst.
    The number of inputs `d` is needed only for a `Periodic` over several columns, if nothing else shows how many.
    """
    if not isinstance(gp, GP):
        raise TypeError(f"gp is a {type(gp).__name__}; expected a GP, such as a posterior's `.gp`")
    if (warp := gp.warp or gp.input_warp) or gp.likelihood not in (None, "gaussian"):
        raise ValueError(f"gp has likelihood={gp.likelihood!r} and warp={warp!r}; expected Gaussian with no warp")
    unset = ["kernel"] * (gp.kernel is None) + [path for path, value in gp.parameters.items() if value is None]
    if unset or gp.kernel is None:
        raise ValueError(f"{unset[0]} is not set; give it a value, or convert a fitted posterior's `.gp`")
    levels = [
        value for path, value in gp.parameters.items() if path in ("noise", "mean", "mean.value", "mean.intercept")
    ]
    if gp.kernel.spans_outputs or any(np.size(value) > 1 for value in levels):
        raise ValueError("gp has several outputs; GPML's functions describe one")
    cov, vector = _named(gp.kernel, d or _width(gp.kernel, gp.mean))
    with np.errstate(divide="ignore"):  # a variance of zero is −inf, there as here
        lik = 0.5 * float(np.log(gp.parameters["noise"]).item())
        return cov, {"mean": _mean_vector(gp), "cov": np.log(vector), "lik": lik}
