"""Tables with missing inputs: as they come, and with cells removed."""

from dataclasses import replace
from typing import Any

import numpy as np

from bench.league.entry import Entry, Split
from bench.league.real import LABELS, MESSY, SINGLE, TABLES

WHOLE = {entry.name: entry for entry in TABLES + MESSY + SINGLE + LABELS}
MOST_ROWS = 800


def _removed(name: str, percent: int, by_value: bool, folds: int) -> Entry:
    """`by_value` makes a cell's chance grow with the square of its rank, upwards or downwards in each column."""

    def split(fold: int) -> Split:
        import pandas

        whole, rng = WHOLE[name].split(fold), np.random.default_rng(fold)
        X, kept = pandas.concat([whole.X, whole.X_new]), np.sort(rng.permutation(len(whole.X))[:MOST_ROWS])
        chances: Any = 1.0
        if by_value:
            chances = np.abs(X.rank(pct=True).to_numpy() - rng.integers(2, size=X.shape[1])) ** 2
            chances /= chances.mean(axis=0)
        X = X.mask(rng.random(X.shape) < chances * percent / 100)
        return replace(whole, X=X.iloc[kept], Y=whole.Y.iloc[kept], X_new=X.iloc[len(whole.X) :])

    return Entry(f"{name}-{percent}-{'by-value' if by_value else 'random'}", split, folds, task=WHOLE[name].task)


# In threes, so that those set aside here are from tables that are set aside elsewhere.
MISSING = [
    *(replace(WHOLE[name], quick=0) for name in ("penguins", "pbc", "airquality")),
    replace(WHOLE["ames"], folds=2),
    *(_removed("autompg", 20, False, 5), _removed("autos", 10, False, 10)),
    *(_removed("autompg", 10, True, 5), _removed("servo", 10, False, 10), _removed("autos", 30, True, 10)),
    *(_removed("yacht", 5, False, 10), _removed("yacht", 20, True, 10), _removed("machine", 20, False, 10)),
    *(_removed("concrete", 10, False, 3), _removed("concrete", 30, True, 3), _removed("machine", 5, True, 10)),
    *(_removed("energy", 30, False, 3), _removed("energy", 10, True, 3), _removed("stock", 30, False, 5)),
    *(_removed("airfoil", 20, False, 3), _removed("airfoil", 5, True, 3), _removed("stock", 10, True, 5)),
    *(_removed("wine", 10, False, 3), _removed("wine", 20, True, 3), _removed("solar", 20, True, 3)),
    *(_removed("pendulum", 5, False, 3), _removed("breastcancer", 20, True, 5), _removed("ionosphere", 10, False, 3)),
    *(_removed("pima", 20, True, 5), _removed("crabs", 20, False, 5)),
]
