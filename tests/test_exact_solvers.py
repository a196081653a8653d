import numpy as np
import pytest
from contract import ExactSolverContract
from problems import INPUT_KERNELS, MULTI_OUTPUT, SEPARABLE, multi_output, on_a_grid, single_output

from fastgp import solvers
from fastgp.linalg import Symmetric
from fastgp.solvers.dense import DensePlan
from fastgp.solvers.exact import Exact
from fastgp.solvers.groups import GroupsPlan
from fastgp.solvers.replicates import plan_replicates


class TestDenseOneOutput(ExactSolverContract):
    @pytest.fixture(params=INPUT_KERNELS)
    def case(self, request, instruction_set):
        return single_output(request.param, solvers.Dense())


class TestDense(ExactSolverContract):
    @pytest.fixture(params=MULTI_OUTPUT)
    def case(self, request):
        return multi_output(request.param, solvers.Dense())


class TestDenseWithGapsAndKnownNoise(ExactSolverContract):
    @pytest.fixture(params=MULTI_OUTPUT)
    def case(self, request, instruction_set):
        return multi_output(request.param, solvers.Dense(), missing=0.3, known_noise=True)


@pytest.mark.parametrize("method", ["cholesky", "band", "eigen"])
class TestKronecker(ExactSolverContract):
    @pytest.fixture(params=SEPARABLE)
    def case(self, request, method):
        return multi_output(request.param, solvers.Kronecker(method))


@pytest.mark.parametrize("method", ["cholesky", "eigen"])
class TestKroneckerWithGaps(ExactSolverContract):
    @pytest.fixture(params=SEPARABLE)
    def case(self, request, method):
        return multi_output(request.param, solvers.Kronecker(method), missing=0.15)


class TestKroneckerWithFewerRowsThanOutputs(ExactSolverContract):
    @pytest.fixture(params=[("full noise", 0), ("low rank", 0), ("full noise", 0.1), ("low rank", 0.1)])
    def case(self, request):
        return multi_output(request.param[0], solvers.Kronecker(), n=8, m=10, missing=request.param[1])


class TestGrid(ExactSolverContract):
    @pytest.fixture(params=["one output", "outputs", "holes", "stations", "periodic"])
    def case(self, request):
        return on_a_grid(request.param, solvers.Grid())

    def test_is_named(self, posterior):
        assert posterior.solver.startswith("grid") and posterior.exact


class Merging(solvers.Solver):
    def plan(self, model, data, budget):
        inner = solvers.Kronecker("eigen") if model.is_separable and data.is_complete else solvers.Dense()
        return plan_replicates(inner.plan, model, data, budget)


class TestReplicates(ExactSolverContract):
    @pytest.fixture(params=[("full noise", 0), ("low rank", 0), ("full noise", 0.2), ("lmc", 0.2), ("convolved", 0.1)])
    def case(self, request):
        case = multi_output(request.param[0], Merging(), n=36, missing=request.param[1])
        return case._replace(X=case.X[np.arange(36) % 9])


class Grouping(solvers.Solver):
    def plan(self, model, data, budget):
        return GroupsPlan(solvers.Dense().plan, model, data, budget)


class TestGroups(ExactSolverContract):
    @pytest.fixture(params=["independent", "independent shared", "groups"])
    def case(self, request):
        return multi_output(request.param, Grouping(), m=4, missing=0.2, known_noise=True)


class Inverted(Exact):
    """The least that a new solver must write."""

    def __init__(self, plan, theta):
        super().__init__(plan, theta)
        C, residuals = plan.matrix(theta).full(), self.model.residuals(theta, self.data)
        self.precision = np.linalg.inv(C)
        self.alpha = self.solve(residuals[:, :, None])[:, :, 0]
        self.log_likelihood = -0.5 * (np.sum(residuals * self.alpha) + np.linalg.slogdet(2 * np.pi * C)[1])

    def solve(self, vectors):
        return self.plan.cells.scatter(self.precision @ self.plan.cells.gather(vectors))

    def precision_blocks(self):
        m, n = self.alpha.shape
        return np.einsum("ibjb->bij", self.solve(np.eye(m * n).reshape(m, n, -1)).reshape(m, n, m, n))

    def covariance_gradient(self):
        alpha = self.plan.cells.gather(self.alpha)
        return self.plan.pullback(self.theta, Symmetric.of(np.outer(alpha, alpha) - self.precision, 0.5))


class InvertingPlan(DensePlan):
    def factor(self, theta):
        return Inverted(self, theta)


class Inverting(solvers.Solver):
    def plan(self, model, data, budget):
        return InvertingPlan(model, data)


class TestWhatFollowsFromASolve(ExactSolverContract):
    @pytest.fixture(params=["full noise", "lmc", "convolved"])
    def case(self, request):
        return multi_output(request.param, Inverting(), missing=0.2, known_noise=True)
