"""Saved models: an uncompressed zip of one JSON document and float64 arrays. See docs/saved-models.md.

A model is written as the calls to public constructors that build it, so the format outlives changes inside them.
Loading calls only those constructors, on numbers and text.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import json
import math
import os
import zipfile
from functools import cache
from typing import Any, BinaryIO

import numpy as np

import fastgp
from fastgp.arrays import Array, as_points, read_only
from fastgp.data import Data, as_known_variance, as_outputs
from fastgp.files import replacing
from fastgp.linalg.memory import require_memory
from fastgp.parameters import Component, Fixed, Parameter
from fastgp.posterior import Posterior
from fastgp.report import Report
from fastgp.tables import KINDS, Column

FORMAT, VERSION, DOCUMENT = "fastgp", 1, "model.json"
LARGEST_DOCUMENT = 64 << 20
NAMESPACES = ("kernels", "likelihoods", "means", "priors", "solvers", "warps")

Place = str | os.PathLike[str] | BinaryIO


@cache
def _constructors() -> dict[str, type]:
    """All that a file may name: the exported components, rules and priors."""
    exported = {name: getattr(fastgp, name) for name in fastgp.__all__}
    for space in set(NAMESPACES).intersection(exported):
        exported |= {f"{space}.{name}": getattr(exported[space], name) for name in exported[space].__all__}
    return {
        name: found
        for name, found in exported.items()
        if isinstance(found, type) and (issubclass(found, Component | Parameter) or name.startswith("priors."))
    }


def _keywords(value: Any) -> dict[str, Any]:
    if isinstance(value, Component):
        return value.arguments()
    if isinstance(value, Fixed):
        return {"value": value.value}
    return {entry.name: getattr(value, entry.name) for entry in dataclasses.fields(value)}


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.names = {constructor: name for name, constructor in _constructors().items()}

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
        if type(value) not in self.names:
            raise TypeError(
                f"{path} is {value!r}, which a saved model cannot hold: it takes only fastgp's own classes, "
                "numbers and text, and no code. Use pickle for this model"
            )
        arguments = {name: self.plain(item, f"{path}.{name}") for name, item in _keywords(value).items()}
        return {"class": self.names[type(value)], "arguments": arguments}


def save(posterior: Posterior, path: Place) -> None:
    writer, data, report = _Writer(), posterior.data, posterior.report
    document = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": fastgp.__version__,
        "model": writer.plain(posterior.gp, "model"),
        "data": {
            **{name: writer.plain(getattr(data, name), name) for name in ("X", "Y", "y_var", "is_vector")},
            "columns": data.columns and [dataclasses.asdict(column) for column in data.columns],
            "outputs": data.named_outputs,
        },
        "appended": posterior.appended,
        "report": report and {name: writer.plain(item, name) for name, item in _keywords(report).items()},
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


class _NewerFile(ValueError):
    pass


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it has compressed members")
        if sum(member.file_size for member in members) > size:
            raise ValueError("its members claim more bytes than it has")
        require_memory(size, "loading this model")
        self.archive, self.unread = archive, {member.filename: member for member in members}

    def member(self, name: str, most: float = math.inf) -> bytes:
        """Each can be read once, so the work is bounded by the file's size."""
        if name not in self.unread:
            raise ValueError(f"it has no {name}")
        if self.unread[name].file_size > most:
            raise ValueError(f"its {name} is larger than {most:,} bytes")
        return self.archive.read(self.unread.pop(name))

    def array(self, name: str) -> Array:
        content = self.member(name)
        stream = io.BytesIO(content)
        np.lib.format.read_magic(stream)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype != "<f8" or is_fortran:
            raise ValueError(f"its {name} is not a C-ordered float64 array")
        return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape)

    def built(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.built, value))
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return self.array(value["array"])
        if "float" in value:
            return float(value["float"])
        if value["class"] not in _constructors():
            raise _NewerFile(f"uses {value['class']!r}")
        return _constructors()[value["class"]](**{name: self.built(item) for name, item in value["arguments"].items()})

    def data(self, entry: dict[str, Any]) -> Data:
        X = as_points("X", self.built(entry["X"]))
        Y = as_outputs("Y", self.built(entry["Y"]), len(X))
        y_var = as_known_variance(self.built(entry["y_var"]), Y.shape)
        columns = entry["columns"] and tuple(
            Column(column["name"], column["kind"], tuple(column["categories"])) for column in entry["columns"]
        )
        outputs = self.built(entry["outputs"])
        if columns is not None and (len(columns) != X.shape[1] or any(c.kind not in KINDS for c in columns)):
            raise ValueError("its columns do not describe X")
        if outputs is not None and len(outputs) != Y.shape[1] or entry["is_vector"] and Y.shape[1] > 1:
            raise ValueError("its outputs do not describe Y")
        known = None if y_var is None else read_only(y_var)
        return Data(X, Y, known, bool(entry["is_vector"]), columns=columns, named_outputs=outputs)

    def posterior(self) -> Posterior:
        document = json.loads(self.member(DOCUMENT, LARGEST_DOCUMENT))
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["version"] != VERSION:
            raise _NewerFile(f"has format version {document['version']!r}")
        report = document["report"] and Report(**{name: self.built(item) for name, item in document["report"].items()})
        data, appended = self.data(document["data"]), document.get("appended", 0)
        if not isinstance(appended, int) or not 0 <= appended < data.n:
            raise ValueError(f"it has {appended!r} rows appended, of {data.n}")
        posterior = self.built(document["model"]).posterior(data, report)
        posterior.__dict__["appended"] = appended
        return posterior


# What zipfile, json, NumPy and the constructors raise on contents that they cannot make sense of.
_DAMAGE = (zipfile.BadZipFile, EOFError, OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError)


def load(path: Place) -> Posterior:
    """The posterior that `save` wrote to a path or a binary file. Its factors are rebuilt on first use."""
    if not isinstance(path, str | os.PathLike) and not hasattr(path, "seek"):
        raise TypeError(f"path is a {type(path).__name__}; expected a file's name, or a file open for binary reading")
    with open(path, "rb") if isinstance(path, str | os.PathLike) else contextlib.nullcontext(path) as file:
        name = getattr(file, "name", "the file")
        try:
            with zipfile.ZipFile(file) as archive:
                return _Reader(archive, file.seek(0, os.SEEK_END)).posterior()
        except _NewerFile as error:
            raise ValueError(
                f"{name} {error}, which fastgp {fastgp.__version__} does not know; it needs a newer release"
            ) from None
        except _DAMAGE as error:
            reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{name} is not a saved fastgp model, or is damaged or truncated: {reason}") from error
