"""The textbook implementation that tests and benchmarks compare with: np.kron and a dense Cholesky factor.

It reads a GP's structure and parameters and shares no arithmetic with the fast path. Every formula here also
holds for complex parameters, so a tiny imaginary step gives its derivative to full precision.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from fastgp import kernels as k
from fastgp import means
from fastgp.kernels.custom import Custom

Values = dict[str, Any]
STEP = 1e-100

PROFILES: dict[type, Callable[[Any], Any]] = {
    k.SE: lambda r: np.exp(-(r**2) / 2),
    k.Matern12: lambda r: np.exp(-r),
    k.Matern32: lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    k.Matern52: lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
}


def sqdist(X: Any, Z: Any = None, lengthscale: Any = 1.0) -> Any:
    X, Z = _table(X), _table(X if Z is None else Z)
    return (((X[:, None] - Z) / lengthscale) ** 2).sum(axis=2)


def kron_matvec(factors: Any, v: Any) -> Any:
    product = np.ones((1, 1))
    for factor in factors:
        product = np.kron(product, factor)
    return product @ v


def _table(values: Any) -> Any:
    return np.asarray(values, dtype=float).reshape(len(values), -1)


def _input_matrix(kernel: Any, path: str, X: Any, Z: Any, values: Values) -> Any:
    if isinstance(kernel, k.Sum | k.Product):
        parts = [_input_matrix(part, f"{path}{i}.", X, Z, values) for i, part in enumerate(kernel.kernels)]
        return np.sum(parts, axis=0) if isinstance(kernel, k.Sum) else np.prod(parts, axis=0)
    if isinstance(kernel, k.Additive):
        columns, inner = kernel.columns or range(X.shape[1]), kernel.kernel
        each = {name: values[f"{path}kernel.{name}"] * np.ones(len(columns)) for name in inner.parameters}
        copies = ((c, {name: value[i] for name, value in each.items()}) for i, c in enumerate(columns))
        return sum(_input_matrix(inner, "", X[:, [c]], Z[:, [c]], own) for c, own in copies)
    own = {name: values[path + name] for name in kernel.own_parameters()}
    if isinstance(kernel, k.Constant):
        return np.full((len(X), len(Z)), own["variance"])
    X, Z = (points if kernel.columns is None else points[:, list(kernel.columns)] for points in (X, Z))
    if isinstance(kernel, Custom):
        return own.pop("variance") * _custom_matrix(kernel, X, Z, own)
    lengthscale = own["lengthscale"]
    if isinstance(kernel, k.Linear):
        shape = (X / lengthscale) @ (Z / lengthscale).T
    elif isinstance(kernel, k.Trend):
        shape = ((X - kernel.origin) / lengthscale) @ ((Z - kernel.origin) / lengthscale).T
    elif isinstance(kernel, k.Categorical):
        shape = np.exp(-((X[:, None] != Z) / lengthscale**2).sum(axis=2) / 2)
    elif isinstance(kernel, k.Periodic):
        shape = np.exp(-2 * ((np.sin(np.pi * (X[:, None] - Z) / own["period"]) / lengthscale) ** 2).sum(axis=2))
    elif isinstance(kernel, k.PoweredExponential):
        total = ((np.abs(X[:, None] - Z) / lengthscale) ** kernel.p).sum(axis=2)
        shape = np.exp(-(total ** (own["power"] / kernel.p)))
    elif isinstance(kernel, k.RationalQuadratic):
        shape = (1 + sqdist(X, Z, lengthscale) / (2 * own["alpha"])) ** -own["alpha"]
    else:
        shape = PROFILES[type(kernel)](np.sqrt(sqdist(X, Z, lengthscale)))
    return own["variance"] * shape


def _custom_matrix(kernel: Any, X: Any, Z: Any, own: Values) -> Any:
    """A user's formula need not hold for complex numbers, so the imaginary part comes from a five-point difference."""

    def moved(step: float) -> Any:
        values = {name: np.real(value) + step * np.imag(value) / STEP for name, value in own.items()}
        return np.asarray(kernel.with_parameters(values).matrix(X, Z))

    for value in filter(np.iscomplexobj, own.values()):
        h = 3e-4 * (abs(np.sum(value.real * value.imag / STEP)) or 1.0)
        return moved(0) + 1j * STEP * (8 * (moved(h) - moved(-h)) - (moved(2 * h) - moved(-2 * h))) / (12 * h)
    return moved(0)


def _convolved_matrix(kernel: Any, path: str, X: Any, Z: Any, m: int, values: Values) -> Any:
    X, Z = (points if kernel.columns is None else points[:, list(kernel.columns)] for points in (X, Z))
    given = (np.atleast_1d(values[path + name]) for name in ("lengthscale", "shift"))
    lengths, shifts = (np.broadcast_to(value.reshape(len(value), -1), (m, X.shape[1])) for value in given)

    def block(i: int, j: int) -> Any:
        total = lengths[i] ** 2 + lengths[j] ** 2
        gaps = X[:, None] - Z + shifts[i] - shifts[j]
        return np.prod(np.sqrt(2 * lengths[i] * lengths[j] / total)) * np.exp(-(gaps**2 / total).sum(axis=2))

    return np.block([[values[path + "B"][i, j] * block(i, j) for j in range(m)] for i in range(m)])


def _output_matrix(kernel: Any, path: str, m: int, values: Values) -> Any:
    if isinstance(kernel, k.LatentOutputs):
        H, std = values[path + "positions"], np.sqrt(values[path + "variance"]) * np.ones(m)
        return np.outer(std, std) * np.exp(-((H[:, None] - H) ** 2).sum(axis=2) / 2)
    if kernel.rank is None:
        B = values[path + "B"]
    else:
        B = values[path + "W"] @ values[path + "W"].T + values[path + "kappa"] * np.eye(len(values[path + "W"]))
    chosen = np.eye(m)[list(kernel.outputs or range(m))]
    return chosen.T @ B @ chosen


class _Term(NamedTuple):
    """left(values) ⊗ right(values), and the start of the paths of the parameters in the right one."""

    left: Callable[[Values], Any]
    right: Callable[[Values], Any]
    right_path: str


def _terms(kernel: Any, path: str, X: Any, Z: Any, m: int) -> list[_Term]:
    def over_inputs(left: Callable[[Values], Any], inner: Any, inner_path: str) -> _Term:
        return _Term(left, partial(_input_matrix, inner, inner_path, X, Z), inner_path)

    def always(matrix: Any) -> Callable[[Values], Any]:
        return lambda values: matrix

    if not kernel.spans_outputs:
        return [over_inputs(always(np.ones((1, 1))), kernel, path)]
    if isinstance(kernel, k.Sum):
        return [term for i, part in enumerate(kernel.kernels) for term in _terms(part, f"{path}{i}.", X, Z, m)]
    if isinstance(kernel, k.Independent):
        owners = {j: position % len(kernel.kernels) for position, j in enumerate(kernel.outputs or range(m))}
        return [over_inputs(always(np.diag(np.eye(m)[j])), kernel[i], f"{path}{i}.") for j, i in owners.items()]
    if isinstance(kernel, k.Convolved):
        return [_Term(always(np.ones((1, 1))), partial(_convolved_matrix, kernel, path, X, Z, m), path)]
    return [over_inputs(partial(_output_matrix, kernel, path, m), kernel.kernel, path + "kernel.")]


def _noise(m: int, values: Values) -> Any:
    return values["noise"] if np.ndim(values["noise"]) == 2 else values["noise"] * np.eye(m)


def prior_covariance(gp: Any, X: Any, Z: Any, m: int) -> Any:
    """cov(f(X), f(Z)) for m outputs, stacked output by output."""
    terms = _terms(gp.kernel, "kernel.", _table(X), _table(Z), m)
    return sum(np.kron(term.left(gp.parameters), term.right(gp.parameters)) for term in terms)


def prior_mean(gp: Any, X: Any, m: int, values: Values | None = None) -> Any:
    """Stacked output by output."""
    X, values = _table(X), values or gp.parameters
    if isinstance(gp.mean, means.Linear):
        X = X if gp.mean.columns is None else X[:, list(gp.mean.columns)]
        mean = X @ np.reshape(values["mean.slope"], (X.shape[1], -1)) + values["mean.intercept"]
    elif isinstance(gp.mean, means.Basis):
        basis = _table(gp.mean.function(X))
        mean = basis @ np.reshape(values["mean.coefficients"], (basis.shape[1], -1))
    else:
        mean = values["mean.value" if isinstance(gp.mean, means.Constant) else "mean"]
    return np.broadcast_to(mean, (len(X), m)).T.ravel()


class Posterior:
    """The dense GP on the observed cells."""

    def __init__(self, gp: Any, X: Any, Y: Any, y_var: Any = None, offset: Any = None, weights: Any = None) -> None:
        self.gp, self.is_vector = gp, np.ndim(Y) == 1
        Y = _table(Y) if offset is None else _table(Y) - _table(offset)
        if weights is not None:  # whole numbers: each value is written out so many times
            copies = range(1, int(np.max(weights)) + 1)
            X, Y = (
                np.vstack([_table(X)] * len(copies)),
                np.vstack([np.where(_table(weights) >= c, Y, np.nan) for c in copies]),
            )
            y_var = None if y_var is None else np.vstack([_table(y_var)] * len(copies))
        self.X = _table(X)
        self.n, self.m = _table(Y).shape
        self.y = _table(Y).T.ravel()
        self.seen = ~np.isnan(self.y)
        self.noise = _noise(self.m, gp.parameters)
        self.C = prior_covariance(gp, X, X, self.m) + np.kron(self.noise, np.eye(self.n))
        if y_var is not None:
            self.C += np.diag(np.nan_to_num(_table(y_var)).T.ravel())
        residuals = (self.y - prior_mean(gp, X, self.m))[self.seen]
        self.factor = cho_factor(self.C[np.ix_(self.seen, self.seen)], lower=True)
        self.alpha = cho_solve(self.factor, residuals)
        log_determinant = 2 * np.log(np.diag(self.factor[0])).sum()
        self.log_likelihood = float(
            -(residuals @ self.alpha + log_determinant + len(residuals) * np.log(2 * np.pi)) / 2
        )

    def gradient(self) -> Values:
        """½ tr((ααᵀ − C⁻¹) ∂C) + αᵀ ∂mean for each entry of each parameter."""
        W, values = np.zeros_like(self.C), self.gp.parameters
        inverse = cho_solve(self.factor, np.eye(len(self.alpha)))
        W[np.ix_(self.seen, self.seen)] = (np.outer(self.alpha, self.alpha) - inverse) / 2
        noise = _Term(partial(_noise, self.m), lambda values: np.eye(self.n), "none")
        sides = []
        for term in [*_terms(self.gp.kernel, "kernel.", self.X, self.X, self.m), noise]:
            left, right = term.left(values), term.right(values)
            tiles = W.reshape(len(left), len(right), len(left), len(right))
            sides.append((term, np.einsum("iajb,ab->ij", tiles, right), np.einsum("iajb,ij->ab", tiles, left)))

        def slope(path: str, entry: tuple[int, ...]) -> float:
            nudged = np.array(values[path], dtype=complex)
            nudged[entry] += 1j * STEP
            moved = values | {path: nudged}
            total = self.alpha @ prior_mean(self.gp, self.X, self.m, moved)[self.seen]
            for term, by_left, by_right in sides:
                on_right = path.startswith(term.right_path)
                total += np.sum(by_right * term.right(moved) if on_right else by_left * term.left(moved))
            return float(np.imag(total) / STEP)

        shapes = {path: np.shape(value) for path, value in values.items()}
        return {
            path: np.reshape([slope(path, e) for e in np.ndindex(shape)], shape)[()] for path, shape in shapes.items()
        }

    def _cross(self, X: Any) -> Any:
        return prior_covariance(self.gp, X, self.X, self.m)[:, self.seen]

    def _unstacked(self, values: Any) -> Any:
        return values if self.is_vector else values.reshape(self.m, -1).T

    def mean(self, X: Any) -> Any:
        return self._unstacked(prior_mean(self.gp, X, self.m) + self._cross(X) @ self.alpha)

    def covariance(self, X: Any, Z: Any = None) -> Any:
        Z = X if Z is None else Z
        return prior_covariance(self.gp, X, Z, self.m) - self._cross(X) @ cho_solve(self.factor, self._cross(Z).T)

    def predict(self, X: Any) -> tuple[Any, Any, Any]:
        """The mean, std and latent std."""
        latent = np.diag(self.covariance(X))
        observed = latent + np.repeat(np.diag(self.noise), len(X))
        return self.mean(X), self._unstacked(np.sqrt(observed)), self._unstacked(np.sqrt(latent))


def log_likelihood(gp: Any, X: Any, Y: Any, y_var: Any = None, **beside: Any) -> float:
    return Posterior(gp, X, Y, y_var, **beside).log_likelihood


def log_likelihood_and_gradient(gp: Any, X: Any, Y: Any, y_var: Any = None, **beside: Any) -> tuple[float, Values]:
    posterior = Posterior(gp, X, Y, y_var, **beside)
    return posterior.log_likelihood, posterior.gradient()


def condition(gp: Any, X: Any, Y: Any, y_var: Any = None, **beside: Any) -> Posterior:
    return Posterior(gp, X, Y, y_var, **beside)
