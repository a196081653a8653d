"""CSV files. A cell stays text, exactly as written."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgp.cli.sources.base import HEAD_LINES, Dialect, Rows, Source, header_merit

DELIMITERS = ",;\t|"
BATCH_BYTES = 4 << 20
# 1.5 and 0,125, but not 1,125, whose mark may separate thousands.
DECIMAL = re.compile(r"(?![-+]?[1-9]\d{0,2}[.,]\d{3}$)[-+]?\d+([.,])\d+([eE][-+]?\d+)?")
NUMBER = re.compile(r"\s*[-+]?\.?\d[-\d.,/:eET ]*")


def compression(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def _not_text(path: Path, encoding: str) -> ValueError:
    return ValueError(f"{path} is not {encoding} text; name its encoding, as in --encoding cp1252 or --encoding utf-16")


class CsvSource(Source):
    is_text = True

    def __init__(self, path: Path, dialect: Dialect, wanted: Sequence[str]) -> None:
        super().__init__(path, dialect)
        self._encoding = dialect.encoding
        csv.field_size_limit(BATCH_BYTES)  # as long a cell as PyArrow takes
        try:
            with io.TextIOWrapper(self._open(), dialect.encoding, newline="") as text:
                head = list(islice(text, HEAD_LINES))
        except UnicodeError:
            raise _not_text(path, dialect.encoding) from None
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
            self.is_decimal_in_doubt = not marks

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
        for name, column in zip(self.names, rows.table.columns, strict=True):
            held = b"".join(chunk.buffers()[2] for chunk in column.chunks if len(chunk))
            if b"\n" not in held and b"\r" not in held:
                continue
            is_wide = pc.greater_equal(pc.count_substring(column, self.delimiter), len(self.names) - 1)
            suspects = np.flatnonzero(pc.and_(is_wide, pc.match_substring_regex(column, "[\r\n]")).to_numpy())
            records = zip(*(cells.to_pylist() for cells in rows.table.take(suspects).columns), strict=True)
            for row, record in zip(suspects.tolist(), records, strict=True):
                if self._holds_rows(record):
                    remedy = "close it, or if this is one cell, remove its line breaks"
                    raise rows.error(row, name, f"a quote opens here and takes in the rows below; {remedy}")

    def _holds_rows(self, record: Sequence[str]) -> bool:
        """Whether a later line of a record is as wide as the header, and has a number where its first line has."""
        first, *later = (line.split(self.delimiter) for line in self.delimiter.join(record).splitlines())
        numeric = [at for at, cell in enumerate(first[: len(record)]) if NUMBER.fullmatch(cell)]
        whole = [cells for cells in later if len(cells) == len(record)]
        if not numeric:
            return bool(whole) and len(first) == len(record)
        return any(NUMBER.fullmatch(cells[at]) for cells in whole for at in numeric)


def _find_header(head: list[str], wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """Its delimiter, last line and fields."""
    candidates = []
    for delimiter in DELIMITERS:
        reader = csv.reader(head, delimiter=delimiter)
        records = [(reader.line_num, record) for record in reader if record]
        ((usual_width, _),) = Counter(len(record) for _, record in records).most_common(1)
        for line, record in records:
            merit = (header_merit(record, wanted, len(record) == usual_width), -line)
            candidates.append((merit, (delimiter, line, record)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _without_blanks(rows: Rows) -> Rows:
    blank = np.ones(len(rows), bool)
    for column in rows.table.columns:
        blank &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if not blank.any():
            return rows
    return rows.take(~blank)
