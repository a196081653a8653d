"""`fastgp impute`."""

from __future__ import annotations

import json
from argparse import Namespace
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgp.cli import cells
from fastgp.cli.console import report
from fastgp.cli.sources import is_parquet
from fastgp.cli.training import read_training
from fastgp.cli.writing import as_text, check_result, extended, with_nulls, write_table
from fastgp.data.tables import wide


def run(given: Namespace) -> int:
    check_result(given.out, given.table)
    training = read_training(given)
    rows, source, outputs = training.rows, training.rows.source, training.roles.outputs
    if training.roles.classes:
        raise ValueError("impute fills in numbers, but the outputs are classes; use fit and predict")
    # A gap cannot be filled without its offset and trials, though a fit needs neither.
    needed = {kind: names for kind, names in training.roles.beside.items() if kind in ("offset", "trials")}
    cells.read_beside(rows.take(cells.read_inputs(rows, training.roles.inputs, given.skip_incomplete)[0]), needed)
    used, posterior = training.fit()
    prediction = posterior.impute()
    table, deviations, counts = rows.table, [], {}
    for name, mean, std in zip(outputs, wide(prediction.mean).T, wide(prediction.std).T, strict=True):
        values = cells.numbers(rows, name).copy()
        spread = np.where(np.isnan(values), np.nan, 0.0)
        gaps = np.isnan(values) & used
        values[gaps], spread[gaps] = mean[gaps[used]], std[gaps[used]]
        filled = with_nulls(values)
        if source.is_text and not is_parquet(given.out):  # known cells keep their spelling
            filled = pc.if_else(gaps, as_text(filled, source.decimal), rows.column(name))
        position = source.position(name)
        table = table.set_column(position, table.column_names[position], filled)
        deviations.append((f"{name}_std", with_nulls(spread)))
        counts[name] = int(gaps.sum())
    table = _described_as_floats(table, [table.column_names[source.position(name)] for name in outputs])
    write_table(given.out, source, iter([extended(replace(rows, table=table), deviations)]))
    text = "Filled cells: " + ", ".join(f"{count:,} of {name}" for name, count in counts.items())
    report(given.json, {"rows": len(rows), "filled": counts}, text)
    return 0


def _described_as_floats(table: pa.Table, names: list[str]) -> pa.Table:
    """pandas notes each column's type in a Parquet file, and cannot open one whose "integers" have fractions."""
    if (described := table.schema.pandas_metadata) is None:
        return table
    for column in described["columns"]:
        if column.get("field_name") in names:
            column.update(pandas_type="float64", numpy_type="float64", metadata=None)
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(described)})
