"""Reading what `fastgp.io.writing` wrote. It calls only fastgp's public constructors, on numbers and text."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import zipfile
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgp.aliases import Place
from fastgp.arrays import Array, as_points, read_only
from fastgp.data.dataset import Data
from fastgp.data.missing import Filler
from fastgp.data.tables import KINDS, Column
from fastgp.data.values import PER_VALUE, as_outputs, as_per_value
from fastgp.fitting.noise_profile import NoiseProfile
from fastgp.fitting.report import SEARCHABLE, Report
from fastgp.io.registry import MODELS, classes, saved_name
from fastgp.io.writing import DOCUMENT, FORMAT, LARGEST_DOCUMENT, VERSION
from fastgp.linalg.memory import require_memory
from fastgp.version import __version__

if TYPE_CHECKING:
    from fastgp.posterior.base import Posterior


class _NewerFile(ValueError):
    pass


def _texts(name: str, value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise ValueError(f"its {name} are not a list of texts")
    return tuple(value)


def _report(entry: dict[str, Any]) -> Report:
    lists: dict[str, Any] = {name: _texts(name, entry[name]) for name in ("at_bounds", "choices")}
    low, high = (None if limit is None else float(limit) for limit in entry.get("support", (None, None)))
    lists["support"], lists["searched"] = (low, high), _texts("searched", entry.get("searched", []))
    report = Report(**entry | lists)
    kinds = tuple(map(type, (report.converged, report.reason, report.evaluations, report.pooled)))
    if kinds != (bool, str, int, bool) or not 0 <= report.freedom < math.inf or set(report.searched) - set(SEARCHABLE):
        raise ValueError("its report does not say how a fit ended")
    return report


def _check_names(data: Data) -> None:
    for names in ([column.name for column in data.columns or () if column.name], data.named_outputs or ()):
        if len(set(names)) < len(names):
            raise ValueError("two of its columns have the same name")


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
        # NumPy's own reader would hand the header to Python's parser, which is slow and can exhaust the memory.
        start = 10 + int.from_bytes(content[8:10], "little")
        header = b"".join(content[10:start].split()).replace(b'"', b"'")
        sizes = re.search(rb"'shape':\(([\d,]*)\)", header)
        if not (sizes and header.endswith(b"}") and content.startswith(b"\x93NUMPY\x01\x00")):
            raise ValueError(f"its {name} has a broken header")
        if b"'descr':'<f8'" not in header or b"'fortran_order':False" not in header:
            raise ValueError(f"its {name} is not a C-ordered float64 array")
        shape = tuple(map(int, sizes[1].replace(b",", b" ").split()))
        if len(content) - start != 8 * math.prod(shape):
            raise ValueError(f"its {name} has {len(content):,} bytes, which do not fit its shape {shape}")
        return np.frombuffer(content, "<f8", offset=start).reshape(shape)

    def built(self, value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(self.built, value))
        if not isinstance(value, dict):
            return value
        if "array" in value:
            return self.array(value["array"])
        if "float" in value:
            return float(value["float"])
        if value["class"] not in classes():
            raise _NewerFile(f"uses {value['class']!r}")
        return classes()[value["class"]](**{name: self.built(item) for name, item in value["arguments"].items()})

    def data(self, entry: dict[str, Any]) -> Data:
        X = as_points("X", self.built(entry["X"]), may_lack=True)
        Y = as_outputs("Y", self.built(entry["Y"]), len(X))
        if np.isnan(Y).all(axis=0).any():
            raise ValueError("one of its outputs has no observed value")
        per_value = as_per_value({kind: self.built(entry.get(kind)) for kind in PER_VALUE}, Y.shape, Y)
        columns = entry["columns"] and tuple(
            Column(column["name"], column["kind"], tuple(column["categories"])) for column in entry["columns"]
        )
        outputs = None if entry["outputs"] is None else _texts("outputs", entry["outputs"])
        if columns is not None and (len(columns) != X.shape[1] or any(c.kind not in KINDS for c in columns)):
            raise ValueError("its columns do not describe X")
        if outputs is not None and len(outputs) != Y.shape[1] or entry["is_vector"] and Y.shape[1] > 1:
            raise ValueError("its outputs do not describe Y")
        known = {kind: read_only(values) for kind, values in per_value.items()}
        if "weights" in known and not known["weights"].all():
            raise ValueError("it has a weight of zero")
        names = {kind: _texts(f"columns of {kind}", own) for kind, own in entry.get("beside", {}).items()}
        if any(kind not in PER_VALUE or len(own) != Y.shape[1] for kind, own in names.items()):
            raise ValueError("its columns of per-value data do not describe Y")
        return Data(X, Y, known, bool(entry["is_vector"]), columns=columns, named_outputs=outputs, beside_names=names)

    def posterior(self) -> Posterior:
        document = json.loads(self.member(DOCUMENT, LARGEST_DOCUMENT))
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["version"] not in range(1, VERSION + 1):
            raise _NewerFile(f"has format version {document['version']!r}")
        _check_names(data := self.data(document["data"]))
        first = self.model_on(data, document)
        others = [(float(entry["weight"]), self.model_on(data, entry)) for entry in document.get("others", ())]
        members = [(1.0 - sum(weight for weight, _ in others), first), *others]
        if not all(weight > 0 for weight, _ in members):
            raise ValueError("the weights of its members are not shares of one")
        if any(repr(one.conditioned.classes) != repr(first.conditioned.classes) for _, one in others):
            raise ValueError("its members differ in their classes")
        return first.averaging(members)

    def report(self, entry: dict[str, Any], data: Data) -> Report:
        found = {name: self.built(entry.get(name)) for name in ("wild", "repeated")}
        if entry.get("noise") is not None:
            found["noise"] = NoiseProfile(**{name: self.built(item) for name, item in entry["noise"].items()})
            found["noise"].check(data.n, data.d, data.m)
        places = (report := _report(entry | found)).set_aside[:, :2]
        if not np.all((places >= 0) & (places < data.Y.shape)):
            raise ValueError("the values that it set aside are not in Y")
        if len(np.unique(places, axis=0)) < len(places):
            raise ValueError("it set a value aside twice")
        return report

    def model_on(self, data: Data, document: dict[str, Any]) -> Posterior:
        report = None if document["report"] is None else self.report(document["report"], data)
        appended = document.get("appended", 0)
        if not isinstance(appended, int) or not 0 <= appended < data.n:
            raise ValueError(f"it has {appended!r} rows appended, of {data.n}")
        model = self.built(document["model"])
        if saved_name(type(model)) not in MODELS:
            raise ValueError(f"it holds a {type(model).__name__}, which is not a model")
        if model.suited_to(data) is not model:
            raise ValueError("its model is not one of its per-value data")
        if document.get("filler") or data.lacks_inputs:
            model = model.at(filler=Filler(**{name: self.built(item) for name, item in document["filler"].items()}))
            model.filler.check(data.d, len(model.latent_variance(data)))
        model.check_data(model.filled(data))
        return model.posterior(data, report, appended=appended)


# What zipfile, json, NumPy and the constructors raise on contents that they cannot make sense of.
_DAMAGE = (
    *(zipfile.BadZipFile, EOFError, OSError),
    *(ValueError, TypeError, LookupError, AttributeError, RuntimeError, OverflowError),
)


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
                f"{name} {error}, which fastgp {__version__} does not know; it needs a newer release"
            ) from None
        except _DAMAGE as error:
            reason = f"it has no entry {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{name} is not a saved fastgp model, or is damaged or truncated: {reason}") from error
