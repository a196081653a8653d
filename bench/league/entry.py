"""What a data set of the league is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Floats = np.ndarray
Task = Literal["numbers", "labels", "counts", "series"]


@dataclass(frozen=True)
class Split:
    """One fold. Inputs are arrays or pandas tables, and NaN in an output is neither fitted nor scored."""

    X: Any
    Y: Any
    X_new: Any
    Y_new: Any
    truth: Floats | None = None  # Y_new without its noise, which would hide differences in error
    fit_options: dict[str, Any] = field(default_factory=dict)
    predict_options: dict[str, Any] = field(default_factory=dict)
    season: int = 1  # told to the forecasting peers only
    in_options: Sequence[str] = ()  # columns that the options stand for, so that only the peers take them as inputs
    censored: Floats | None = None  # of Y_new


@dataclass(frozen=True)
class Entry:
    """`split(i)` is fold, origin or seed `i`. The quick tier runs the first `quick` of the `folds`."""

    name: str
    split: Callable[[int], Split]
    folds: int
    quick: int = 0
    task: Task = "numbers"
