"""The data frames of any library, through narwhals, which is imported only when one may have come."""

from __future__ import annotations

import importlib
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

LIBRARIES = ("pandas", "polars", "pyarrow")


def as_narwhals(value: Any) -> Any:
    """A narwhals frame or series, or None if `value` belongs to no table library."""
    if value is None or isinstance(value, np.ndarray | list | tuple | range | dict | numbers.Number):
        return None
    import narwhals as nw

    pandas = nw.dependencies.get_pandas()
    if pandas and isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        value = pandas.Series(value)
    found = nw.from_native(value, pass_through=True, allow_series=True)
    return found if isinstance(found, nw.DataFrame | nw.LazyFrame | nw.Series) else None


def as_name(label: Any) -> str | None:
    return None if label is None or label == "" else str(label)


def raw_labels(value: Any, native: Any) -> list[Any] | None:
    if native is not None:
        if hasattr(native, "collect"):
            return native.collect_schema().names()
        return native.columns if hasattr(native, "columns") else [native.name]
    if isinstance(value, Mapping) and not hasattr(value, "nnz"):  # SciPy's DOK matrices are dicts
        return list(value)
    return list(value.dtype.names) if isinstance(value, np.ndarray) and value.dtype.names else None


def labels_of(value: Any) -> list[Any] | None:
    return raw_labels(value, as_narwhals(value))


def is_table(value: Any) -> bool:
    """Whether `value` is a data frame, a mapping of columns or a record array. A series is not."""
    native = as_narwhals(value)
    return raw_labels(value, None) is not None if native is None else hasattr(native, "collect_schema")


def names_of(value: Any) -> tuple[str, ...] | None:
    """The names of a table's columns, if it is one and they have any."""
    if type(value) is np.ndarray and value.dtype.names is None:
        return None
    names = [as_name(label) for label in labels_of(value) or [None]]
    return None if names == [None] else tuple(name or "" for name in names)


def listed(names: Sequence[Any], most: int = 12) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most} more" if len(names) > most else "")


def library_of(value: Any) -> str | None:
    """The name of the library whose table this is."""
    native = as_narwhals(value)
    name = None if native is None else native.implementation.value
    return name if name in LIBRARIES else None


def to_frame(columns: Mapping[str, np.ndarray], library: str, index: Any = None) -> Any:
    import narwhals as nw

    frame = nw.from_dict(columns, backend=importlib.import_module(library)).to_native()
    return frame.set_axis(index) if index is not None and library == "pandas" else frame
