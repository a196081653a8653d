"""Learning a fit's noise profile, and fitting again with each value weighed by it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.data.tables import wide
from fastgp.fitting.noise_profile import NoiseProfile
from fastgp.fitting.options import Fitted, Options
from fastgp.noise.errors import Errors, innermost, with_errors
from fastgp.noise.sizes import DEGREES, Sizes, fit_sizes, log_density
from fastgp.posterior.residuals import FEWEST_VALUES, peakedness, trends
from fastgp.selection.policy import POLICY
from fastgp.solvers.choice import allows_any_kernel

TURNS = 2  # of weighing the values and fitting again
MOST_PRECISION = 30.0  # to the power of the turn
FAR = 3.0  # standard deviations, beyond which a value loses weight
LEAST_NOISE = 0.15  # its share of the predictive variance, for weights to matter
LEAST_WARPED_DF = 4
SHIFTS = (0.0, -0.1, -0.2, -0.3, -0.45, -0.6)  # of the log variances of an average's members
MOST_OPTIMISM = 1.15
MOST_REFITTED = 2500  # values. With more, weighing them gains the mean too little for a second fit


class Account(NamedTuple):
    """A fit, its held-out errors, and the second model of their sizes for each output."""

    fitted: Fitted[Any]
    errors: list[Errors]
    sizes: list[Sizes]
    precisions: Array | None = None

    @property
    def log_density(self) -> float:
        return sum(own.log_density for own in self.sizes)

    @property
    def squared_errors(self) -> Array:
        return np.array([np.mean(own.error**2) for own in self.errors])

    def profile(self) -> NoiseProfile:
        lines = [(j, line) for j, own in enumerate(self.sizes) for line in own.lines]
        knots = np.full((len(lines), max((len(line.knots) for _, line in lines), default=0)), np.nan)
        heights, d = np.zeros(knots.shape), self.errors[0].features.shape[1] - 1
        for row, (_, line) in enumerate(lines):
            knots[row, : len(line.knots)], heights[row, : len(line.knots)] = line.knots, line.heights
        features = np.array([(j, line.column if line.column < d else -1) for j, line in lines], float).reshape(-1, 2)
        level, reach = np.array([(own.level, own.reach) for own in self.sizes]).T
        return NoiseProfile(features, knots, heights, level, reach, self.sizes[0].df, self.precisions)


def _shows_signs(errors: Errors, outputs: int) -> bool:
    """A cheap screen, which plain noise passes about once in twenty times."""
    if len(errors.error) < 1.5 * FEWEST_VALUES:
        return False
    scores, tests = errors.scores, 2 * math.log(outputs)
    limit = 9 + tests + 2 * math.log(errors.features.shape[1])
    return peakedness(scores) > math.sqrt(4 + tests) or trends(errors.features, scores).max() > limit


def _is_worth_trying(fitted: Fitted[Any], errors: list[Errors], data: Data) -> bool:
    """Left-out rows mislead where the parameters are many, and say little of gaps that other outputs will fill."""
    is_telling = fitted.report.optimism < MOST_OPTIMISM and (data.m == 1 or data.count > 0.98 * data.Y.size)
    return is_telling and any(_shows_signs(own, data.m) for own in errors)


def _plain_log_density(errors: Errors) -> float:
    """With the variances at their best common scale."""
    variance = (errors.latent + errors.noise + errors.known) * np.mean(errors.scores**2) + 1e-300
    return log_density(errors.error**2, variance, math.inf).sum() - 1


def _sizes(fitted: Fitted[Any], errors: list[Errors], data: Data, is_weighted: bool) -> list[Sizes]:
    """The outputs share their tails. Once the fit has weighed the values, its own variance may be right as it is."""
    least = 0 if fitted.prior.warp is None else LEAST_WARPED_DF  # since the variance then moves the mean

    def best(own: Errors, degrees: list[float]) -> Sizes:
        reaches = [float(own.latent.max()), 0.0][: 1 + is_weighted]
        if np.median(own.latent / (own.noise + 1e-300)) < LEAST_NOISE:  # the choice hardly matters
            reaches = reaches[-1:]
        found = (fit_sizes(own, reach, data.categorical_columns, degrees) for reach in reaches)
        return max(found, key=lambda sizes: sizes.log_density)

    each = [best(own, [df for df in DEGREES if df >= least]) for own in errors]
    df = sorted(sizes.df for sizes in each)[(len(each) - 1) // 2]
    return [sizes if sizes.df == df else best(own, [df]) for own, sizes in zip(errors, each, strict=True)]


def _precisions(account: Account, data: Data, turn: int) -> Array:
    """They average a variance of one. No value may count for too many others, and one far out in a tail counts less."""
    variances = np.ones(data.Y.shape)
    if sum(len(own.rows) for own in account.errors) < data.count:
        plain = innermost(account.fitted, data)
        variances = account.profile().factors(plain.data.X, wide(plain.mean(plain.data.X)))
    for own, errors, sizes in zip(variances.T, account.errors, account.sizes, strict=True):
        squares = errors.error**2 / errors.variance(sizes.factors, sizes.reach)
        own[errors.rows] = sizes.factors * np.maximum(1, squares / FAR**2)
        own[:] = np.maximum(own / sizes.factors.mean(), MOST_PRECISION**-turn)
    return 1 / variances


def _refitted(before: Fitted[Any], data: Data, options: Options, precisions: Array) -> Account:
    plain = innermost(before, data)
    found = plain.gp.learn(plain.data.with_precisions(precisions), replace(options.continued(), is_default=False))
    report = replace(
        found.report, choices=before.report.choices, optimism=before.report.optimism, searched=before.report.searched
    )
    report = replace(report, support=before.report.support, noise=NoiseProfile.flat(data.m, precisions))
    prior = found.prior.replace(warp=before.prior.warp).at(filler=before.prior.filler)
    return _account(replace(found, prior=prior, report=report), data, precisions)


def _may_refit(account: Account, data: Data, is_asked: bool) -> bool:
    """Unequal weights would cost several outputs their Kronecker structure, and mean nothing without noise."""
    prior = account.fitted.prior
    if np.ndim(prior.noise) > 1 or not allows_any_kernel(prior.solver):
        return False
    shares = [np.median(own.noise / (own.noise + own.latent + 1e-300)) for own in account.errors]
    return is_asked or data.m == 1 and data.count <= MOST_REFITTED and shares[0] > LEAST_NOISE


def _account(fitted: Fitted[Any], data: Data, precisions: Array | None = None) -> Account:
    fitted, errors = with_errors(fitted, data)
    return Account(fitted, errors, _sizes(fitted, errors, data, precisions is not None), precisions)


def _leading(first: Account, data: Data, options: Options, is_asked: bool) -> Account:
    best = first
    for turn in range(1, 1 + TURNS * _may_refit(first, data, is_asked)):
        found = _refitted(best.fitted, data, options, _precisions(best, data, turn))
        harms_mean = not is_asked and np.any(found.squared_errors > POLICY.worse * first.squared_errors)
        if harms_mean or not found.fitted.report.converged or found.log_density < best.log_density + POLICY.margin:
            break
        is_settled, best = found.log_density < best.log_density + POLICY.noise_margin, found
        if is_settled:
            break
    return best


def _following(fitted: Fitted[Any], leader: Account, data: Data, options: Options) -> Account:
    """Another member of an average takes the leader's weights, if it models the same values."""
    if leader.precisions is not None and repr(fitted.prior.warp) == repr(leader.fitted.prior.warp):
        found = _refitted(
            fitted, data, replace(options, tolerance=options.tolerance or POLICY.rough), leader.precisions
        )
        if found.fitted.report.converged:
            return found
    return _account(fitted, data)


def _narrowed(weights: list[float], accounts: list[Account]) -> list[Account]:
    """An average errs less than its members, and has their disagreement too, so each needs less noise than alone."""
    if len({repr(one.fitted.prior.warp) for one in accounts}) > 1:
        return accounts

    def score(shift: float) -> float:
        each = [
            np.concatenate([sizes.left_out(errors, shift) for sizes, errors in zip(one.sizes, one.errors, strict=True)])
            for one in accounts
        ]
        return float(np.logaddexp.reduce(np.log(weights)[:, None] + each).sum())

    shift = max(SHIFTS, key=score)
    return [one._replace(sizes=[own._replace(level=own.level + shift) for own in one.sizes]) for one in accounts]


def with_noise_profile(
    fitted: Fitted[Any], errors: list[Errors], data: Data, options: Options, is_asked: bool
) -> Fitted[Any]:
    """The fit itself, unless a profile was asked for or clearly helps the heaviest member, whose errors these are."""
    if not all(own.error.any() for own in errors) or not (is_asked or _is_worth_trying(fitted, errors, data)):
        return fitted
    weights, (heaviest, *others) = map(list, zip(*fitted.members, strict=True))
    first = _account(heaviest, data)
    if not is_asked and first.log_density < sum(map(_plain_log_density, first.errors)) + POLICY.noise_margin:
        return fitted
    accounts = [leader := _leading(first, data, options, is_asked)]
    if others:
        accounts = _narrowed(weights, [leader, *(_following(one, leader, data, options) for one in others)])
    found = (replace(one.fitted, report=replace(one.fitted.report, noise=one.profile())) for one in accounts)
    return Fitted.averaging(zip(weights, found, strict=True))
