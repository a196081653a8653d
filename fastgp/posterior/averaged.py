"""A weighted average of models on the same data. They may differ in their kernels and their warps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastgp.aliases import RowOrCell, TableLike
from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.data.tables import wide
from fastgp.posterior.conditioned import Conditioned, Query
from fastgp.posterior.distributions.mixture import average, deviations, mixed_std, mixture
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.prediction import Prediction
from fastgp.solvers.protocol import Factorisation

if TYPE_CHECKING:
    from fastgp.posterior.base import Posterior


class Averaged(Conditioned):
    """The heaviest member, which comes first, gives the report and the log likelihood."""

    def __init__(self, members: Sequence[tuple[float, Posterior[Any]]]) -> None:
        self.members, self.parts = members, [member.conditioned for _, member in members]
        self.weights = np.array([weight for weight, _ in members])
        super().__init__(self.parts[0].model, self.parts[0].data, self.parts[0].report)

    def _average(self, compute: Callable[[Conditioned], Any]) -> Any:
        return average(self.weights, map(compute, self.parts))

    def _mixture(self, predictions: Iterable[Prediction]) -> Prediction:
        return mixture(self.weights, list(predictions))

    @property
    def factorisations(self) -> list[Factorisation]:
        return [found for part in self.parts for found in part.factorisations]

    @property
    def log_likelihood(self) -> float:
        return self.parts[0].log_likelihood

    @property
    def classes(self) -> list[np.ndarray | None]:
        return self.parts[0].classes

    def read_outputs(self, name: str, Y: TableLike, rows: int, partial: bool = False) -> Array:
        return self.parts[0].read_outputs(name, Y, rows, partial)

    def _unrefuted(self, Y: Array) -> Averaged:
        """Without the members whose warps rule these values out."""
        kept = [(w, one) for w, one in self.members if one.conditioned.allows(Y)] or self.members
        total = sum(weight for weight, _ in kept)
        return Averaged([(weight / total, member) for weight, member in kept])

    def extended(self, data: Data) -> Averaged:
        return Averaged([(weight, member.extended(data)) for weight, member in self._unrefuted(data.Y).members])

    def predict(self, query: Query) -> Prediction:
        kept = self if query.given is None else self._unrefuted(query.given)
        return kept._mixture(part.predict(query) for part in kept.parts)

    def impute(self) -> Prediction:
        return self._mixture(part.impute() for part in self.parts)

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        """Each member is corrected by its own optimism."""
        each = (part.report.optimism if part.report and optimism != 1 else optimism for part in self.parts)
        return self._mixture(part.loo(by, own) for part, own in zip(self.parts, each, strict=True))

    def mean(self, X: Array) -> Array:
        return self._average(lambda part: part.mean(X))

    def latent_mean(self, X: Array) -> Array:
        return self._average(lambda part: part.latent_mean(X))

    def covariance(self, X: Array, Z: Array | None, noise: bool) -> Array:
        def gaps(points: Array) -> Array:
            means = [wide(part.mean(points) if noise else part.latent_mean(points)).T.ravel() for part in self.parts]
            return np.sqrt(self.weights)[:, None] * deviations(self.weights, means)

        found = self.weights[0] * self.parts[0].covariance(X, Z, noise)  # first, since it refuses too large a one
        for weight, part in zip(self.weights[1:], self.parts[1:], strict=True):
            found += weight * part.covariance(X, Z, noise)
        left = gaps(X)
        found += left.T @ (left if Z is None else gaps(Z))
        return found

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        return self.shifted_sample(Query(X), count, rng, noise, exact)

    def shifted_sample(self, query: Query, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        """Each draw is one member's."""
        shares = zip(self.parts, rng.multinomial(count, self.weights), strict=True)
        draws = [part.shifted_sample(query, int(own), rng, noise, exact) for part, own in shares if own]
        return rng.permutation(np.concatenate(draws))

    def gradient(self, X: Array) -> Gradient:
        X, each = X.copy(), [part.gradient(X) for part in self.parts]

        def of_std() -> Array:
            predictions = [part.predict(Query(X)) for part in self.parts]
            means, stds = (
                [getattr(p, name)[..., None] for p in predictions] for name in ("_function_mean", "latent_std")
            )
            slopes = (own.mean if own._function_mean is None else own._function_mean() for own in each)
            terms = zip(each, stds, deviations(self.weights, means), slopes, strict=True)
            half = average(self.weights, (std * own.latent_std + gap * slope for own, std, gap, slope in terms))
            return half / np.maximum(mixed_std(self.weights, means, stds), 1e-300)

        return Gradient(average(self.weights, (own.mean for own in each)), of_std)

    def output_correlation(self) -> Array:
        return self._average(lambda part: part.output_correlation())

    def relevance(self) -> Array:
        return self._average(lambda part: part.relevance())

    def relevance_by_chance(self) -> float:
        """It follows the error, and an average's is about its best member's."""
        return min(part.relevance_by_chance() for part in self.parts)
