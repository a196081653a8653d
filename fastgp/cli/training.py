"""From a table and the command's options to the arguments of `fastgp.fit`."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgp import kernels, likelihoods
from fastgp.cli import cells
from fastgp.cli.arguments import KERNELS
from fastgp.cli.console import note
from fastgp.cli.reading import Rows, open_table
from fastgp.cli.roles import Roles, class_name
from fastgp.gp import split_options
from fastgp.linalg.arrays import Array, Mask

# Fewer rows than this may well each have a category of their own.
LEAST_IDENTIFIERS = 10


@dataclass(frozen=True)
class Training:
    rows: Rows
    roles: Roles
    variances: list[str]
    skip_incomplete: bool
    options: dict[str, Any]

    def dataset(self, rows: Rows) -> tuple[Mask, tuple[Any, ...]]:
        """Which of the rows are used, and their (X, Y, y_var)."""
        used, X = cells.read_inputs(rows, self.roles.inputs, self.skip_incomplete)
        rows = rows if used.all() else rows.take(used)
        Y = cells.read_columns(rows, self.roles.outputs)
        known = [cells.numbers(rows, name) for name in self.variances]
        for name, values in Y.items():
            if cells.is_missing(values).all():
                raise ValueError(f"the output {name!r} has no value in any row that has every input")
            if self.roles.outputs[name] == "number":
                self._refuse_impossible(rows, name, values)
        for name, variance, values in zip(self.variances, known, Y.values(), strict=False):
            for row in np.flatnonzero(~(variance >= 0) & ~cells.is_missing(values))[:1]:
                raise rows.error(int(row), name, f"the variance is {variance[row]}; expected 0 or more")
        return used, (X, Y, np.column_stack(known) if known else None)

    def _refuse_impossible(self, rows: Rows, name: str, values: Array) -> None:
        """`fit` would too, but could not name the row of the file."""
        wrong, expected = likelihoods.NAMED[self.options.get("likelihood", "gaussian")].impossible(values)
        if "warp" in self.options:
            wrong, expected = values <= 0, "positive values, under --warp"
        for row in np.flatnonzero(wrong & ~np.isnan(values))[:1]:
            raise rows.error(int(row), name, f"the value is {values[row]:g}; expected {expected}")

    def whole(self) -> tuple[Mask, tuple[Any, ...]]:
        used, dataset = self.dataset(self.rows)
        if not used.all():
            note(f"left out {np.count_nonzero(~used):,} of {len(used):,} rows, which lack an input")
        return used, dataset


def read_training(given: Namespace, by: str | None = None) -> Training:
    grouping = [] if by is None else [by]
    named = [*given.outputs, *given.inputs, *given.ignore, *given.variances, *grouping]
    source = open_table(given.table, named + given.categorical, given)

    def as_in_file(names: list[str]) -> list[str]:
        return [source.names[source.position(name)] for name in names]

    for name, count in Counter(taken := as_in_file(named)).items():
        if count > 1:
            raise ValueError(f"the column {name!r} is named {count} times; give each column one role")
    if given.variances and len(given.variances) != len(given.outputs):
        raise ValueError(f"--variances names {len(given.variances)} columns; expected one for each output")
    rows = source.read()
    if not len(rows):
        raise ValueError(f"{given.table} has a header but no rows")
    cells.refuse_totals(rows)
    categorical = as_in_file(given.categorical)

    def kinds(names: list[str]) -> dict[str, str]:
        return {name: "category" if name in categorical else cells.kind_of(rows, name) for name in names}

    inputs = kinds(as_in_file(given.inputs) or _default_inputs(rows, taken))
    if not given.inputs:
        _refuse_identifiers(rows, inputs)
    outputs = kinds(as_in_file(given.outputs))
    for name, kind in outputs.items():
        if kind not in ("number", "category"):
            raise ValueError(f"the output {name!r} holds {kind}s; expected numbers or classes")
        outputs[name] = "label" if kind == "category" else kind
    roles = Roles(inputs, outputs, by and as_in_file(grouping)[0], _classes(rows, outputs, given.likelihood))
    for name, kind in (inputs | outputs | dict.fromkeys(as_in_file(grouping), "category")).items():
        if kind in ("category", "label"):
            cells.warn_of_lookalikes(rows, name)
    return Training(rows, roles, given.variances, given.skip_incomplete, _options(given))


def _default_inputs(rows: Rows, taken: list[str]) -> list[str]:
    """A column without a name is a data frame's index, or comes of a delimiter at the end of each line."""
    names = [name for name in rows.source.names if name and name not in taken and not name.startswith("__index_level_")]
    if not names:
        raise ValueError(f"{rows.source.path} has no other column to take as an input")
    return names


def _refuse_identifiers(rows: Rows, inputs: dict[str, str]) -> None:
    for name, kind in inputs.items():
        if kind == "category" and LEAST_IDENTIFIERS <= len(rows) == len(set(cells.categories(rows, name))):
            raise ValueError(
                f"the text in column {name!r} differs in every row; leave it out with --ignore or --inputs"
            )


def _classes(rows: Rows, outputs: dict[str, str], likelihood: str | None) -> dict[str, list[str]]:
    if len(set(outputs.values())) > 1:
        text = next(name for name, kind in outputs.items() if kind == "label")
        raise ValueError(f"the output {text!r} holds text but others hold numbers; fit them separately")
    if "label" not in outputs.values() and likelihood not in ("bernoulli", "categorical"):
        return {}
    return {
        name: list(map(class_name, sorted(set(values[~cells.is_missing(values)].tolist()))))
        for name, values in cells.read_columns(rows, outputs).items()
    }


def _options(given: Namespace) -> dict[str, Any]:
    options = {name: getattr(given, name) for name in ("warp", "likelihood", "solver", "objective", "restarts", "seed")}
    options["kernel"] = _kernel(given)
    options["noise"] = "full" if given.full_noise else None
    options["max_memory"] = given.max_memory and given.max_memory * 1e9
    options = {name: value for name, value in options.items() if value is not None}
    split_options(options)  # a mistake that every group would share is raised once
    return options


def _kernel(given: Namespace) -> kernels.Kernel | None:
    if given.rank and given.independent:
        raise ValueError("--rank and --independent contradict each other; give one")
    if not (given.kernel or given.rank or given.independent):
        return None
    kernel = KERNELS[given.kernel or "matern52"]()
    if given.independent:
        return kernels.Independent(kernel)
    return kernels.ICM(kernel, rank=given.rank) if given.rank else kernel
