"""Handing each row of a table to the model that predicts it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.cli import cells
from fastgp.cli.console import note
from fastgp.cli.models import Models
from fastgp.cli.sources import Rows
from fastgp.data.tables import Field
from fastgp.posterior.base import Posterior
from fastgp.runtime.progress import Progress


class Router(Progress):
    """It keeps count of the rows seen and skipped."""

    def __init__(self, models: Models, skip_incomplete: bool, label: str) -> None:
        super().__init__(None, label, "rows")
        self.models, self.skipped = models, 0
        self._skip_incomplete = skip_incomplete
        self._novelties: dict[str, str] = {}

    def shares(self, rows: Rows) -> Iterator[tuple[Indices, Posterior, Array]]:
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
            X = inputs if group is None else {name: field.take(members) for name, field in inputs.items()}
            self.skipped -= len(members)
            yield kept[members], self.models[group], self._points(self.models[group], X)

    def _points(self, posterior: Posterior, X: dict[str, Field]) -> Array:
        """The inputs as numbers. Categories that are new to the model are reported once, at the end."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "no category in column")
            points, grown = posterior.data.admit("the table", X)
        for name, before, after in zip(X, posterior.data.columns or (), grown.columns or (), strict=False):
            if new := after.categories[len(before.categories) :]:
                self._novelties.setdefault(name, min(new))
        return points

    def __enter__(self) -> Router:
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        if exception[0] is None:
            for name, example in self._novelties.items():
                note(f"warning: column {name!r} has categories that training did not, such as {example!r}")
            if self.skipped:
                note(f"skipped {self.skipped:,} of {self.count:,} rows, which lack an input or a model")
