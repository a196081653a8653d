"""The real data sets: CSV files, kept outside the repository in the folder that FASTGP_DATA names."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from fastgp.arrays import Array


class MissingData(FileNotFoundError):
    """The case is skipped."""


def data_file(name: str) -> Path:
    folder = Path(os.environ.get("FASTGP_DATA", "../shared/data"))
    for path in (folder / f"{name}.csv", folder / f"{name}.csv.gz"):
        if path.exists():
            return path
    raise MissingData(f"no {name}.csv in FASTGP_DATA")


def load(name: str) -> Any:
    """A data set as a pandas DataFrame, with NaN in its empty cells."""
    import pandas

    return pandas.read_csv(data_file(name))


def columns(frame: Any, names: Iterable[str]) -> Array:
    return np.ascontiguousarray(frame[list(names)].to_numpy(dtype=float))


def smse(predicted: Array, truth: Array, training: Array) -> float:
    """The squared error over that of the training mean, averaged over outputs. NaN in `truth` is left out."""
    error, baseline = (np.nanmean((guess - truth) ** 2, axis=0) for guess in (predicted, np.nanmean(training, axis=0)))
    return float(np.mean(error / baseline))
