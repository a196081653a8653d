"""A fit with what comes before and after its search: duplicates and wild values go first, and the noise is last."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastgp.arrays import Array, Indices, Mask
from fastgp.data.dataset import Data
from fastgp.fitting.noise_profile import NoiseProfile
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.prior import Prior
from fastgp.fitting.report import Report
from fastgp.noise.duplicates import one_copy
from fastgp.noise.errors import with_errors
from fastgp.noise.varying import with_noise_profile
from fastgp.noise.wild import confirmed, suspects
from fastgp.posterior.residuals import FEWEST_VALUES

Learn = Callable[[Any, Data, Options], Fitted[Any]]

FEW_ROWS = 1000  # on which starts and priors matter, so that a weight must be the row twice for them too
MOST_OUTPUTS = 24


def _cells(data: Data, chosen: Mask) -> Array:
    return np.column_stack([*np.nonzero(chosen), data.Y[chosen]])


def _without(data: Data, cells: Mask) -> Data:
    return replace(data, Y=np.where(cells, np.nan, data.Y)) if cells.any() else data


class _Screen:
    """Collects the wild values of some data. No suspect is tried twice."""

    def __init__(self, model: Any, data: Data, options: Options, learn: Learn) -> None:
        self.data, self.tried, self.wild = data, np.zeros(data.Y.shape, bool), np.zeros(data.Y.shape, bool)
        plain, quick = type(model)(max_memory=model.max_memory), replace(options, effort="quick", restarts=0)
        self.learn = lambda part: learn(plain, part, quick)

    def finds(self, output: int, rows: Indices, scores: Array) -> bool:
        accused = rows[suspects(scores)]
        if self.tried[accused, output].all():
            return False
        self.tried[accused, output] = True
        found = confirmed(_without(self.data, self.wild).outputs([output]), accused, self.learn)
        self.wild[found, output] = True
        return len(found) > 0


def _with_profiles(
    model: Any, data: Data, options: Options, learn: Learn, is_asked: bool, screens: bool
) -> tuple[Fitted[Any], Mask]:
    """Wild values are sought among the values themselves, before they can mislead the search, and in its errors."""
    screen, screens = _Screen(model, data, options, learn), screens and "weights" not in data.per_value
    for j, (y, seen) in enumerate(zip(data.less_offset().Y.T, data.observed, strict=True) if screens else ()):
        screen.finds(j, np.flatnonzero(seen), y[seen] - np.sort(y[seen])[seen.sum() // 2])
    for is_last in (not screens, True):
        fitted, errors = with_errors(learn(model, kept := _without(data, screen.wild), options), kept, False)
        if is_last or not sum(screen.finds(j, own.rows, own.scores) for j, own in enumerate(errors)):
            break
    return with_noise_profile(fitted, errors, kept, options, is_asked), screen.wild


def _on_all_rows(profile: NoiseProfile | None, origins: Indices, n: int) -> NoiseProfile | None:
    if profile is None or profile.precisions is None:
        return profile
    precisions = np.ones((n, profile.precisions.shape[1]))
    precisions[origins] = profile.precisions
    return replace(profile, precisions=precisions)


def fit_with_noise(
    model: Any, data: Data, options: Options, learn: Learn, earlier: Report | None
) -> tuple[Fitted[Any], Data]:
    """The fit, and the data that it is of: those given, with gaps for what it set aside.

    Unasked, it does any of this only where the user has left the kernel and the noise to the default, or where
    the `earlier` fit, from which the model came, did so.
    """
    if is_asked := isinstance(model, Prior) and isinstance(model.noise, str) and model.noise == "varying":
        model = model.replace(noise=None)
    is_free = isinstance(model, Prior) and model.kernel is None and model.noise is None and not model.own_rules
    is_usual = options.priors and options.objective == "evidence" and data.y_var is None
    is_free, earlier = is_free and is_usual, earlier if is_usual else None
    had_wild = earlier is not None and earlier.wild is not None
    kept = one_copy(data) if is_free else data
    aside: dict[str, Any] = {}
    rows, origins = kept, np.arange(data.n)
    if kept is not data:
        aside["repeated"] = _cells(data, data.observed.T & ~kept.observed.T)
        rows = kept.rows(origins := np.flatnonzero(kept.observed.any(axis=0)))
    if (repeated := rows.written_out(FEW_ROWS)) is not None:
        rows, origins = rows.repeating(repeated), origins[repeated]
    is_wanted = is_free or had_wild or earlier is not None and earlier.noise is not None
    is_wanted = is_wanted and options.effort != "quick" and not model.is_latent and data.m <= MOST_OUTPUTS
    if is_asked or is_wanted and rows.observed.sum(axis=1).min() >= FEWEST_VALUES:
        fitted, is_wild = _with_profiles(model, rows, options, learn, is_asked, model.kernel is None or had_wild)
        if is_wild.any():
            cells = np.zeros(data.Y.shape, bool)
            np.logical_or.at(cells, origins, is_wild)
            aside["wild"], kept = _cells(data, cells), _without(kept, cells)
    else:
        fitted = learn(model, rows, options)

    if earlier is not None:
        fitted = replace(fitted, report=replace(fitted.report, support=earlier.support))

    def of_all_rows(one: Fitted[Any]) -> Fitted[Any]:
        report = replace(one.report, noise=_on_all_rows(one.report.noise, origins, data.n), **aside)
        return replace(one, report=report, factorisation=one.factorisation if rows is data else None)

    if rows is data and not aside:
        return fitted, data
    return Fitted.averaging((weight, of_all_rows(one)) for weight, one in fitted.members), kept.owned()
