"""What MODEL names: one saved posterior, or a folder with one for each group and an index of them."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from fastgp.cli.console import note
from fastgp.cli.roles import Roles
from fastgp.io.files import replacing
from fastgp.io.reading import load
from fastgp.posterior.base import Posterior

INDEX = "fastgp-groups.json"
CACHE_BYTES = 256 << 20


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

    @cached_property
    def roles(self) -> Roles:
        return self.index.roles if self.index else Roles.of(self[None])

    @property
    def groups(self) -> list[str | None]:
        """Those that have a model."""
        return [group for group in self.index.files if not self.lack(group)] if self.index else [None]

    def lack(self, group: str | None) -> str | None:
        """Why a group has no model, if it has none."""
        if self.index is None or group in self._loaded:
            return None
        if group in self.index.files and (self.path / self.index.files[group]).exists():
            return None
        if group in self.index.failures:
            return f"its fit failed: {self.index.failures[group]}"
        return (
            "its fit has not ended; run it again" if group in self.index.files else "it was not in the training table"
        )

    def __getitem__(self, group: str | None) -> Posterior:
        if group not in self._loaded:
            assert self.index is not None and group is not None
            if lack := self.lack(group):
                raise ValueError(f"{self.path} has no model for the group {group!r}: {lack}")
            if group in self.index.failures:
                note(f"warning: the last fit of group {group!r} failed, so its earlier model is used")
            if self._bytes > CACHE_BYTES:
                self._loaded, self._bytes = {}, 0
            self._loaded[group] = load(self.path / self.index.files[group])
            self._bytes += 8 * self._loaded[group].data.count ** 2 + 20_000  # its factors, and its Python objects
        return self._loaded[group]
