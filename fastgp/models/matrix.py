"""Matrix-variate regression (MV-GPR and MV-TPR): cov Y = B ⊗ (K + noise·I), one Cholesky factor for any m."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgp.arrays import Array
from fastgp.data.dataset import Data
from fastgp.fittable import Evidence, Fittable
from fastgp.fitting.objective import Evaluate
from fastgp.fitting.options import Fitted, Options
from fastgp.fitting.report import Report
from fastgp.gp import GP
from fastgp.kernels import ICM, Kernel, Matern52
from fastgp.kernels.base import require_input_kernel
from fastgp.linalg import Cholesky, Symmetric, multiply
from fastgp.linalg.memory import DEFAULT_BUDGET, require_memory
from fastgp.lowering.model import Model
from fastgp.lowering.scales import Scales
from fastgp.parameters import Fixed, parameter
from fastgp.posterior.conditioned import Conditioned
from fastgp.posterior.student import StudentRegression
from fastgp.selection.route import new_search
from fastgp.selection.schedule import Stage
from fastgp.solvers.dense import DensePlan
from fastgp.solvers.protocol import LOG_2PI, Evaluation, Factorisation

ROWS_PER_OUTPUT = 3
GAUSSIAN_PRIOR_DF = 3.0  # of the weak inverse-Wishart prior under which a Gaussian fit integrates B out


def _log_multivariate_gamma(value: float, m: int) -> float:
    """Up to a term in m alone."""
    return math.fsum(math.lgamma(value - j / 2) for j in range(m))


class MatrixEvidence(Evaluation):
    """The likelihood of residuals R (n, m) depends on them only through Q = Rᵀ K′⁻¹ R, with K′ = K + noise·I.

    It is matrix-t for a scale `B` and `df`, normal with no `df`, and normal at the best B = Q/n with neither.
    A `mean` of None takes its best value too: one for all outputs if `shared`.
    """

    def __init__(
        self, plan: DensePlan, Y: Array, B: Array | None, df: float | None, mean: Any, shared: bool, theta: Array
    ) -> None:
        (n, m), self.plan, self.theta = Y.shape, plan, theta
        self.factor = Cholesky(plan.matrix(theta))
        self.mean = self._best_mean(Y, B, df, shared) if mean is None else mean
        residuals = Y - self.mean
        solved = self.factor.solve(residuals)
        self.Q = multiply(residuals.T, solved)
        self.Q = (self.Q + self.Q.T) / 2
        self.B = self.Q / n if B is None else B
        self.weight = 1.0 if df is None else df + n + m - 1
        # The gradient in everything but B is that of a normal model with this covariance of the outputs.
        self.effective = Cholesky(Symmetric.of(self.B if df is None else (self.B + self.Q) / self.weight))
        self.whitened = self.effective.whiten(solved.T)
        value = m * self.factor.log_determinant
        if df is None:
            value += n * self.effective.log_determinant + np.trace(self.effective.solve(self.Q)) + n * m * LOG_2PI
        else:
            value += self.weight * (self.effective.log_determinant + m * math.log(self.weight))
            value += n * m * math.log(math.pi) - (df + m - 1) * Cholesky(Symmetric.of(self.B)).log_determinant
            value += 2 * (_log_multivariate_gamma((df + m - 1) / 2, m) - _log_multivariate_gamma(self.weight / 2, m))
        self.log_likelihood = -0.5 * float(value)

    def _best_mean(self, Y: Array, B: Array | None, df: float | None, shared: bool) -> Any:
        weights = self.factor.solve(np.ones(len(Y)))
        each = Y[0] + np.dot(weights / weights.sum(), Y - Y[0])
        if not shared:
            return each
        Q = multiply((Y - each).T, self.factor.solve(Y - each))
        pulls = Cholesky(Symmetric.of(Q if B is None else B if df is None else B + Q)).solve(np.ones(len(each)))
        return float(np.dot(pulls, each) / pulls.sum())

    def residual_weights(self) -> Array:
        return self.whitened

    def gradient(self) -> Array:
        weights = Symmetric(self.factor.n)
        weights.add_product(self.whitened.T, self.whitened, -1.0, accumulate=False)
        weights.add(self.factor.inverse(out=self.factor.matrix), len(self.whitened))
        return -0.5 * self.plan.pullback(self.theta, weights)

    def curvature(self, directions: Array) -> Array:
        """The average information at a fixed B."""
        model, points, vectors = self.plan.model, self.plan.cells.points, np.ascontiguousarray(self.whitened.T)
        by_slot = model.program.tangents(self.theta, points, points, vectors)
        tangents = by_slot @ directions[model.program.slots] + vectors[:, :, None] * directions[model.noise[0, 0]]
        whitened = self.factor.whiten(tangents.reshape(len(vectors), -1)).reshape(vectors.size, -1)
        return 0.5 * multiply(whitened.T, whitened)


@dataclass(frozen=True, eq=False, repr=False)
class MatrixGP(Fittable):
    """Outputs that share one kernel and whose noise has the same covariance B as their signal.

    With `df`, B is the scale of an inverse-Wishart prior and predictions are Student-t, with df + n degrees of
    freedom. `fit` finds B and the mean in closed form. `noise` is a ratio to B.
    """

    kernel: Kernel = Matern52()
    df: float | None = None
    B: Any = parameter("variance")
    noise: Any = parameter("variance")
    mean: Any = parameter("real", unset=0.0)
    max_memory: float = DEFAULT_BUDGET

    solver = "exact"

    def check(self) -> None:
        require_input_kernel("MatrixGP", self.kernel)
        if self.df is not None and not 2 < self.df < math.inf:
            raise ValueError(f"df is {self.df!r}; expected a number above 2, so that variances exist, or None")
        if np.ndim(self.noise):
            raise ValueError(f"noise has shape {np.shape(self.noise)}; expected one number, its ratio to B")

    def _rows_only(self, data: Data) -> tuple[GP, Data]:
        """The model of one output of unit scale, and such an output."""
        if not data.is_complete or data.y_var is not None:
            raise ValueError(
                "MatrixGP needs every cell of Y and takes no y_var here; GP(ICM(kernel), noise='full') contains it "
                "and allows both"
            )
        require_memory(16.0 * data.n * (data.n + 4 * data.m) + 40.0 * data.m**2, "MatrixGP", self.max_memory)
        first = data.Y[:, :1] - data.Y[0, 0]
        standard = (first - first.mean()) / first.std() if first.any() else np.resize([1.0, -1.0], (data.n, 1))
        gp = GP(self.kernel, self.arguments()["noise"], Fixed(0.0), solver="dense")
        return gp, replace(data, Y=standard, named_outputs=None)

    def as_gp(self, m: int, B: Array | None = None) -> GP:
        """The normal model with this covariance of the outputs."""
        for name in ("B", "noise"):
            if getattr(self, name) is None:
                raise ValueError(f"{name} is not set; give it a value, or call fit to learn it")
        if np.shape(self.B) != (m, m) or np.shape(self.mean) not in ((), (m,)):
            shapes = f"B has shape {np.shape(self.B)} and mean {np.shape(self.mean)}"
            raise ValueError(f"{shapes} but there are {m} outputs; expected ({m}, {m}), and ({m},) or one number")
        B = self.B if B is None else B
        return GP(ICM(self.kernel, B), self.noise * B, self.mean, solver="exact", max_memory=self.max_memory)

    def _at_parameters(self, data: Data) -> MatrixEvidence:
        self.as_gp(data.m)
        gp, single = self._rows_only(data)
        model, theta = gp.lower(single)
        return MatrixEvidence(DensePlan(model, single), data.Y, self.B, self.df, self.parameters["mean"], False, theta)

    def factorise(self, data: Data) -> Factorisation:
        """With `df`, that of the normal model with the same predictive mean and covariance."""
        if self.df is None:
            return self.as_gp(data.m).factorise(data)
        return self.as_gp(data.m, (self.B + self._at_parameters(data).Q) / (self.df + data.n - 2)).factorise(data)

    def check_data(self, data: Data) -> None:
        if self.df is not None:
            self._rows_only(data)
        self.as_gp(data.m).check_data(data)

    def conditioned(
        self, data: Data, report: Report | None, factorisation: Factorisation | None = None, appended: int = 0
    ) -> Conditioned:
        if self.df is None:
            return super().conditioned(data, report, factorisation, appended)
        return StudentRegression(self, data, report, self.df)

    def evidence(self, data: Data, differentiate: bool) -> Evidence:
        found = self._at_parameters(data)
        if not differentiate:
            return found.log_likelihood, {}
        gradient = found.plan.model.named(found.theta, found.gradient())
        precision = found.effective.inverse().full()
        if self.df is None:
            gradient["B"] = (precision @ found.Q @ precision - data.n * precision) / 2
        else:
            gradient["B"] = ((self.df + data.m - 1) * np.linalg.inv(self.B) - precision) / 2
        by_output = found.effective.unwhiten(found.whitened).sum(axis=1)
        gradient["mean"] = by_output if np.ndim(self.mean) else float(by_output.sum())
        return found.log_likelihood, {path: gradient[path] for path in self.parameters}

    def learn(self, data: Data, options: Options) -> Fitted[Any]:
        if options.objective != "evidence":
            raise ValueError(f"objective is {options.objective!r}, but MatrixGP fits by 'evidence' only")
        (n, m), df = data.Y.shape, self.df
        prior_df, variances = df or GAUSSIAN_PRIOR_DF, np.diag(Scales.of(data).y_variance)
        if self.is_fixed("B"):
            self.replace(noise=1.0).as_gp(m)  # for its checks of the shapes
            B, search_df = self.B, df
        elif options.priors:
            # With few rows a free B can explain any Y, and so hides the kernel. Outputs then count as independent.
            B, search_df = ((prior_df - 2) * variances, prior_df) if n >= ROWS_PER_OUTPUT * m else (variances, None)
        elif m < n - 1:
            B = search_df = None
        else:
            raise ValueError(f"priors is False, but {n} rows cannot determine the covariance of {m} outputs")
        # The search is over one standardised output's kernel and noise, and is judged on all outputs.
        search = new_search(*self._rows_only(data), options)
        mean, shared = self.mean if self.is_fixed("mean") else None, isinstance(self.mean, float)
        rows = search.problem.data

        def likelihood(model: Model) -> Evaluate:
            plan = DensePlan(model, rows)
            return lambda theta, *_: MatrixEvidence(plan, data.Y, B, search_df, mean, shared, theta)

        fitted, found = search.run([Stage(rows, likelihood)]).finished(), search.leader.point.evaluation
        assert isinstance(found, MatrixEvidence)
        if B is None:
            B = found.B * (1 if df is None else df + m - 1)
        elif not self.is_fixed("B"):
            B = (prior_df - 2) * variances if df else ((prior_df - 2) * variances + found.Q) / (prior_df + n - 2)
        learned = self.replace(
            kernel=fitted.prior.kernel, noise=fitted.prior.arguments()["noise"], B=B, mean=found.mean
        )
        return Fitted(learned, fitted.report, fitted.score)
