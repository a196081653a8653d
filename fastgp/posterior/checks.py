"""Reasons to doubt a fit, each a sentence with its remedy. Chance alone should bring one in under one fit in fifty."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data, distinct_rows
from fastgp.data.tables import wide
from fastgp.fitting.binding import coded_columns
from fastgp.posterior.clipped import ClippedPrediction
from fastgp.posterior.distributions.likelihood import LatentPrediction
from fastgp.posterior.distributions.mixture import MixturePrediction
from fastgp.posterior.distributions.warped import WarpedPrediction
from fastgp.posterior.held_out import HeldOut
from fastgp.posterior.prediction import Prediction
from fastgp.posterior.residuals import FEWEST_VALUES, detached, trends
from fastgp.selection.residuals import agreement

if TYPE_CHECKING:
    from fastgp.posterior.base import Posterior

MOST_NAMED, MOST_OUTPUTS = 5, 24
LEAST_GAIN = 0.02  # the share of the variance, or of the log loss, that a useful fit explains
FEWEST_SUBJECTS = 10


def findings(posterior: Posterior[Any]) -> list[str]:
    data = posterior.data
    found = [*_set_aside(posterior), *_duplicates(posterior), *_counters(data), *_related_rows(posterior)]
    if not (scores := posterior.held_out_scores):
        return found
    return [*_no_better(posterior, scores), *found, *_in_errors(posterior, posterior.held_out)]


def _listed(items: Iterable[str]) -> str:
    items = list(items)
    return ", ".join(items[:MOST_NAMED]) + (f" and {len(items) - MOST_NAMED:,} more" if items[MOST_NAMED:] else "")


def _cells(data: Data, cells: Iterable[Any]) -> str:
    return _listed(f"{data.output_names[int(j)]} = {value:.6g} at row {int(row)}" for row, j, value in cells)


def _no_better(posterior: Posterior[Any], scores: list[dict[str, float]]) -> Iterator[str]:
    data, useless = posterior.data, []
    for name, y, own in zip(data.output_names, data.Y.T, scores, strict=True):
        gain = own.get("r2", math.nan)
        if "log_loss" in own:
            shares = np.unique(y[~np.isnan(y)], return_counts=True)[1] / np.count_nonzero(~np.isnan(y))
            gain = 1 - own["log_loss"] / max(float(-shares @ np.log(shares)), 1e-300)
        if gain < min(LEAST_GAIN, 10 / max(own["count"], 1)):
            useless.append(name)
    if useless:
        yield (
            f"Held-out predictions of {_listed(useless)} are no better than the mean: "
            "look for more informative inputs, or collect more rows."
        )


def _set_aside(posterior: Posterior[Any]) -> Iterator[str]:
    if posterior.report and posterior.report.wild is not None:
        yield (
            f"Wild values were left out of the fit and its scores ({_cells(posterior.data, posterior.report.wild)}): "
            "correct them, or if they are real, name a kernel, which keeps every value."
        )


def _duplicates(posterior: Posterior[Any]) -> Iterator[str]:
    """Only a number that seldom repeats shows that a row was copied."""
    data = posterior.data
    if posterior.report and posterior.report.repeated is not None:
        yield (
            "Every row is duplicated, or weighted as if it were, so the fit used one copy: "
            "remove the copies, or if they are separate measurements, give them with more digits."
        )
    rows = np.flatnonzero(data.observed.any(axis=0))
    Y = np.nan_to_num(data.Y[rows], nan=np.inf)
    chance = np.sum((np.bincount(distinct_rows(Y)[1]) / len(rows)) ** 2)
    if chance > 0.1 or chance * len(rows) < 1.0001:
        return
    sharing = np.bincount(kind := distinct_rows(data.X[rows])[1])
    copies = len(rows) - len(distinct_rows(np.column_stack([kind, Y]))[0])
    if copies > max(2, len(rows) / 50, 10 * chance * np.sum(sharing * (sharing - 1) / 2)):
        yield (
            f"{copies:,} rows duplicate earlier ones, which hides noise and flatters the held-out scores: "
            "remove them, unless they are separate measurements."
        )


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool(np.all(steps >= 0) or np.all(steps <= 0))


def _counters(data: Data) -> Iterator[str]:
    """A lone input is the axis of a series, and so is one that starts elsewhere, unless the table is sorted by Y."""
    if data.d == 1 or data.n < FEWEST_VALUES:
        return
    for column in np.flatnonzero((data.X[1] - data.X[0] == 1) & (data.X[-1] - data.X[0] == data.n - 1)):
        values, is_number = data.X[:, column], data.columns is None or data.columns[column].kind == "number"
        if is_number and np.all(np.diff(values) == 1) and (values[0] in (0, 1) or any(map(_is_sorted, data.Y.T))):
            yield (
                f"The input {data.input_names[column]} is a row counter, from which the fit can learn how the table "
                "was sorted: leave it out, unless it stands for time."
            )


def _related_rows(posterior: Posterior[Any]) -> Iterator[str]:
    data = posterior.data
    coded = {column for _, member in posterior.members for column in coded_columns(member.gp, data)}
    times = {position for position, column in enumerate(data.columns or ()) if "datetime" in column.kind}
    subjects = {column for column in coded if FEWEST_SUBJECTS <= len(np.unique(data.X[:, column])) <= data.n / 2}
    for position in sorted((times | subjects).intersection(posterior.selected_inputs())) if times | subjects else ():
        name = data.input_names[position]
        yield (
            f"Held-out rows share their {name} with training rows, so the scores flatter predictions for a new "
            f"{name}: to judge those, hold out all the rows of some."
            if position in subjects
            else f"Held-out rows have neighbours in {name} on both sides, so the scores flatter forecasts: "
            "to judge those, hold out the latest rows."
        )


def _innermost(prediction: Prediction, values: Array) -> tuple[Prediction, Array]:
    """The heaviest member's, on the scale that it models."""
    if isinstance(prediction, MixturePrediction):
        return _innermost(prediction.members[0], values)
    if isinstance(prediction, ClippedPrediction):
        return _innermost(prediction.inner, values)
    if isinstance(prediction, WarpedPrediction):
        return prediction.unwarped, prediction.warp.forward(values)
    return prediction, values


def _in_errors(posterior: Posterior[Any], held: HeldOut) -> Iterator[str]:
    data, prediction, values = held.data, held.prediction, held.data.Y
    if isinstance(prediction, LatentPrediction) or data.m > MOST_OUTPUTS:
        return
    prediction, values = _innermost(prediction, values)
    errors = values - wide(prediction.mean)
    scores, is_plain = (
        errors / np.maximum(wide(prediction.std), 1e-300),
        not posterior.report or not posterior.report.noise,
    )
    wild = []
    found: list[str] = []
    for j, seen in enumerate(data.observed):
        # Errors that are a trifle beside the output's spread, as in a simulator's, are no reason for doubt.
        if seen.sum() < FEWEST_VALUES or not errors[seen, j].std() > 0.02 * values[seen, j].std():
            continue
        far = np.flatnonzero(seen)[detached(scores[seen, j])]
        wild += [(held.rows[row], j, data.Y[row, j]) for row in np.sort(far)]
        if not len(far):
            found += _patterns(data.rows(seen), j, scores[seen, j], is_plain)
    if wild:
        yield (
            f"Some values are far from what the other rows predict ({_cells(data, wild)}): "
            "check them, or limit their pull with likelihood='student_t'."
        )
    yield from found[:MOST_NAMED]


def _likeness(ordered: Array) -> Array:
    """Of consecutive scores along the last axis, in standard errors, if their correlation is large enough to matter."""
    products = ordered[..., 1:] * ordered[..., :-1]
    return agreement(products) * (products.mean(axis=-1) > 0.1 * np.mean(ordered**2))


def _patterns(data: Data, output: int, scores: Array, is_plain: bool) -> Iterator[str]:
    """Neighbours' left-out errors disagree, if anything, under the right model."""
    names, y, tests = data.input_names, data.output_names[output], 2 * math.log(data.m * (data.d + 1))
    signs, limit = np.clip(scores, *np.quantile(scores, [0.025, 0.975])), math.sqrt(8 + tests)
    signs -= signs.mean()
    shuffled = np.random.default_rng(0).permutation(data.n)
    along = _likeness(signs[shuffled][np.argsort(data.X[shuffled].T, axis=1, kind="stable")])
    if along.max() > limit:
        yield (
            f"The errors in {y} still follow a pattern along {names[along.argmax()]}: "
            "try a kernel with a further term in that input, such as a rougher or a periodic one."
        )
    elif _likeness(signs) > limit and not _is_sorted(data.Y[:, output]):
        yield (
            f"Consecutive rows have similar errors in {y}, as if they shared a subject or a time, so the scores "
            "flatter: add that as an input, and validate on whole blocks of rows."
        )
    if is_plain and (sizes := trends(data.X, scores)).max() > 18 + tests:
        yield (
            f"The errors in {y} change in size along {names[sizes.argmax()]}, so some intervals are too narrow: "
            "fit with noise='varying'."
        )
