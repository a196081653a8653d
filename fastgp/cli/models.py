"""What MODEL names: one saved posterior, or a folder with one for each group and an index of them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fastgp.files import replacing
from fastgp.posterior import Posterior
from fastgp.storage import load

INDEX = "fastgp-groups.json"
CACHE_BYTES = 256 << 20
READ_AS = {"datetime": "date", "zoned datetime": "date", "duration": "duration"}


@dataclass(frozen=True)
class Roles:
    """Which columns a model reads, and as what kind: see `cells.read_columns`."""

    inputs: dict[str, str]
    outputs: dict[str, str]
    by: str | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)  # of each output, for a classifier

    @property
    def needed(self) -> list[str]:
        """The columns that a prediction takes."""
        return [*self.inputs] if self.by is None else [*self.inputs, self.by]

    @property
    def width(self) -> int:
        """The most cells that a row's prediction has."""
        return 4 * len(self.outputs) + sum(map(len, self.classes.values()))

    @staticmethod
    def of(posterior: Posterior) -> Roles:
        data = posterior.data
        inputs = dict.fromkeys(data.input_names, "number")
        for name, column in zip(inputs, data.columns or (), strict=False):
            inputs[name] = "category" if column.categories else READ_AS.get(column.kind, "number")
        classes = classes_of(posterior)
        outputs = dict.fromkeys(data.output_names, "number")
        outputs |= {name: "label" for name, values in classes.items() if isinstance(values[0], str | bool)}
        return Roles(inputs, outputs, None, {name: list(map(class_name, values)) for name, values in classes.items()})


def classes_of(posterior: Posterior) -> dict[str, list[object]]:
    """Each output's classes; nothing for a regression."""
    classes = getattr(posterior, "classes", None)
    if classes is None:
        return {}
    each = classes if isinstance(classes, list) else [classes] * posterior.data.m
    if any(own is None for own in each):
        raise ValueError("the model's outputs mix classes and numbers, which only the Python interface handles")
    return {name: own.tolist() for name, own in zip(posterior.data.output_names, each, strict=True)}


def class_name(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


@dataclass(frozen=True)
class Index:
    roles: Roles
    files: dict[str, str]  # for each group, whether or not its fit has ended
    failures: dict[str, str]

    def save(self, folder: Path) -> None:
        with replacing(folder / INDEX) as file:
            file.write(json.dumps(asdict(self), indent=1).encode())

    @staticmethod
    def load(folder: Path) -> Index:
        if not (folder / INDEX).exists():
            raise ValueError(f"{folder} is a folder without {INDEX}; expected what `fastgp fit` wrote")
        try:
            found = json.loads((folder / INDEX).read_bytes())
            files = {group: Path(name).name for group, name in found["files"].items()}
            return Index(Roles(**found["roles"]), files, dict(found["failures"]))
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise ValueError(f"{folder / INDEX} is damaged ({error}); run the same fit again to restore it") from None


class Models:
    """Posteriors by group. A single model is the group None."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = Index.load(path) if path.is_dir() else None
        self._loaded: dict[str | None, Posterior] = {} if self.index else {None: load(path)}
        self._bytes = 0
        self.roles = self.index.roles if self.index else Roles.of(self[None])

    @property
    def groups(self) -> list[str | None]:
        """Those that have a model."""
        return [group for group in self.index.files if not self.lack(group)] if self.index else [None]

    def lack(self, group: str | None) -> str | None:
        """Why a group has no model, if it has none."""
        if self.index is None or group in self._loaded:
            return None
        if group in self.index.failures:
            return f"its fit failed: {self.index.failures[group]}"
        if group not in self.index.files:
            return "it was not in the training table"
        return None if (self.path / self.index.files[group]).exists() else "its fit has not ended; run it again"

    def __getitem__(self, group: str | None) -> Posterior:
        if group not in self._loaded:
            assert self.index is not None and group is not None
            if lack := self.lack(group):
                raise ValueError(f"{self.path} has no model for the group {group!r}: {lack}")
            if self._bytes > CACHE_BYTES:
                self._loaded, self._bytes = {}, 0
            self._loaded[group] = load(self.path / self.index.files[group])
            self._bytes += 8 * self._loaded[group].data.count ** 2 + 20_000  # its factors, and its Python objects
        return self._loaded[group]


def check_destination(out: Path, *inputs: Path, is_folder: bool = False) -> None:
    """Before any work, so that none is wasted."""
    for path in filter(Path.exists, inputs):
        if out.exists() and (out.samefile(path) or path.is_dir() and _is_model_in(path, out)):
            raise ValueError(f"-o {out} would overwrite the input {path}; choose another name")
    if not out.resolve().parent.is_dir():
        raise ValueError(f"-o {out} is in a folder that does not exist")
    if out.exists() and not (out.is_dir() if is_folder else out.is_file()):
        raise ValueError(f"-o {out} exists and is not a {'folder, which --by writes' if is_folder else 'file'}")


def _is_model_in(folder: Path, path: Path) -> bool:
    path = path.resolve()
    return path.parent.samefile(folder) and (path.name == INDEX or path.suffix == ".fastgp")
