"""A model meets a table: column names become positions, and category codes reach only `Categorical`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from fastgp import kernels, means
from fastgp.data.dataset import Data
from fastgp.data.tables import listed
from fastgp.kernels.inputs import Scaled
from fastgp.parameters import Component, Fixed, Self

UNRELATED = 0.1  # a length scale at which two categories have no correlation


def bind(model: Self, data: Data) -> Self:
    """The model as it applies to these data. Binding it again changes nothing."""
    if data.columns is None and data.named_outputs is None and not _has_durations(model):
        return model
    model = _rewritten(model, lambda part: _with_times(_with_positions(part, data), data))
    if not data.categorical_columns:
        return model
    claimed = _claimed(model, data)
    return _rewritten(model, lambda part: _without_codes(part, data, claimed))


def _claimed(model: Component, data: Data) -> set[int]:
    parts = [part for _, part in model.walk()]
    owners = {id(part.kernel): part for part in parts if isinstance(part, kernels.Additive)}
    return {
        c for part in parts if isinstance(part, kernels.Categorical) for c in _read(owners.get(id(part), part), data)
    }


def coded_columns(model: Component, data: Data) -> set[int]:
    """Those that hold category codes, by the table's word or by the bound model's."""
    return _claimed(model, data).union(data.categorical_columns)


def _rewritten(part: Any, rewrite: Callable[[Any], Component]) -> Any:
    before = {} if isinstance(part, kernels.Additive) else dict(part.children())  # it holds its kernel's columns
    after = {name: _rewritten(child, rewrite) for name, child in before.items()}
    changed = any(after[name] is not child for name, child in before.items())
    return rewrite(part.with_children(after) if changed else part)


def _with_positions(part: Component, data: Data) -> Component:
    for keyword, table, names in (("columns", "X", data.input_names), ("outputs", "Y", data.output_names)):
        given = getattr(part, keyword, None) or ()
        if unknown := [item for item in given if isinstance(item, str) and item not in names]:
            raise ValueError(f"{keyword} has {unknown[0]!r} but {table} has the columns {listed(names)}")
        if any(isinstance(item, str) for item in given):
            part = part.replace(**{keyword: [names.index(item) if isinstance(item, str) else item for item in given]})
    return part


def _has_durations(part: Component) -> bool:
    return bool(part.durations) or any(_has_durations(child) for _, child in part.children())


def _with_times(part: Component, data: Data) -> Component:
    """A duration has become days, which are the unit only of a column of times."""
    if isinstance(part, kernels.Additive) and _has_durations(part.kernel):
        timed = _rewritten(part.kernel, lambda inner: _with_times(inner.at(columns=part.columns), data))
        return part.replace(kernel=timed)
    for name, are_spans in part.durations.items():
        for position, is_span in zip(_read(part, data), cycle(are_spans)):
            if is_span and (data.columns is None or data.columns[position].kind in ("number", "category")):
                raise ValueError(
                    f"{name} is a duration, but the column {data.input_names[position]!r} holds no times; "
                    "give a number in that column's units, or give the kernel only the times, with columns="
                )
    return part.at(durations={}) if part.durations else part


def _read(kernel: Any, data: Data) -> Sequence[int]:
    return kernels.base.resolve_positions("columns", kernel.columns, data.d)


def _additive_without_codes(part: kernels.Additive, data: Data) -> kernels.Kernel:
    """The copy on a column of categories is an effect for each of them."""
    columns = np.array(_read(part, data))
    is_coded = np.isin(columns, data.categorical_columns)
    if isinstance(part.kernel, kernels.Categorical) or not is_coded.any():
        return part
    vectors = {path: value for path, value in part.kernel.parameters.items() if np.shape(value) == columns.shape}
    variance = getattr(part.kernel, "variance", None)
    variance = variance[is_coded] if "variance" in vectors else variance  # type: ignore[index]
    levels = kernels.Categorical(Fixed(UNRELATED), Fixed(variance) if part.kernel.is_fixed("variance") else variance)
    effects = kernels.Additive(levels, columns[is_coded])
    if is_coded.all():
        return effects
    numeric = part.kernel.with_parameters({path: value[~is_coded] for path, value in vectors.items()})
    return kernels.Additive(numeric, columns[~is_coded]) + effects


def _without_codes(part: Component, data: Data, claimed: set[int]) -> Component:
    """Codes have no order or distance, so k over x and a category c becomes k(x) · Categorical(c)."""
    if isinstance(part, kernels.Additive):
        return _additive_without_codes(part, data)
    if isinstance(part, kernels.Categorical) or not isinstance(part, Scaled | kernels.Convolved | means.Linear):
        return part
    columns = _read(part, data)
    is_coded = np.isin(columns, data.categorical_columns)
    if not is_coded.any():
        return part
    if not isinstance(part, Scaled):
        raise ValueError(
            f"{type(part).__name__} cannot read the categories in column "
            f"{data.input_names[columns[int(is_coded.argmax())]]!r}; "
            "leave that column out with columns=, or turn it into numbers"
        )

    def own(value: Any, kept: np.ndarray) -> Any:
        return value[kept] if np.shape(value) == (len(columns),) else value

    # A kernel over "all columns" leaves alone those that the model already has a Categorical for.
    is_added = is_coded & ~np.isin(columns, list(claimed) if part.columns is None and not is_coded.all() else [])
    lengths = part.lengthscale
    if lengths is not None:
        lengths = lengths[is_added] if np.shape(lengths) == (len(columns),) else np.ones(is_added.sum())
        lengths = Fixed(lengths) if part.is_fixed("lengthscale") else lengths
    coded = np.compress(is_added, columns)
    if is_coded.all():
        return kernels.Categorical(lengths, part.arguments()["variance"], coded)
    values = {name: own(value, ~is_coded) for name, value in part.own_parameters().items() if np.ndim(value)}
    numeric = part.replace(columns=np.compress(~is_coded, columns), **values)
    return numeric * kernels.Categorical(lengths, Fixed(1.0), coded) if len(coded) else numeric
