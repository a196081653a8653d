"""Which per-value data a likelihood can take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from fastgp.likelihoods.base import Likelihood
from fastgp.likelihoods.classes import Labels
from fastgp.likelihoods.counts import Binomial
from fastgp.linalg.arrays import Array, column_label


def check_kinds(parts: Sequence[Likelihood], kinds: Mapping[str, Array]) -> None:
    if "trials" in kinds and not any(isinstance(part, Binomial) for part in parts):
        raise ValueError("trials need likelihood='binomial'; give that, or leave them out")
    if "offset" in kinds and parts and parts[0].is_joint and kinds["offset"].shape[1] == 1:
        raise ValueError("an offset to every class alike would change nothing; leave it out")


def check_values(
    parts: Sequence[Likelihood], Y: Array, trials: Array, censored: Array, names: Sequence[str] | None
) -> None:
    """Of each output's likelihood, and arrays (n, m)."""
    for j, part in enumerate(parts):
        column = column_label(j, names)
        for row in np.flatnonzero(Y[:, j] > trials[:, j])[:1] if isinstance(part, Binomial) else ():
            raise ValueError(
                f"Y is {Y[row, j]:g} in column {column} at row {row}, but trials is {trials[row, j]:g}; "
                "expected no more successes than trials, which are 1 unless given"
            )
        for row in np.flatnonzero(censored[:, j])[:1] if isinstance(part, Labels) else ():
            raise ValueError(f"censored is {censored[row, j]:g} in column {column} at row {row}; a label takes only 0")
