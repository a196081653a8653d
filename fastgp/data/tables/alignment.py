"""Rows pair by position, where pandas would pair them by label. So the two ways must agree."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np


def _indexes(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The row labels of a pandas table or series, or of each series in a mapping, with the way to write it."""
    if type(value) is np.ndarray or (pandas := sys.modules.get("pandas")) is None:
        return
    if isinstance(value, pandas.DataFrame | pandas.Series):
        yield name, value.index
    elif isinstance(value, Mapping):
        yield from ((f"{name}[{key!r}]", one.index) for key, one in value.items() if isinstance(one, pandas.Series))


def _is_index(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), "Index", ()))


def index_of(value: Any) -> Any:
    """The pandas labels of these rows, if they have any. An index labels itself."""
    return value if _is_index(value) else next((index for _, index in _indexes("", value)), None)


def require_aligned(**arguments: Any) -> None:
    """Refuses arguments whose pandas indexes differ."""
    tables = {name: value for name, value in arguments.items() if value is not None and type(value) is not np.ndarray}
    if not tables:
        return
    found = [pair for name, value in tables.items() for pair in _indexes(name, value)]
    for name, index in found[1:]:
        _require_same(*found[0], name, index)
    # An index given as data, as in fit(frame.index, frame.y), has labels only if they are those of the others.
    for name, value in arguments.items() if found else ():
        if _is_index(value) and value.dtype.kind not in "iu" and _is_reordered(value, found[0][1]):
            _require_same(name, value, *found[0])


def require_index(index: Any, **arguments: Any) -> None:
    """`require_aligned`, where all that is left of X is its `index_of`."""
    for name, value in arguments.items() if index is not None else ():
        for other in _indexes(name, value):
            _require_same("X", index, *other)


def _is_reordered(first: Any, second: Any) -> bool:
    return len(first) == len(second) and first.is_unique and second.is_unique and bool(first.isin(second).all())


def _require_same(first_name: str, first: Any, name: str, index: Any) -> None:
    if first.equals(index):
        return
    if _is_reordered(first, index):
        problem, remedy = "the same index in different orders", f"give {name}.loc[{first_name}.index]"
    else:
        problem, remedy = "different indexes", "sort, filter or drop rows in one table, and take both from it"
    raise ValueError(
        f"{first_name} and {name} have {problem}, so their rows may not belong together; {remedy}, "
        f"or give {name}.to_numpy() to pair them by position"
    )
