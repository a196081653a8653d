"""The files that tables come in."""

from __future__ import annotations

import csv
import sys
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from fastgp.cli.sources.base import Dialect, Rows, Source
from fastgp.cli.sources.delimited import CsvSource, compression
from fastgp.cli.sources.parquet import ParquetFolder, ParquetSource, periods
from fastgp.cli.sources.workbook import WorkbookSource

__all__ = ["OTHER_FORMATS", "WORKBOOKS", "Rows", "Source", "compression", "is_parquet", "open_table", "periods"]

WORKBOOKS = (".xlsx", ".xlsm")
OTHER_FORMATS = (".xls", ".ods", ".json", ".feather", ".zip", ".bz2", ".xz", ".zst", ".parquet.gz", ".fastgp")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def open_table(path: Path, wanted: Sequence[str], dialect: Dialect) -> Source:
    if not path.is_file() and not path.is_dir():
        raise ValueError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}")
    if path.name.lower().endswith(OTHER_FORMATS):
        raise ValueError(f"{path} is named as another format; expected CSV (.csv, .tsv, .csv.gz), .parquet or .xlsx")
    _keep_pandas_out()
    try:
        source = _opened(path, wanted, dialect)
    except (pa.ArrowException, OSError, csv.Error, BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    source.require(wanted)
    return source


def _opened(path: Path, wanted: Sequence[str], dialect: Dialect) -> Source:
    if path.is_dir():
        return ParquetFolder(path, dialect)
    if is_parquet(path):
        return ParquetSource(path, dialect)
    return (WorkbookSource if path.suffix.lower() in WORKBOOKS else CsvSource)(path, dialect, wanted)


def _keep_pandas_out() -> None:
    """PyArrow tries once to import pandas, on making its first array. That would double a small job's time."""
    sys.meta_path.insert(0, blocker := _WithoutPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(blocker)


class _WithoutPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
