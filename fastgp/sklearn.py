"""scikit-learn estimators. Their keywords are those of `fastgp.fit`, and `posterior_` is what it returned."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data import tables
from fastgp.gp import GP
from fastgp.kernels import Matern52
from fastgp.likelihoods import Ordinal
from fastgp.likelihoods.labels import unknown_order
from fastgp.linalg.memory import DEFAULT_BUDGET
from fastgp.noise.fit import FEW_ROWS
from fastgp.parameters import Component
from fastgp.posterior.base import Posterior

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.metrics import r2_score
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "fastgp.sklearn needs scikit-learn; install it with `pip install scikit-learn`"
    ) from error

__all__ = ["GPClassifier", "GPRegressor"]


def _is_plain(value: Any, *ndims: int) -> bool:
    """Whether fastgp's own checks are enough. scikit-learn's take longer than a small prediction."""
    return type(value) is np.ndarray and value.dtype.kind in "fiub" and value.ndim in ndims and value.size > 0


def _is_mixed(X: Any) -> bool:
    """Whether it is an array or a list of rows with text or dates in it, which scikit-learn's checks would refuse."""
    X = np.array(X, dtype=object) if isinstance(X, list) else X
    if not isinstance(X, np.ndarray) or X.ndim != 2 or X.size == 0:
        return False
    if X.dtype != object:
        return X.dtype.kind in "UMm"
    first = X[0] if not tables.nulls(X[0]).any() else X.flat  # a gap does not show what its column holds
    return any(isinstance(cell, str | date) for cell in first)


def _nested(part: Component, prefix: str) -> Iterator[tuple[str, Any]]:
    children = dict(part.children())
    yield from ((prefix + name, value) for name, value in (part.arguments() | children).items())
    for name, child in children.items():
        yield from _nested(child, f"{prefix}{name}__")


def _with_nested(part: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    name, children = path[0], dict(part.children())
    if name in children:
        return part.with_children(children | {name: _with_nested(children[name], path[1:], value)})
    return part.replace(**{name: value})


class _Estimator(BaseEstimator):
    posterior_: Posterior

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # As with OneHotEncoder, `string` stays false: it would promise to fit a column of any objects whatever.
        tags.input_tags.categorical = tags.input_tags.allow_nan = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        found = super().get_params(deep)
        for name, value in list(found.items()):
            if deep and isinstance(value, Component):
                found.update(_nested(value, f"{name}__"))
        return found

    def set_params(self, **params: Any) -> Any:
        """Parts are immutable, so kernel__lengthscale replaces the kernel. With no kernel, it sets a Matern52's."""
        nested = {key: params.pop(key) for key in sorted(params, key=len) if "__" in key}
        super().set_params(**params)
        for key, value in nested.items():
            name, *path = key.split("__")
            part = Matern52() if name == "kernel" and self.kernel is None else getattr(self, name, None)
            known = dict(_nested(part, f"{name}__")) if isinstance(part, Component) else self.get_params()
            if key not in known:
                raise ValueError(
                    f"Invalid parameter {key!r} for {type(self).__name__}. Valid parameters are: {list(known)}"
                )
            setattr(self, name, _with_nested(part, path, value))
        return self

    def _fit(self, gp: GP, X: Any, y: Any, sample_weight: Any, **beside: Any) -> None:
        if sample_weight is not None and not (tables.is_table(sample_weight) or np.isscalar(sample_weight)):
            sample_weight = check_array(sample_weight, dtype=np.float64, ensure_2d=False, input_name="sample_weight")
        if _is_mixed(X):
            X = np.array(X, dtype=object) if isinstance(X, list) or X.dtype.kind == "U" else X
        elif not (_is_plain(X, 2) or tables.is_table(X)):
            X = check_array(X, ensure_all_finite="allow-nan", estimator=self, input_name="X")
        if self.optimize:
            options = {name: getattr(self, name) for name in ("effort", "restarts", "objective")}
            options["seed"] = _seed(self.random_state)
            self.posterior_ = gp.fit(X, y, weights=sample_weight, progress=False, **beside, **options)
        else:
            self.posterior_ = gp.condition(X, y, weights=sample_weight, **beside)
        data = self.posterior_.data
        self.n_features_in_, self.kernel_ = data.d, self.posterior_.gp.kernel
        self.__dict__.pop("feature_names_in_", None)
        if data.columns and all(isinstance(label, str) for label in tables.labels_of(X) or [None]):
            self.feature_names_in_ = np.array(data.input_names, dtype=object)

    def _check_pairing(self, X: Any, y: Any, **per_value: Any) -> None:
        """While y still has its index."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        tables.require_aligned(X=X, y=y, **per_value)

    def _points(self, X: Any) -> Any:
        """Tables go on as they are, to be matched by name."""
        if "posterior_" not in vars(self):
            check_is_fitted(self)
        if _is_plain(X, 2) and X.shape[1] == self.n_features_in_ and "feature_names_in_" not in vars(self):
            return X
        if hasattr(X, "columns") or tables.is_table(X) or _is_mixed(X):
            return X
        return validate_data(self, X, reset=False, ensure_all_finite="allow-nan")

    @property
    def feature_importances_(self) -> Array:
        """Each input's relevance, for `SelectFromModel` and `RFE`."""
        check_is_fitted(self)
        return self.posterior_.relevance()

    @property
    def log_marginal_likelihood_value_(self) -> float:
        check_is_fitted(self)
        return self.posterior_.log_likelihood


def _seed(random_state: Any) -> Any:
    return random_state.randint(2**31) if isinstance(random_state, np.random.RandomState) else random_state


class GPRegressor(RegressorMixin, _Estimator):
    """Regression with one output or several correlated ones. NaN in y is a value that was not observed.

    optimize       False keeps the given parameters.
    include_noise  whether stds, covariances and samples are of new observations, or else of the function.
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        noise: Any = None,
        mean: Any = None,
        likelihood: Any = None,
        warp: Any = None,
        solver: Any = "auto",
        max_memory: float = DEFAULT_BUDGET,
        optimize: bool = True,
        effort: str = "standard",
        restarts: int = 0,
        objective: str = "evidence",
        include_noise: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.noise, self.mean, self.likelihood, self.warp = kernel, noise, mean, likelihood, warp
        self.solver, self.max_memory, self.optimize, self.restarts = solver, max_memory, optimize, restarts
        self.effort, self.objective = effort, objective
        self.include_noise, self.random_state = include_noise, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        y_var: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
        censored: Any = None,
    ) -> GPRegressor:
        """`sample_weight` is `fastgp.fit`'s `weights`."""
        beside = {"y_var": y_var, "offset": offset, "trials": trials, "censored": censored}
        self._check_pairing(X, y, sample_weight=sample_weight, **beside)
        # As floats, so that booleans are never taken for classes.
        if tables.is_table(y):
            y = dict(zip(tables.names_of(y) or ["y"], tables.as_numbers("y", y).T, strict=True))
        elif _is_plain(y, 1, 2) or tables.library_of(y):
            y = tables.as_numbers("y", y)
        else:
            y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
        gp = GP(self.kernel, self.noise, self.mean, self.likelihood, self.warp, self.solver, self.max_memory)
        self._fit(gp, X, y, sample_weight, **beside)
        return self

    def _squeezed(self, values: Array) -> Array:
        """As in scikit-learn, one output has no axis of its own, even if y had."""
        data = self.posterior_.data
        return values[..., 0] if data.m == 1 and not data.is_vector else values

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, *, offset: Any = None, trials: Any = None
    ) -> Any:
        """The mean; with its std, shaped alike; or with its covariance, (n, n) or for each output (n, n, m)."""
        if return_std and return_cov:
            raise ValueError("return_std and return_cov are both true; ask for one of them")
        X = self._points(X)
        if return_std:
            prediction = self.posterior_.predict(X, offset=offset, trials=trials)
            std = prediction.std if self.include_noise else prediction.latent_std
            return self._squeezed(prediction.mean), self._squeezed(std)
        mean = self._squeezed(self.posterior_.mean(X, offset=offset, trials=trials))
        if not return_cov:
            return mean
        if offset is not None and self.posterior_.gp.warp is not None:
            raise ValueError("return_cov cannot take an offset under a warp; ask for return_std")
        joint = self.posterior_.covariance(X, noise=self.include_noise)
        return mean, joint if mean.ndim == 1 else np.einsum("jajb->abj", joint.reshape(mean.shape[::-1] * 2)).copy()

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None, trials: Any = None) -> float:
        """R² on the observed values, averaged over the outputs that have any."""
        self._check_pairing(X, y, sample_weight=sample_weight)
        check_is_fitted(self)
        self.posterior_.data.require_beside(offset=offset, trials=trials)
        mean = self.predict(X, offset=offset, trials=trials)
        true = self.posterior_.data.values("y", y, len(mean))
        weights = np.ones(len(mean)) if sample_weight is None else np.asarray(sample_weight)
        if not np.isnan(true).any():
            return float(r2_score(true, mean, sample_weight=weights))
        columns = zip(true.T, mean.reshape(true.shape).T, ~np.isnan(true.T), strict=True)
        scores = [r2_score(a[seen], b[seen], sample_weight=weights[seen]) for a, b, seen in columns if seen.any()]
        return float(np.mean(scores))

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Array:
        """Joint draws, shaped (n, n_samples) or (n, m, n_samples)."""
        X = self._points(X)
        draws = self.posterior_.sample(X, n_samples, _seed(random_state), self.include_noise)
        return np.moveaxis(self._squeezed(draws), 0, -1)


def _ordinal(likelihood: Any, order: Any, classes: np.ndarray) -> Ordinal | None:
    """The ordinal likelihood that is named or implied, if any, of the labels' positions among the sorted classes."""
    given = Ordinal() if likelihood == "ordinal" or likelihood is None and len(order or ()) > 2 else likelihood
    if not isinstance(given, Ordinal):
        return None
    present = classes.tolist()
    order = given.classes or order or ([] if isinstance(present[0], str) else present)
    if not set(present) <= set(order):
        raise unknown_order("y", present)
    return given.replace(classes=[present.index(label) for label in order if label in present])


class GPClassifier(ClassifierMixin, _Estimator):
    """Two classes, several, or several binary labels at once as an (n, labels) matrix of 0 and 1."""

    def __init__(
        self,
        kernel: Any = None,
        *,
        mean: Any = None,
        likelihood: Any = None,
        solver: Any = "auto",
        max_memory: float = DEFAULT_BUDGET,
        optimize: bool = True,
        effort: str = "standard",
        restarts: int = 0,
        objective: str = "evidence",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.mean, self.likelihood, self.solver = kernel, mean, likelihood, solver
        self.max_memory, self.optimize, self.restarts = max_memory, optimize, restarts
        self.effort, self.objective, self.random_state = effort, objective, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> GPClassifier:
        self._check_pairing(X, y, sample_weight=sample_weight)
        order = tables.read_outputs("y", y)[0].order if tables.library_of(y) else None
        if not (_is_plain(y, 1) and y.dtype.kind != "f"):
            y = check_array(y, dtype=None, ensure_2d=False, input_name="y")
            check_classification_targets(y)
        if y.ndim == 2 and type_of_target(y) == "multilabel-indicator":
            classes, codes, likelihood = np.arange(y.shape[1]), y == y.max(), "bernoulli"
        else:
            classes, codes = np.unique(y if y.ndim == 1 else column_or_1d(y, warn=True), return_inverse=True)
            if len(classes) < 2:
                raise ValueError(f"y has only one class, {classes[0]}; expected two or more")
            likelihood = "bernoulli" if len(classes) == 2 else "categorical"
        ordinal = _ordinal(self.likelihood, order, classes) if codes.ndim == 1 else None
        gp = GP(
            self.kernel, None, self.mean, ordinal or self.likelihood or likelihood, None, self.solver, self.max_memory
        )
        self._fit(gp, X, codes, sample_weight)
        # scikit-learn expects the repeated rows' answer to more digits than an iteration's tolerance leaves.
        if (rows := (found := self.posterior_).data.written_out(FEW_ROWS)) is not None:
            self.posterior_ = found.rebuilt(found.data.repeating(rows))
        self.classes_, self._off_and_on = classes, np.unique(y) if codes.ndim == 2 else None
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are labelled rightly."""
        self._check_pairing(X, y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def predict_proba(self, X: Any) -> Array:
        """(n, classes), in the order of `classes_`; or (n, labels), of each label being 1."""
        X = self._points(X)
        prediction: Any = self.posterior_.predict(X)
        found = prediction.probabilities
        if self._off_and_on is not None:
            return found
        found = np.column_stack([1 - found, found]) if found.ndim == 1 else found
        return found[:, np.argsort(np.asarray(self.posterior_.classes))]

    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        if self._off_and_on is not None:
            return self._off_and_on[(probabilities > 0.5).astype(np.intp)]
        return self.classes_[probabilities.argmax(axis=1)]
