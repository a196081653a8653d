"""What a posterior says about new or held-out values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from fastgp.data import tables
from fastgp.linalg.arrays import Array, add_to_diagonals, require_probability
from fastgp.linalg.memory import require_memory


class Labels(NamedTuple):
    """What a table of predictions takes from the tables that went in."""

    outputs: tuple[str, ...] | None = None
    library: str | None = None
    rows: Any = None  # a pandas index


@dataclass(frozen=True, eq=False)
class Prediction:
    """Normal predictions, shaped (n*,) or (n*, m) as Y was.

    `std` is of a new observation, noise included; `latent_std` is of the function.
    """

    mean: Array
    std: Array
    latent_std: Array
    # Computed only on request, since it is m times the size of the rest.
    _output_covariance: Callable[[], Array] = field(repr=False)
    labels: Labels = field(default=Labels(), repr=False, kw_only=True)

    @property
    def median(self) -> Array:
        return self.quantile(0.5)

    def quantile(self, probability: float) -> Array:
        """The value that a new observation stays below with this probability."""
        require_probability("probability", probability)
        return self.mean + NormalDist().inv_cdf(probability) * self.std

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """(low, high), which holds a new observation with probability `level`."""
        require_probability("level", level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    @cached_property
    def output_covariance(self) -> Array:
        """(n*, m, m): the covariance between a row's outputs, noise included, so its diagonal is std²."""
        rows = len(self.latent_std)
        require_memory(16.0 * self.latent_std.size**2 / max(rows, 1), f"the output covariance of {rows:,} rows")
        return self._output_covariance()

    def log_density(self, Y: Any) -> Array:
        """The log density of each value of Y, which is shaped like `mean`. NaN where Y is."""
        return -0.5 * (((self._like_mean(Y) - self.mean) / self.std) ** 2 + np.log(2 * np.pi)) - np.log(self.std)

    def row_log_density(self, Y: Any) -> Array:
        """(n*,): the joint log density of each row's observed values."""
        if self.mean.ndim == 1 or self.mean.shape[1] == 1:
            return self.log_density(Y).ravel()
        if type(self).log_density is not Prediction.log_density:
            raise ValueError(f"by is 'row', but a {type(self).__name__} has densities only of single cells; use 'cell'")
        errors = (self._like_mean(Y) - self.mean) / self.std
        seen = ~np.isnan(errors)
        scale = seen / self.std
        correlation = add_to_diagonals(self.output_covariance * scale[:, :, None] * scale[:, None, :], ~seen)
        errors = np.nan_to_num(errors)
        distance = np.einsum("bj,bj->b", errors, np.linalg.solve(correlation, errors[:, :, None])[:, :, 0])
        volume = np.linalg.slogdet(correlation)[1] + np.sum(seen * np.log(2 * np.pi * self.std**2), axis=1)
        return np.where(seen.any(axis=1), -0.5 * (distance + volume), np.nan)

    def _like_mean(self, Y: Any) -> Array:
        values = tables.as_numbers("Y", Y, self.labels.outputs)
        if values.shape[:1] != self.mean.shape[:1] or values.size != self.mean.size:
            raise ValueError(f"Y has shape {values.shape}; expected that of the predictions, {self.mean.shape}")
        return values.reshape(self.mean.shape)

    def columns(self) -> dict[str, np.ndarray]:
        """The vectors that `to_frame` holds: a_mean, a_std and a_latent_std for an output named a."""
        return self._by_output(mean=self.mean, std=self.std, latent_std=self.latent_std)

    def _by_output(self, **arrays: np.ndarray) -> dict[str, np.ndarray]:
        """Arrays shaped like Y, as columns. A lone output without a name has no prefix."""
        wide = {kind: array[:, None] if array.ndim == 1 else array for kind, array in arrays.items()}
        m = next(iter(wide.values())).shape[1]
        prefixes = [f"{name}_" for name in self.labels.outputs or [f"y{j}" for j in range(m) if m > 1]] or [""]
        found = {prefix + kind: array[:, j] for j, prefix in enumerate(prefixes) for kind, array in wide.items()}
        if len(found) < m * len(wide):
            raise ValueError(f"the outputs {tables.listed(self.labels.outputs or ())} give two columns the same name")
        return found

    def to_frame(self, library: str | None = None) -> Any:
        """A "pandas", "polars" or "pyarrow" table: by default of X's library and with its index, or else pandas."""
        if library not in (None, *tables.LIBRARIES):
            raise ValueError(f"library is {library!r}; expected one of {tables.listed(tables.LIBRARIES)}")
        return tables.to_frame(self.columns(), library or self.labels.library or "pandas", self.labels.rows)
