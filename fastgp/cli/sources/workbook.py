"""One sheet of an Excel workbook, through openpyxl. A formula is its last saved result."""

from __future__ import annotations

import datetime as dt
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastgp.cli.console import note
from fastgp.cli.sources.base import HEAD_LINES, Dialect, Rows, Source, header_merit
from fastgp.data.tables import listed


class WorkbookSource(Source):
    def __init__(self, path: Path, dialect: Dialect, wanted: Sequence[str]) -> None:
        from openpyxl import load_workbook

        super().__init__(path, dialect)
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it would not keep on saving
            with closing(load_workbook(file, read_only=True, data_only=True)) as book:
                sheet, line, header = self._find_header(book.worksheets, dialect.sheet, wanted)
                records = enumerate(sheet.iter_rows(min_row=line + 1, values_only=True), line + 1)
                kept = {number: record for number, record in records if any(_texts(record))}
        columns = list(zip_longest(header, *kept.values()))
        self._table = pa.table([_column(cells[1:]) for cells in columns], [cells[0] or "" for cells in columns])
        self._numbers, self.schema = np.fromiter(kept, np.intp), self._table.schema

    def _find_header(self, sheets: list[Any], title: str | None, wanted: Sequence[str]) -> tuple[Any, int, list[str]]:
        chosen = [sheet for sheet in sheets if title in (None, sheet.title)]
        if not chosen:
            raise ValueError(f"{self.path} has no sheet {title!r}; it has {listed([sheet.title for sheet in sheets])}")
        candidates = []
        for sheet in chosen:
            sheet.reset_dimensions()  # some programs record too small a size, and rows beyond it would be lost
            head = map(_texts, islice(sheet.iter_rows(values_only=True), HEAD_LINES))
            candidates += [(sheet, line, record) for line, record in enumerate(head, 1) if any(record)]
        if not candidates:
            raise ValueError(f"{self.path} is empty")
        found = max(candidates, key=lambda candidate: header_merit(candidate[2], wanted)[:-1])
        if len(chosen) > 1:
            note(f"reading the sheet {found[0].title!r} of {self.path}; --sheet names another")
        return found

    def batches(self) -> Iterator[Rows]:
        yield Rows(self, self._table, self._numbers)


def _texts(record: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in record]


def _column(cells: Sequence[Any]) -> pa.Array:
    """Of its cells' own type if they agree, and otherwise of text."""
    types = set(map(type, cells)) - {type(None)}
    if types in ({int}, {float}, {int, float}, {bool}, {dt.datetime}, {dt.timedelta}):
        if types == {dt.datetime} and all(cell.time() == dt.time() for cell in cells if cell):
            return pa.array([cell and cell.date() for cell in cells])  # Excel has no type for a day
        with suppress(OverflowError, pa.ArrowInvalid):  # whole numbers too long for their type
            return pa.array(cells)
    return pa.array(["" if cell is None else str(cell) for cell in cells], pa.string())
