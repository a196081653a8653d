"""`fastgp evaluate`."""

from __future__ import annotations

from argparse import Namespace

from fastgp.cli import cells
from fastgp.cli.console import report
from fastgp.cli.models import Models
from fastgp.cli.routing import Router
from fastgp.cli.scores import Scores
from fastgp.cli.sources import open_table


def run(given: Namespace) -> int:
    models = Models(given.model)
    roles, scores = models.roles, Scores(models.roles)
    if given.table is None:
        for group in models.groups:
            scores.add_left_out(models[group])
    else:
        source = open_table(given.table, roles.needed, given)
        # A column that is another's by its exact name never stands in for an output by case.
        spare = {own.casefold() for own in source.names if own not in [*roles.needed, *roles.outputs]}
        present = {
            name: kind for name, kind in roles.outputs.items() if name in source.names or name.casefold() in spare
        }
        source.require(list(present or roles.outputs))
        with Router(models, given.skip_incomplete, "evaluate") as router:
            for rows in source.slices(roles.width):
                for positions, posterior, X in router.shares(rows):
                    truth = cells.read_columns(rows.take(positions), present)
                    scores.add(posterior, posterior.predict(X), {name: field.values for name, field in truth.items()})
    if not scores.by_output():
        raise ValueError(f"{given.table or given.model} has no value of {', '.join(roles.outputs)} to score")
    title = "Leave-one-out scores" if given.table is None else f"Scores on {given.table}"
    report(given.json, scores.by_output(), scores.text(title))
    return 0
