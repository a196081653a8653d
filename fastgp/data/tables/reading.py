"""A table's columns as NumPy vectors, each with its kind and its gaps."""

from __future__ import annotations

import datetime as dt
import numbers
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices, Mask
from fastgp.data.tables.frames import as_name, as_narwhals, listed, raw_labels

EPOCH, DAY = np.datetime64("1970-01-01"), np.timedelta64(1, "D")


class Field(NamedTuple):
    """A column as it came."""

    name: str | None
    values: np.ndarray
    kind: str  # one of `encoding.KINDS`, or "boolean"
    missing: Mask
    is_declared: bool = False  # whether its type is a categorical one, so that its text is no accident
    order: tuple[Any, ...] | None = None  # of its categories, if that type has one

    def numbers(self) -> Array:
        if self.values.dtype.kind in "mM":
            return (self.values - EPOCH if self.values.dtype.kind == "M" else self.values) / DAY
        filled = np.where(self.missing, np.nan, self.values) if self.missing.any() else self.values
        return filled.astype(np.float64, copy=False)

    def take(self, rows: Indices | Mask) -> Field:
        return self._replace(values=self.values[rows], missing=self.missing[rows])

    def present(self) -> list[Any]:
        """The values that are not missing. `str` of each is its category."""
        present = self.values[~self.missing] if self.missing.any() else self.values
        if present.dtype.kind in "mM":  # how a time is spelled would otherwise depend on its unit
            present = present.astype(f"{present.dtype.kind}8[us]")
        return present.tolist()

    def distinct(self) -> set[str]:
        return set(map(str, set(self.present())))

    @property
    def is_text(self) -> bool:
        return self.kind == "category" and self.values.dtype.kind not in "fiub"


def _order(series: Any) -> tuple[Any, ...] | None:
    import narwhals as nw

    if series.dtype == nw.Enum:
        return tuple(series.dtype.categories)
    if series.implementation.is_pyarrow() and series.to_native().type.ordered:
        return tuple(series.to_native().combine_chunks().dictionary.to_pylist())
    return None


def _from_series(argument: str, name: str | None, series: Any) -> Field:
    import narwhals as nw

    missing, dtype = series.is_null().to_numpy(), series.dtype
    if dtype.is_nested():
        raise TypeError(f"{argument} has {dtype} in column {name!r}; expected one value in each cell")
    if dtype in (nw.Categorical, nw.Enum):
        return Field(name, series.to_numpy(), "category", missing, is_declared=True, order=_order(series))
    # A pandas column of objects passes for text on the strength of its first cells.
    if dtype == nw.String and not isinstance(getattr(series.to_native(), "dtype", None), np.dtype):
        return Field(name, series.to_numpy(), "category", missing)
    found = from_array(argument, name, series.to_numpy(), missing)
    return found._replace(kind="zoned datetime") if getattr(dtype, "time_zone", None) else found


def from_array(argument: str, name: str | None, values: np.ndarray, missing: Mask | None = None) -> Field:
    if values.ndim != 1 or values.dtype.kind not in "fiubMmUTO":
        raise TypeError(
            f"{argument} has {values.dtype} shaped {values.shape} in column {name!r}; "
            "expected a vector of numbers, text or dates"
        )
    if missing is None:
        masked, values = getattr(values, "mask", False), np.asarray(values)
        missing = masked | nulls(values)
    if values.dtype.kind == "O":
        return _from_objects(argument, name, values, missing)
    kinds = {"b": "boolean", "M": "datetime", "m": "duration", "U": "category", "T": "category"}
    return Field(name, values, kinds.get(values.dtype.kind, "number"), missing)


def nulls(values: np.ndarray) -> Mask:
    if values.dtype.kind != "O":
        return values != values
    cells = values.tolist()
    return np.zeros(len(cells), bool) if set(map(type, cells)) == {str} else np.fromiter(map(_is_null, cells), bool)


def _is_null(value: Any) -> bool:
    """pandas' NA is known by its name, since comparing it gives neither true nor false."""
    return value is None or type(value).__name__ == "NAType" or value != value


def _from_objects(argument: str, name: str | None, values: np.ndarray, missing: Mask) -> Field:
    present = (values[~missing] if missing.any() else values).tolist()
    types = set(map(type, present))

    def only(*allowed: type) -> bool:
        return all(issubclass(found, allowed) for found in types)

    def timed(times: list[Any], dtype: str, kind: str) -> Field:
        filled = np.full(len(values), "NaT", dtype=dtype)
        filled[~missing] = times
        return Field(name, filled, kind, missing)

    if only(dt.timedelta, np.timedelta64) and types:
        return timed(present, "timedelta64[us]", "duration")
    if only(numbers.Number, np.bool_) and not any(issubclass(found, complex) for found in types):
        return Field(name, values, "boolean" if types and only(bool, np.bool_) else "number", missing)
    if types and all(found.__name__ == "Period" for found in types):  # of pandas, each taken at its start
        starts = {period: period.start_time for period in set(present)}
        return timed(list(map(starts.get, present)), "datetime64[us]", "datetime")
    if only(str):
        return Field(name, values, "category", missing)
    if only(dt.datetime) and all(time.tzinfo for time in present):
        in_utc = [time.astimezone(dt.timezone.utc).replace(tzinfo=None) for time in present]
        return timed(in_utc, "datetime64[us]", "zoned datetime")
    if only(dt.date, np.datetime64) and not any(getattr(time, "tzinfo", None) for time in present):
        return timed(present, "datetime64[us]", "datetime")
    held = " and ".join(sorted(found.__name__ for found in types))
    where = "" if name is None else f" in column {name!r}"
    rarest = min(types, key=Counter(map(type, present)).__getitem__)
    row = next(row for row in np.flatnonzero(~missing) if type(values[row]) is rarest)
    raise TypeError(
        f"{argument} has {held}{where}, such as {values[row]!r} at row {row}; "
        "expected only numbers, only text or only dates, with None for a missing value"
    )


def read(argument: str, value: Any, wanted: Sequence[str] | None = None, text: bool = False) -> list[Field] | None:
    """A table's columns, or only those `wanted`, in that order. None for a plain array of numbers.

    An array or list of strings is more often unparsed numbers than categories, so it counts only with `text`.
    """
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return None
    native = as_narwhals(value)
    labels = raw_labels(value, native)
    if labels is None:
        return _read_unnamed(argument, value, text)
    is_series = native is not None and not hasattr(native, "collect_schema")
    if is_series and as_name(labels[0]) is None:
        return [_from_series(argument, None, native)]
    if is_series and len(wanted or ()) > 1:
        raise ValueError(
            f"{argument} is a series, which is one column; expected a table of {listed(wanted or ())}, "
            "such as frame.iloc[[row]] for one row"
        )
    by_name = {str(label): label for label in labels}
    if len(by_name) < len(labels) or not labels:
        raise ValueError(f"{argument} has the columns {listed(labels)}; expected one or more, with distinct names")
    if absent := [name for name in wanted or () if name not in by_name]:
        raise ValueError(f"{argument} lacks the columns {listed(absent)}; it has {listed(labels)}")
    names = list(wanted or by_name)
    if is_series:
        return [_from_series(argument, names[0], native)]
    if native is None:
        return _equally_long(argument, [_from_entry(argument, name, value[by_name[name]]) for name in names])
    frame = native.select(*names).collect() if hasattr(native, "collect") else native
    fields = _numbers_in_bulk(frame, set(names))
    return [fields.get(name) or _from_series(argument, name, frame.get_column(by_name[name])) for name in names]


def _numbers_in_bulk(frame: Any, names: set[str]) -> dict[str, Field]:
    """Numeric columns, all those of one type at a time. One by one, each costs as much as 50,000 cells."""
    alike, fields, labels = defaultdict(list), {}, frame.columns
    for position, (label, dtype) in enumerate(frame.schema.items()):
        if str(label) in names and (dtype.is_float() or dtype.is_integer()):
            alike[dtype].append(position)
    for dtype, positions in alike.items():
        block = (frame if len(positions) == len(labels) else frame[:, positions]).to_numpy().T
        if block.dtype.kind in ("f" if dtype.is_float() else "iu"):  # or else one column's nulls have changed them all
            for position, values, missing in zip(positions, block, block != block, strict=True):
                fields[str(labels[position])] = Field(str(labels[position]), values, "number", missing)
    return fields


def _from_entry(argument: str, name: str, entry: Any) -> Field:
    if isinstance(entry, Field):
        return entry
    if (series := as_narwhals(entry)) is not None:
        return _from_series(argument, name, series)
    values = np.atleast_1d(entry)
    # NumPy would turn a list's numbers and NaNs into text if there is any text beside them.
    is_coerced = values.dtype.kind == "U" and isinstance(entry, list | tuple)
    return from_array(argument, name, np.array(entry, dtype=object) if is_coerced else values)


def _equally_long(argument: str, fields: list[Field]) -> list[Field]:
    for field in fields:
        if len(field.values) != len(fields[0].values):
            raise ValueError(
                f"{argument} has {len(fields[0].values)} values in column {fields[0].name!r} but "
                f"{len(field.values)} in {field.name!r}; expected columns of equal length"
            )
    return fields


def _read_unnamed(argument: str, value: Any, text: bool) -> list[Field] | None:
    try:
        array = np.asanyarray(value)
    except ValueError:
        return None  # ragged, which `as_floats` explains
    if text and array.dtype.kind == "U":
        array = np.array(value, dtype=object)
    if isinstance(value, str | dt.date | dt.timedelta | np.datetime64 | np.timedelta64):
        array = array[None]
    if array.dtype.kind not in "OMm" or array.ndim not in (1, 2) or array.size == 0:
        return None
    return [from_array(argument, None, column) for column in array.reshape(len(array), -1).T]
