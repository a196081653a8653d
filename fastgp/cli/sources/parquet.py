"""A Parquet file, or a folder of them. Columns keep their types."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fastgp.cli.sources.base import BATCH_CELLS, Dialect, Rows, Source


class ParquetSource(Source):
    is_sheet = False

    def __init__(self, path: Path, dialect: Dialect) -> None:
        from pyarrow.parquet import ParquetFile

        super().__init__(path, dialect)
        self._file = ParquetFile(pa.OSFile(str(path)), buffer_size=1 << 20, pre_buffer=False)
        self.schema = self._file.schema_arrow

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        return self._file.iter_batches(size, use_threads=False)

    def batches(self) -> Iterator[Rows]:
        first = 1
        for batch in self._read(max(1, BATCH_CELLS // (4 * len(self.schema)))):
            yield Rows(self, pa.Table.from_batches([batch], self.schema), np.arange(first, first + len(batch)))
            first += len(batch)


class ParquetFolder(ParquetSource):
    """Its files in the order of their names. Folders named like site=north give a column."""

    def __init__(self, path: Path, dialect: Dialect) -> None:
        from pyarrow.dataset import dataset

        Source.__init__(self, path, dialect)
        parts = dataset(path, format="parquet", partitioning="hive")
        if not parts.files:
            raise ValueError(f"{path} is a folder with no Parquet file")
        # Arrow would go by the first file alone, and drop the columns that it lacks.
        schemas = [part.physical_schema for part in parts.get_fragments()]
        self.schema = pa.unify_schemas([parts.schema, *schemas], promote_options="permissive")
        self._parts = dataset(path, self.schema, "parquet", partitioning="hive")

    def _read(self, size: int) -> Iterator[pa.RecordBatch]:
        return self._parts.to_batches(batch_size=size, batch_readahead=1, fragment_readahead=1, use_threads=False)


def periods(field: pa.Field, column: pa.ChunkedArray) -> Any:
    """A column of pandas' periods, which are stored as bare counts, as a PeriodIndex. None for any other column."""
    if isinstance(field.type, pa.BaseExtensionType) and field.type.extension_name == "pandas.period":
        frequency, column = field.type.freq, column.cast(pa.int64())
    elif (field.metadata or {}).get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(field.metadata[b"ARROW:extension:metadata"])["freq"]
    else:
        return None
    import pandas as pd

    counts = column.fill_null(pd.NaT.value).to_numpy()
    return pd.PeriodIndex(pd.arrays.PeriodArray(counts, dtype=pd.PeriodDtype(frequency)))
