"""Which cells to condition a cell on.

For one output and one radial kernel, the nearest. Otherwise distance says too little: searches only propose
candidates, and of those the ones that lower the cell's variance most are kept. That is what weighs another
output at the same place against the same output further off.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fastgp._native import core
from fastgp.arrays import Array, Indices, blocks
from fastgp.solvers.vecchia.cells import OUTPUT, ROW, CellTable
from fastgp.solvers.vecchia.metric import Metric

SMALLEST_TREE = 256
# Leaves that a search may visit, besides one for every two points wanted. That is all but exact in a few dimensions.
# In many, where an exact search would measure most pairs, it finds points almost as near and keeps the cost linear.
LEAST_EFFORT = 24
COARSE_LEVELS = (3, 6)  # halvings of the data, whose nearest points reach across gaps
FAR = 10  # neighbours for each candidate from each of those
STRIDES, BEYOND = (1, 3, 7, 15, 31), 2  # multiples of the distance to a gap's near edge; cells found from each
MOST_PARTNERS = 6  # other outputs tried in each row
INFORMATIVE = 32  # how many of a prediction's neighbours are chosen one by one


class Pyramid:
    """Searches among some cells, or among the first half of them, the first quarter, and so on."""

    def __init__(self, cells: CellTable, metric: Metric, numbers: Array | None = None) -> None:
        self.cells, self.metric, self.numbers = cells, metric, numbers
        self.places = self._places(cells.table if numbers is None else cells.table[numbers])
        self.top = (len(self.places) // SMALLEST_TREE // 2).bit_length()
        self.trees: dict[int, core.Tree] = {}

    def _places(self, cells: Array) -> Array:
        return self.metric(self.cells.points(cells), cells[:, OUTPUT])

    def distances(self, targets: Array, rank: int) -> Array:
        """To the `rank`-th nearest cell, roughly."""
        queries = self._places(targets)
        if len(self.places) == 0:
            return np.zeros(len(targets))
        found = self._tree(0).nearest(queries, rank, LEAST_EFFORT)
        gaps = self.places[found] - queries[:, None]
        return np.sqrt(np.einsum("tkc,tkc->tk", gaps, gaps).max(axis=1, where=found >= 0, initial=0))

    def beyond(self, targets: Array) -> Array:
        """CellTable on the far side of a gap: the nearest to some points that lie ever further from its near edge."""
        if len(self.places) == 0:
            return np.full((len(targets), len(STRIDES) * BEYOND), -1, dtype=np.intc)
        queries, tree = self._places(targets), self._tree(0)
        away = queries - self.places[tree.nearest(queries, 1, LEAST_EFFORT)[:, 0]]
        return self._renumbered(np.hstack([tree.nearest(queries + s * away, BEYOND, LEAST_EFFORT) for s in STRIDES]))

    def nearest(self, targets: Array, count: int, level: int, before: Indices | None) -> Array:
        """Among the first 2^−level of the cells or, given `before`, of those numbered below it."""
        queries = self._places(targets)
        if len(self.places) == 0:
            return np.full((len(targets), count), -1, dtype=np.intc)
        if before is None:
            return self._renumbered(
                self._tree(min(level, self.top)).nearest(queries, count, 2 * LEAST_EFFORT + count // 2)
            )
        limits = ((before if self.numbers is None else np.searchsorted(self.numbers, before)) >> level).astype(np.intc)
        levels = np.minimum(np.log2(len(self.places) // np.maximum(limits, 1)).astype(int), self.top)
        found = np.empty((len(queries), count), dtype=np.intc)
        for shared in np.unique(levels):
            among = np.flatnonzero(levels == shared)
            found[among] = self._tree(shared).nearest(queries[among], count, LEAST_EFFORT + count // 2, limits[among])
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

    def __init__(self, cells: CellTable, theta: Array, metric: Metric) -> None:
        self.cells, self.theta, self.metric, model = cells, theta, metric, cells.model
        self.conditioner = core.Conditioner(
            model.program, theta, model.linear_slots, model.has_correlated_noise, cells.table
        )
        self.is_linked = len(model.groups()) < model.m
        is_radial = [[factor.is_radial for factor in term.factors] for term in model.terms]
        self.is_radial = not self.is_linked and is_radial == [[True]] * model.m

    @cached_property
    def _all(self) -> Pyramid:
        return Pyramid(self.cells, self.metric)

    @cached_property
    def _by_output(self) -> list[Pyramid]:
        cells, model = self.cells, self.cells.model
        if model.m == 1:
            return [self._all]
        return [
            Pyramid(
                cells,
                self.metric if model.is_separable else Metric(model, self.theta, cells.data.X, output),
                np.flatnonzero(cells.outputs == output).astype(np.intc),
            )
            for output in range(model.m)
        ]

    def _each_output(self, targets: Array) -> Iterator[tuple[Pyramid, Indices | slice]]:
        for output, pyramid in enumerate(self._by_output):
            if len(among := np.flatnonzero(targets[:, OUTPUT] == output)):
                yield pyramid, among if len(among) < len(targets) else slice(None)

    @cached_property
    def _partners(self) -> Indices:
        """For each output, the others most correlated with it."""
        model = self.cells.model
        covariance = model.prior_output_covariance(self.theta, self.cells.data.X[:1])[0] + self.theta[model.noise]
        likeness = np.abs(covariance) / np.sqrt(covariance.diagonal() + 1e-300)
        np.fill_diagonal(likeness, np.inf)
        return np.argsort(-likeness, axis=1, kind="stable")[:, 1 : 1 + MOST_PARTNERS]

    def _same_output(
        self, targets: Array, counts: dict[int, int], before: Indices | None, reaching: bool = False
    ) -> Array:
        """The nearest cells of each target's own output: so many from each level."""
        found = np.empty((len(targets), sum(counts.values()) + reaching * len(STRIDES) * BEYOND), dtype=np.intc)
        for pyramid, among in self._each_output(targets):
            own, limits = targets[among], None if before is None else before[among]
            near = [pyramid.nearest(own, counts[level], level, limits) for level in counts]
            found[among] = np.hstack([*near, pyramid.beyond(own)] if reaching else near)
        return found

    def _candidates(self, targets: Array, count: int, before: Indices | None, reaching: bool = False) -> Array:
        cells, far = self.cells, dict.fromkeys(COARSE_LEVELS, count // FAR + 1)
        if not self.is_linked:
            return self._same_output(targets, {0: 2 * count + 1} | far, before, reaching)
        own = self._same_output(targets, {0: count // 2 + 1} | far, before, reaching)
        # Another output says most when its values are known too where this one's are.
        rows = np.column_stack([targets[:, ROW].astype(np.intp), np.where(own < 0, -1, cells.rows[own])])
        beside = cells.numbers[rows[:, :, None], self._partners[targets[:, OUTPUT].astype(np.intp), None]]
        beside = beside.reshape(len(targets), -1)
        if before is not None:
            beside[beside >= before[:, None]] = -1
        return distinct(np.hstack([own, beside, self._all.nearest(targets, count, 0, before)]))

    def earlier(self, numbers: Indices, count: int) -> Array:
        """Sets for some of the cells, each from among those that come before it."""
        sets = np.empty((len(numbers), count), dtype=np.intc)
        for block in blocks(len(numbers), 8 * count):
            before, targets = numbers[block], self.cells.table[numbers[block]]
            if self.is_radial:
                sets[block] = self._same_output(targets, {0: count}, before)
            else:
                sets[block] = self.conditioner.choose(targets, self._candidates(targets, count, before), count)
        return sets

    def distances(self, targets: Array, rank: int) -> Array:
        """From each target to the `rank`-th nearest cell of its output, not counting the target itself."""
        found = np.empty(len(targets))
        for pyramid, among in self._each_output(targets):
            found[among] = pyramid.distances(targets[among], rank + int(targets[0, ROW] >= 0))
        return found

    def around(self, targets: Array, count: int, reaching: bool = False) -> Array:
        """Sets of about `count` for predicting any cells, from all but their own rows. `reaching` adds far cells."""
        cells, held_out = self.cells, int(targets[0, ROW] >= 0)

        def without_own_row(sets: Array) -> Array:
            return np.where(cells.rows[sets] == targets[:, ROW, None], -1, sets) if held_out else sets

        if count >= cells.count:
            return without_own_row(np.tile(np.arange(cells.count, dtype=np.intc), (len(targets), 1)))
        if self.is_radial and not reaching:
            return without_own_row(self._same_output(targets, {0: count + held_out}, None))
        chosen = 0 if self.is_radial else min(count, INFORMATIVE)
        sets, rest = [], count - chosen
        if chosen:
            sets.append(
                self.conditioner.choose(
                    targets, without_own_row(self._candidates(targets, chosen, None, reaching)), chosen
                )
            )
        if rest:  # which mostly average the noise away
            far = dict.fromkeys(COARSE_LEVELS if reaching else (), count // 12 + 1)
            sets.append(self._same_output(targets, {0: count // 2 if self.is_linked else count} | far, None, reaching))
        if rest and self.is_linked:
            sets.append(self._all.nearest(targets, chosen + rest // 2, 0, None))
        return distinct(without_own_row(np.hstack(sets)))
