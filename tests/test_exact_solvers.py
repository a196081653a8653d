import numpy as np
import pytest
from contract import ExactSolverContract
from problems import INPUT_KERNELS, MULTI_OUTPUT, SEPARABLE, multi_output, on_a_grid, single_output

from fastgp import solvers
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
