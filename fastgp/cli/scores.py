"""Scores of the rows of a file, whose classes are known by their spelling."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.cli.console import aligned
from fastgp.cli.roles import Roles, class_name, class_probabilities
from fastgp.data.tables import nulls
from fastgp.data.tables.text import spelling
from fastgp.posterior.base import Posterior
from fastgp.posterior.scores import Tally, tally


class Scores:
    def __init__(self, roles: Roles) -> None:
        self._roles, self._tallies = roles, {name: Tally() for name in roles.outputs}

    def add_left_out(self, posterior: Posterior) -> None:
        _, data, prediction, _ = posterior.held_out
        tally(list(self._tallies.values()), prediction, data.Y, data.per_value.get("censored"))

    def add(self, posterior: Posterior, prediction: Any, truth: dict[str, Array], censored: Array | None) -> None:
        """`truth` has some or all of the outputs."""
        if not self._roles.classes:
            Y = np.column_stack([truth.get(name, np.full(len(prediction.mean), np.nan)) for name in self._tallies])
            tally(list(self._tallies.values()), prediction, Y, censored)
            return
        for name, probabilities in class_probabilities(posterior, prediction).items():
            if name in truth and (seen := ~nulls(truth[name])).any():
                names = np.array([spelling(class_name(value)) for value in truth[name][seen].tolist()])
                is_true = names[:, None] == np.array(list(map(spelling, probabilities)))
                self._tallies[name].add_classes(np.column_stack(list(probabilities.values()))[seen], is_true)

    def by_output(self) -> dict[str, dict[str, float]]:
        return {name: own.scores() for name, own in self._tallies.items() if own}

    def text(self, title: str) -> str:
        return f"{title}\n{aligned('output', scores)}" if (scores := self.by_output()) else ""
