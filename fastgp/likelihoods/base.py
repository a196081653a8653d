"""A likelihood is a log density. Everything else has a numerical default, which a formula may replace."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices, Mask
from fastgp.data.dataset import Data
from fastgp.likelihoods.quadrature import LEAST_VARIANCE, averaged, focused, hermite, log_softmax, special
from fastgp.lowering.program import Scope
from fastgp.lowering.scales import Guess, Guesses, Scales
from fastgp.parameters import Component

Triple = tuple[Array, Array, Array]

DIFFERENCE_STEP = 1e-2  # of a likelihood's scale
PARAMETER_STEP = 1e-4  # relative
LEAST_TAIL = 1e-300
# Central differences on seven points, for the first three derivatives.
STENCILS = np.array([[-1, 9, -45, 0, 45, -9, 1], [2, -27, 270, -490, 270, -27, 2], [1, -8, 13, 0, -13, 8, -1]]) / [
    [60],
    [180],
    [8],
]
SECANT_STEPS, MOST_STEPS, CLOSE_ENOUGH = 12, 60, 1e-9  # towards a quantile; the last as a normal deviate


class Lowered(NamedTuple):
    """One output's likelihood, and the slot or slots in θ of each of its parameters."""

    likelihood: Likelihood
    slots: dict[str, Any]

    def at(self, theta: Array) -> Likelihood:
        values = {name: theta[slot] for name, slot in self.slots.items()}
        return self.likelihood.at(**values) if values else self.likelihood


class Likelihood(Component):
    """p(y | f). A subclass needs only `log_density`. Every method works entry by entry, and broadcasts."""

    log_concave: ClassVar[bool] = False  # in f
    is_joint: ClassVar[bool] = False  # whether several functions, which share an input kernel, explain each value
    scale: float = 1.0  # the distance in f over which the density changes, for numerical derivatives

    def log_density(self, y: Array, f: Array) -> Array:
        raise NotImplementedError

    def derivatives(self, y: Array, f: Array) -> Triple:
        """The first three of the log density, in f."""
        step = DIFFERENCE_STEP * self.scale
        values = np.array([self.log_density(y, f + k * step) for k in range(-3, 4)])
        first, second, third = np.einsum("dk,k...->d...", STENCILS, values - values[3])
        return first / step, second / step**2, third / step**3

    def value_and_slope(self, y: Array, f: Array) -> tuple[Array, Array]:
        return self.log_density(y, f), self.derivatives(y, f)[0]

    def sensitivities(self, y: Array, f: Array) -> dict[str, Triple]:
        """For each parameter, the derivatives in it of the log density and of its first two derivatives in f."""
        found = {}
        for name, value in self.own_parameters().items():
            step = PARAMETER_STEP * (abs(value) or 1.0)
            ends = [self.at(**{name: value + change}) for change in (step, -step)]
            above, below = (np.array([end.log_density(y, f), *end.derivatives(y, f)[:2]]) for end in ends)
            found[name] = tuple((above - below) / (2 * step))
        return found

    def majorant(self, y: Array, f: Array) -> Array:
        """A curvature that is safe for Newton's method far from the mode."""
        return np.abs(self.derivatives(y, f)[1])

    def first_site(self, y: Array, mean: Array, variance: Array) -> Triple:
        """For an iteration to start from, given the prior of f: a precision, a slope, and the f where it has that."""
        return self.majorant(y, mean), self.derivatives(y, mean)[0], mean

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        """Roughly where in f the density of y peaks, and how widely. Quadrature puts more nodes there."""
        return np.zeros_like(y), np.inf

    def expected(self, y: Array, mean: Array, variance: Array) -> Triple:
        """E log p(y | f) for a normal f, and its derivatives in the mean and the variance."""
        return averaged(partial(self.value_and_slope, y), mean, variance)

    def expected_scores(self, y: Array, mean: Array, variance: Array) -> dict[str, Array]:
        """The derivatives of `expected` in the parameters."""
        z, weights = hermite()
        return self.averaged_scores(y, mean + np.sqrt(variance) * z, weights[:, None])

    def averaged_scores(self, y: Array, f: Array, weights: Array) -> dict[str, Array]:
        """The derivatives of the log density in the parameters, summed under weights over the first axis of f."""
        return {name: (weights * rows[0]).sum(axis=0) for name, rows in self.sensitivities(y, f).items()}

    def _tilted_nodes(self, y: Array, mean: Array, variance: Array) -> Triple:
        f, log_weights = focused(mean, variance, *self.peak(y))
        log_weights, total = log_softmax(log_weights + self.log_density(y, f))
        return f, np.exp(log_weights), total

    def tilted(self, y: Array, mean: Array, variance: Array) -> Triple:
        """log E p(y | f) for a normal f, and its derivatives in the mean and the variance."""
        f, weights, total = self._tilted_nodes(y, mean, variance)
        variance = np.maximum(variance, LEAST_VARIANCE)
        pull = (f - mean) / variance
        return total, (weights * pull).sum(axis=0), 0.5 * ((weights * pull**2).sum(axis=0) - 1 / variance)

    def matched(self, y: Array, mean: Array, variance: Array, least_kept: float = 1e-14) -> Triple:
        """log E p(y | f), and the precision and the slope at `mean` of the site that moves a normal f as p does."""
        mass, slope, by_variance = self.tilted(y, mean, variance)
        bend = np.maximum(slope**2 - 2 * by_variance, 0)
        kept = np.maximum(1 - variance * bend, least_kept)  # of the variance
        return mass, bend / kept, slope / kept

    def tilted_scores(self, y: Array, mean: Array, variance: Array) -> dict[str, Array]:
        """The derivatives of `tilted` in the parameters."""
        return self.averaged_scores(y, *self._tilted_nodes(y, mean, variance)[:2])

    def moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """The mean and the variance of an observation, for a normal f."""
        raise ValueError(
            f"{type(self).__name__} does not define moments(mean, variance), so the mean and std of an observation "
            "are unknown; use latent_mean, latent_std or log_density"
        )

    def cdf(self, y: Array, f: Array) -> Array:
        raise ValueError(f"{type(self).__name__} does not define cdf(y, f), which intervals and censoring need")

    def tail(self, y: Array, f: Array, side: float) -> Array:
        """The probability of at most y on side −1, and of at least y on side +1."""
        return self.cdf(y, f) if side < 0 else 1 - self.cdf(y, f)

    def averaged_cdf(self, y: Array, mean: Array, variance: Array) -> Array:
        """For a normal f."""
        f, log_weights = focused(mean, variance, *self.peak(y))
        return (np.exp(log_weights) * self.cdf(y, f)).sum(axis=0)

    def quantile(self, probability: float, mean: Array, variance: Array) -> Array:
        """Of an observation, for a normal f: secant steps on the cdf as a normal deviate, or else bisections."""
        (low, high), ndtri = self.bracket(probability, mean, variance), special().ndtri
        aim, last, last_gap = np.full((3, len(mean)), np.nan)
        for step in range(MOST_STEPS):
            y = self.trial(low, high, aim if step < SECANT_STEPS else low)
            if not len(rows := np.flatnonzero((low < y) & (y < high))):
                break
            y = y[rows]
            below = self.among(rows).averaged_cdf(y, mean[rows], variance[rows])
            gap = ndtri(np.minimum(below, 1)) - ndtri(probability)
            low[rows], high[rows] = (
                np.where(gap < CLOSE_ENOUGH, y, low[rows]),
                np.where(gap > -CLOSE_ENOUGH, y, high[rows]),
            )
            with np.errstate(all="ignore"):
                aim[rows] = y - gap * (y - last[rows]) / (gap - last_gap[rows])
            last[rows], last_gap[rows] = y, gap
        return high

    def bracket(self, probability: float, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Values on each side of a quantile, by Chebyshev's inequality."""
        centre, spread = self.moments(mean, variance)
        reach = np.sqrt(spread / min(probability, 1 - probability))
        return centre - reach, centre + reach

    def trial(self, low: Array, high: Array, aim: Array) -> Array:
        """A value to try between two others: `aim` if that is, or else the middle."""
        return np.where((low < aim) & (aim < high), aim, (low + high) / 2)

    def impossible(self, y: Array) -> tuple[Mask, str]:
        """Which values cannot be observed, and what was expected."""
        return np.zeros(y.shape, dtype=bool), ""

    def latent_guess(self, y: Array) -> Array:
        """Values with roughly the level and the spread of f, from which a fit takes its starts and units."""
        started = self.at(**{name: 1.0 for name, value in self.own_parameters().items() if value is None})
        with np.errstate(all="ignore"):
            candidates = [np.log(y + 0.5), y, standardised(y)]
            fits = [np.sum(started.log_density(y, f)) for f in candidates]
        best = int(np.argmax(np.nan_to_num(fits, nan=-np.inf)))
        return candidates[best]

    def guess_without(self, y: Array, offset: Array) -> Array:
        """`latent_guess` for the part of f that is not the offset."""
        return self.latent_guess(y) - offset

    def latent_guesses(self, data: Data) -> Data:
        """The data with `latent_guess` in place of Y."""
        guesses = data.Y.copy()
        for j, (part, seen) in enumerate(zip(self.per_output(data.m), data.observed, strict=True)):
            y, beside = data.Y[seen, j], {kind: values[seen, j] for kind, values in data.per_value.items()}
            part = part.with_trials(beside["trials"]) if "trials" in beside else part
            guesses[seen, j] = part.guess_without(y, beside["offset"]) if "offset" in beside else part.latent_guess(y)
        return replace(data, Y=guesses)

    def latent_data(self, data: Data) -> Data:
        """The data with a column of Y for each latent function."""
        return data

    def with_noise(self, noise: Any) -> Likelihood:
        """The likelihood holding the noise that was given to the GP."""
        raise ValueError(f"noise has no meaning for the likelihood {self!r}; leave it unset")

    def guess(self, scales: Scales) -> Guesses:
        """How to search for each parameter."""
        guesses = {}
        for name, value in self.own_parameters().items():
            start = np.ones(()) if value is None else value
            is_real = self.__dataclass_fields__[name].metadata["domain"] == "real"
            guesses[name] = Guess(start, 1.0, "real", width=10.0) if is_real else scales.ratio(start, np.inf)
        return guesses

    def with_trials(self, trials: Array) -> Likelihood:
        """The likelihood of values that have so many trials each, if it counts trials at all."""
        return self

    def among(self, positions: Indices) -> Likelihood:
        """That of some of those values."""
        return self

    def censored(self, side: float) -> Likelihood:
        """That of a value which is only a limit; see `tail`."""
        return Tail(self, side)

    def split(self, beside: Mapping[str, Array]) -> Iterator[tuple[Likelihood, Indices]]:
        """The likelihoods of values that have these per-value data, each with the positions of its values."""
        count = len(next(iter(beside.values())))
        sides, powers = beside.get("censored", np.zeros(count)), beside.get("weights", np.ones(count))
        whole = self.with_trials(beside["trials"]) if "trials" in beside else self
        blurs = beside.get("blur", np.zeros(count))
        for side, is_tempered, is_blurred in itertools.product((0, -1, 1), (False, True), (False, True)):
            is_such = (sides == side) & ((powers != 1) == is_tempered) & ((blurs > 0) == is_blurred)
            if len(positions := np.flatnonzero(is_such)):
                part = whole.among(positions).censored(side) if side else whole.among(positions)
                part = Blurred(part, blurs[positions]) if is_blurred else part
                yield Tempered(part, powers[positions]) if is_tempered else part, positions

    def per_output(self, m: int) -> list[Likelihood]:
        return [self] * m

    def lower(self, scope: Scope) -> list[Lowered]:
        """For each output. A parameter is one number for all of them, or one for each."""
        slots = {name: scope.per_output(name, (), (scope.m,)) for name in self.own_parameters()}
        return [Lowered(self, {name: own[j % len(own)] for name, own in slots.items()}) for j in range(scope.m)]


@dataclass(frozen=True, eq=False, repr=False)
class Tail(Likelihood):
    """Another likelihood's `tail`, with that one's parameters."""

    whole: Likelihood
    side: float

    def check(self) -> None:
        self._settle(scale=self.whole.scale)

    def own_parameters(self) -> dict[str, Any]:
        return self.whole.own_parameters()

    def at(self, **values: Any) -> Tail:
        return Tail(self.whole.at(**values), self.side)

    def log_density(self, y: Array, f: Array) -> Array:
        """So far out that a tail underflows, nearly all of it is at y."""
        tail = self.whole.tail(y, f, self.side)
        return np.where(tail > LEAST_TAIL, np.log(np.maximum(tail, LEAST_TAIL)), self.whole.log_density(y, f))

    def first_site(self, y: Array, mean: Array, variance: Array) -> Triple:
        return self.whole.first_site(y, mean, variance)

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        return self.whole.peak(y)


@dataclass(frozen=True, eq=False, repr=False)
class Blurred(Likelihood):
    """Another likelihood of f plus normal noise of known variances, as at rows with missing inputs."""

    whole: Likelihood
    variance: Array

    def _total(self, variance: Array | float) -> Array:
        """Quadrature cannot differentiate in a variance that is next to nothing."""
        return variance + np.maximum(self.variance, (0.1 * DIFFERENCE_STEP * self.whole.scale) ** 2)

    def tilted(self, y: Array, mean: Array, variance: Array | float) -> Triple:
        if mean.ndim > 1:
            return tuple(np.stack([self.tilted(y, row, variance) for row in mean], axis=1))
        return self.whole.tilted(y, mean, self._total(variance))

    def tilted_scores(self, y: Array, mean: Array, variance: Array | float) -> dict[str, Array]:
        return self.whole.tilted_scores(y, mean, self._total(variance))

    def averaged_scores(self, y: Array, f: Array, weights: Array) -> dict[str, Array]:
        each = [self.tilted_scores(y, row, 0.0) for row in f]
        return {name: np.einsum("qn,q...n->...n", weights, [scores[name] for scores in each]) for name in each[0]}

    def sensitivities(self, y: Array, f: Array) -> dict[str, Triple]:
        step = DIFFERENCE_STEP * np.sqrt(self._total(0.0))
        low, at, high = (self.tilted_scores(y, f + change, 0.0) for change in (-step, 0.0, step))
        return {k: (at[k], (high[k] - low[k]) / (2 * step), (high[k] - 2 * at[k] + low[k]) / step**2) for k in at}

    def log_density(self, y: Array, f: Array) -> Array:
        return self.tilted(y, f, 0.0)[0]

    def value_and_slope(self, y: Array, f: Array) -> tuple[Array, Array]:
        return self.tilted(y, f, 0.0)[:2]

    def derivatives(self, y: Array, f: Array) -> Triple:
        step = DIFFERENCE_STEP * np.sqrt(self._total(0.0))
        _, slopes, by_variance = self.tilted(y, np.array([f - step, f, f + step]), 0.0)
        bends = 2 * by_variance - slopes**2  # by the heat equation
        return slopes[1], bends[1], (bends[2] - bends[0]) / (2 * step)

    def majorant(self, y: Array, f: Array) -> Array:
        return 1 / (self.variance + 1 / np.maximum(self.whole.majorant(y, f), LEAST_VARIANCE))

    def first_site(self, y: Array, mean: Array, variance: Array) -> Triple:
        precision, slope, f = self.whole.first_site(y, mean, variance + self.variance)
        return precision / (1 + precision * self.variance), slope / (1 + precision * self.variance), f

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        centre, width = self.whole.peak(y)
        return centre, np.sqrt(width**2 + self.variance)


@dataclass(frozen=True, eq=False, repr=False)
class Tempered(Likelihood):
    """Another likelihood to a power, for the integrals that are not linear in a log density."""

    whole: Likelihood
    power: Array

    def log_density(self, y: Array, f: Array) -> Array:
        return self.power * self.whole.log_density(y, f)

    def averaged_scores(self, y: Array, f: Array, weights: Array) -> dict[str, Array]:
        return self.whole.averaged_scores(y, f, self.power * weights)

    def peak(self, y: Array) -> tuple[Array, Array | float]:
        centre, width = self.whole.peak(y)
        return centre, width / np.sqrt(self.power)


def standardised(values: Array) -> Array:
    return (values - values.mean()) / (values.std() or 1.0)


@dataclass(frozen=True, eq=False, repr=False)
class Custom(Likelihood):
    """A likelihood from a function log_density(y, f) that broadcasts. Its derivatives are taken numerically."""

    function: Callable[[Array, Array], Any]
    scale: float = 1.0

    def check(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function is {self.function!r}; expected a function log_density(y, f)")
        if not isinstance(self.scale, int | float) or not 0 < self.scale < np.inf:
            raise ValueError(f"scale is {self.scale!r}; expected a positive distance in f")

    def log_density(self, y: Array, f: Array) -> Array:
        values, shape = np.asarray(self.function(y, f), dtype=np.float64), np.broadcast(y, f).shape
        if values.shape != shape:
            raise ValueError(f"the likelihood's log density gave shape {values.shape}; expected {shape}, one per value")
        return values
