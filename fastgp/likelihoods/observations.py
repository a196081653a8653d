"""The observed cells, each under its likelihood and with the data that came beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices
from fastgp.data.dataset import Data
from fastgp.likelihoods.base import Likelihood, Triple
from fastgp.likelihoods.model import LatentModel


class Part(NamedTuple):
    likelihood: Likelihood
    slots: dict[str, Any]
    cells: Indices | slice


class Observations:
    """The cells in stacked order, at one θ. The methods are a likelihood's, of f without the offset.

    A weight multiplies a log density. `tilted` and `matched` are not linear in that, so they are of one among a
    value's `copies`, and only a weight below one tempers them.
    """

    def __init__(self, model: LatentModel, theta: Array, data: Data) -> None:
        self.seen, self.size = data.observed, len(theta)
        self.y, self.beside = data.Y.T[self.seen], {kind: each.T[self.seen] for kind, each in data.per_value.items()}
        self.offset, self.weights = self.beside.pop("offset", None), self.beside.pop("weights", 1.0)
        if data.repeats is not None:
            self.weights = self.weights * np.broadcast_to(data.repeats, self.seen.shape)[self.seen]
        self.copies = 1.0 if isinstance(self.weights, float) else np.maximum(self.weights, 1.0)
        # A joint likelihood sees all of a row's cells at once, with its functions along the first axis.
        self.shape = (model.m, -1) if model.is_joint else (-1,)
        counts = [len(self.y)] if model.is_joint else self.seen.sum(axis=1).tolist()
        self.outputs = [
            Part(part.at(theta), part.slots, slice(end - count, end))
            for part, count, end in zip(model.likelihoods, counts, accumulate(counts), strict=False)
        ]
        self.parts = list(self._parts(self.beside))

    def _parts(self, beside: dict[str, Array]) -> Iterator[Part]:
        if not beside or not len(self.y):
            yield from self.outputs
            return
        for likelihood, slots, cells in self.outputs:
            for own, among in likelihood.split({kind: values[cells] for kind, values in beside.items()}):
                yield Part(own, slots, cells.start + among)  # type: ignore[union-attr]

    @cached_property
    def _tempered(self) -> list[Part]:
        if isinstance(self.weights, float) or self.weights.min(initial=1) >= 1:
            return self.parts
        return list(self._parts(self.beside | {"weights": self.weights / self.copies}))

    def _arguments(self, cells: Indices | slice, f: Array, *more: Array) -> list[Array]:
        shifted = f if self.offset is None else f + self.offset
        return [array[cells].reshape(self.shape) for array in (self.y, shifted, *more)]

    def _each(self, parts: list[Part], method: str, *arrays: Array) -> Any:
        if len(parts) == 1 and len(self.shape) == 1 and self.offset is None:  # small fits are mostly overhead
            return getattr(parts[0].likelihood, method)(self.y, *arrays)
        found = [np.asarray(getattr(part, method)(*self._arguments(cells, *arrays))) for part, _, cells in parts]
        joined = np.empty((*found[0].shape[: -len(self.shape)], len(self.y)))
        for part, values in zip(parts, found, strict=True):
            joined[..., part.cells] = values.reshape(*joined.shape[:-1], -1)
        return joined

    def _weighted(self, method: str, *arrays: Array) -> Any:
        found = self._each(self.parts, method, *arrays)
        return found if isinstance(self.weights, float) else self.weights * np.asarray(found)

    def log_density(self, f: Array) -> Array:
        return self._weighted("log_density", f)

    def derivatives(self, f: Array) -> Triple:
        return self._weighted("derivatives", f)

    def majorant(self, f: Array) -> Array:
        return self._weighted("majorant", f)

    def expected(self, mean: Array, variance: Array) -> Triple:
        return self._weighted("expected", mean, variance)

    def first_site(self, mean: Array, variance: Array) -> Triple:
        W, slope, f = self._each(self.parts, "first_site", mean, variance)
        return self.weights * W, self.weights * slope, f if self.offset is None else f - self.offset

    def tilted(self, mean: Array, variance: Array) -> Triple:
        return self._each(self._tempered, "tilted", mean, variance)

    def matched(self, mean: Array, variance: Array) -> Triple:
        return self._each(self._tempered, "matched", mean, variance)

    def scores(self, method: str, arrays: Sequence[Array], shares: Array | None = None) -> Array:
        """(2, slots): sums over cells of derivatives in the likelihoods' parameters, and of their squares.

        The first row is a gradient, and the second stands in for its curvature. `shares` combine `sensitivities`.
        """
        found = np.zeros((2, self.size))
        parts, weights = (self._tempered, self.copies) if method == "tilted_scores" else (self.parts, self.weights)
        for part, slots, cells in parts:
            for name, rows in (getattr(part, method)(*self._arguments(cells, *arrays)) if slots else {}).items():
                scores = rows if shares is None else np.einsum("kn,k...n->...n", shares[:, cells], rows)
                weighted = scores * (weights[cells] if isinstance(weights, np.ndarray) else weights)
                found[:, slots[name]] += np.array([weighted.sum(axis=-1), (weighted * scores).sum(axis=-1)])
        return found
