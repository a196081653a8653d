"""The ways to cut a file into training and held-out rows. Each gives a function of the fold's number."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import fastgp
from bench.harness.data import data_file
from bench.league.entry import Split

Splitter = Callable[[int], Split]
Options = Callable[[Any], dict[str, Any]]
HELD_OUT = 3000  # rows at most: more would cost time and tell no more


@lru_cache(maxsize=2)
def read(file: str) -> Any:
    import pandas

    # Only an empty cell is missing: "None" is a kind of masonry in ames.
    return pandas.read_csv(data_file(file), keep_default_na=False, na_values=[""])


def _some(frame: Any, rows: int | None, seed: int) -> Any:
    if rows is None or len(frame) <= rows:
        return frame
    return frame.iloc[np.sort(np.random.default_rng(seed).permutation(len(frame))[:rows])]


def table(
    file: str,
    output: str | slice = "y",
    *,
    drop: Sequence[str] = (),
    rows: int | None = None,
    published: bool = False,
    convert: Callable[[Any], Any] = lambda y: y,
    fit: Options = lambda rows: {},
    predict: Options = lambda rows: {},
    in_options: Sequence[str] = (),
) -> Splitter:
    """Tenths of a table, by its `fold` column or at random; or, if `published`, the cut in its `split` column.

    `rows` caps the training rows. `fit` and `predict` make options, such as an offset, from the rows concerned.
    """

    def split(fold: int) -> Split:
        frame = read(file)
        names = list(frame.columns[output]) if isinstance(output, slice) else [output]
        frame = frame.dropna(subset=names, how="all")
        tenth = frame.get("fold", np.random.default_rng(0).permutation(len(frame)) % 10)
        held = frame["split"] == "test" if published else tenth == fold
        old, new = _some(frame[~held], rows, fold), _some(frame[held], HELD_OUT, fold)
        inputs = frame.columns.drop([*names, *drop, "fold", "split"], errors="ignore")
        Y = convert(frame[names if len(names) > 1 else output])
        parts = old[inputs], Y.loc[old.index], new[inputs], Y.loc[new.index]
        return Split(*parts, None, fit(old), predict(new), in_options=in_options, censored=fit(new).get("censored"))

    return split


def gaps(name: str, inputs: int = 1) -> Splitter:
    """Several outputs, with the cells that are empty in NAME_train and given in NAME_test held out."""

    def split(fold: int) -> Split:
        old, new = read(f"{name}_train"), read(f"{name}_test")
        new = new.reindex(columns=old.columns)
        return Split(old.iloc[:, :inputs], old.iloc[:, inputs:], new.iloc[:, :inputs], new.iloc[:, inputs:])

    return split


def forecasts(file: str, season: int = 1, output: str = "y", *, every: int = 1, history: int | None = None) -> Splitter:
    """Two seasons ahead, or six steps, from origins that move back from the end. `history` caps the rows before."""

    def split(fold: int) -> Split:
        frame = read(file).drop(columns="split", errors="ignore").iloc[::every]
        if "date" in frame:
            frame = frame.astype({"date": "datetime64[ns]"})
        horizon = 2 * season if season > 1 else 6
        origin = len(frame) - horizon - fold * (len(frame) // 16)
        old, new = frame.iloc[:origin].tail(history or origin), frame.iloc[origin : origin + horizon]
        return Split(old.drop(columns=output), old[output], new.drop(columns=output), new[output], season=season)

    return split


def wind(fold: int) -> Split:
    """A year at twelve stations, three of which are each silent for 60 days."""
    year = read("irish_wind").iloc[365 * fold : 365 * (fold + 1)]
    X, Y = year[["day"]], year.drop(columns=["date", "day", "split"])
    hidden = np.zeros(Y.shape, bool)
    for turn, station in enumerate(np.random.default_rng(fold).permutation(12)[:3]):
        hidden[50 + 100 * turn : 110 + 100 * turn, station] = True
    return Split(X, Y.mask(hidden), X, Y.where(hidden))


def schools(fold: int) -> Split:
    """Twelve schools as outputs, with a quarter of the pupils held out."""
    frame = read("school")
    frame = frame[(frame["school"] - 1) // 12 == fold]
    held, inputs = np.random.default_rng(fold).random(len(frame)) < 0.25, frame.columns.drop(["school", "score"])
    old, new = frame[~held], frame[held]
    X, Y, ids = fastgp.from_long(old[inputs].to_numpy(float), old["school"], old["score"])
    own = new[["school"]].to_numpy() == np.asarray(ids)
    return Split(X, Y, new[inputs].to_numpy(float), np.where(own, new[["score"]].to_numpy(float), np.nan))


def globe(fold: int) -> Split:
    """Nine fields on every eighth line of a grid, predicted between the lines."""
    frame = read("era_interim_jan")
    lon, lat = (np.unique(frame[axis], return_inverse=True)[1] % 8 == 0 for axis in ("lon", "lat"))
    old, new = frame[lon & lat], _some(frame[~(lon & lat)], 1000, fold)
    return Split(old.iloc[:, :2], old.iloc[:, 2:], new.iloc[:, :2], new.iloc[:, 2:])
