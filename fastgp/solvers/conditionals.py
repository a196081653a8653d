"""Predictions of training cells from the others: the missing ones, and each observed one left out."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgp.arrays import Array, Indices, add_to_diagonals, blocks
from fastgp.solvers.inexact import inverse_among
from fastgp.solvers.protocol import Factorisation


class Moments(NamedTuple):
    mean: Array  # (n, m)
    variance: Array  # of an observation
    latent_variance: Array
    output_covariance: Callable[[], Array]
    plug_in_variance: Array | None = None  # of an observation if the parameters were known, where they are not


def _row_noise(factorisation: Factorisation, rows: Indices | slice) -> Array:
    data, noise = factorisation.data, factorisation.theta[factorisation.model.noise]
    matrices = np.tile(noise, (len(data.X[rows]), 1, 1))
    if "copies" in data.per_value:
        matrices /= data.per_value["copies"][rows, :, None]
    return matrices if data.y_var is None else add_to_diagonals(matrices, data.y_var[rows])


def _diagonals(matrices: Array) -> Array:
    return np.maximum(np.einsum("bjj->bj", matrices), 0)


class Imputation:
    """y_missing = f_missing + A (y_seen − f_seen) + e in each row, where A regresses one noise on the other."""

    def __init__(self, factorisation: Factorisation, first_row: int) -> None:
        self.factorisation, self.first_row = factorisation, first_row
        self.Y = factorisation.data.Y[first_row:]
        self.missing = np.isnan(self.Y)
        self.rows = np.flatnonzero(self.missing.any(axis=1))

    def _jointly(self, rows: Indices) -> tuple[Array, Array, Array]:
        """The mean, the covariance and the latent variance of some rows."""
        factorisation, missing = self.factorisation, self.missing[rows]
        X, noise = factorisation.data.X[self.first_row + rows], _row_noise(factorisation, self.first_row + rows)
        mean, latent = factorisation.predictor.mean(X), factorisation.predictor.output_covariance(X)
        keep = np.eye(missing.shape[1])
        if factorisation.model.has_correlated_noise:
            softened = add_to_diagonals(noise.copy(), 1e-12 * _diagonals(noise) + 1e-300)
            slopes = noise @ inverse_among(softened, ~missing)
            mean = mean + np.einsum("bij,bj->bi", slopes, np.nan_to_num(self.Y[rows] - mean))
            keep = keep - slopes
        keep = keep * missing[:, :, None]
        return mean, keep @ (latent + noise) @ keep.transpose(0, 2, 1), _diagonals(latent)

    def moments(self) -> Moments:
        factorisation, m = self.factorisation, self.Y.shape[1]
        mean, variance, latent = np.zeros((3, *self.Y.shape))
        if factorisation.model.has_correlated_noise:
            for block in blocks(len(self.rows), 4 * m * m):
                rows = self.rows[block]
                mean[rows], covariance, latent[rows] = self._jointly(rows)
                variance[rows] = _diagonals(covariance)
        else:
            data = factorisation.data
            X = data.X[self.first_row + self.rows]
            mean[self.rows], latent[self.rows] = factorisation.predictor.moments_among(X, self.missing[self.rows])
            noise = factorisation.theta[factorisation.model.noise].diagonal()
            variance = latent + (
                noise / data.per_value["copies"][self.first_row :] if "copies" in data.per_value else noise
            )
            variance += 0 if data.y_var is None else data.y_var[self.first_row :]
        missing = self.missing
        return Moments(np.where(missing, mean, self.Y), variance * missing, latent * missing, self.output_covariance)

    def output_covariance(self) -> Array:
        covariance = np.zeros((*self.Y.shape, self.Y.shape[1]))
        covariance[self.rows] = self._jointly(self.rows)[1]
        return covariance


def leave_one_out(factorisation: Factorisation, by: str) -> Moments:
    """From P = C⁻¹ and α = Py: a left-out set S has mean y_S − P_SS⁻¹ α_S and covariance P_SS⁻¹."""
    data = factorisation.data
    seen, alpha = data.observed.T, factorisation.alpha.T
    precision, noise = factorisation.precision_blocks(), _row_noise(factorisation, slice(None))
    weights = data.filled("weights")
    # A value is left out with all its copies, and is predicted as one observation.
    spared, noise = noise * (1 - 1 / weights[:, :, None]), noise / weights[:, :, None]
    if by == "row":
        covariance = inverse_among(precision, seen)
        error, variance = np.einsum("bij,bj->bi", covariance, alpha), _diagonals(covariance)
        latent = variance - _diagonals(noise)
    else:
        variance = 1 / np.where(seen, _diagonals(precision), np.nan)
        error, covariance = alpha * variance, add_to_diagonals(np.zeros_like(precision), variance)
        # The row's other cells inform this cell's noise too: var f = var(f | all) + cov(f, y | rest)²/var y.
        coupling = noise @ precision
        given_all = _diagonals(noise) - np.einsum("bij,bji->bi", coupling, noise)
        latent = given_all + variance * (1 - np.einsum("bjj->bj", coupling)) ** 2
    if "weights" in data.per_value:
        variance = variance + np.einsum("bjj->bj", spared)
        covariance += spared * (seen[:, :, None] & seen[:, None] if by == "row" else np.eye(data.m))
    blank = np.where(seen, 0.0, np.nan)
    return Moments(data.Y - error, variance + blank, np.maximum(latent, 0) + blank, covariance.copy)
