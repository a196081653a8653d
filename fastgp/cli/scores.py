"""Scores of predictions, summed a batch at a time."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from fastgp.cli.console import aligned
from fastgp.cli.roles import Roles, class_name, class_probabilities, classes_of
from fastgp.data.tables import nulls, wide
from fastgp.data.tables.text import spelling
from fastgp.linalg.arrays import Array
from fastgp.posterior.base import Posterior


class Scores:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._sums: dict[str, Counter[str]] = defaultdict(Counter)
        self._origins: dict[str, float] = {}  # squares are taken about a true value, so that they do not cancel

    def add_left_out(self, posterior: Posterior) -> None:
        truth = dict(zip(self._roles.outputs, posterior.data.Y.T, strict=True))
        for name, classes in classes_of(posterior).items():
            truth[name] = np.array([*classes, None], object)[np.nan_to_num(truth[name], nan=-1).astype(int)]
        self.add(posterior, posterior.loo(corrected=True), truth, posterior.data.per_value.get("censored"))

    def add(self, posterior: Posterior, prediction: Any, truth: dict[str, Array], censored: Array | None) -> None:
        """`truth` has some or all of the outputs. A censored value has no error, so it counts only in the nlpd."""
        if self._roles.classes:
            for name, probabilities in class_probabilities(posterior, prediction).items():
                if name in truth:
                    self._add_classes(name, probabilities, truth[name])
            return
        Y = np.column_stack([truth.get(name, np.full(len(prediction.mean), np.nan)) for name in self._roles.outputs])
        low, high = map(wide, prediction.interval(0.95))
        error, density = Y - wide(prediction.mean), wide(prediction.log_density(Y, censored))
        covered = (low <= Y) & (high >= Y)
        for j, name in enumerate(self._roles.outputs):
            seen = ~np.isnan(Y[:, j])
            if censored is not None and (limits := seen & (censored[:, j] != 0)).any():
                self._sums[name].update({"censored": int(limits.sum()), "nlpd": -density[limits, j].sum().item()})
                seen &= ~limits
            if seen.any():
                y = Y[seen, j] - self._origins.setdefault(name, Y[seen, j][0])
                miss = error[seen, j]
                terms = {"y": y, "y²": y**2, "error²": miss**2, "mae": abs(miss), "nlpd": -density[seen, j]}
                self._accumulate(name, terms | {"coverage_95": covered[seen, j]})

    def _add_classes(self, name: str, probabilities: dict[str, Array], truth: Array) -> None:
        if (seen := ~nulls(truth)).any():
            table = np.column_stack(list(probabilities.values()))[seen]
            names = np.array([spelling(class_name(value)) for value in truth[seen].tolist()])
            is_true = names[:, None] == np.array(list(map(spelling, probabilities)))
            with np.errstate(divide="ignore"):  # a class that training never saw has an infinite loss
                loss = -np.log((table * is_true).sum(axis=1))
            self._accumulate(name, {"accuracy": is_true[np.arange(len(table)), table.argmax(axis=1)], "log_loss": loss})

    def _accumulate(self, name: str, terms: dict[str, Array]) -> None:
        self._sums[name].update({key: values.sum().item() for key, values in terms.items()})
        self._sums[name]["count"] += len(next(iter(terms.values())))

    def by_output(self) -> dict[str, dict[str, float]]:
        return {name: _finished(self._sums[name]) for name in self._roles.outputs if name in self._sums}

    def text(self, title: str) -> str:
        return f"{title}\n{aligned('output', self.by_output())}" if self._sums else ""


def _finished(sums: Counter[str]) -> dict[str, float]:
    count = sums["count"] + sums["censored"]
    totals = {key: total for key, total in sums.items() if key not in ("count", "censored")}
    means = {key: total / (count if key == "nlpd" else sums["count"]) for key, total in totals.items()}
    if "error²" in means:
        squared, variance = means.pop("error²"), means.pop("y²") - means.pop("y") ** 2
        means = {"r2": 1 - squared / variance if variance > 0 else math.nan, "rmse": math.sqrt(squared)} | means
    return {"count": count, **means}
