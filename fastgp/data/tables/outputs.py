"""The columns of Y, which may hold labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgp.data.tables.encoding import refuse_unparsed
from fastgp.data.tables.frames import is_table
from fastgp.data.tables.reading import Field, read


def read_outputs(argument: str, Y: Any, wanted: Sequence[str] | None = None) -> list[Field]:
    """The columns of an array or a table. Blank text is missing."""
    if (fields := read(argument, Y, wanted, text=True)) is None:
        array = np.asanyarray(Y)
        if array.ndim not in (1, 2) or array.size == 0 or array.dtype.kind not in "fiubT":
            raise ValueError(
                f"{argument} has {array.dtype} shaped {array.shape}; expected values shaped (n,) or (n, m)"
            )
        values = np.asarray(array).reshape(len(array), -1)
        kind = {"b": "boolean", "T": "category"}.get(array.dtype.kind, "number")
        missing = np.ma.getmaskarray(array).reshape(values.shape) | (values != values)
        fields = [Field(None, column, kind, gaps) for column, gaps in zip(values.T, missing.T, strict=True)]
    return list(map(_without_blanks, fields))


def _without_blanks(field: Field) -> Field:
    blanks = {level for level in field.distinct() if not level.strip()} if field.is_text else None
    if not blanks:
        return field
    return field._replace(missing=field.missing | np.fromiter(map(blanks.__contains__, field.values.tolist()), bool))


def is_vector(Y: Any) -> bool:
    return not is_table(Y) and np.ndim(Y) == 1


def are_labels(Y: Any) -> list[bool]:
    """For each column, whether it is boolean, text or categorical. It may be empty if none is."""
    if isinstance(Y, np.ndarray) and Y.dtype.kind in "fiu":
        return []
    fields = read("Y", Y, text=True) or (read_outputs("Y", Y) if _holds_labels(Y) else [])
    for field in fields:
        if field.is_text:
            refuse_unparsed("Y", field, sorted(field.distinct()), "give likelihood='categorical'")
    return [field.kind in ("boolean", "category") for field in fields]


def _holds_labels(Y: Any) -> bool:
    try:
        return np.asanyarray(Y).dtype.kind in "bT"
    except ValueError:
        return False  # ragged, which is explained when Y is read as numbers
