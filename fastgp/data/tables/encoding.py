"""Columns of text, dates and numbers become float64, and a `Column` remembers how."""

from __future__ import annotations

import datetime as dt
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.arrays import Array, Mask, as_floats
from fastgp.data.tables import text
from fastgp.data.tables.frames import is_table
from fastgp.data.tables.reading import DAY, Field, from_array, read

KINDS = ("number", "category", "datetime", "zoned datetime", "duration")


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
    refuse_unparsed("X", field, found, "give it a categorical type, as with astype('category')")
    found = sorted(text.merged(found).values())
    if not field.is_declared and (warning := text.lookalikes(field.name, found)):
        warnings.warn(warning, stacklevel=2)
    return tuple(found)


def refuse_unparsed(argument: str, field: Field, levels: Sequence[str], remedy: str) -> None:
    """Measurements held as text would each be a category unlike all others. `remedy` is for true categories."""
    if field.is_text and not field.is_declared and (kind := text.looks_like(levels, len(field.values))) != "category":
        cell = text.odd_one(levels)
        where = argument if field.name is None else f"column {field.name!r} of {argument}"
        raise ValueError(
            f"{where} holds {kind}s as text, such as {cell!r} at row {np.argmax(field.values == cell)}; convert it, as "
            f"with pd.to_{'numeric' if kind == 'number' else 'datetime'}, or if these are categories, {remedy}"
        )


def _has_long_codes(field: Field) -> bool:
    """Whether its categories are integers that float64 would merge."""
    return field.kind == "category" and field.values.dtype.kind in "iu" and any(abs(field.numbers()) >= 2**53)


def encode(argument: str, fields: Sequence[Field], columns: Sequence[Column]) -> tuple[Array, tuple[Column, ...]]:
    """The fields as (n, d) numbers, and the columns with any new categories added. Missing values are NaN."""
    points, grown = np.empty((len(columns), len(fields[0].values))), list(columns)
    for position, (field, column) in enumerate(zip(fields, columns, strict=True)):
        if _can_match(field, column):
            points[position], grown[position] = _coded(argument, field, column)
            continue
        if field.is_text and "datetime" in column.kind:
            field = _as_dates(argument, field)
        _require_kind(argument, field, column, position)
        points[position] = field.numbers()
    return np.ascontiguousarray(points.T), tuple(grown)


def _can_match(field: Field, column: Column) -> bool:
    """7 can be matched with "7". But 7.0 would pass for a new category, and so would 7 among words."""
    if not column.categories or field.values.dtype.kind == "f":
        return False
    return field.kind != "number" or any(level.lstrip("-").isdigit() for level in column.categories)


def _coded(argument: str, field: Field, column: Column) -> tuple[Array, Column]:
    codes, present = {level: code for code, level in enumerate(column.categories)}, field.present()
    if not field.missing.any():
        with suppress(KeyError):  # as a rule, every value is a known category
            return np.fromiter(map(codes.__getitem__, present), np.intp, len(present)), column
    values = dict.fromkeys(present)
    if new := [level for level in map(str, values) if level not in codes]:
        meant = text.matched(new, column.categories, loosely=not field.is_declared)
        for level in [level for level in meant if text.spelling(level) != text.spelling(meant[level])][:1]:
            warnings.warn(
                f"{argument} has {level!r} in column {column.name!r}, where training had {meant[level]!r}; "
                "they are taken to be the same",
                stacklevel=2,
            )
        for level in meant.values():
            codes.setdefault(level, len(codes))
        column = replace(column, categories=tuple(codes))
        codes |= {level: codes[same] for level, same in meant.items()}
    found = {value: codes.get(str(value), np.nan) for value in values}
    coded = np.full(len(field.values), np.nan)
    coded[~field.missing] = np.fromiter(map(found.get, present), np.float64, len(present))
    return coded, column


def _as_dates(argument: str, field: Field) -> Field:
    """Text for a column that is known to hold dates. Only ISO 8601 will do, since 01/02/2024 has two meanings."""
    dates: dict[str, dt.datetime | None] = dict.fromkeys(text.MISSING)
    for cell in dict.fromkeys(present := field.present()):
        whole = f"{cell}-01" if len(cell) == len("2024-01") else cell.strip().replace("Z", "+00:00")
        try:
            dates[cell] = None if cell in text.MISSING else dt.datetime.fromisoformat(whole)
        except ValueError:
            raise ValueError(
                f"{argument} has {cell!r} in column {field.name!r} at row {np.argmax(field.values == cell)}; "
                "expected a date, or text like '2024-01-31' or '2024-01-31 12:00'"
            ) from None
    values = np.full(len(field.values), None)
    values[~field.missing] = list(map(dates.get, present))
    return from_array(argument, field.name, values)


def _require_kind(argument: str, field: Field, column: Column, position: int) -> None:
    def plain(kind: str) -> str:
        return "number" if kind in ("boolean", "category") else kind

    found = "text" if field.is_text else plain(field.kind)
    expected = "text" if column.categories else plain(column.kind)
    if found != expected and not field.missing.all():
        name = position if field.name is None else field.name
        such = f", not {text.odd_one(sorted(field.distinct()))!r}" if field.is_text else ""
        raise TypeError(f"{argument} has {found} values in column {name!r}; expected {expected} values{such}")


def as_numbers(argument: str, value: Any, wanted: Sequence[str] | None = None) -> Array:
    """An array or a table of numbers as float64, with NaN for nulls. A series gives a vector."""
    fields = read(argument, value, wanted)
    if fields is None:
        return as_floats(argument, value)
    table = encode(argument, fields, [Column(None)] * len(fields))[0]
    return table if is_table(value) or np.ndim(value) == 2 else table[:, 0]


def as_days(value: Any) -> tuple[Any, Mask | None]:
    """A value or a list with its durations in days, as a column of times has them, and which those were, if any."""
    if type(value) is float or type(value) is np.ndarray and value.dtype.kind == "f":
        return value, None
    items = list(value) if np.iterable(value) else [value]
    are_spans = [isinstance(item, (dt.timedelta, np.timedelta64)) for item in items]
    if not any(are_spans):
        return value, None
    days = [np.timedelta64(item) / DAY if is_span else item for item, is_span in zip(items, are_spans, strict=True)]
    return days if np.iterable(value) else days[0], np.array(are_spans)


def wide(values: Array) -> Array:
    """Values shaped like Y, with a column for each output even if there is one."""
    return values[:, None] if values.ndim == 1 else values
