"""The orthogonal linear mixing model (OILMM): many outputs for the cost of a few one-output GPs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data, distinct_rows
from fastgp.fittable import Evidence, Fittable
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.report import Report
from fastgp.gp import GP
from fastgp.kernels import ICM, Independent, Sum
from fastgp.linalg import multiply
from fastgp.linalg.memory import DEFAULT_BUDGET
from fastgp.lowering.scales import NOISE_FLOOR, Scales
from fastgp.parameters import Fixed, Parameter, parameter
from fastgp.solvers.choice import for_evidence
from fastgp.solvers.projected import Projected
from fastgp.solvers.protocol import Factorisation, Solver

EXPLAINED_SHARE, MOST_DEFAULT_RANK = 0.99, 20
MOST_TURNS, ENOUGH_GAIN = 10, 1.0  # between the latents and the mixing; nats


def _orthonormal(mixing: Array) -> Array:
    left, _, right = np.linalg.svd(mixing, full_matrices=False)
    return left @ right


def _through_orthonormal(mixing: Array, gradient: Array) -> Array:
    """A gradient in `_orthonormal(mixing)` as one in `mixing`."""
    left, sizes, right = np.linalg.svd(mixing, full_matrices=False)
    within = left.T @ gradient @ right.T
    return (
        left @ ((within - within.T) / (sizes[:, None] + sizes)) + (gradient @ right.T - left @ within) / sizes
    ) @ right


@dataclass(frozen=True, eq=False, repr=False)
class OrthogonalMixing(Fittable):
    """y = mean + scale · (U (g + ε) + η): `rank` independent GPs g, each with its own kernel and `latent_noise` ε,
    mixed by orthonormal columns U, and white `noise` η in the directions that U leaves out.

    `kernel` is one kernel to copy, a list of them, or None to choose each by evidence. U is `mixing` (m, rank), made
    orthonormal. `fit` sets an unset `scale` to the outputs' standard deviations, so that their units do not matter.
    """

    kernel: Any = None
    rank: int | None = None
    mixing: Any = parameter("real")
    latent_noise: Any = parameter("variance")
    noise: Any = parameter("positive")
    mean: Any = parameter("real", unset=0.0)
    scale: Any = None
    solver: Solver | str = "auto"
    max_memory: float = DEFAULT_BUDGET

    def check(self) -> None:
        if self.kernel is not None and not isinstance(self.kernel, Independent):
            self._settle(kernel=Independent(self.kernel))
        listed = 0 if self.kernel is None else len(self.kernel.kernels)
        asked = [self.rank, self.mixing.shape[-1] if np.ndim(self.mixing) else None, listed if listed > 1 else None]
        counts = {count for count in asked if count is not None}
        if len(counts) > 1 or not all(isinstance(count, int | np.integer) and count > 0 for count in counts):
            raise ValueError(f"rank, mixing and kernel ask for {counts} latent GPs; expected one count from 1 up")
        self._settle(rank=next(iter(counts), None))

    def _parts(self, m: int) -> tuple[Array, Array]:
        """U and the scale."""
        for path, value in self.parameters.items():
            if value is None or self.kernel is None:
                raise ValueError(f"{'kernel' if value is not None else path} is not set; give it, or call fit")
        if self.mixing.shape != (m, self.rank) or np.linalg.matrix_rank(self.mixing) < self.mixing.shape[1]:
            raise ValueError(f"mixing has shape {self.mixing.shape}; expected {m} rows, and independent columns")
        return _orthonormal(self.mixing), np.ones(m) * (1.0 if self.scale is None else self.scale)

    def as_gp(self, m: int) -> GP:
        """The same model as a sum of rank-one ICMs."""
        U, scale = self._parts(m)
        kernels, loadings = self.kernel.for_fitting(U.shape[1]).kernels, scale[:, None] * U
        terms = tuple(ICM(kernel, W=loadings[:, [q]], kappa=0.0) for q, kernel in enumerate(kernels))
        noise = self.noise * np.diag(scale**2) + (loadings * (self.latent_noise - self.noise)) @ loadings.T
        return GP(Sum(terms), (noise + noise.T) / 2, self.mean, solver=self.solver, max_memory=self.max_memory)

    def _latents(self) -> GP:
        return GP(self.kernel, self.latent_noise, 0.0, solver=self.solver, max_memory=self.max_memory)

    def _standardised(self, data: Data) -> Array:
        return (data.Y - self.parameters["mean"]) / (1.0 if self.scale is None else self.scale)

    def check_data(self, data: Data) -> None:
        self.as_gp(data.m).check_data(data)

    def factorise(self, data: Data, solver: Any = None) -> Factorisation:
        """Gaps and `y_var` break the projection, and leave the model to the general solvers."""
        gp = self.as_gp(data.m)
        if not data.is_complete or data.y_var is not None:
            return gp.factorise(data, solver)
        (model, theta), (U, scale) = gp.lower(data), self._parts(data.m)
        latents = self._latents().factorise(_with_values(data, multiply(self._standardised(data), U)), solver)
        return Projected(model, data, theta, latents, U, scale, self.noise)

    def evidence(self, data: Data, differentiate: bool) -> Evidence:
        found = self.factorise(data, for_evidence(self.solver))
        if not differentiate:
            return found.log_likelihood, {}
        if not isinstance(found, Projected):
            raise ValueError("the gradient of OrthogonalMixing needs every cell of Y, and no y_var")
        latents, R, U = found.latents, self._standardised(data), found.U
        gradient = latents.model.named(latents.theta, latents.gradient())
        projected, by_output = multiply(R, U), found.alpha.sum(axis=1)
        outside = float(np.sum(R**2) - np.sum(projected**2))
        gradient |= {
            "mixing": _through_orthonormal(self.mixing, multiply(R.T, projected / self.noise - latents.alpha.T)),
            "latent_noise": gradient["noise"],
            "noise": (outside / self.noise - data.n * (data.m - U.shape[1])) / (2 * self.noise),
            "mean": by_output if np.ndim(self.mean) else float(by_output.sum()),
        }
        return found.log_likelihood, {path: gradient[path] for path in self.parameters}

    def learn(self, data: Data, options: Options) -> Fitted[Any]:
        """From principal components, the latent GPs and the mixing take turns."""
        if data.y_var is not None:
            raise ValueError("OrthogonalMixing cannot learn from y_var; use an ICM")
        model = self._started(data)
        R = model._standardised(data)
        for turn in range(MOST_TURNS):
            model, fits = model._with_latents_fitted(data, R, options if turn == 0 else options.continued())
            if self.is_fixed("mixing") or turn == MOST_TURNS - 1:
                break
            mixing, gain = model._better_mixing(data, R)
            if gain < ENOUGH_GAIN:
                break
            model = model.replace(mixing=mixing)
        score = sum(fit.score for fit in fits)
        chosen = (f"rank {model.rank}, for {EXPLAINED_SHARE:.0%} of the variance",) if self.rank is None else ()
        return Fitted(model, Report.of_parts((fit.report for fit in fits), options.progress.count, (), chosen), score)

    def _started(self, data: Data) -> OrthogonalMixing:
        if (self.rank or 0) > data.m:
            raise ValueError(f"rank is {self.rank} but there are {data.m} outputs; expected at most {data.m}")
        scales = Scales.of(data)
        mean = self.mean if self.is_fixed("mean") else scales.spread.y_mean
        model = self.replace(mean=mean, scale=np.sqrt(scales.y_variance) if self.scale is None else self.scale)
        if self.mixing is not None:
            return model
        seen, R = data.observed.astype(float), np.nan_to_num(model._standardised(data))
        sizes, vectors = np.linalg.eigh(multiply(R.T, R) / np.maximum(multiply(seen, seen.T), 1))
        explained = np.cumsum(np.maximum(sizes[::-1], 0))
        rank = self.rank or min(int(np.searchsorted(explained, EXPLAINED_SHARE * explained[-1])) + 1, MOST_DEFAULT_RANK)
        leading = vectors[:, ::-1][:, :rank]
        return model.replace(mixing=np.where(leading[0] < 0, -leading, leading))

    def _with_latents_fitted(
        self, data: Data, R: Array, options: Options
    ) -> tuple[OrthogonalMixing, list[Fitted[Any]]]:
        U = _orthonormal(self.mixing)
        Z, inflation, outside = _projected(R, U)
        noise = self.noise if self.is_fixed("noise") else max(outside, NOISE_FLOOR)
        kernels = [None] * U.shape[1] if self.kernel is None else self.kernel.for_fitting(U.shape[1]).kernels
        fits = []
        for q, kernel in enumerate(kernels):
            given = None if self.latent_noise is None else float(np.broadcast_to(self.latent_noise, len(kernels))[q])
            own_noise = Fixed(given) if self.is_fixed("latent_noise") else Parameter(given, prior="default")
            known = {} if data.is_complete else {"y_var": noise * inflation[:, [q]]}
            part = replace(_with_values(data, Z[:, [q]]), per_value=known)
            latent = GP(kernel, own_noise, Fixed(0.0), solver=self.solver, max_memory=self.max_memory)
            fits.append(replace(latent.learn(part, replace(options, effort="quick")), factorisation=None))
        kernel, noises = Independent([fit.prior.kernel for fit in fits]), [fit.prior.noise for fit in fits]
        return self.replace(kernel=kernel, latent_noise=noises, noise=noise), fits

    def _better_mixing(self, data: Data, R: Array) -> tuple[Array, float]:
        """Given the latents' covariances Cq, the likelihood is −½ Σ uqᵀ Rᵀ(Cq⁻¹ − I/noise)R uq: no n left in it."""
        from scipy.optimize import minimize

        start, forms = _orthonormal(self.mixing), []
        if not data.is_complete:
            R = np.where(np.isnan(R), _projected(R, start)[0] @ start.T, R)
            kept = np.flatnonzero(np.isfinite(R).all(axis=1))
            data, R = data.rows(kept), R[kept]
        for q, kernel in enumerate(self.kernel.kernels):
            latent = GP(kernel, self.latent_noise[q], 0.0, solver=self.solver, max_memory=self.max_memory)
            forms.append(latent.factorise(_with_values(data, R[:, :1])).inner_products(R[None]))
        stacked = np.array(forms) - (multiply(R.T, R) / self.noise if start.shape[1] < data.m else 0)

        def cost(flat: Array) -> tuple[float, Array]:
            U = _orthonormal(flat.reshape(start.shape))
            pulls = np.einsum("qij,jq->iq", stacked, U)
            return 0.5 * float(np.sum(U * pulls)), _through_orthonormal(flat.reshape(start.shape), pulls).ravel()

        result = minimize(cost, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 200, "ftol": 1e-13})
        return _orthonormal(result.x.reshape(start.shape)), cost(start.ravel())[0] - result.fun


def _with_values(data: Data, Y: Array) -> Data:
    return replace(data, Y=Y, is_vector=False, named_outputs=None)


def _projected(R: Array, U: Array) -> tuple[Array, Array, float]:
    """Each row's least-squares latents from its observed outputs, how much gaps add to their variance per unit
    of noise, and the mean square that U leaves unexplained. A row with too few outputs gives NaN."""
    Z, inflation = np.full((len(R), U.shape[1]), np.nan), np.zeros((len(R), U.shape[1]))
    squares, freedom = 0.0, 0
    first, kind = distinct_rows(~np.isnan(R))
    for number, seen in enumerate(~np.isnan(R[first])):
        rows, gram = kind == number, U[seen].T @ U[seen]
        if np.linalg.eigvalsh(gram)[0] > 1e-3:
            inverse, values = np.linalg.inv(gram), R[np.ix_(rows, seen)]
            Z[rows], inflation[rows] = values @ U[seen] @ inverse, np.maximum(inverse.diagonal() - 1, 0)
            squares += float(np.sum((values - Z[rows] @ U[seen].T) ** 2))
            freedom += values.size - Z[rows].size
    if np.isnan(Z).all():
        raise ValueError(f"rank is {U.shape[1]}, but no row of Y has enough values to determine that many latents")
    return Z, inflation, squares / freedom if freedom else 1.0
