"""Labels at the door: they become their positions among the classes, and the likelihood remembers the classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgp.arrays import Array, column_label
from fastgp.data import tables
from fastgp.data.tables import Field
from fastgp.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, Ordinal, PerOutput
from fastgp.likelihoods.classes import Labels

MOST_CLASSES = 256


def implied(Y: Any) -> Likelihood | None:
    """Classes for boolean, text or categorical columns. None if all the columns are numbers."""
    are_labels = tables.are_labels(Y)
    if not any(are_labels):
        return None
    # Two classes need no order, and keep the sorted one.
    are_ordered = [len(field.order or ()) > 2 for field in tables.read_outputs("Y", Y)]
    if all(are_ordered):
        return Ordinal()
    if all(are_labels) and not any(are_ordered):
        return Categorical() if len(are_labels) == 1 else Bernoulli()
    pairs = zip(are_labels, are_ordered, strict=True)
    return PerOutput(tuple(Ordinal() if ordered else Bernoulli() if label else Gaussian() for label, ordered in pairs))


def _where(argument: str, fields: Sequence[Field], j: int) -> str:
    named = len(fields) > 1 or fields[j].name is not None
    return f"column {column_label(j, [field.name for field in fields])} of {argument}" if named else argument


def with_classes(likelihood: Likelihood, fields: Sequence[Field], is_implied: bool) -> Likelihood:
    """The likelihood, knowing the classes of each column of labels."""
    if isinstance(likelihood, Categorical) and len(fields) > 1:
        raise ValueError(f"Y has {len(fields)} columns but the categorical likelihood takes one column of labels")
    parts = [
        part.replace(classes=_classes(part, fields, j)) if isinstance(part, Labels) and part.classes is None else part
        for j, part in enumerate(likelihood.per_output(len(fields)))
    ]
    parts = [
        Bernoulli(classes=part.classes) if isinstance(part, Ordinal) and len(part.classes) == 2 else part
        for part in parts
    ]
    if isinstance(first := parts[0], Categorical) and len(first.classes) == 2:
        return Bernoulli("probit" if is_implied else "logit", first.classes)
    # Each ordinal output learns its own cutpoints.
    are_apart = (
        isinstance(likelihood, PerOutput) or isinstance(first, Ordinal) and first.gaps is None and len(parts) > 1
    )
    if are_apart or len({repr(getattr(part, "classes", None)) for part in parts}) > 1:
        return PerOutput(tuple(parts))
    return first


def _classes(likelihood: Labels, fields: Sequence[Field], j: int) -> list[Any]:
    field, where = fields[j], _where("Y", fields, j)
    if field.kind not in ("number", "boolean", "category"):
        raise TypeError(f"{where} has {field.kind} values; expected labels that are booleans, text or numbers")
    classes = sorted(set(field.values[~field.missing].tolist()))
    if all(isinstance(label, str) for label in classes):
        classes = sorted(tables.text.merged(classes).values())
        for mark in [label for label in classes if label.strip() in tables.text.MISSING and not field.is_declared][:1]:
            raise ValueError(
                f"{where} has the text {mark!r} at row {np.argmax(field.values == mark)}, which may mark a gap; "
                "if so, make it None, or if it is a class, give the column a categorical type"
            )
    if field.kind == "number" and (odd := [c for c in classes if abs(c) == np.inf or len(classes) > 2 and c % 1]):
        row = np.flatnonzero(~field.missing & np.isin(field.values, odd))[0]
        raise ValueError(
            f"{where} has {field.values[row]} at row {row}, which is no class; expected whole numbers, or text"
        )
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "no observed label"
        raise ValueError(f"{where} has {found}; at least two classes are needed")
    if len(classes) > 2 and isinstance(likelihood, Bernoulli):
        raise ValueError(
            f"{where} has {len(classes)} classes ({tables.listed(classes, 5)}) but a Bernoulli likelihood, "
            "which labels beside other outputs also get, takes two; "
            "fit that column by itself with likelihood='categorical'"
        )
    if isinstance(likelihood, Ordinal) and field.order:
        classes = list(field.order)
    elif isinstance(likelihood, Ordinal) and field.is_text and len(classes) > 2:
        raise unknown_order(where, classes)
    if len(classes) > MOST_CLASSES:
        raise ValueError(f"{where} has {len(classes):,} classes; expected at most {MOST_CLASSES}")
    return classes


def unknown_order(where: str, classes: Sequence[Any]) -> ValueError:
    return ValueError(
        f"{where} has the classes {tables.listed(classes, 5)}, whose order is unknown; make it an ordered "
        "categorical, or give likelihoods.Ordinal(classes=[...]) from the lowest to the highest"
    )


def encode(argument: str, likelihoods: Sequence[Likelihood], fields: Sequence[Field]) -> Array:
    """(n, columns): labels as their positions, other values once they are seen to be possible, and NaN for gaps."""
    if len(fields) != len(likelihoods):
        raise ValueError(f"{argument} has {len(fields)} columns; expected {len(likelihoods)}")
    codes = np.full((len(fields[0].values), len(fields)), np.nan)
    for j, (likelihood, field) in enumerate(zip(likelihoods, fields, strict=True)):
        rows, where = np.flatnonzero(~field.missing), _where(argument, fields, j)
        if isinstance(likelihood, Labels):
            positions = {label: position for position, label in enumerate(likelihood.classes)}
            if field.is_text and all(isinstance(label, str) for label in likelihood.classes):
                meant = tables.text.matched(field.distinct().difference(positions), likelihood.classes, loosely=False)
                positions |= {label: positions.get(same, -1) for label, same in meant.items()}
            codes[rows, j] = [positions.get(label, -1) for label in field.values[rows].tolist()]
            wrong, expected = codes[rows, j] < 0, f"one of the classes {tables.listed(likelihood.classes)}"
        elif field.is_text:
            raise TypeError(f"{where} has text; expected numbers for the likelihood {likelihood!r}")
        else:
            codes[:, j] = field.numbers()
            wrong, expected = likelihood.impossible(codes[rows, j])
        for row in rows[wrong][:1]:
            raise ValueError(f"{where} has {field.values[[row]].tolist()[0]!r} at row {row}; expected {expected}")
    return codes


def classes_of(likelihood: Labels) -> np.ndarray:
    """As an array of their own type."""
    same_type = len(set(map(type, likelihood.classes))) == 1
    return np.array(likelihood.classes, dtype=None if same_type else object)
