"""Handing each row of a table to the model that predicts it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgp.cli import cells
from fastgp.cli.console import note
from fastgp.cli.models import Models
from fastgp.cli.reading import Rows
from fastgp.linalg.arrays import Indices
from fastgp.posterior.base import Posterior
from fastgp.runtime.progress import Progress


class Router(Progress):
    """It keeps count of the rows seen and skipped."""

    def __init__(self, models: Models, skip_incomplete: bool, label: str) -> None:
        super().__init__(None, label, "rows")
        self.models, self.skipped = models, 0
        self._skip_incomplete = skip_incomplete
        self._novelties: dict[str, str] = {}

    def shares(self, rows: Rows) -> Iterator[tuple[Indices, Posterior, dict[str, Any]]]:
        """The positions of some of the rows, the posterior that predicts them, and their inputs."""
        roles = self.models.roles
        self.step(len(rows))
        self.skipped += len(rows)
        complete, inputs = cells.read_inputs(rows, roles.inputs, self._skip_incomplete)
        if not complete.any():
            return
        kept = np.flatnonzero(complete)
        groups = {None: np.arange(len(kept))} if roles.by is None else cells.split(rows.take(kept), roles.by)
        for group, members in groups.items():
            if lack := self.models.lack(group):
                if self._skip_incomplete:
                    continue
                problem = f"there is no model for {group!r} ({lack}); --skip-incomplete passes over such rows"
                raise rows.error(kept[members[0]], str(roles.by), problem)
            X = inputs if group is None else {name: values.take(members) for name, values in inputs.items()}
            self.skipped -= len(members)
            self._match_categories(self.models[group], X)
            yield kept[members], self.models[group], X

    def _match_categories(self, posterior: Posterior, X: dict[str, Any]) -> None:
        """Spells them as the model does, which may have been fitted in Python, and notes any that are new to it."""
        for name, column in zip(X, posterior.data.columns or (), strict=False):
            if column.categories and (unknown := set(X[name].tolist()).difference(column.categories)):
                own = {cells.spelling(category): category for category in column.categories}
                for category in unknown.intersection(own):
                    X[name][X[name] == category] = own[category]
                if new := unknown.difference(own):
                    self._novelties.setdefault(name, min(new))

    def __enter__(self) -> Router:
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        if exception[0] is None:
            for name, example in self._novelties.items():
                note(f"warning: column {name!r} has categories that training did not, such as {example!r}")
            if self.skipped:
                note(f"skipped {self.skipped:,} of {self.count:,} rows, which lack an input or a model")
