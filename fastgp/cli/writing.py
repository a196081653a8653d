"""Tables written a batch at a time, which appear under their name only when they are whole."""

from __future__ import annotations

import gzip
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgp.arrays import Array
from fastgp.cli.models import INDEX
from fastgp.cli.sources import OTHER_FORMATS, WORKBOOKS, Rows, Source, compression, is_parquet, periods
from fastgp.io.files import replacing
from fastgp.io.writing import DOCUMENT

# What a spreadsheet would run as a formula. A number is harmless, and so is a lone sign.
FORMULA = r"(?s)^\s*[=+\-@]."
NUMBER = r"^[-+]?[\d.,]+([eE][-+]?\d+)?$"


def check_destination(out: Path, *inputs: Path, is_folder: bool = False) -> None:
    """Before any work, so that none is wasted."""
    if str(out) == "-":
        raise ValueError("-o takes the name of a file; results are not written to standard output")
    for path in filter(Path.exists, inputs):
        if out.exists() and out.samefile(path) or path.is_dir() and _is_part_of(path, out):
            raise ValueError(f"-o {out} would overwrite the input {path}; choose another name")
    if not out.resolve().parent.is_dir():
        raise ValueError(f"-o {out} is in a folder that does not exist")
    if out.exists() and not (out.is_dir() if is_folder else out.is_file()):
        raise ValueError(f"-o {out} exists and is not a {'folder, which --by writes' if is_folder else 'file'}")


def _is_part_of(folder: Path, path: Path) -> bool:
    """Of a folder of models, or of Parquet files."""
    path = path.resolve()
    is_own = path.name == INDEX or path.suffix == ".fastgp" if (folder / INDEX).exists() else is_parquet(path)
    return is_own and folder.resolve() in path.parents


def check_result(out: Path, *inputs: Path) -> None:
    """`check_destination` for a table."""
    check_destination(out, *inputs)
    if out.name == INDEX or out.is_file() and begins_as_a_model(out):
        raise ValueError(f"-o {out} would overwrite a saved model; choose another name")
    if out.name.lower().endswith(OTHER_FORMATS + WORKBOOKS):
        raise ValueError(f"-o {out} is named as another format; expected CSV (.csv, .tsv, .csv.gz) or .parquet")


def begins_as_a_model(path: Path) -> bool:
    """A zip names its first member in its first bytes, so a truncated model is known too."""
    with path.open("rb") as file:
        return DOCUMENT.encode() in file.read(64)


def with_nulls(values: Array) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))


def extended(rows: Rows, columns: list[tuple[str, pa.Array]]) -> pa.Table:
    """The rows with more columns on their right."""
    names = [name for name, _ in columns]
    for name, count in Counter(rows.source.names + names).items():
        if count > 1 and name in names:
            raise ValueError(f"the result would have two columns named {name!r}; rename the one in {rows.source.path}")
    table = rows.table
    fields = [*table.schema, *(pa.field(name, values.type) for name, values in columns)]
    metadata = table.schema.metadata
    if described := table.schema.pandas_metadata:  # pandas would cast the new names to the old ones' type
        metadata |= {b"pandas": json.dumps(described | {"column_indexes": []})}
    return pa.table([*table.columns, *(values for _, values in columns)], schema=pa.schema(fields, metadata))


def write_table(path: Path, source: Source, tables: Iterator[pa.Table]) -> None:
    """Writes one or more tables that extend `source`'s columns."""
    with replacing(path) as file, _compressed(file, path) as stream:
        if is_parquet(path):
            _write_parquet(stream, tables)
        else:
            _write_csv(stream, tables, source, _delimiter(path, source))


def _compressed(file: BinaryIO, path: Path) -> AbstractContextManager[Any]:
    # The lowest level, because digits shrink little further and the default takes several times as long.
    return gzip.GzipFile("", "wb", 1, file, mtime=0) if compression(path) else nullcontext(file)


def _write_parquet(stream: Any, tables: Iterator[pa.Table]) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    repetitive = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with ParquetWriter(stream, first.schema, use_dictionary=repetitive) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _delimiter(path: Path, source: Source) -> str:
    if ".tsv" in map(str.lower, path.suffixes[-2:]):
        return "\t"
    return source.delimiter if source.delimiter != "\t" else ";" if source.decimal == "," else ","


def _write_csv(stream: Any, tables: Iterator[pa.Table], source: Source, delimiter: str) -> None:
    """PyArrow's writer quotes either every text cell or none, so it would change the look of those passed through."""
    copied = len(source.schema) if source.is_text else 0
    if source.has_byte_order_mark:
        stream.write("\ufeff".encode())
    first = next(tables)
    header = pa.table([[name] for name in first.column_names], first.column_names)
    for table in chain([header, first], tables):
        cells = table.columns
        for position in range(copied, len(cells)):
            if (spans := periods(table.field(position), cells[position])) is not None:
                cells[position] = pa.chunked_array([pa.array(spans.astype(str).tolist(), pa.string(), spans.isna())])
            cells[position] = as_text(cells[position], source.decimal)
        _write_lines(stream, [_quoted(column.combine_chunks(), delimiter) for column in cells], delimiter)


def as_text(column: Any, decimal: str) -> Any:
    """Values as CSV cells. Text that a spreadsheet would run gets the apostrophe that keeps it text."""
    if pa.types.is_duration(column.type):
        return _durations_as_text(column)
    try:
        text = column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise ValueError(f"a column of {column.type} cannot be written as CSV; write a .parquet file") from None
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return text if decimal == "." else pc.replace_substring(text, ".", decimal)
    runs = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, NUMBER))
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)


def _durations_as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Such as "2 days 01:30:00", which pandas reads back. Arrow would give a bare count of the stored unit."""
    unit = column.type.unit
    per_day = np.timedelta64(1, "D") // np.timedelta64(1, unit)
    days, rest = np.divmod(column.cast(pa.int64()).fill_null(0).to_numpy(), per_day)
    clock = pa.array(rest * (86_400 * 10**9 // per_day), pa.time64("ns")).cast(pa.string())
    clock = pc.replace_substring_regex(clock, r"\.?0*$", "")
    text = pc.binary_join_element_wise(pa.array(days).cast(pa.string()), clock, " days ")
    return pc.if_else(column.is_null(), "", text)


def _characters(text: pa.StringArray) -> pa.Buffer:
    """The bytes of all cells, end to end."""
    _, offsets, characters = text.buffers()
    start, stop = np.frombuffer(offsets, np.int32)[[text.offset, text.offset + len(text)]]
    return characters[start:stop]


def _quoted(text: pa.StringArray, delimiter: str) -> pa.StringArray:
    special = f'{delimiter}"\r\n'
    characters = _characters(text).to_pybytes() if len(text) else b""
    if not any(byte in characters for byte in special.encode()):
        return text
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)


def _write_lines(stream: Any, cells: list[pa.StringArray], delimiter: str) -> None:
    if len(cells[0]):
        ended = pc.binary_join_element_wise(cells[-1], "\n", "")
        stream.write(_characters(pc.binary_join_element_wise(*cells[:-1], ended, delimiter)))
