"""From a table and the command's options to the arguments of `fastgp.fit`."""

from __future__ import annotations

import re
from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from fastgp import kernels, likelihoods
from fastgp.arrays import Array, Mask
from fastgp.cli import cells
from fastgp.cli.arguments import KERNELS, PER_VALUE_OPTIONS
from fastgp.cli.console import note
from fastgp.cli.roles import Roles, class_name
from fastgp.cli.sources import Rows, open_table
from fastgp.data.tables import Field, listed, text
from fastgp.gp import fit, split_options
from fastgp.posterior.base import Posterior
from fastgp.warps import NAMED

# Fewer rows than this may well each have a category of their own.
LEAST_IDENTIFIERS = 10
LAST_ROWS = 10  # in which a spreadsheet's summaries are looked for
SUMMARY = re.compile(
    r"(\S+ )?(?P<sub>sub[- ]?)?totals?|sum|average|avg|mean|median|st(d|andard)?[. ]*dev(iation)?", re.IGNORECASE
)


class Dataset(NamedTuple):
    """The arguments of `fastgp.fit` that are data."""

    X: dict[str, Field]
    Y: dict[str, Field]
    per_value: dict[str, Array]


@dataclass(frozen=True)
class Training:
    rows: Rows
    roles: Roles
    skip_incomplete: bool
    options: dict[str, Any]

    def dataset(self, rows: Rows) -> tuple[Mask, Dataset]:
        """Which of the rows are used, and their data."""
        used, X = cells.read_inputs(rows, self.roles.inputs, self.skip_incomplete)
        rows = rows if used.all() else rows.take(used)
        Y = cells.read_columns(rows, self.roles.outputs)
        for name, field in Y.items():
            if field.missing.all():
                where = "" if used.all() else " in any row that has every input"
                raise ValueError(f"the output {name!r} has no value{where}")
            if field.kind == "number":
                self._refuse_impossible(rows, name, field.values)
                _refuse_sum(rows, name, field.values)
        for name in [name for name, field in X.items() if field.missing.all()][:1]:
            raise ValueError(f"the input {name!r} has no value; leave it out with --ignore or --inputs")
        per_value = cells.read_beside(rows, self.roles.beside, list(Y.values()))
        # Their kinds are settled, so `fit` need not doubt them again.
        X, Y = ({name: field._replace(is_declared=True) for name, field in part.items()} for part in (X, Y))
        return used, Dataset(X, Y, per_value)

    def _refuse_impossible(self, rows: Rows, name: str, values: Array) -> None:
        """`fit` would too, but could not name the row of the file."""
        wrong, expected = likelihoods.as_likelihood(self.options.get("likelihood", "gaussian")).impossible(values)
        if self.options.get("likelihood") in ("categorical", "ordinal") and len(self.roles.classes[name]) > 2:
            wrong, expected = values % 1 != 0, "classes that are whole numbers or text"
        if self.options.get("likelihood") == "binomial" and "trials" not in self.roles.beside:
            wrong, expected = ~np.isin(values, (0, 1)), "0 or 1, or a column of --trials"
        if "warp" in self.options:
            warp = NAMED[self.options["warp"]]()
            wrong, expected = warp.impossible(values), f"{warp.expected}, under --warp"
        for row in np.flatnonzero(wrong & ~np.isnan(values))[:1]:
            raise rows.error(int(row), name, f"the value is {values[row]:g}; expected {expected}")

    def save(self, posterior: Posterior, path: Path) -> None:
        """With the columns of its per-value data, for the other commands to read."""
        data = replace(posterior.data, beside_names=self.roles.beside)
        posterior.rebuilt(data).save(path)

    def fit(self) -> tuple[Mask, Posterior]:
        """Which rows are used, and one model of them all."""
        used, (X, Y, per_value) = self.dataset(self.rows)
        if not used.all():
            note(f"left out {np.count_nonzero(~used):,} of {len(used):,} rows, which lack an input")
        return used, fit(X, Y, **per_value, **self.options)


def read_training(given: Namespace, by: str | None = None) -> Training:
    grouping = [] if by is None else [by]
    per_value = {kind: names for kind in PER_VALUE_OPTIONS if (names := getattr(given, kind))}
    beside = dict.fromkeys(name for names in per_value.values() for name in names)  # outputs may share one
    named = [*given.outputs, *given.inputs, *given.ignore, *beside, *grouping]
    source = open_table(given.table, named + given.categorical + given.dates, given)

    def as_in_file(names: list[str]) -> list[str]:
        return [source.names[source.position(name)] for name in names]

    for name, count in Counter(taken := as_in_file(named)).items():
        if count > 1:
            raise ValueError(f"the column {name!r} is named {count} times; give each column one role")
    for kind, names in per_value.items():
        if len(names) != len(given.outputs):
            raise ValueError(f"{PER_VALUE_OPTIONS[kind][0]} names {len(names)} columns; expected one for each output")
    rows = source.read()
    if not len(rows):
        raise ValueError(f"{given.table} has a header but no rows")
    declared = dict.fromkeys(as_in_file(given.categorical), "category") | dict.fromkeys(as_in_file(given.dates), "date")
    _refuse_summaries(rows, declared)

    def kinds(names: list[str]) -> dict[str, str]:
        found = {name: declared.get(name) or cells.kind_of(rows, name) for name in names}
        years = [name for name in names if found[name] == "date" and given.date_format == "%Y"]
        if given.dates:
            return found | {name: "number" for name in years if name not in declared}
        if len(years) > 1:
            raise ValueError(f"the columns {listed(years)} may all hold years; name those that do with --dates")
        return found

    inputs = kinds(as_in_file(given.inputs) or _default_inputs(rows, taken))
    outputs = kinds(as_in_file(given.outputs))
    for name, kind in outputs.items():
        if kind not in ("number", "category"):
            raise ValueError(f"the output {name!r} holds {kind}s; expected numbers or classes")
        outputs[name] = "label" if kind == "category" else kind
    per_value = {kind: as_in_file(names) for kind, names in per_value.items()}
    roles = Roles(inputs, outputs, by and as_in_file(grouping)[0], _classes(rows, outputs, given), per_value)
    for name, kind in (inputs | outputs | dict.fromkeys(as_in_file(grouping), "category")).items():
        if kind in ("category", "label"):
            _review_categories(rows, name, kind, may_identify=name in inputs and not given.inputs)
    return Training(rows, roles, given.skip_incomplete, _options(given, roles))


def _default_inputs(rows: Rows, taken: list[str]) -> list[str]:
    """A column without a name is a data frame's index, or comes of a delimiter at the end of each line."""
    names = [name for name in rows.source.names if name and name not in taken and not name.startswith("__index_level_")]
    if not names:
        raise ValueError(f"{rows.source.path} has no other column to take as an input")
    return names


def _refuse_summaries(rows: Rows, declared: dict[str, str]) -> None:
    """A spreadsheet's rows of sums or means would pass for observations. A category of that name would recur."""
    columns = zip(rows.source.names, rows.table.columns, strict=True) if rows.source.is_sheet else ()
    for name, column in columns:
        last = column[-LAST_ROWS:].to_pylist() if name not in declared and column.type == "string" else []
        for row, cell in enumerate(last, -len(last)):
            word = SUMMARY.fullmatch(cell.partition("(")[0].strip(" :."))
            if word and (word["sub"] or pc.sum(pc.equal(column, cell)).as_py() == 1):
                remedy = "delete such rows, or if it is a category, name the column in --categorical"
                raise rows.error(row, name, f"{cell!r} marks a row of totals; {remedy}")


def _refuse_sum(rows: Rows, name: str, values: Array) -> None:
    """A row of totals may be marked in any language, or not at all. A series that doubles also ends in its sum."""
    above, last = np.nan_to_num(values[:-1]), values[-1]
    if rows.source.is_sheet and abs(last) > 3 * abs(above).max(initial=0) and abs(above.sum() / last - 1) < 1e-4:
        raise rows.error(
            -1, name, f"{last:g} is the sum of the rows above; delete the row, or if it is data, move it up"
        )


def _review_categories(rows: Rows, name: str, kind: str, may_identify: bool) -> None:
    field = cells.read_column(rows, name, kind)
    levels = dict.fromkeys(field.present())
    if may_identify and LEAST_IDENTIFIERS <= len(rows) == len(levels) + field.missing.any():
        raise ValueError(f"the text in column {name!r} differs in every row; leave it out with --ignore or --inputs")
    if kind == "label" and (marks := set(cells.read_column(rows, name, "category").present()).difference(levels)):
        note(f"taking {listed(sorted(marks))} in the output {name!r} as not observed; rename it if it is a class")
    if warning := text.lookalikes(name, [level for level in levels if level not in text.MISSING]):
        note(f"warning: {warning}")


def _classes(rows: Rows, outputs: dict[str, str], given: Namespace) -> dict[str, list[str]]:
    if len(set(outputs.values())) > 1:
        label = next(name for name, kind in outputs.items() if kind == "label")
        raise ValueError(f"the output {label!r} holds text but others hold numbers; fit them separately")
    if given.classes and (given.likelihood not in (None, "ordinal") or "label" not in outputs.values()):
        raise ValueError("--classes is for ordinal outputs of text; for numbers, give only --likelihood ordinal")
    if "label" not in outputs.values() and given.likelihood not in ("bernoulli", "categorical", "ordinal"):
        return {}
    found = {}
    for name, field in cells.read_columns(rows, outputs).items():
        order = field.order if given.likelihood in (None, "ordinal") and len(field.order or ()) > 2 else None
        found[name] = list(map(class_name, given.classes or order or sorted(set(field.present()))))
        if given.likelihood == "ordinal" and field.is_text and not (given.classes or field.order):
            raise ValueError(f"the output {name!r} has {listed(found[name], 5)}; give their order with --classes")
        for label in sorted(field.distinct().difference(map(text.spelling, found[name])))[:1] if given.classes else ():
            raise rows.error(int(np.argmax(field.values == label)), name, f"{label!r} is not among --classes")
    return found


def _options(given: Namespace, roles: Roles) -> dict[str, Any]:
    passed_on = ("warp", "likelihood", "solver", "objective", "effort", "restarts", "seed")
    options = {name: getattr(given, name) for name in passed_on}
    if given.classes:
        options["likelihood"] = likelihoods.Ordinal(given.classes)
    elif "trials" in roles.beside:
        options["likelihood"] = given.likelihood or "binomial"
    options["kernel"] = _kernel(given)
    if given.full_noise and given.noise:
        raise ValueError("--full-noise and --noise contradict each other; give one")
    options["noise"] = "full" if given.full_noise else given.noise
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
