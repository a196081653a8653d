"""Cells as numbers, dates or categories. Whatever is none of these, or could be read in two ways, is an error."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgp.cli.console import note
from fastgp.cli.reading import Rows
from fastgp.linalg.arrays import Array, Indices, Mask

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"]
# These are loose on purpose: "12 kg", "$5" and "<0.1" make a column numeric, and so are reported as bad numbers.
LIKE_NUMBER = r"^[-+−<>~(\p{Sc} ]*[.,]?\p{Nd}"
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
LIKE_DATE = rf"(?i)^\d{{1,4}}[-/.]\d\d?[-/.](\d\d?|\d{{4}})($|[T ])|^(\d\d?[- ])?{MONTH}[-. ]+\d|^\d{{4}}-\d\d$"
GROUPED = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
BOOLEAN = "(?i)^(true|false)$"
TOTAL = r"(?i)^\s*((grand )?totals?|sum|average):?\s*$"
WITH_ZONE = r":\d\d(\.\d+)?(Z|[-+]\d\d(:?\d\d)?)$"


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def _text(rows: Rows, name: str, missing: list[str] = MISSING) -> pa.ChunkedArray:
    """Trimmed, with nulls for missing cells."""
    column = rows.column(name)
    try:
        text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowException:
        raise ValueError(f"{rows.source.path}: column {name!r} holds {column.type}, which cannot be modelled") from None
    return pc.if_else(pc.is_in(text, pa.array(missing)), None, text)


def _matches(text: pa.ChunkedArray, pattern: str) -> int:
    return pc.sum(pc.match_substring_regex(text, pattern), min_count=0).as_py()


def kind_of(rows: Rows, name: str) -> str:
    """ "number", "date", "duration" or "category". Text is a category only if no cell resembles a number or date."""
    stored = rows.column(name).type
    if pa.types.is_duration(stored):
        return "duration"
    if pa.types.is_timestamp(stored) or pa.types.is_date(stored):
        return "date"
    if not _is_text(stored):
        return "category" if pa.types.is_dictionary(stored) or pa.types.is_boolean(stored) else "number"
    text = _text(rows, name)
    present, dates = len(text) - text.null_count, _matches(text, LIKE_DATE)
    if 2 * dates > present or _has_date_format(text, rows.source.date_format):
        return "date"
    return "number" if not present or _matches(text, LIKE_NUMBER) else "category"


def _has_date_format(text: pa.ChunkedArray, date_format: str | None) -> bool:
    try:
        return date_format is not None and bool(_parse_dates(text.drop_null()[:100], date_format))
    except ValueError:
        return False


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
    if pa.types.is_duration(column.type):  # as text it would be a count of whichever unit it is stored in
        raise ValueError(f"{rows.source.path}: column {name!r} holds durations; expected numbers")
    is_stored = (
        pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type)
    )
    values = (column.cast(pa.float64(), safe=False) if is_stored else _parse_numbers(rows, name)).to_numpy()
    for row in np.flatnonzero(np.isinf(values))[:1]:
        raise rows.error(int(row), name, "the value is infinite; correct or empty it")
    return values


def _parse_numbers(rows: Rows, name: str) -> pa.ChunkedArray:
    column, mark, is_in_doubt = rows.column(name), rows.source.decimal, rows.source.is_decimal_in_doubt
    if _is_text(column.type) and mark == "." and not is_in_doubt:
        with suppress(pa.ArrowException):  # most columns need none of the tidying below
            return column.cast(pa.float64())
    text = _text(rows, name)
    if _matches(text.drop_null()[:1], BOOLEAN) and _matches(text, BOOLEAN) == len(text) - text.null_count:
        return pc.equal(pc.utf8_lower(text), "true").cast(pa.float64())  # as a data frame's fit has it
    if is_in_doubt and (row := pc.index(pc.match_substring_regex(text, GROUPED), True).as_py()) >= 0:
        raise rows.error(row, name, f"the point in {text[row]} may separate thousands; if not, use --decimal .")
    if mark == ",":  # a point may separate thousands here, so it must not pass
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    problem = (
        f"is not a number like 1234{mark}5; correct or empty it, "
        f"or use --decimal '{',' if mark == '.' else '.'}' or, when fitting, --categorical if one of them applies"
    )
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    return _converted(rows, name, text, lambda cells: cells.cast(pa.float64()), problem)


def dates(rows: Rows, name: str) -> pa.ChunkedArray:
    """These stay in Arrow, since NumPy would forget whether they have a time zone."""
    column, date_format = rows.column(name), rows.source.date_format
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return column.cast(pa.timestamp("us", "UTC" if getattr(column.type, "tz", None) else None), safe=False)
    text = _text(rows, name)
    if date_format is not None:
        problem = f"is not a date in the format {date_format!r}"
        return _converted(rows, name, text, lambda cells: _parse_dates(cells, date_format), problem)
    zone = "UTC" if _matches(text.drop_null()[:1], WITH_ZONE) else None
    example = "2024-01-31T12:00:00Z, with a zone as above" if zone else "2024-01-31 or 2024-01-31 12:00:00"
    problem = f"is not a date like {example}; correct it, or give the format, as in --date-format '%d/%m/%Y'"
    # Arrow takes neither 2024/01/31 nor more digits than the unit holds.
    text = pc.replace_substring_regex(pc.replace_substring(text, "/", "-"), r"(\.\d{6})\d+", r"\1")
    return _converted(rows, name, text, lambda cells: cells.cast(pa.timestamp("us", zone)), problem)


def durations(rows: Rows, name: str) -> Array:
    column = rows.column(name)
    if not pa.types.is_duration(column.type):
        raise ValueError(f"{rows.source.path}: column {name!r} holds {column.type}; expected durations, in Parquet")
    return column.to_numpy()


def _parse_dates(text: pa.ChunkedArray, date_format: str) -> pa.ChunkedArray:
    """By Python's strptime, since Arrow's turns 31 February into March."""
    distinct = text.drop_null().unique()
    moments = [datetime.strptime(cell, date_format) for cell in distinct.to_pylist()]
    return pa.array(moments, pa.timestamp("us", "UTC" if "%z" in date_format else None)).take(
        pc.index_in(text, distinct)
    )


def spelling(category: str) -> str:
    """One for all the ways in which programs save the same category, such as TRUE, true and True."""
    text = unicodedata.normalize("NFC", category.strip().replace("\N{NO-BREAK SPACE}", " "))
    return text.capitalize() if re.match(BOOLEAN, text) else text


def categories(rows: Rows, name: str, missing: list[str] = MISSING[:1]) -> Array:
    """Strings, and None where missing. By default only an empty cell is, since NA may be Namibia."""
    levels, codes = _coded(rows, name, missing)
    return np.array([*levels, None], object)[codes]


def _coded(rows: Rows, name: str, missing: list[str]) -> tuple[list[str], Indices]:
    """The categories in order of appearance, and each row's position among them, or -1."""
    text = _text(rows, name, missing)
    distinct, levels = text.drop_null().unique(), dict[str, int]()
    merged = np.array([*(levels.setdefault(spelling(cell), len(levels)) for cell in distinct.to_pylist()), -1])
    return list(levels), merged[pc.index_in(text, distinct).fill_null(-1).to_numpy()]


def warn_of_lookalikes(rows: Rows, name: str) -> None:
    """They may be a slip of the keyboard, or distinct like the genotypes Aa and aa, so only the user can merge them."""
    seen: dict[str, str] = {}
    for category in _coded(rows, name, MISSING)[0]:
        bare = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", category))).replace(" ", "")
        if (first := seen.setdefault(bare.casefold().rstrip("."), category)) != category:
            note(f"warning: column {name!r} has both {first!r} and {category!r}, which count as different")
            return


def labels(rows: Rows, name: str) -> Array:
    return categories(rows, name, MISSING)


def read_columns(rows: Rows, kinds: Mapping[str, str]) -> dict[str, Any]:
    """Columns by name, as `fastgp.fit` takes them. A "label" is a category in an output."""
    readers: dict[str, Callable[[Rows, str], Any]]
    readers = {"number": numbers, "date": dates, "duration": durations, "category": categories, "label": labels}
    return {name: readers[kind](rows, name) for name, kind in kinds.items()}


def read_inputs(rows: Rows, kinds: Mapping[str, str], skip_incomplete: bool) -> tuple[Mask, dict[str, Any]]:
    """Which rows have every input, and their inputs."""
    columns, complete = read_columns(rows, kinds), np.ones(len(rows), bool)
    for name, values in columns.items():
        missing = is_missing(values)
        if missing.any() and not skip_incomplete:
            remedy = "fill it in, use --skip-incomplete, or fit without this column"
            raise rows.error(int(missing.argmax()), name, f"this input is missing; {remedy}")
        complete &= ~missing
    return complete, columns if complete.all() else read_columns(rows.take(complete), kinds)


def split(rows: Rows, name: str) -> dict[str, Indices]:
    """The positions of each group's rows. Those whose group is empty are under ""."""
    levels, codes = _coded(rows, name, MISSING[:1])
    parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes + 1))[:-1])
    return {group: positions for group, positions in zip(["", *levels], parts, strict=True) if len(positions)}


def refuse_totals(rows: Rows) -> None:
    """A spreadsheet's last row of sums would pass for an observation."""
    for name, column in zip(rows.source.names, rows.table.columns, strict=True):
        if rows.source.is_text and _matches(column[-1:], TOTAL) and _matches(column, TOTAL) == 1:
            raise rows.error(-1, name, f"{column[-1].as_py()!r} marks a row of totals; delete that row")


def is_missing(values: Any) -> Mask:
    values = np.asarray(values)
    return np.equal(values, np.array(None)) if values.dtype == object else np.isnan(values)
