"""One given model on one data set: its starting values, and the coordinates in which they move."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.fitting.coordinates import Coordinates, WhitenedMean
from fastgp.fitting.options import Options
from fastgp.fitting.prior import AnyPrior, Prior
from fastgp.inference.choice import method_for
from fastgp.likelihoods.classes import Labels
from fastgp.lowering.scales import Guess, Guesses
from fastgp.parameters import Parameter

TOLERANCE = 0.01  # nats
# With more parameters the tolerance grows, to a small part of the half nat by which the data's noise moves each.
NATS_PER_PARAMETER = 0.002

# The default prior for labels. One says little, so length scales that are left free fit the labels' accidents.
LABEL_LENGTHS = {"centre": 0.5, "width": 1.4}
# Under a wide prior the mode is far nearer to the boundary than the mean is, and every probability tends to a half.
# And left-out labels that are all on the right side would reward a signal without end.
LABEL_SIGNAL_WIDTHS = {"mode": 0.6, "loo": 1.5}


def label_outputs(prior: Prior, m: int) -> list[bool]:
    return [isinstance(part, Labels) for part in prior.likelihood.per_output(m)] if prior.is_latent else [False] * m


class Problem(Generic[AnyPrior]):
    """Units, starts and priors come from all the rows, so a point u means the same on any subset of them."""

    def __init__(self, prior: AnyPrior, data: Data, options: Options) -> None:
        self.asked, prior = prior, prior.for_outputs(data.m)
        if (kernel := prior.kernel.for_fitting(data.m)) is not prior.kernel:
            prior = prior.replace(kernel=kernel)
        self.data, self.options, self.scales = data, options, prior.scales(data)
        self.guesses = prior.guess(self.scales)
        starts, rules = {}, {}
        for prefix, part in prior.walk():
            for name in part.own_parameters():
                path, rule, value = prefix + name, part.own_rules.get(name), getattr(part, name)
                if value is None or isinstance(value, str):
                    rule = starts[path] = _started(rule, self.guesses[path].start)
                if rule is not None:
                    rules[path] = rule if options.priors or rule.prior != "default" else Parameter(bounds=rule.bounds)
        self.prior = prior.with_learned(starts)
        self.model, theta = self.prior.lower(data)
        if prior.is_latent:
            self.guesses |= self._label_priors()
        mean = self._whitened_mean(rules, theta, starts)
        self.coordinates = Coordinates(self.model.layout, theta, self.guesses, rules, mean)
        self.start = self.coordinates.locate(theta)
        self.is_warm = any(path not in starts for path in self.coordinates.spans)

    @cached_property
    def tolerance(self) -> float:
        if self.options.tolerance:
            return self.options.tolerance
        # Plain maximum likelihood gets compared with other tools' digits, and on few values steps are cheap.
        if not self.coordinates.precision.any():
            return min(TOLERANCE, 1e-9 * self.data.count**2)
        size = self.coordinates.size - len(self.coordinates.with_role("length"))  # those have plateaus to cross
        return max(TOLERANCE, NATS_PER_PARAMETER * size)

    def _label_priors(self) -> Guesses:
        prior, are_labels = self.prior, label_outputs(self.prior, self.data.m)
        changes: dict[str, dict[str, Any]] = {"length": LABEL_LENGTHS} if any(are_labels) else {}
        model: Any = self.model
        at_mode = all(are_labels) and method_for(model, self.data, prior.solver, prior.max_memory).centres_on_mode
        if all(are_labels) and (width := LABEL_SIGNAL_WIDTHS.get("mode" if at_mode else self.options.objective)):
            changes["signal"] = changes["loading"] = {"width": width}
        return {path: replace(g, **changes[g.role]) for path, g in self.guesses.items() if g.role in changes}

    def _whitened_mean(self, rules: dict[str, Parameter], theta: Array, unset: dict[str, Any]) -> WhitenedMean | None:
        """For a mean of several coefficients that are all free. Unset ones start, in θ, at their best values."""
        slots, layout = self.model.coefficients, self.model.layout
        if len(slots) == 1:
            return None
        paths = [path for path in layout.slots if path.startswith("mean.")]
        if any(rules[path].is_restrictive for path in paths if path in rules) or len(np.unique(slots)) < slots.size:
            return None
        mean = WhitenedMean.of(self.model, self.scales.spread.data)
        for path in paths:
            self.guesses[path] = Guess(0.0, np.sqrt(self.scales.y_variance).squeeze(), "real")
        if all(path in unset for path in paths):
            theta[slots] = mean.best
        return mean

    @cached_property
    def fresh_start(self) -> Array:
        """Where the fit would start if the user had given no values."""
        if not self.is_warm:
            return self.start
        layout, theta = self.model.layout, self.coordinates.base.copy()
        for path in self.coordinates.spans:
            theta[layout.slots[path]] = np.broadcast_to(self.guesses[path].start, layout.shapes[path]).ravel()
        if mean := self.coordinates.mean:
            theta[mean.slots] = mean.best
        return self.coordinates.locate(theta)

    def but(
        self, prior: AnyPrior | None = None, coordinates: Coordinates | None = None, options: Options | None = None
    ) -> Problem[AnyPrior]:
        """With another model of the same parameters, another prior on them, or other options."""
        other = copy.copy(self)
        if prior is not None:
            other.prior, other.model = prior, prior.lower(self.data)[0]
        other.coordinates, other.options = coordinates or self.coordinates, options or self.options
        return other

    def learned(self, theta: Array) -> AnyPrior:
        return self.prior.with_learned(self.model.layout.unpack(theta))


def _started(rule: Parameter | None, start: Any) -> Parameter:
    """An unset parameter gets the default prior, and keeps it in later fits."""
    if rule is None:
        return Parameter(start, prior="default")
    start = start if rule.bounds is None else np.clip(start, *rule.limits)
    return Parameter(start, rule.bounds, rule.prior or "default")
