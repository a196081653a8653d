"""What each column is to a model: an input, an output, or its group; and an output's classes."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.cli.arguments import PER_VALUE_OPTIONS
from fastgp.data.tables import wide
from fastgp.posterior.base import Posterior

READ_AS = {"datetime": "date", "zoned datetime": "date", "duration": "duration"}


@dataclass(frozen=True)
class Roles:
    """Which columns a model reads, and as what kind: see `cells.read_columns`."""

    inputs: dict[str, str]
    outputs: dict[str, str]
    by: str | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)  # of each output, for a classifier
    beside: dict[str, list[str]] = field(default_factory=dict)  # for each kind of per-value data, its columns

    @property
    def needed(self) -> list[str]:
        """The columns that a prediction takes."""
        return [*self.inputs] if self.by is None else [*self.inputs, self.by]

    @property
    def width(self) -> int:
        """The most cells that a row's prediction has."""
        return 4 * len(self.outputs) + sum(map(len, self.classes.values()))

    @staticmethod
    def of(posterior: Posterior) -> Roles:
        data = posterior.data
        inputs = dict.fromkeys(data.input_names, "number")
        for name, column in zip(inputs, data.columns or (), strict=False):
            inputs[name] = "category" if column.categories else READ_AS.get(column.kind, "number")
        classes = classes_of(posterior)
        outputs = dict.fromkeys(data.output_names, "number")
        outputs |= {name: "label" for name, values in classes.items() if isinstance(values[0], str | bool)}
        named = {name: list(map(class_name, values)) for name, values in classes.items()}
        beside = {kind: list(data.beside_names.get(kind, ())) for kind in [*data.beside_names, *data.per_value]}
        return Roles(inputs, outputs, None, named, beside)

    def columns_beside(self, given: Namespace, *kinds: str) -> dict[str, list[str]]:
        """Of those kinds of per-value data that the model has: the columns that the options name, or else its own."""
        found = {kind: getattr(given, kind) or self.beside.get(kind) for kind in kinds}
        for kind, names in found.items():
            if names is not None and len(names) != len(self.outputs):
                raise ValueError(f"{PER_VALUE_OPTIONS[kind][0]} must name a column for each of the model's outputs")
        return {kind: names for kind, names in found.items() if names}


def classes_of(posterior: Posterior) -> dict[str, list[object]]:
    """Each output's classes; nothing for a regression."""
    classes = getattr(posterior, "classes", None)
    if classes is None:
        return {}
    each = classes if isinstance(classes, list) else [classes] * posterior.data.m
    if any(own is None for own in each):
        raise ValueError("the model's outputs mix classes and numbers, which only the Python interface handles")
    return {name: own.tolist() for name, own in zip(posterior.data.output_names, each, strict=True)}


def class_name(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def class_probabilities(posterior: Posterior, prediction: Any) -> dict[str, dict[str, Array]]:
    """For each output, the probability of each of its classes."""
    table, found = wide(prediction.probabilities), {}
    for j, (name, classes) in enumerate(classes_of(posterior).items()):
        if table.ndim == 2 and table.shape[1] == posterior.data.m:
            columns = np.array([1 - table[:, j], table[:, j]])
        else:
            columns = table.T if table.ndim == 2 else table[:, j, : len(classes)].T
        found[name] = dict(zip(map(class_name, classes), columns, strict=True))
    return found
