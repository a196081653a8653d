"""`fastgp predict`, which holds one batch of rows at a time."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fastgp.arrays import Array, Indices
from fastgp.cli import cells
from fastgp.cli.console import note, report
from fastgp.cli.models import Models, Roles, check_destination, class_name, classes_of
from fastgp.cli.reading import Rows, open_table, refuse_other_formats
from fastgp.cli.writing import extended, write_table
from fastgp.posterior import Posterior
from fastgp.progress import Progress


def run(given: Namespace) -> int:
    check_destination(given.out, given.model, given.table)
    refuse_other_formats(given.out)
    models = Models(given.model)
    if models.roles.classes and (given.interval or given.mean_only):
        raise ValueError(f"--interval and --mean-only are for numbers, but {given.model} predicts classes")
    source = open_table(given.table, models.roles.needed, given)
    with Router(models, given.skip_incomplete, "predict") as router:
        batches = chain([source.no_rows()], source.slices(models.roles.width))
        count = write_table(given.out, source, (extended(rows, _columns(rows, router, given)) for rows in batches))
    report(given.json, {"rows": count, "skipped": router.skipped}, "")
    return 0


class Router(Progress):
    """Hands each row to its model, and keeps count of the rows seen and skipped."""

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


def wide(values: Array) -> Array:
    """With a column for each output, even if there is one."""
    return values.reshape(len(values), -1)


def class_probabilities(posterior: Posterior, prediction: Any) -> dict[str, dict[str, Array]]:
    """For each output, the probability of each of its classes."""
    table, found = wide(prediction.probabilities), {}
    for j, (name, classes) in enumerate(classes_of(posterior).items()):
        columns = (
            table.T if len(classes) == table.shape[1] and posterior.data.m == 1 else (1 - table[:, j], table[:, j])
        )
        found[name] = dict(zip(map(class_name, classes), columns, strict=True))
    return found


def _columns(rows: Rows, router: Router, given: Namespace) -> list[tuple[str, pa.Array]]:
    roles = router.models.roles
    if roles.classes:
        return _class_columns(rows, router, roles)
    kinds = ["mean"] if given.mean_only else ["mean", "std", "low", "high"] if given.interval else ["mean", "std"]
    values = np.full((len(roles.outputs), len(kinds), len(rows)), np.nan)
    for positions, posterior, X in router.shares(rows):
        if given.mean_only:
            arrays = [posterior.mean(X)]
        else:
            prediction = posterior.predict(X)
            arrays = [prediction.mean, prediction.std, *(prediction.interval(given.interval) if given.interval else ())]
        for kind, array in enumerate(arrays):
            values[:, kind, positions] = wide(array).T
    return [
        (f"{name}_{kind}", _with_nulls(column))
        for name, columns in zip(roles.outputs, values, strict=True)
        for kind, column in zip(kinds, columns, strict=True)
    ]


def _class_columns(rows: Rows, router: Router, roles: Roles) -> list[tuple[str, pa.Array]]:
    tables = {name: np.full((len(classes), len(rows)), np.nan) for name, classes in roles.classes.items()}
    for positions, posterior, X in router.shares(rows):
        for name, probabilities in class_probabilities(posterior, posterior.predict(X)).items():
            for row, label in zip(tables[name], roles.classes[name], strict=True):
                row[positions] = probabilities.get(label, 0.0)  # a group may lack a class
    columns = []
    for name, table in tables.items():
        likeliest = pa.array(table.argmax(axis=0), mask=np.isnan(table[0]))
        columns.append((f"{name}_label", pa.array(roles.classes[name]).take(likeliest)))
        for label, row in zip(roles.classes[name], table, strict=True):
            columns.append((f"{name}_probability_{label}", _with_nulls(row)))
    return columns


def _with_nulls(values: Array) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
