"""Holding length scales near to one another, where the values are too few to learn each alone.

Free length scales suit a few inputs that matter. When many matter a little, they fit accidents or get pruned, and a
prior that draws them to a common value predicts better. The evidence chooses between the two.
"""

from __future__ import annotations

from typing import Any

from fastgp.data.dataset import Data
from fastgp.fitting.prior import AnyPrior
from fastgp.fitting.search import Fitted, Options, Search

COMMON_CENTRE, POOLED_WIDTH = 1.0, 0.8  # of the common log length scale; of each about that
FEWEST_COLUMNS, MOST_VALUES_PER_COLUMN = 4, 15


def may_pool(data: Data, options: Options) -> bool:
    is_scarce = data.d >= FEWEST_COLUMNS and data.count <= MOST_VALUES_PER_COLUMN * data.d
    return is_scarce and options.priors and options.objective == "evidence"


def pooling(search: Search[AnyPrior]) -> Search[AnyPrior]:
    search.coordinates.pool(search.coordinates.with_role("length"), COMMON_CENTRE, POOLED_WIDTH)
    return search


def pooled_if_better(free: Fitted[AnyPrior], search: Search[Any]) -> Fitted[AnyPrior]:
    """`search` has not begun. The free length scales must also earn the luck of their choice of columns."""
    to_beat = free.merit - free.luck
    if search.plan is None or len(search.coordinates.with_role("length")) < FEWEST_COLUMNS:
        return free
    outcome = pooling(search).descend_from(search.start, search.tolerance, -to_beat)
    if outcome is None or not outcome.converged or (pooled := search.fitted(outcome)).merit <= to_beat:
        return free
    return pooled.noting(*free.report.choices, "length scales pooled, by evidence")
