"""Writing a model: an uncompressed zip of one JSON document and float64 arrays. See docs/saved-models.md.

A model is written as the calls to public constructors that build it, so the format outlives changes inside them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
import zipfile
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgp.aliases import Place
from fastgp.arrays import Array
from fastgp.fitting.noise_profile import NoiseProfile
from fastgp.io.files import replacing
from fastgp.io.registry import saved_name
from fastgp.parameters import Component, Fixed
from fastgp.version import __version__

if TYPE_CHECKING:
    from fastgp.posterior.base import Posterior

FORMAT, VERSION, DOCUMENT = "fastgp", 2, "model.json"
LARGEST_DOCUMENT = 64 << 20


def _keywords(value: Any) -> dict[str, Any]:
    if isinstance(value, Component):
        return value.arguments()
    if isinstance(value, Fixed):
        return {"value": value.value}
    return {entry.name: getattr(value, entry.name) for entry in dataclasses.fields(value)}


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}

    def plain(self, value: Any, path: str) -> Any:
        """`value` as JSON, with its arrays set aside."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            self.arrays[f"{path}.npy"] = np.asarray(value, dtype="<f8", order="C")
            return {"array": f"{path}.npy"}
        if isinstance(value, tuple | list | range | np.ndarray):
            return [self.plain(item, f"{path}.{position}") for position, item in enumerate(value)]
        if isinstance(value, NoiseProfile):
            return {name: self.plain(item, f"{path}.{name}") for name, item in _keywords(value).items()}
        if (kind := saved_name(type(value))) is None:
            raise TypeError(
                f"{path} is {value!r}, which a saved model cannot hold: it takes only fastgp's own classes, "
                "numbers and text, and no code. Use pickle for this model"
            )
        arguments = {name: self.plain(item, f"{path}.{name}") for name, item in _keywords(value).items()}
        return {"class": kind, "arguments": arguments}

    def member(self, posterior: Posterior[Any], prefix: str = "") -> dict[str, Any]:
        report, filler = (part and _keywords(part) for part in (posterior.report, posterior.gp.filler))
        return {
            "model": self.plain(posterior.gp, f"{prefix}model"),
            "appended": posterior.conditioned.appended,
            "filler": filler and {name: self.plain(item, f"{prefix}filler.{name}") for name, item in filler.items()},
            "report": report and {name: self.plain(item, prefix + name) for name, item in report.items()},
        }


def save(path: Place, posterior: Posterior[Any]) -> None:
    writer, data, ((_, first), *others) = _Writer(), posterior.data, posterior.members
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": __version__,
        **writer.member(first),
        "data": {
            **{name: writer.plain(getattr(data, name), name) for name in ("X", "Y", "y_var", "is_vector")},
            **{kind: writer.plain(values, kind) for kind, values in data.per_value.items()},
            "beside": data.beside_names,
            "columns": data.columns and [dataclasses.asdict(column) for column in data.columns],
            "outputs": data.named_outputs,
        },
        "others": [{"weight": weight, **writer.member(one, f"others.{j}.")} for j, (weight, one) in enumerate(others)],
    }
    text = json.dumps(document, indent=1).encode()
    if len(text) > LARGEST_DOCUMENT:
        raise ValueError(f"the model's names and categories take {len(text):,} bytes; at most {LARGEST_DOCUMENT:,} fit")
    opened = replacing(path) if isinstance(path, str | os.PathLike) else contextlib.nullcontext(path)
    # A bare ZipInfo has a fixed date, so equal models give equal files.
    with opened as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), text)
        for name, array in writer.arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)
