"""`fastgp evaluate`."""

from __future__ import annotations

from argparse import Namespace
from itertools import chain

import numpy as np

from fastgp.arrays import Array
from fastgp.cli import cells
from fastgp.cli.console import report
from fastgp.cli.models import Models
from fastgp.cli.routing import Router
from fastgp.cli.scores import Scores
from fastgp.cli.sources import Rows, open_table
from fastgp.data.tables.text import MISSING
from fastgp.data.values import PER_VALUE
from fastgp.posterior.base import Posterior


def run(given: Namespace) -> int:
    models = Models(given.model)
    roles, scores = models.roles, Scores(models.roles)
    if given.table is None:
        for group in models.groups:
            scores.add_left_out(models[group])
    else:
        beside = roles.columns_beside(given, "offset", "trials", "censored")
        source = open_table(given.table, [*roles.needed, *chain(*beside.values())], given)
        # A column that is another's by its exact name never stands in for an output by case.
        spare = {own.casefold() for own in source.names if own not in [*roles.needed, *roles.outputs]}
        present = {
            name: kind for name, kind in roles.outputs.items() if name in source.names or name.casefold() in spare
        }
        source.require(list(present or roles.outputs))
        # Where the model has a class such as NA, only an empty cell is a gap.
        present |= {name: "category" for name in present if set(roles.classes.get(name, ())).intersection(MISSING)}
        with Router(models, given.skip_incomplete, "evaluate") as router:
            for rows in source.slices(roles.width):
                for positions, posterior, X in router.shares(rows):
                    _score(scores, posterior, X, rows.take(positions), present, beside)
    if not scores.by_output():
        raise ValueError(f"{given.table or given.model} has no value of {', '.join(roles.outputs)} to score")
    title = "Leave-one-out scores" if given.table is None else f"Scores on {given.table}"
    report(given.json, scores.by_output(), scores.text(title))
    return 0


def _score(
    scores: Scores, posterior: Posterior, X: Array, rows: Rows, outputs: dict[str, str], beside: dict[str, list[str]]
) -> None:
    truth = cells.read_columns(rows, outputs)
    found = cells.read_beside(rows, beside, [truth.get(name) for name in posterior.data.output_names])
    known = {kind: np.nan_to_num(values, nan=PER_VALUE[kind].neutral) for kind, values in found.items()}
    prediction = posterior.predict(X, offset=known.get("offset"), trials=known.get("trials"))
    scores.add(posterior, prediction, {name: field.values for name, field in truth.items()}, known.get("censored"))
