"""Predictions through a likelihood, which integrate over the uncertainty of the latent function."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastgp.aliases import TableLike
from fastgp.arrays import Array, add_to_diagonals, blocks
from fastgp.data import tables
from fastgp.data.tables import wide
from fastgp.likelihoods import Bernoulli, Categorical, Likelihood, Ordinal, labels
from fastgp.likelihoods.classes import Labels
from fastgp.likelihoods.quadrature import FOCUSED_NODES, hermite
from fastgp.posterior.distributions.addend import Addend
from fastgp.posterior.prediction import Prediction


@dataclass(frozen=True, eq=False, repr=False)
class LatentPrediction(Prediction):
    """`mean` and `std` are of a new observation, and `latent_mean` and `latent_std` of the function."""

    likelihoods: Sequence[Likelihood]  # for each output
    _latent_mean: Array  # NaN marks a cell to skip
    latent_std: Array
    _latent_covariance: Callable[[], Array]
    _known: Array | None  # values that are certain, though the function there is not
    # `latent_std` if the parameters were known, from which `mean` and the probabilities of classes come.
    _plug_in_std: Array | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(latent_mean={self.latent_mean!r}, latent_std={self.latent_std!r})"

    @property
    def latent_mean(self) -> Array:
        return self._latent_mean

    @property
    def _function_mean(self) -> Array:
        return self._latent_mean

    @cached_property
    def latent_covariance(self) -> Array:
        self._require_room_for_covariances()
        return self._latent_covariance()

    def plus(self, addend: Addend) -> Any:
        mean, std = self.latent_mean + addend.mean.reshape(self.latent_mean.shape), addend.widen(self.latent_std)
        covariance = partial(addend.added_to, self._latent_covariance)
        plain = None if self._plug_in_std is None else addend.widen(self._plug_in_std)
        return replace(self, _latent_mean=mean, latent_std=std, _latent_covariance=covariance, _plug_in_std=plain)

    def _unless_known(self, values: Array, certain: float | None = None) -> Array:
        known = self._known
        return values if known is None else np.where(np.isnan(known), values, known if certain is None else certain)

    def _read(self, Y: TableLike) -> Array:
        codes = labels.encode("Y", self.likelihoods, tables.read_outputs("Y", Y, self.headings.outputs))
        if len(codes) != len(self.latent_mean):
            raise ValueError(f"Y has {len(codes)} rows; expected one for each prediction, {len(self.latent_mean)}")
        return codes


class LikelihoodPrediction(LatentPrediction):
    """One function for each output. Two classes count as 0 and 1, so their mean is the later one's probability."""

    def _pieces(self, *more: Array, plug_in: bool = False) -> Iterator[tuple[Likelihood, tuple[Any, int], list[Array]]]:
        """Blocks of each output: their likelihood, their cells, and there `more`, the latent mean and the variance."""
        plain = self.latent_std if self._plug_in_std is None else self._plug_in_std
        for j, likelihood in enumerate(self.likelihoods):
            std = plain if plug_in or isinstance(likelihood, Labels) else self.latent_std
            arrays = [wide(values)[:, j] for values in (*more, self.latent_mean)] + [wide(std)[:, j] ** 2]
            rows = np.flatnonzero(~np.isnan(sum(arrays)))
            for block in blocks(len(rows), 16 * FOCUSED_NODES):
                yield likelihood.among(rows[block]), (rows[block], j), [values[rows[block]] for values in arrays]

    def _gathered(self, compute: Callable[..., Array], *more: Array, plug_in: bool = False) -> Array:
        found = np.full(self.latent_mean.shape, np.nan)
        for likelihood, cells, arrays in self._pieces(*more, plug_in=plug_in):
            wide(found)[cells] = compute(likelihood, *arrays)
        return found

    @cached_property
    def mean(self) -> Array:
        return self._unless_known(self._gathered(lambda part, *latent: part.moments(*latent)[0], plug_in=True))

    @cached_property
    def std(self) -> Array:
        return np.sqrt(self._unless_known(self._gathered(lambda part, *latent: part.moments(*latent)[1]), 0.0))

    def _quantile(self, probability: float) -> Array:
        return self._unless_known(self._gathered(lambda part, *latent: part.quantile(probability, *latent)))

    def _log_density(self, values: Array) -> Array:
        return self._gathered(lambda part, *arrays: part.tilted(*arrays)[0], values)

    def _cdf(self, values: Array) -> Array:
        def below(part: Likelihood, y: Array, *latent: Array) -> Array:
            if isinstance(part, Bernoulli | Ordinal):
                return np.sum(part.probabilities(*latent), axis=1, where=getattr(part, "values", (0, 1)) <= y[:, None])
            return part.averaged_cdf(y, *latent)

        return self._gathered(below, values)

    def _log_tail(self, values: Array, side: float) -> Array:
        return self._gathered(lambda part, *arrays: part.censored(side).tilted(*arrays)[0], values)

    def _unless_known(self, values: Array, certain: float | None = None) -> Array:
        found = super()._unless_known(values, certain)
        for j, part in enumerate(self.likelihoods):
            if isinstance(part, Ordinal) and self._known is not None and certain is None:
                codes = wide(self._known)[:, j]
                wide(found)[~np.isnan(codes), j] = part.values[codes[~np.isnan(codes)].astype(np.intp)]
        return found

    def _row_log_density(self, values: Array) -> Array:
        raise ValueError("by is 'row', but a likelihood gives densities only of single cells; use 'cell'")

    def _output_covariance(self) -> Array:
        """Each pair takes one integral."""
        latent, mean, (z, weights) = self.latent_covariance, wide(self.latent_mean), hermite()
        found, centre, std = np.zeros(latent.shape), wide(self.mean), wide(self.latent_std)
        for i, j in itertools.combinations(range(len(self.likelihoods)), 2):
            # Both load equally on one normal z, and are independent given it.
            correlation = latent[:, i, j] / np.maximum(std[:, i] * std[:, j], 1e-300)
            share = np.minimum(np.abs(correlation), 1)
            for node, weight in zip(z[:, 0], weights, strict=True):
                first, second = (
                    self.likelihoods[k].moments(
                        mean[:, k] + sign * node * std[:, k] * np.sqrt(share), std[:, k] ** 2 * (1 - share)
                    )[0]
                    - centre[:, k]
                    for k, sign in ((i, 1), (j, np.sign(correlation)))
                )
                found[:, i, j] += weight * first * second
        observed_std = wide(self.std)
        found *= (observed_std[:, :, None] > 0) & (observed_std[:, None] > 0)
        return add_to_diagonals(found + found.transpose(0, 2, 1), observed_std**2)

    def _labels(self) -> dict[int, Bernoulli | Ordinal]:
        found = {j: part for j, part in enumerate(self.likelihoods) if isinstance(part, Bernoulli | Ordinal)}
        if not found:
            raise AttributeError(f"the likelihood {self.likelihoods[0]!r} has no classes; use mean and std")
        return found

    @cached_property
    def _by_class(self) -> dict[int, Array]:
        """For each output of labels, the probabilities (n*, classes)."""
        parts = self._labels()
        found = {j: np.full((len(self.latent_mean), len(part.classes)), np.nan) for j, part in parts.items()}
        for _, (rows, j), latent in self._pieces():
            if j in parts:
                found[j][rows] = parts[j].probabilities(*latent)
        if self._known is not None:
            for j, table in found.items():
                codes = wide(self._known)[:, [j]]
                np.copyto(table, codes == np.arange(table.shape[1]), where=~np.isnan(codes))
        return found

    def _class_probabilities(self) -> dict[int, Array]:
        return self._by_class if any(isinstance(part, Labels) for part in self.likelihoods) else {}

    @property
    def probabilities(self) -> Array:
        """Of the later class, shaped like Y; with an ordinal output, of each class, along a further axis.

        NaN in any output that is not a label.
        """
        if not any(isinstance(part, Ordinal) for part in self.likelihoods):
            return np.where(np.isin(range(len(self.likelihoods)), list(self._labels())), self.mean, np.nan)
        found = np.full((*wide(self.latent_mean).shape, max(t.shape[1] for t in self._by_class.values())), np.nan)
        for j, table in self._by_class.items():
            found[:, j] = np.pad(table, ((0, 0), (0, found.shape[2] - table.shape[1])))
        return found[:, 0] if len(self.likelihoods) == 1 else found

    @property
    def label(self) -> np.ndarray:
        """The likeliest class, shaped like Y. None in any output that is not a label."""
        mean, classes = wide(self.latent_mean), {j: labels.classes_of(part) for j, part in self._labels().items()}
        is_uniform = len(classes) == mean.shape[1] and len({own.dtype.kind for own in classes.values()}) == 1
        is_whole = is_uniform and not np.isnan(mean).any()
        found = np.empty(mean.shape, np.result_type(*classes.values()) if is_whole else object)
        for j, own in classes.items():
            seen = ~np.isnan(mean[:, j])
            found[seen, j] = own[self._by_class[j][seen].argmax(axis=1)]
        return found.reshape(self.latent_mean.shape)

    def _columns(self) -> dict[str, np.ndarray]:
        """For an output named a: a_label and a_probability, or a_probability_c for each ordered class c, or else
        a_mean and a_std; and then the latent ones."""
        label = wide(self.label) if any(isinstance(part, Labels) for part in self.likelihoods) else None
        every = self._by_output(mean=self.mean, std=self.std, latent_mean=self.latent_mean, latent_std=self.latent_std)
        found: dict[str, np.ndarray] = {}
        prefixes = [name.removesuffix("mean") for name in self._by_output(mean=self.mean)]
        for j, (prefix, part) in enumerate(zip(prefixes, self.likelihoods, strict=True)):
            own = {kind: every[prefix + kind] for kind in ("mean", "std")}
            if label is not None and isinstance(part, Labels):
                each = {f"probability_{c}": p for c, p in zip(part.classes, self._by_class[j].T, strict=True)}
                own = {"label": np.array(label[:, j].tolist()) if label.dtype == object else label[:, j]} | (
                    each if isinstance(part, Ordinal) else {"probability": own["mean"]}
                )
            own |= {kind: every[prefix + kind] for kind in ("latent_mean", "latent_std")}
            found |= {prefix + kind: values for kind, values in own.items()}
        return found


@dataclass(frozen=True, eq=False, repr=False)
class ClassPrediction(LatentPrediction):
    """One function for each class. Arrays are (n*, classes), and `mean` and `std` are of each class's indicator."""

    likelihoods: Sequence[Categorical]
    _probabilities: Array
    _covariance_of: Callable[[slice], Array]

    @staticmethod
    def of(
        likelihood: Any, mean: Array, covariance_of: Callable[[slice], Array], known: Array | None = None
    ) -> ClassPrediction:
        """`covariance_of` gives that of some rows, so that only a block of them is held at a time."""
        variance, probabilities = np.full((2, *mean.shape), np.nan)
        for block in blocks(len(mean), 8 * mean.shape[1] ** 2):
            seen = ~np.isnan(mean[block, 0])
            covariance = covariance_of(block)[seen]
            variance[block][seen] = np.maximum(np.einsum("bjj->bj", covariance), 0)
            probabilities[block][seen] = likelihood.probabilities(mean[block][seen], covariance)
        whole = partial(covariance_of, slice(None))
        return ClassPrediction([likelihood], mean, np.sqrt(variance), whole, known, probabilities, covariance_of)

    def plus(self, addend: Addend) -> Prediction:
        covariance_of = partial(addend.added_to, self._covariance_of)
        found = self.of(self.likelihoods[0], self.latent_mean + addend.mean, covariance_of, self._known)
        return replace(super().plus(addend), _probabilities=found._probabilities, _covariance_of=covariance_of)

    @cached_property
    def mean(self) -> Array:
        return self._unless_known(self._probabilities)

    @cached_property
    def std(self) -> Array:
        return np.sqrt(self.mean * np.maximum(1 - self.mean, 0))

    def _quantile(self, probability: float) -> Array:
        raise ValueError("classes have no order, so no quantiles or intervals; use probabilities")

    def _log_density(self, values: Array) -> Array:
        """(n*,)."""
        codes = values[:, 0]
        chosen = self.mean[np.arange(len(codes)), np.nan_to_num(codes).astype(np.intp)]
        return np.where(np.isnan(codes), np.nan, np.log(np.maximum(chosen, 1e-300)))

    _row_log_density = _log_density

    def _class_probabilities(self) -> dict[int, Array]:
        return {0: self.mean}

    def _output_covariance(self) -> Array:
        return add_to_diagonals(-self.mean[:, :, None] * self.mean[:, None], self.mean)

    @property
    def probabilities(self) -> Array:
        return self.mean

    @property
    def label(self) -> np.ndarray:
        found, unseen = labels.classes_of(self.likelihoods[0])[self.mean.argmax(axis=1)], np.isnan(self.mean[:, 0])
        return np.where(unseen, np.array(None), found) if unseen.any() else found

    def columns(self, interval: float | None = None) -> dict[str, np.ndarray]:
        """a_label, and a_probability_c for each class c."""
        classes = self.likelihoods[0].classes
        return self._by_output(label=self.label, **{f"probability_{c}": self.mean[:, j] for j, c in enumerate(classes)})
