"""From predictions of held-out rows to the scores of one fold."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bench.league.entry import Floats, Split

Scores = dict[str, Any]
LEVELS = (50, 95)
PARTS = 5


@dataclass(frozen=True)
class Guess:
    """What a contender says of the held-out rows. For labels, `point` is the likeliest class."""

    point: Any
    log_density: Floats | None = None
    intervals: dict[int, Any] = field(default_factory=dict)  # lower and upper limits, by percent


def _squared_errors(split: Split, point: Floats) -> Floats:
    """Of the observed cells. With several outputs, weighted so that their mean is the SMSE."""
    truth = np.asarray(split.Y_new if split.truth is None else split.truth, float)
    errors, seen = (point - truth) ** 2, ~np.isnan(truth)
    if split.censored is not None:  # a guess beyond the limit may be right
        errors[split.censored * (point - truth) > 0] = 0
    if truth.ndim == 2:
        baseline = np.nansum((np.nanmean(np.asarray(split.Y, float), axis=0) - truth) ** 2, axis=0)
        errors = errors / np.where(baseline > 0, baseline, 1) * seen.sum() / seen.any(axis=0).sum()
    return errors[seen]


def score(split: Split, guess: Guess, labels: bool, parts: bool = False) -> Scores:
    """`parts` adds the scores of consecutive fifths of the rows, which give the noise of a set with few folds."""
    Y = np.asarray(split.Y_new, None if labels else float)
    seen = np.full(Y.shape, True) if labels else ~np.isnan(Y)
    losses = {} if guess.log_density is None else {"nld": -np.asarray(guess.log_density)[seen]}
    losses["error"] = losses["nld"] if labels else _squared_errors(split, np.asarray(guess.point))

    def average(name: str, values: Floats) -> float:
        return float(values.mean() ** (0.5 if name == "error" and not labels else 1))

    scores: Scores = {name: average(name, values) for name, values in losses.items()}
    if labels:
        scores["wrong"] = float(np.mean(np.asarray(guess.point) != Y))
    for level, (lower, upper) in guess.intervals.items():
        sides = 0 if split.censored is None else split.censored
        scores[f"in{level}"] = float((((lower <= Y) | (sides > 0)) & ((upper >= Y) | (sides < 0)))[seen].mean())
    if guess.intervals and hasattr(split.X_new, "isna") and (lacks := split.X_new.isna().any(axis=1).to_numpy()).any():
        inside = (guess.intervals[95][0] <= Y) & (guess.intervals[95][1] >= Y)
        scores |= {"incomplete": int(seen[lacks].sum()), "incomplete in95": int(inside[lacks].sum())}
    if not np.isfinite(list(scores.values())).all():
        raise FloatingPointError("a score is not finite")
    if parts and seen.sum() >= PARTS:
        for name, values in losses.items():
            scores[f"{name} parts"] = [average(name, part) for part in np.array_split(values, PARTS)]
    return scores
