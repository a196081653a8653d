"""Predictions of an `Autoregressive` model, which pass from each output to the next."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fastgp.arrays import Array, add_to_diagonals, blocks
from fastgp.linalg.memory import require_memory
from fastgp.lowering.model import NotJointlyNormal
from fastgp.posterior.conditioned import Conditioned, Query
from fastgp.posterior.distributions.elliptical import NormalPrediction
from fastgp.posterior.normal import NormalRegression
from fastgp.posterior.prediction import Prediction
from fastgp.posterior.relevance import shuffling_effects
from fastgp.solvers.conditionals import Moments
from fastgp.solvers.protocol import Factorisation

if TYPE_CHECKING:
    from fastgp.models.autoregressive import Autoregressive

PATHS = 32  # through the chain of outputs, where earlier ones are unknown


def with_columns(X: Array, more: Array) -> Array:
    return np.ascontiguousarray(np.column_stack([X, more]))


def _standard_paths(m: int) -> Array:
    """(PATHS, m) fixed normal draws in mirrored pairs, with exact variances and, if m allows, no correlation."""
    half = np.random.default_rng(0).normal(size=(PATHS // 2, m))
    half = np.linalg.qr(half)[0] if m <= len(half) else half / np.linalg.norm(half, axis=0)
    return np.sqrt(len(half)) * np.vstack([half, -half])


class Chain(Conditioned):
    """Predictions average over fixed paths through the unknown outputs.

    They are normal, with the paths' moments: a mixture of so few paths would have gaps where the noise is small.
    """

    model: Autoregressive

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "factorisations"}

    @cached_property
    def factorisations(self) -> Sequence[Factorisation]:
        return self.model.factorise_stages(self.data)

    @property
    def solver(self) -> str:
        return f"{super().solver}, in a chain"

    @property
    def exact(self) -> bool:
        return self.data.m == 1 and super().exact

    def _not_jointly_normal(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotJointlyNormal(
            "an Autoregressive posterior is not jointly normal, so it has no loo, covariance, gradient or "
            "output_correlation; use predict, impute or sample"
        )

    loo = covariance = gradient = output_correlation = _not_jointly_normal

    def _walk(self, X: Array, known: Array) -> tuple[Array, Array, Array, Array]:
        """Means, variances and latent variances (n, m), and the paths' values (PATHS, n, m)."""
        (n, m), origin = known.shape, np.broadcast_to(self.model.origin, known.shape[1])
        mean, (variance, latent), values = known.copy(), np.zeros((2, n, m)), np.tile(known, (PATHS, 1, 1))
        for position, (j, stage) in enumerate(zip(self.model.order, self.factorisations, strict=True)):
            earlier, wanted = list(self.model.order[:position]), np.isnan(known[:, j])
            is_certain = ~np.isnan(known[:, earlier]).any(axis=1)
            for rows, count in ((wanted & is_certain, 1), (wanted & ~is_certain, PATHS)):
                if not rows.any():
                    continue
                inputs = (values[:count, rows][:, :, earlier] - origin[earlier]).reshape(count * rows.sum(), position)
                moments = stage.predictor.moments(with_columns(np.tile(X[rows], (count, 1)), inputs))
                centres, variances = (part.reshape(count, -1) for part in moments)
                noise = stage.theta[stage.model.noise[0, 0]]
                mean[rows, j], latent[rows, j] = centres.mean(axis=0), variances.mean(axis=0) + centres.var(axis=0)
                variance[rows, j] = latent[rows, j] + noise
                values[:, rows, j] = centres + np.sqrt(variances + noise) * _standard_paths(m)[:, [position]]
        return mean, variance, latent, values

    def _path_covariance(self, X: Array, known: Array, added: Array | float) -> Array:
        _, variance, _, values = self._walk(X, known)
        offsets = values - values.mean(axis=0)
        offsets *= np.sqrt(variance / np.maximum(np.sum(offsets**2, axis=0), 1e-300))
        return add_to_diagonals(np.einsum("sbi,sbj->bij", offsets, offsets), added)

    def predict(self, query: Query) -> Prediction:
        X = query.X
        known = np.full((len(X), self.data.m), np.nan) if query.given is None else query.given.copy()
        mean, variance, latent = np.empty((3, *known.shape))
        for block in blocks(len(X), 4 * PATHS * (X.shape[1] + known.shape[1])):
            mean[block], variance[block], latent[block], _ = self._walk(X[block], known[block])
        added = 0.0 if query.y_var is None else query.y_var * np.isnan(known)
        covariance = partial(self._path_covariance, X.copy(), known, added)
        return NormalPrediction.of(Moments(mean, variance + added, latent, covariance), self.data)

    def latent_mean(self, X: Array) -> Array:
        return self.mean(X)

    def impute(self) -> Prediction:
        return self.predict(Query(self.data.X, self.data.y_var, self.data.Y))

    def _plugged_in(self, X: Array) -> Array:
        """Each output's mean at the means of the earlier ones."""
        found, origin = np.empty((len(X), self.data.m)), np.broadcast_to(self.model.origin, self.data.m)
        for j, stage in zip(self.model.order, self.factorisations, strict=True):
            found[:, j] = stage.predictor.mean(X)[:, 0]
            X = with_columns(X, found[:, j] - origin[j])
        return found

    def relevance(self) -> Array:
        return shuffling_effects(self._plugged_in, self.data)

    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        """Later outputs depend on the earlier ones' noisy values, so those are drawn even when not returned."""
        require_memory(8.0 * self.data.m * len(X) * count, f"sampling {count:,} draws at {len(X):,} points")
        draws, origin = np.empty((count, len(X), self.data.m)), np.broadcast_to(self.model.origin, self.data.m)
        parts = zip(self.model.stages, self.factorisations, strict=True)
        stages = [NormalRegression(gp, part.data, None, part) for gp, part in parts]
        for draw in draws:
            inputs = X
            for j, stage in zip(self.model.order, stages, strict=True):
                latent = stage.sample(inputs, 1, rng, False, exact).ravel()
                observed = latent + np.sqrt(stage.noise()[0, 0]) * rng.normal(size=len(latent))
                draw[:, j], inputs = observed if noise else latent, with_columns(inputs, observed - origin[j])
        return self.data.shaped(draws)
