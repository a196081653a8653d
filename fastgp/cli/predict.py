"""`fastgp predict`, which holds one batch of rows at a time."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fastgp.cli import cells
from fastgp.cli.console import report
from fastgp.cli.models import Models
from fastgp.cli.roles import Roles, class_probabilities
from fastgp.cli.routing import Router
from fastgp.cli.sources import Rows, open_table
from fastgp.cli.writing import check_result, extended, with_nulls, write_table
from fastgp.data.tables import wide


def run(given: Namespace) -> int:
    check_result(given.out, given.model, given.table)
    models = Models(given.model)
    if models.roles.classes and (given.interval or given.mean_only):
        raise ValueError(f"--interval and --mean-only are for numbers, but {given.model} predicts classes")
    beside = models.roles.columns_beside(given, "offset", "trials")
    source = open_table(given.table, [*models.roles.needed, *chain(*beside.values())], given)
    with Router(models, given.skip_incomplete, "predict") as router:
        batches = chain([source.no_rows()], source.slices(models.roles.width))
        write_table(given.out, source, (extended(rows, _columns(rows, router, beside, given)) for rows in batches))
    report(given.json, {"rows": router.count, "skipped": router.skipped}, "")
    return 0


def _columns(rows: Rows, router: Router, beside: dict[str, list[str]], given: Namespace) -> list[tuple[str, pa.Array]]:
    roles = router.models.roles
    shares = (
        (positions, posterior, X, cells.read_beside(rows.take(positions), beside))
        for positions, posterior, X in router.shares(rows)
    )
    if roles.classes:
        return _class_columns(rows, shares, roles)
    kinds = ["mean"] if given.mean_only else ["mean", "std", "low", "high"] if given.interval else ["mean", "std"]
    values = np.full((len(roles.outputs), len(kinds), len(rows)), np.nan)
    for positions, posterior, X, known in shares:
        if given.mean_only:
            arrays = [posterior.mean(X, **known)]
        else:
            prediction = posterior.predict(X, **known)
            arrays = [prediction.mean, prediction.std, *(prediction.interval(given.interval) if given.interval else ())]
        for kind, array in enumerate(arrays):
            values[:, kind, positions] = wide(array).T
    return [
        (f"{name}_{kind}", with_nulls(column))
        for name, columns in zip(roles.outputs, values, strict=True)
        for kind, column in zip(kinds, columns, strict=True)
    ]


def _class_columns(rows: Rows, shares: Iterable[Any], roles: Roles) -> list[tuple[str, pa.Array]]:
    tables = {name: np.full((len(classes), len(rows)), np.nan) for name, classes in roles.classes.items()}
    for positions, posterior, X, known in shares:
        for name, probabilities in class_probabilities(posterior, posterior.predict(X, **known)).items():
            for row, label in zip(tables[name], roles.classes[name], strict=True):
                row[positions] = probabilities.get(label, 0.0)  # a group may lack a class
    columns = []
    for name, table in tables.items():
        likeliest = pa.array(table.argmax(axis=0), mask=np.isnan(table[0]))
        columns.append((f"{name}_label", pa.array(roles.classes[name]).take(likeliest)))
        for label, row in zip(roles.classes[name], table, strict=True):
            columns.append((f"{name}_probability_{label}", with_nulls(row)))
    return columns
