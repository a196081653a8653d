"""Cells as numbers, dates or categories. Whatever is none of these, or could be read in two ways, is an error.

What a column of text holds, and which categories are the same, is decided in `fastgp.data.tables.text`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgp.arrays import Array, Indices, Mask
from fastgp.cli.sources import Rows, periods
from fastgp.data.tables import Field
from fastgp.data.tables.text import BOOLEANS, MISSING, looks_like, spelling
from fastgp.data.values import PER_VALUE

TYPED_BY = 10_000  # of a column's first cells
YEARS = range(1800, 2101)  # outside which digits that fit the date format are more likely altitudes or prices
NAMED_MONTHS = ["%d %b %Y", "%b %d %Y"]
NUMBERED_MONTHS = ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y", "%m/%d/%y", "%Y.%m.%d", "%Y-%m"]
GROUPED = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
WHOLE = r"^[-+]?\d{1,3}$"
WITH_ZONE = r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$"


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _text(rows: Rows, name: str, missing: Sequence[str] = MISSING) -> pa.ChunkedArray:
    """Trimmed, with nulls for missing cells."""
    column = rows.column(name)
    try:
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowException:
        raise ValueError(f"{rows.source.path}: column {name!r} holds {column.type}, which cannot be modelled") from None
    return pc.if_else(pc.is_in(text, pa.array(missing)), None, text)


def _matches(text: pa.ChunkedArray, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def _periods(rows: Rows, name: str) -> Any:
    return periods(rows.source.schema.field(rows.source.position(name)), rows.column(name))


def kind_of(rows: Rows, name: str) -> str:
    """ "number", "date", "duration" or "category"."""
    stored, date_format = rows.column(name).type, rows.source.date_format
    if pa.types.is_duration(stored):
        return "duration"
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored) or _periods(rows, name) is not None:
        return "date"
    if not _is_text(stored):
        return "category" if pa.types.is_dictionary(stored) or pa.types.is_boolean(stored) else "number"
    with suppress(pa.ArrowException):
        if date_format is None and rows.column(name)[:TYPED_BY].cast(pa.float64()):
            return "number"
    text = _text(rows, name).drop_null()[:TYPED_BY]
    if date_format is not None and _are_dates(text[:100], date_format):
        return "date"
    return looks_like(text.unique().to_pylist(), len(text), is_typed=False)


def _are_dates(text: pa.ChunkedArray, date_format: str) -> bool:
    try:
        moments = _parse_dates(text, date_format).to_pylist()
    except ValueError:
        return False
    return bool(moments) and (not text[0].as_py().isdigit() or all(moment.year in YEARS for moment in moments))


def _converted(rows: Rows, name: str, text: pa.ChunkedArray, convert: Callable[[Any], Any], problem: str) -> Any:
    """`convert(text)`, or an error about the first cell that it refuses, found by bisection."""
    try:
        return convert(text)
    except ValueError:
        low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            convert(text[low:middle])
            low = middle
        except ValueError:
            high = middle
    raise rows.error(low, name, f"{str(rows.column(name)[low])[:60]!r} {problem}")


def numbers(rows: Rows, name: str) -> Array:
    """NaN where missing."""
    column = rows.column(name)
    if pa.types.is_duration(column.type) or _periods(rows, name) is not None:  # stored as counts of some unit
        raise ValueError(f"{rows.source.path}: column {name!r} holds spans of time; expected numbers")
    is_stored = (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type)
    )
    values = (column.cast(pa.float64(), safe=False) if is_stored else _parse_numbers(rows, name)).to_numpy()
    for row in np.flatnonzero(np.isinf(values))[:1]:
        raise rows.error(int(row), name, "the value is infinite; correct or empty it")
    return values


def _parse_numbers(rows: Rows, name: str) -> pa.ChunkedArray:
    column, mark, is_in_doubt = rows.column(name), rows.source.decimal, rows.source.is_decimal_in_doubt
    if _is_text(column.type) and mark == "." and not (is_in_doubt and _matches(column, GROUPED)):
        with suppress(pa.ArrowException):  # most columns need none of the tidying below
            return column.cast(pa.float64())
    text = _text(rows, name)
    present = text.drop_null()
    if _are_booleans(present[:1]) and _are_booleans(present):
        return pc.equal(pc.utf8_lower(text), "true").cast(pa.float64())  # as a data frame's fit has it
    if is_in_doubt:
        _refuse_grouped(rows, name, text)
    if mark == ",":  # a point may separate thousands here, so it must not pass
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    problem = (
        f"is not a number like 1234{mark}5; correct or empty it, "
        f"or use --decimal '{',' if mark == '.' else '.'}' or, when fitting, --categorical if one of them applies"
    )
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    return _converted(rows, name, text, lambda cells: cells.cast(pa.float64()), problem)


def _are_booleans(text: pa.ChunkedArray) -> bool:
    return set(pc.utf8_lower(text).unique().to_pylist()) <= BOOLEANS.keys()


def _refuse_grouped(rows: Rows, name: str, text: pa.ChunkedArray) -> None:
    """Semicolons go with points between thousands. Other delimiters do not say, so there it takes whole numbers too."""
    grouped, present = _matches(text, GROUPED), len(text) - text.null_count
    if grouped and (rows.source.delimiter == ";" or 0 < _matches(text, WHOLE) == present - grouped):
        row = pc.index(pc.match_substring_regex(text, GROUPED), True).as_py()
        raise rows.error(row, name, f"the point in {text[row]} may separate thousands; if not, use --decimal .")


def _dates(rows: Rows, name: str) -> pa.ChunkedArray:
    column, date_format = rows.column(name), rows.source.date_format
    if (spans := _periods(rows, name)) is not None:
        column = pa.chunked_array([spans.start_time.to_numpy()])
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return column.cast(pa.timestamp("us", "UTC" if getattr(column.type, "tz", None) else None), safe=False)
    text = _text(rows, name)
    if date_format is not None:
        problem = f"is not a date in the format {date_format!r}"
        return _converted(rows, name, text, lambda cells: _parse_dates(cells, date_format), problem)
    first = text.drop_null()[:1]
    if _matches(first, "[A-Za-z]{3}"):  # a month's name leaves no doubt
        words = pc.replace_substring_regex(pc.replace_substring_regex(text, "[-/., ]+", " "), r"(\pL{3})\pL+", r"\1")
        for named in _formats_of(words.drop_null()[:1], NAMED_MONTHS):
            return _converted(
                rows, name, words, partial(_parse_dates, date_format=named), "is not a date like the first"
            )
    zone = "UTC" if _matches(first, WITH_ZONE) else None
    example = "2024-01-31T12:00:00Z, with a zone as above" if zone else "2024-01-31 or 2024-01-31 12:00:00"
    # 01/02/2024 is never guessed at, since the next file may not show which is the day.
    fitting = _formats_of(text.drop_null()[:100], NUMBERED_MONTHS) or NUMBERED_MONTHS[:1]
    options = " or ".join(f"--date-format {one!r}" for one in fitting)
    problem = f"is not a date like {example}; correct it, or give the format, as in {options}"
    # Arrow takes neither 2024/01/31 nor more digits than the unit holds.
    text = pc.replace_substring_regex(pc.replace_substring(text, "/", "-"), r"(\.\d{6})\d+", r"\1")
    return _converted(rows, name, text, lambda cells: cells.cast(pa.timestamp("us", zone)), problem)


def _formats_of(text: pa.ChunkedArray, formats: Sequence[str]) -> list[str]:
    return [date_format for date_format in formats if _are_dates(text, date_format)]


def _durations(rows: Rows, name: str) -> Array:
    column = rows.column(name)
    if not pa.types.is_duration(column.type):
        raise ValueError(
            f"{rows.source.path}: column {name!r} holds {column.type}; expected durations, in Parquet or Excel"
        )
    return column.to_numpy()


def _parse_dates(text: pa.ChunkedArray, date_format: str) -> pa.ChunkedArray:
    """By Python's strptime, since Arrow's turns 31 February into March."""
    distinct = text.drop_null().unique()
    moments = [datetime.strptime(cell, date_format) for cell in distinct.to_pylist()]
    return pa.array(moments, pa.timestamp("us", "UTC" if "%z" in date_format else None)).take(
        pc.index_in(text, distinct)
    )


def _coded(rows: Rows, name: str, missing: Sequence[str]) -> tuple[list[str], Indices]:
    """The categories in order of appearance, and each row's position among them, or -1."""
    text = _text(rows, name, missing)
    distinct, levels = text.drop_null().unique(), dict[str, int]()
    merged = np.array([*(levels.setdefault(spelling(cell), len(levels)) for cell in distinct.to_pylist()), -1])
    return list(levels), merged[pc.index_in(text, distinct).fill_null(-1).to_numpy()]


def read_column(rows: Rows, name: str, kind: str) -> Field:
    """As `fastgp.fit` takes it. A "label" is a category in an output."""
    if kind in ("category", "label"):
        stored, order = rows.column(name), None
        is_declared = pa.types.is_dictionary(stored.type)
        levels, codes = _coded(rows, name, MISSING if kind == "label" and not is_declared else [""])
        if kind == "label" and is_declared and stored.type.ordered:
            order = tuple(spelling(str(level)) for level in stored.combine_chunks().dictionary.to_pylist())
        return Field(name, np.array([*levels, None], object)[codes], "category", codes < 0, order=order)
    if kind == "date":
        moments = _dates(rows, name)
        values, kind = moments.to_numpy(), "zoned datetime" if moments.type.tz else "datetime"
    else:
        values = (numbers if kind == "number" else _durations)(rows, name)
    return Field(name, values, kind, np.isnan(values))


def read_columns(rows: Rows, kinds: Mapping[str, str]) -> dict[str, Field]:
    return {name: read_column(rows, name, kind) for name, kind in kinds.items()}


def read_inputs(rows: Rows, kinds: Mapping[str, str], skip_incomplete: bool) -> tuple[Mask, dict[str, Field]]:
    """Which rows to use, and their inputs."""
    fields, complete = read_columns(rows, kinds), np.ones(len(rows), bool)
    for field in fields.values() if skip_incomplete else ():
        complete &= ~field.missing
    return complete, fields if complete.all() else {name: field.take(complete) for name, field in fields.items()}


def split(rows: Rows, name: str) -> dict[str, Indices]:
    """The positions of each group's rows. Those whose group is empty are under ""."""
    levels, codes = _coded(rows, name, [""])
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes + 1))[:-1])
    return {group: positions for group, positions in zip(["", *levels], parts, strict=True) if len(positions)}


def read_beside(rows: Rows, columns: dict[str, list[str]], outputs: Sequence[Field | None] = ()) -> dict[str, Array]:
    """Each kind of per-value data, (n, m), from its column for each output. They may have gaps where `outputs` do."""
    found = {kind: np.column_stack([numbers(rows, name) for name in names]) for kind, names in columns.items()}
    Y = np.full((len(rows), len(outputs)), np.nan)
    for j, field in enumerate(outputs):
        if field is not None:
            Y[:, j] = field.values if field.kind == "number" else np.where(field.missing, np.nan, 0.0)
    for kind, values in found.items():
        for row, j in np.argwhere(PER_VALUE[kind].wrong(values, Y if outputs else None))[:1]:
            problem = f"the value is {values[row, j]:g}; expected {PER_VALUE[kind].expected}"
            raise rows.error(int(row), columns[kind][j], problem)
    return found
