"""CSV and Parquet files as batches of rows. A CSV cell stays text, exactly as written."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgp.cli.console import note
from fastgp.data.tables import listed
from fastgp.linalg.arrays import Indices, Mask

DELIMITERS = ",;\t|"
OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".json", ".feather", ".zip", ".bz2", ".xz", ".zst", ".parquet.gz")
HEAD_LINES = 200
MOST_REPEATS = 1000  # that Arrow's regular expressions allow
BATCH_BYTES = 4 << 20
BATCH_CELLS = 1 << 21
# 1.5 and 0,125, but not 1,125, whose mark may separate thousands.
DECIMAL = re.compile(r"(?![-+]?[1-9]\d{0,2}[.,]\d{3}$)[-+]?\d+([.,])\d+([eE][-+]?\d+)?")


class Dialect(Protocol):
    """What the command's options say of how a file is written."""

    encoding: str
    decimal: str | None
    date_format: str | None


@dataclass(frozen=True)
class Rows:
    source: Source
    table: pa.Table
    numbers: Indices  # of the rows, as a spreadsheet would show them

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, name: str) -> pa.ChunkedArray:
        return self.table.column(self.source.position(name))

    def take(self, rows: Indices | Mask) -> Rows:
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Rows(self.source, self.table.take(positions), self.numbers[positions])

    def error(self, row: int, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.source.path}, row {self.numbers[row]}, column {name!r}: {problem}")


class Source:
    """A file with a header."""

    schema: pa.Schema
    is_text: bool
    delimiter = ","
    has_byte_order_mark = False
    is_decimal_in_doubt = False  # where semicolons are usual, 1.250 is a whole number

    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self.date_format, self.decimal = path, dialect.date_format, dialect.decimal or "."

    def batches(self) -> Iterator[Rows]:
        raise NotImplementedError

    @cached_property
    def names(self) -> list[str]:
        return [name.strip() for name in self.schema.names]

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[_plain(name)].append(position)
        return dict(positions)

    def position(self, name: str) -> int:
        """Spaces around a name never matter, and its case only where two columns differ in nothing else."""
        alike = self._positions.get(_plain(name), [])
        found = [at for at in alike if self.names[at] == name.strip()] or alike
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns named {name!r}; rename all but one")
        if not found:
            shown = listed([own[:40] for own in self.names], 20)
            raise ValueError(f"{self.path} has no column {name!r}; its header has {shown}")
        return found[0]

    def require(self, wanted: Sequence[str]) -> None:
        for name in dict.fromkeys(wanted):
            if (own := self.names[self.position(name)]) != name.strip():
                if own in wanted:
                    raise ValueError(f"{self.path} has a column {own!r} but no column {name!r}")
                note(f"taking the column {own!r} for {name!r}")

    def slices(self, cells_each: int) -> Iterator[Rows]:
        """Batches short enough that each row may give rise to this many more cells."""
        size = max(1, BATCH_CELLS // cells_each)
        for rows in self.batches():
            for start in range(0, len(rows), size):
                yield Rows(self, rows.table.slice(start, size), rows.numbers[start : start + size])

    def no_rows(self) -> Rows:
        return Rows(self, self.schema.empty_table(), np.arange(0))

    def read(self) -> Rows:
        parts = [self.no_rows(), *self.batches()]
        table = pa.concat_tables(part.table for part in parts).combine_chunks()
        return Rows(self, table, np.concatenate([part.numbers for part in parts]))


def _plain(name: str) -> str:
    return name.strip().casefold()


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def compression(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def refuse_other_formats(path: Path) -> None:
    if path.name.lower().endswith(OTHER_FORMATS):
        raise ValueError(f"{path} is named as another format; expected CSV (.csv, .tsv, .csv.gz) or .parquet")


def open_table(path: Path, wanted: Sequence[str], dialect: Dialect) -> Source:
    if not path.is_file():
        raise ValueError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}")
    refuse_other_formats(path)
    try:
        source = ParquetSource(path, dialect) if is_parquet(path) else CsvSource(path, dialect, wanted)
    except UnicodeError:
        raise _not_text(path, dialect.encoding) from None
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    source.require(wanted)
    return source


def _not_text(path: Path, encoding: str) -> ValueError:
    return ValueError(f"{path} is not {encoding} text; name its encoding, as in --encoding cp1252 or --encoding utf-16")


class ParquetSource(Source):
    is_text = False

    def __init__(self, path: Path, dialect: Dialect) -> None:
        from pyarrow.parquet import ParquetFile

        super().__init__(path, dialect)
        self._file = ParquetFile(pa.OSFile(str(path)), buffer_size=1 << 20, pre_buffer=False)
        self.schema = self._file.schema_arrow

    def batches(self) -> Iterator[Rows]:
        first = 1
        for batch in self._file.iter_batches(max(1, BATCH_CELLS // (4 * len(self.schema))), use_threads=False):
            yield Rows(self, pa.Table.from_batches([batch]), np.arange(first, first + len(batch)))
            first += len(batch)


class CsvSource(Source):
    is_text = True

    def __init__(self, path: Path, dialect: Dialect, wanted: Sequence[str]) -> None:
        super().__init__(path, dialect)
        self._encoding, self._has_warned = dialect.encoding, False
        csv.field_size_limit(BATCH_BYTES)  # as long a cell as PyArrow takes
        with io.TextIOWrapper(self._open(), dialect.encoding, newline="") as text:
            head = list(islice(text, HEAD_LINES))
        if not "".join(head).strip("\ufeff \r\n"):
            raise ValueError(f"{path} is empty")
        self.has_byte_order_mark, head[0] = head[0].startswith("\ufeff"), head[0].removeprefix("\ufeff")
        self.delimiter, self._header_lines, header = _find_header(head, wanted)
        self._is_header_only = self._header_lines == len(head) < HEAD_LINES
        self.schema = pa.schema([(name, pa.string()) for name in header])
        if dialect.decimal is None and self.delimiter != ",":
            records = csv.reader(head[self._header_lines :], delimiter=self.delimiter)
            marks = {found[1] for record in records for cell in record if (found := DECIMAL.fullmatch(cell.strip()))}
            self.decimal = "," if "," in marks else "."
            self.is_decimal_in_doubt = self.delimiter == ";" and not marks

    def _open(self) -> Any:
        return pa.input_stream(str(self.path), compression(self.path))

    def batches(self) -> Iterator[Rows]:
        if self._is_header_only:  # PyArrow cannot skip a last line that has no line end
            return
        first = self._header_lines + 1
        ragged: list[Any] = []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        for table in self._tables(set_aside):
            numbers = np.arange(first, first + len(table))
            while ragged and ragged[0].number <= first + len(table):
                self._check_blank(ragged[0])
                numbers[numbers >= ragged.pop(0).number] += 1
                first += 1
            first += len(table)
            rows = Rows(self, table, numbers)
            self._check_quotes(rows)
            yield _without_blanks(rows)
        for row in ragged:
            self._check_blank(row)

    def _tables(self, on_ragged: Any) -> Iterator[pa.Table]:
        from pyarrow import csv as arrow_csv

        keys = [str(position) for position in range(len(self.schema))]
        try:
            with self._open() as stream:
                reader = arrow_csv.open_csv(
                    stream,
                    arrow_csv.ReadOptions(
                        use_threads=False,  # threads would leave ragged rows without their numbers
                        block_size=BATCH_BYTES,
                        skip_rows=self._header_lines,
                        column_names=keys,
                        encoding=self._encoding,
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=self.delimiter,
                        newlines_in_values=True,
                        ignore_empty_lines=False,
                        invalid_row_handler=on_ragged,
                    ),
                    arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
                )
                for batch in reader:
                    yield pa.Table.from_arrays(batch.columns, schema=self.schema)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                raise _not_text(self.path, self._encoding) from None
            raise ValueError(f"{self.path} cannot be read: {error}") from None

    def _check_blank(self, row: Any) -> None:
        if row.text.strip(self.delimiter + " \t"):
            raise ValueError(
                f"{self.path}, row {row.number}: expected {row.expected_columns} fields, as in the header, "
                f"but found {row.actual_columns} in {row.text[:80]!r}"
            )

    def _check_quotes(self, rows: Rows) -> None:
        """PyArrow lets a stray quote swallow rows, up to the next quote in its column or the end of the file."""
        like_row = f"\n([^\n{self.delimiter}]*[{self.delimiter}]){{{min(len(self.schema) - 1, MOST_REPEATS)}}}"
        for position, (name, column) in enumerate(zip(self.names, rows.table.columns, strict=True)):
            if not any(b"\n" in chunk.buffers()[2].to_pybytes() for chunk in column.chunks if len(chunk)):
                continue
            if (row := pc.index(pc.match_substring_regex(column, like_row), True).as_py()) < 0:
                continue
            if (row + 1, position + 1) == rows.table.shape:
                raise rows.error(row, name, "a quote opens here and takes in the rows below; close it")
            if not self._has_warned:  # it may be a cell of several lines, which is valid
                note(f"warning: {rows.error(row, name, 'this quoted cell has lines that look like rows')}")
                self._has_warned = True


def _find_header(head: list[str], wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, last line and fields of the first record that has the most of the wanted names."""
    names, candidates = set(map(_plain, wanted)), []
    for delimiter in DELIMITERS:
        reader = csv.reader(head, delimiter=delimiter)
        records = [(reader.line_num, record) for record in reader if record]
        ((usual_width, _),) = Counter(len(record) for _, record in records).most_common(1)
        for line, record in records:
            is_title = sum(map(bool, record)) < 2  # a spreadsheet pads one to the table's width
            matches = len(names.intersection(map(_plain, record)))
            merit = (matches, len(record) == usual_width, not is_title, len(record), -line)
            candidates.append((merit, (delimiter, line, record)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _without_blanks(rows: Rows) -> Rows:
    blank = np.ones(len(rows), bool)
    for column in rows.table.columns:
        blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if not blank.any():
            return rows
    return rows.take(~blank)
