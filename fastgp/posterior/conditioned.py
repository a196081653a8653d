"""What a `Posterior` asks of whatever computes for it. Every argument has been checked, and is an array."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastgp.aliases import RowOrCell, TableLike
from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.fitting.report import Report
from fastgp.posterior.gradients import Gradient
from fastgp.posterior.prediction import Prediction
from fastgp.solvers.protocol import Factorisation

if TYPE_CHECKING:
    from fastgp.fittable import Fittable
    from fastgp.posterior.base import Posterior


class Query(NamedTuple):
    """New rows, and whatever else is known of them."""

    X: Array  # (n*, d)
    y_var: Array | None = None  # (n*, m)
    given: Array | None = None  # (n*, m): outputs, NaN where unknown
    offset: Array | None = None  # (n*, m)
    trials: Array | None = None  # (n*, m)

    @property
    def beside(self) -> dict[str, Array]:
        every = {"y_var": self.y_var, "offset": self.offset, "trials": self.trials}
        return {kind: values for kind, values in every.items() if values is not None}


class Conditioned(ABC):
    """A model conditioned on data. Results come shaped as the user's Y was."""

    appended = 0  # how many of the last rows `extended` added to the factorisation of the others
    members: Sequence[tuple[float, Posterior[Any]]] = ()  # if it is an average

    def __init__(self, model: Fittable, data: Data, report: Report | None) -> None:
        self.model, self.data, self.report = model, data, report

    @property
    @abstractmethod
    def factorisations(self) -> Sequence[Factorisation]:
        """All that it stands on. They are made on first use, and are left out of a pickle."""

    @property
    def solver(self) -> str:
        return " and ".join(sorted({part.plan.name for part in self.factorisations}))

    @property
    def exact(self) -> bool:
        return all(part.plan.exact for part in self.factorisations)

    @property
    def log_likelihood(self) -> float:
        return sum(part.log_likelihood for part in self.factorisations)

    @property
    def lengths(self) -> Array:
        """(d,): the shortest distance along each column of its own inputs over which it changes."""
        return self.factorisations[0].predictor.lengths

    @property
    def classes(self) -> list[np.ndarray | None]:
        """Of each output that is a label."""
        return [None] * self.data.m

    def read_outputs(self, name: str, Y: TableLike, rows: int, partial: bool = False) -> Array:
        """New values of Y as `data` holds them. If `partial`, a table may leave some outputs out."""
        return self.data.values(name, Y, rows, partial)

    @property
    def plug_in(self) -> Conditioned:
        """The same, with its parameters taken as known."""
        return self

    def allows(self, Y: Array) -> bool:
        """Whether such values can be observed, as far as a warp decides that."""
        return True

    def extended(self, data: Data) -> Conditioned:
        """The same model on data that begin with its own."""
        self.model.check_data(data)
        return self.model.conditioned(data, self.report)

    @abstractmethod
    def predict(self, query: Query) -> Prediction: ...

    @abstractmethod
    def impute(self) -> Prediction: ...

    @abstractmethod
    def loo(self, by: RowOrCell, optimism: float) -> Prediction: ...

    def mean(self, X: Array) -> Array:
        return self.predict(Query(X)).mean

    @abstractmethod
    def latent_mean(self, X: Array) -> Array: ...

    @abstractmethod
    def covariance(self, X: Array, Z: Array | None, noise: bool) -> Array: ...

    @abstractmethod
    def sample(self, X: Array, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array: ...

    def shifted_sample(self, query: Query, count: int, rng: np.random.Generator, noise: bool, exact: bool) -> Array:
        draws = self.sample(query.X, count, rng, noise, exact)
        return draws if query.offset is None else draws + self.data.shaped(query.offset)

    @abstractmethod
    def gradient(self, X: Array) -> Gradient: ...

    @abstractmethod
    def output_correlation(self) -> Array: ...

    @abstractmethod
    def relevance(self) -> Array: ...

    def relevance_by_chance(self) -> float:
        """What the most relevant of d useless columns would reach, or zero if that is unknown."""
        return 0.0


class Wrapper(Conditioned):
    """Another model's answers, some of which a subclass changes."""

    def __init__(self, inner: Conditioned, data: Data) -> None:
        super().__init__(inner.model, data, inner.report)
        self.inner, self.appended = inner, inner.appended

    @property
    def factorisations(self) -> Sequence[Factorisation]:
        return self.inner.factorisations

    @property
    def solver(self) -> str:
        return self.inner.solver

    @property
    def exact(self) -> bool:
        return self.inner.exact

    @property
    def log_likelihood(self) -> float:
        return self.inner.log_likelihood

    @property
    def classes(self) -> list[np.ndarray | None]:
        return self.inner.classes

    def read_outputs(self, name: str, Y: TableLike, rows: int, partial: bool = False) -> Array:
        return self.inner.read_outputs(name, Y, rows, partial)

    @property
    def plug_in(self) -> Conditioned:
        twin = copy.copy(self)
        twin.inner = self.inner.plug_in
        return twin

    def impute(self) -> Prediction:
        return self.inner.impute()

    def loo(self, by: RowOrCell, optimism: float) -> Prediction:
        return self.inner.loo(by, optimism)

    def output_correlation(self) -> Array:
        return self.inner.output_correlation()

    def relevance(self) -> Array:
        return self.inner.relevance()

    def relevance_by_chance(self) -> float:
        return self.inner.relevance_by_chance()
