"""What a posterior says about new or held-out values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from fastgp.aliases import TableLike
from fastgp.arrays import Array, require_probability
from fastgp.data import tables
from fastgp.data.values import as_per_value
from fastgp.linalg.memory import require_memory
from fastgp.posterior.distributions.addend import Addend
from fastgp.posterior.scores import Tally, tally


class Headings(NamedTuple):
    """What a table of predictions takes from the tables that went in."""

    outputs: tuple[str, ...] | None = None
    library: str | None = None
    rows: Any = None  # a pandas index


class Prediction(ABC):
    """The distribution of new observations. Its arrays are shaped (n*,) or (n*, m), as Y was.

    `std` is of a new observation, noise included; `latent_std` is of the function.
    """

    headings = Headings()
    _plug_in_std: Array | None = None  # `std` if the parameters were known, where they are not

    # The public methods check the arguments of every distribution, which supplies the members down to them.
    if TYPE_CHECKING:  # some hold these, and others compute them on first use

        @property
        def mean(self) -> Array: ...
        @property
        def std(self) -> Array: ...
        @property
        def latent_std(self) -> Array: ...

    @abstractmethod
    def _quantile(self, probability: float) -> Array: ...

    @abstractmethod
    def _log_density(self, values: Array) -> Array: ...

    @abstractmethod
    def _row_log_density(self, values: Array) -> Array:
        """Asked only of several outputs."""

    @abstractmethod
    def _output_covariance(self) -> Array: ...

    @property
    def _function_mean(self) -> Array:
        """What `latent_std` is measured from."""
        return self.mean

    def _support(self) -> tuple[Array | float, Array | float]:
        """Only values strictly between these can be scored."""
        return -np.inf, np.inf

    def _cdf(self, values: Array) -> Array:
        return np.exp(self._log_tail(values, -1))

    def plus(self, addend: Addend) -> Prediction:
        """With a normal term added to the latent functions, which is done before any warp."""
        raise NotImplementedError

    def with_headings(self, headings: Headings) -> Prediction:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, headings=headings)
        return twin

    @property
    def median(self) -> Array:
        return self.quantile(0.5)

    def quantile(self, probability: float) -> Array:
        """The value that a new observation stays below with this probability."""
        require_probability("probability", probability)
        return self._quantile(probability)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """(low, high), which holds a new observation with probability `level`."""
        require_probability("level", level)
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def _require_room_for_covariances(self) -> None:
        rows = len(self.latent_std)
        require_memory(24.0 * self.latent_std.size**2 / max(rows, 1), f"the output covariance of {rows:,} rows")

    @cached_property
    def output_covariance(self) -> Array:
        """(n*, m, m): between a row's outputs, noise included, so its diagonal is std². Computed on first use."""
        self._require_room_for_covariances()
        return self._output_covariance()

    def log_density(self, Y: TableLike, censored: TableLike | None = None) -> Array:
        """The log density of each value of Y, which is shaped like `mean`. NaN where Y is.

        Where `censored` is −1 or +1, it is the log probability of at most or at least that value.
        """
        values = self._paired(Y)
        if censored is None:
            return self._log_density(values)
        return self._log_probability(values, self._sides(tables.wide(values), censored))

    def scores(self, Y: TableLike, censored: TableLike | None = None) -> dict[str, Any]:
        """How well Y was predicted: `count`, `r2`, `rmse`, `mae`, `nlpd` and `coverage_95`, or of classes `accuracy`
        and `log_loss`. Each is a number, or for several outputs an array (m,), with NaN where it does not apply."""
        cells = tables.wide(self._paired(Y))
        sides = None if censored is None else self._sides(cells, censored)
        each = [own.scores() for own in tally([Tally() for _ in cells.T], self, cells, sides)]
        if len(each) == 1:
            return each[0]
        return {name: np.array([own.get(name, np.nan) for own in each]) for name in dict.fromkeys(chain(*each))}

    def _class_probabilities(self) -> dict[int, Array]:
        """(n*, classes) for each output that is a label."""
        return {}

    def _sides(self, cells: Array, censored: TableLike) -> Array:
        tables.require_index(self.headings.rows, censored=censored)
        return as_per_value({"censored": censored}, cells.shape, cells, self.headings.outputs)["censored"]

    def _log_probability(self, values: Array, sides: Array) -> Array:
        found, cells = self._log_density(values), tables.wide(values)
        for side in np.unique(sides[sides != 0]):
            tails = self._log_tail(np.where(sides == side, cells, np.nan).reshape(values.shape), side)
            found = np.where(sides.reshape(found.shape) == side, tails, found)
        return found

    def _log_tail(self, values: Array, side: float) -> Array:
        raise ValueError(f"a {type(self).__name__} takes no censored values")

    def row_log_density(self, Y: TableLike) -> Array:
        """(n*,): the joint log density of each row's observed values."""
        values = self._paired(Y)
        if values.ndim == 1 or values.shape[1] == 1:
            return self._log_density(values).ravel()
        return self._row_log_density(values)

    def _lacks(self, name: str) -> AttributeError:
        return AttributeError(f"only predictions through a likelihood, such as of classes, have {name}; use mean")

    @property
    def label(self) -> np.ndarray:
        """Of classes: the likeliest."""
        raise self._lacks("label")

    @property
    def probabilities(self) -> Array:
        """Of two classes, the later one's, shaped like Y. Of more, (n*, classes)."""
        raise self._lacks("probabilities")

    @property
    def latent_mean(self) -> Array:
        """Under a likelihood: of the function behind the observations."""
        raise self._lacks("latent_mean")

    @property
    def latent_covariance(self) -> Array:
        """Under a likelihood, (n*, m, m): between a row's latent functions."""
        raise self._lacks("latent_covariance")

    def _paired(self, Y: TableLike) -> Array:
        tables.require_index(self.headings.rows, Y=Y)
        return self._read(Y)

    def _read(self, Y: TableLike) -> Array:
        """Values to score, as the numbers that the distribution is of."""
        values = tables.as_numbers("Y", Y, self.headings.outputs)
        if values.shape[:1] != self.mean.shape[:1] or values.size != self.mean.size:
            raise ValueError(f"Y has shape {values.shape}; expected that of the predictions, {self.mean.shape}")
        return values.reshape(self.mean.shape)

    def columns(self, interval: float | None = 0.95) -> dict[str, np.ndarray]:
        """The vectors that `to_frame` holds: a_mean, a_std and a_latent_std for an output named a.

        Last come a_low and a_high, which hold a new observation with probability `interval`. Labels have none.
        """
        found = self._columns()
        measured = [name.removesuffix("std") for name in self._by_output(std=self.mean) if name in found]
        if interval is None or not measured:
            return found
        low, high = self.interval(interval)
        ends = self._by_output(low=low, high=high)
        return found | {prefix + end: ends[prefix + end] for prefix in measured for end in ("low", "high")}

    def _columns(self) -> dict[str, np.ndarray]:
        return self._by_output(mean=self.mean, std=self.std, latent_std=self.latent_std)

    def _by_output(self, **arrays: np.ndarray) -> dict[str, np.ndarray]:
        """Arrays shaped like Y, as columns. A lone output without a name has no prefix."""
        wide = {kind: array[:, None] if array.ndim == 1 else array for kind, array in arrays.items()}
        m = next(iter(wide.values())).shape[1]
        prefixes = [f"{name}_" for name in self.headings.outputs or [f"y{j}" for j in range(m) if m > 1]] or [""]
        found = {prefix + kind: array[:, j] for j, prefix in enumerate(prefixes) for kind, array in wide.items()}
        if len(found) < m * len(wide):
            raise ValueError(f"the outputs {tables.listed(self.headings.outputs or ())} give two columns the same name")
        return found

    def to_frame(
        self, library: Literal["pandas", "polars", "pyarrow"] | None = None, interval: float | None = 0.95
    ) -> Any:
        """A "pandas", "polars" or "pyarrow" table: by default of X's library and with its index, or else pandas."""
        if library not in (None, *tables.LIBRARIES):
            raise ValueError(f"library is {library!r}; expected one of {tables.listed(tables.LIBRARIES)}")
        return tables.to_frame(self.columns(interval), library or self.headings.library or "pandas", self.headings.rows)
