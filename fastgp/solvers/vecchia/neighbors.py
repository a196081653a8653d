"""Which cells to condition a cell on.

For one output and one radial kernel, the nearest. Otherwise distance says too little: searches only propose
candidates, and of those the ones that lower the cell's variance most are kept. That is what weighs another
output at the same place against the same output further off.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, Indices, blocks
from fastgp.solvers.vecchia.cells import OUTPUT, ROW, Cells
from fastgp.solvers.vecchia.metric import Metric

SMALLEST_TREE = 256
# Leaves of a tree that one search may visit. That is enough to be exact in a few dimensions. In many, where an
# exact search would measure most pairs, it finds points almost as near and keeps the cost linear.
FITTING_EFFORT, PREDICTING_EFFORT = 48, 512
COARSE_LEVELS = (3, 6)  # halvings of the data, whose nearest points reach across gaps
MOST_PARTNERS = 6  # other outputs tried in each row
INFORMATIVE = 32  # how many of a prediction's neighbours are chosen one by one


class Pyramid:
    """Searches among some cells, or among the first half of them, the first quarter, and so on."""

    def __init__(self, places: Array, numbers: Array | None = None) -> None:
        self.places, self.numbers = places, numbers
        self.top = (len(places) // SMALLEST_TREE // 2).bit_length()
        self.trees: dict[int, core.Tree] = {}

    def nearest(self, queries: Array, count: int, level: int, before: Indices | None) -> Array:
        """Among the first 2^−level of the cells or, given `before`, of those numbered below it."""
        if before is None:
            return self._renumbered(self._tree(min(level, self.top)).nearest(queries, count, PREDICTING_EFFORT))
        limits = ((before if self.numbers is None else np.searchsorted(self.numbers, before)) >> level).astype(np.intc)
        levels = np.minimum(np.log2(len(self.places) // np.maximum(limits, 1)).astype(int), self.top)
        found = np.empty((len(queries), count), dtype=np.intc)
        for shared in np.unique(levels):
            among = np.flatnonzero(levels == shared)
            found[among] = self._tree(shared).nearest(queries[among], count, FITTING_EFFORT, limits[among])
        return self._renumbered(found)

    def _tree(self, level: int) -> core.Tree:
        if level not in self.trees:
            self.trees[level] = core.Tree(self.places[: len(self.places) >> level])
        return self.trees[level]

    def _renumbered(self, found: Array) -> Array:
        return found if self.numbers is None else np.where(found < 0, -1, self.numbers[found])


def distinct(sets: Array) -> Array:
    """Each row's numbers once, with as little padding as the fullest row allows."""
    sets = np.sort(sets, axis=1)
    sets[:, 1:][sets[:, 1:] == sets[:, :-1]] = -1
    sets.sort(axis=1)
    return np.ascontiguousarray(sets[:, np.argmax((sets >= 0).any(axis=0)) :])


class Finder:
    """Sets are rows of cell numbers, padded with −1."""

    def __init__(self, cells: Cells, theta: Array, metric: Metric) -> None:
        self.cells, self.theta, self.metric, model = cells, theta, metric, cells.model
        self.conditioner = core.Conditioner(
            model.program, theta, model.linear_slots, model.has_correlated_noise, cells.table
        )
        kinds = [factor.kind for term in model.terms for product in term.products for factor in product]
        self.is_radial = model.m == 1 and kinds == ["euclidean"]

    def _places(self, cells: Array) -> Array:
        return self.metric(self.cells.points(cells), cells[:, OUTPUT])

    @cached_property
    def _all(self) -> Pyramid:
        return Pyramid(self._places(self.cells.table))

    @cached_property
    def _by_output(self) -> list[Pyramid]:
        if self.cells.model.m == 1:
            return [self._all]
        each = (np.flatnonzero(self.cells.outputs == output).astype(np.intc) for output in range(self.cells.model.m))
        return [Pyramid(self._all.places[numbers], numbers) for numbers in each]

    @cached_property
    def _partners(self) -> Indices:
        """For each output, the others most correlated with it."""
        model = self.cells.model
        covariance = model.prior_output_covariance(self.theta, self.cells.data.X[:1])[0] + self.theta[model.noise]
        likeness = np.abs(covariance) / np.sqrt(covariance.diagonal() + 1e-300)
        np.fill_diagonal(likeness, np.inf)
        return np.argsort(-likeness, axis=1, kind="stable")[:, 1 : 1 + MOST_PARTNERS]

    def _same_output(self, targets: Array, counts: dict[int, int], before: Indices | None) -> Array:
        """The nearest cells of each target's own output: so many from each level."""
        places, found = self._places(targets), np.empty((len(targets), sum(counts.values())), dtype=np.intc)
        for output, pyramid in enumerate(self._by_output):
            if len(among := np.flatnonzero(targets[:, OUTPUT] == output)):
                queries, limits = places[among], None if before is None else before[among]
                found[among] = np.hstack([pyramid.nearest(queries, counts[level], level, limits) for level in counts])
        return found

    def _candidates(self, targets: Array, count: int, before: Indices | None) -> Array:
        cells, few = self.cells, count // 6 + 1
        far = dict.fromkeys(COARSE_LEVELS, few)
        if cells.model.m == 1:
            return self._same_output(targets, {0: 2 * count + 1} | far, before)
        own = self._same_output(targets, {0: count // 2 + 1} | far, before)
        # Another output says most when its values are known too where this one's are.
        rows = np.column_stack([targets[:, ROW].astype(np.intp), np.where(own < 0, -1, cells.rows[own])])
        beside = cells.numbers[rows[:, :, None], self._partners[targets[:, OUTPUT].astype(np.intp), None]]
        beside = beside.reshape(len(targets), -1)
        if before is not None:
            beside[beside >= before[:, None]] = -1
        return distinct(np.hstack([own, beside, self._all.nearest(self._places(targets), count, 0, before)]))

    def earlier(self, numbers: Indices, count: int) -> Array:
        """Sets for some of the cells, each from among those that come before it."""
        sets = np.empty((len(numbers), count), dtype=np.intc)
        for block in blocks(len(numbers), 8 * count):
            before, targets = numbers[block], self.cells.table[numbers[block]]
            if self.is_radial:
                sets[block] = self._all.nearest(self._places(targets), count, 0, before)
            else:
                sets[block] = self.conditioner.choose(targets, self._candidates(targets, count, before), count)
        return sets

    def distances(self, targets: Array, rank: int) -> Array:
        """From each target to the `rank`-th nearest cell of its output, not counting the target itself."""
        found = self._same_output(targets, {0: rank + int(targets[0, ROW] >= 0)}, None)
        gaps = self._all.places[found] - self._places(targets)[:, None]
        return np.sqrt(np.einsum("tkc,tkc->tk", gaps, gaps).max(axis=1, where=found >= 0, initial=0))

    def around(self, targets: Array, count: int, reaching: bool = False) -> Array:
        """Sets of about `count` for predicting any cells, from all but their own rows. `reaching` adds far cells."""
        cells, m, held_out = self.cells, self.cells.model.m, int(targets[0, ROW] >= 0)

        def without_own_row(sets: Array) -> Array:
            return np.where(cells.rows[sets] == targets[:, ROW, None], -1, sets) if held_out else sets

        if count >= cells.count:
            return without_own_row(np.tile(np.arange(cells.count, dtype=np.intc), (len(targets), 1)))
        if self.is_radial and not reaching:
            return without_own_row(self._all.nearest(self._places(targets), count + held_out, 0, None))
        chosen = 0 if self.is_radial else min(count, INFORMATIVE)
        sets, rest = [], count - chosen
        if chosen:
            sets.append(
                self.conditioner.choose(targets, without_own_row(self._candidates(targets, chosen, None)), chosen)
            )
        if rest:  # which mostly average the noise away
            far = dict.fromkeys(COARSE_LEVELS if reaching else (), count // 12 + 1)
            sets.append(self._same_output(targets, {0: count if m == 1 else count // 2} | far, None))
        if rest and m > 1:
            sets.append(self._all.nearest(self._places(targets), chosen + rest // 2, 0, None))
        return distinct(without_own_row(np.hstack(sets)))
