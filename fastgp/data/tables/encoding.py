"""Columns of text, dates and numbers become float64, and a `Column` remembers how."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.data.tables.frames import is_table
from fastgp.data.tables.reading import Field, read
from fastgp.linalg.arrays import Array, as_floats

KINDS = ("number", "category", "datetime", "zoned datetime", "duration")
UNPARSED = re.compile(r" *[-+]?\.?\d[-+\d.,/: eETZ]*")
GAP = re.compile(r"\W*(n/?a|nan|null|missing)?\W*", re.IGNORECASE)
FEW_LEVELS = 12  # so many numbers as text may well be doses or months


@dataclass(frozen=True)
class Column:
    """How one input became numbers. Times are in days, and dates count them from 1970-01-01 UTC.

    A category's code is its position in `categories`. Categories that are numbers are their own codes.
    """

    name: str | None
    kind: str = "number"
    categories: tuple[str, ...] = ()


def describe_columns(fields: Sequence[Field]) -> tuple[Column, ...]:
    return tuple(
        Column(field.name, "number" if field.kind == "boolean" else field.kind, _categories(field)) for field in fields
    )


def _categories(field: Field) -> tuple[str, ...]:
    """Sorted, so that the codes depend on neither the order of the rows nor the table's library."""
    if not (field.is_text or _has_long_codes(field)):
        return ()
    found = sorted(field.distinct())
    if is_unparsed(field, found):
        warnings.warn(
            f"column {field.name!r} holds numbers or dates as text, such as {found[len(found) // 2]!r}, so each is a "
            "category unlike all others; convert the column, leave it out, or give it a categorical type",
            stacklevel=2,
        )
    return tuple(found)


def is_unparsed(field: Field, found: Collection[str] = ()) -> bool:
    """Whether its text looks like measurements: many decimals or dates, or whole numbers with gaps or few repeats.

    `found` is its distinct values, if they are already known.
    """
    if not field.is_text or field.is_declared:
        return False
    found = found or field.distinct()
    alike = list(filter(UNPARSED.fullmatch, found))
    measured = len(alike) if any(map(GAP.fullmatch, found)) else len(alike) - sum(map(str.isdigit, alike))
    return measured > FEW_LEVELS or len(alike) > max(FEW_LEVELS, len(field.values) / 2)


def _has_long_codes(field: Field) -> bool:
    """Whether its categories are integers that float64 would merge."""
    return field.kind == "category" and field.values.dtype.kind in "iu" and any(abs(field.numbers()) >= 2**53)


def encode(argument: str, fields: Sequence[Field], columns: Sequence[Column]) -> tuple[Array, tuple[Column, ...]]:
    """The fields as (n, d) numbers, and the columns with any new categories added. Missing values are NaN."""
    points, grown = np.empty((len(columns), len(fields[0].values))), list(columns)
    for position, (field, column) in enumerate(zip(fields, columns, strict=True)):
        if _can_match(field, column):
            codes = {category: code for code, category in enumerate(column.categories)}
            present = field.present()
            found = {value: codes.setdefault(str(value), len(codes)) for value in dict.fromkeys(present)}
            points[position] = np.nan
            points[position, ~field.missing] = np.fromiter(map(found.get, present), np.intp, len(present))
            grown[position] = replace(column, categories=tuple(codes))
            _warn_of_lookalikes(argument, column, grown[position].categories[len(column.categories) :])
        else:
            _require_kind(argument, field, column, position)
            points[position] = field.numbers()
    return np.ascontiguousarray(points.T), tuple(grown)


def _can_match(field: Field, column: Column) -> bool:
    """7 can be matched with "7". But 7.0 would pass for a new category, and so would 7 among words."""
    if not column.categories or field.values.dtype.kind == "f":
        return False
    return field.kind != "number" or any(map(UNPARSED.fullmatch, column.categories))


def _warn_of_lookalikes(argument: str, column: Column, new: Sequence[str]) -> None:
    known = {category.strip().casefold(): category for category in column.categories} if new else {}
    for category in [category for category in new if category.strip().casefold() in known][:1]:
        warnings.warn(
            f"{argument} has {category!r} in column {column.name!r}, which counts as a new category, "
            f"though training had {known[category.strip().casefold()]!r}",
            stacklevel=2,
        )


def _require_kind(argument: str, field: Field, column: Column, position: int) -> None:
    def plain(kind: str) -> str:
        return "number" if kind in ("boolean", "category") else kind

    found = "text" if field.is_text else plain(field.kind)
    expected = "text" if column.categories else plain(column.kind)
    if found != expected and not field.missing.all():
        name = position if field.name is None else field.name
        raise TypeError(f"{argument} has {found} values in column {name!r}; expected {expected} values")


def as_numbers(argument: str, value: Any, wanted: Sequence[str] | None = None) -> Array:
    """An array or a table of numbers as float64, with NaN for nulls. A series gives a vector."""
    fields = read(argument, value, wanted)
    if fields is None:
        return as_floats(argument, value)
    table = encode(argument, fields, [Column(None)] * len(fields))[0]
    return table if is_table(value) or np.ndim(value) == 2 else table[:, 0]


def wide(values: Array) -> Array:
    """Values shaped like Y, with a column for each output even if there is one."""
    return values.reshape(len(values), -1)
