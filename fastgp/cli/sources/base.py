"""A file with a header, as batches of numbered rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from fastgp.arrays import Indices, Mask
from fastgp.cli.console import note
from fastgp.data.tables import listed

HEAD_LINES = 200  # in which the header is looked for
BATCH_CELLS = 1 << 21


class Dialect(Protocol):
    """What the command's options say of how a file is written."""

    encoding: str
    decimal: str | None
    date_format: str | None
    sheet: str | None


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
    is_text = False  # whether every cell is, exactly as it was written
    is_sheet = True  # whether people edit it by hand, and may have added totals
    delimiter = ","
    has_byte_order_mark = False
    is_decimal_in_doubt = False  # where commas do not part the cells, 1.250 may be a whole number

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


def header_merit(record: Sequence[str], wanted: Sequence[str], is_usual_width: bool = True) -> tuple[int, ...]:
    """The header is the first record that has the most of the wanted names."""
    is_title = sum(map(bool, record)) < 2  # a spreadsheet pads one to the table's width
    return len(set(map(_plain, wanted)).intersection(map(_plain, record))), is_usual_width, not is_title, len(record)
