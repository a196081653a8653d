"""Scores of one output's predictions, summed a batch at a time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastgp.arrays import Array, Mask
from fastgp.data.tables import wide

if TYPE_CHECKING:
    from fastgp.posterior.prediction import Prediction


class Tally:
    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()
        self._origin: float | None = None  # squares are taken about a true value, so that they do not cancel

    def __bool__(self) -> bool:
        return bool(self._sums)

    def _add(self, terms: dict[str, Array]) -> None:
        if count := len(next(iter(terms.values()))):
            self._sums.update({key: values.sum().item() for key, values in terms.items()} | {"count": count})

    def add_numbers(self, y: Array, mean: Array, density: Array, is_covered: Mask, is_censored: Mask) -> None:
        """A censored value has no error, so it counts only in the nlpd."""
        seen = ~np.isnan(y)
        if (limits := seen & is_censored).any():
            self._sums.update({"censored": int(limits.sum()), "nlpd": -density[limits].sum().item()})
        if (seen := seen & ~limits).any():
            self._origin = y[seen][0] if self._origin is None else self._origin
            error, y = (y - mean)[seen], y[seen] - self._origin
            terms = {"y": y, "y²": y**2, "error²": error**2, "mae": abs(error), "nlpd": -density[seen]}
            self._add(terms | {"coverage_95": is_covered[seen]})

    def add_classes(self, probabilities: Array, is_true: Mask) -> None:
        """Each (rows, classes). A class that training never saw has an infinite loss."""
        with np.errstate(divide="ignore"):
            loss = -np.log((probabilities * is_true).sum(axis=1))
        self._add({"accuracy": is_true[np.arange(len(loss)), probabilities.argmax(axis=1)], "log_loss": loss})

    def scores(self) -> dict[str, float]:
        sums = self._sums
        count = sums["count"] + sums["censored"]
        totals = {key: total for key, total in sums.items() if key not in ("count", "censored")}
        means = {key: total / (count if key == "nlpd" else sums["count"]) for key, total in totals.items()}
        if "error²" in means:
            squared, variance = means.pop("error²"), means.pop("y²") - means.pop("y") ** 2
            means = {"r2": 1 - squared / variance if variance > 0 else math.nan, "rmse": math.sqrt(squared)} | means
        return {"count": count, **means}


def tally(tallies: Sequence[Tally], prediction: Prediction, values: Array, censored: Array | None) -> Sequence[Tally]:
    """Add values (n*, m), in which classes are numbered, to each output's tally."""
    classes = prediction._class_probabilities()
    for j, table in classes.items():
        seen = ~np.isnan(values[:, j])
        tallies[j].add_classes(table[seen], values[seen, j, None] == np.arange(table.shape[1]))
    if len(classes) < len(tallies):
        low, high = map(wide, prediction.interval(0.95))
        sides = np.zeros(values.shape) if censored is None else censored
        density = prediction._log_probability(values.reshape(prediction.mean.shape), sides)
        parts = (values, wide(prediction.mean), wide(density), (low <= values) & (high >= values), sides != 0)
        for j in set(range(len(tallies))) - set(classes):
            tallies[j].add_numbers(*(part[:, j] for part in parts))
    return tallies
