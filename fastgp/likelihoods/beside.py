"""Which per-value data a likelihood can take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from fastgp.arrays import Array, column_label
from fastgp.data.dataset import Data
from fastgp.likelihoods.base import Likelihood
from fastgp.likelihoods.classes import Labels
from fastgp.likelihoods.counts import Binomial


def check_kinds(parts: Sequence[Likelihood], kinds: Mapping[str, Array]) -> None:
    if "trials" in kinds and not any(isinstance(part, Binomial) for part in parts):
        raise ValueError("trials need likelihood='binomial'; give that, or leave them out")
    if "offset" in kinds and parts and parts[0].is_joint and kinds["offset"].shape[1] == 1:
        raise ValueError("an offset to every class alike would change nothing; leave it out")


def check_values(parts: Sequence[Likelihood], data: Data) -> None:
    """Against each output's likelihood."""
    Y, censored = data.Y, data.per_value.get("censored")
    for j, part in enumerate(parts):
        column = column_label(j, data.named_outputs)
        if isinstance(part, Binomial):
            trials = data.filled("trials")
            for row in np.flatnonzero(Y[:, j] > trials[:, j])[:1]:
                raise ValueError(
                    f"Y is {Y[row, j]:g} in column {column} at row {row}, but trials is {trials[row, j]:g}; "
                    "expected no more successes than trials, which are 1 unless given"
                )
        if isinstance(part, Labels) and censored is not None:
            for row in np.flatnonzero(censored[:, j])[:1]:
                raise ValueError(
                    f"censored is {censored[row, j]:g} in column {column} at row {row}; a label takes only 0"
                )
